from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from simulation import BINARY, F1, MULTICLASS, MULTILABEL, ORDINAL, REGRESSION, simulate_scores

from foldwise.blending.blends import Blend, BlendInputs
from foldwise.blending.cross_validation import select_blend
from foldwise.blending.repeats import apply_repeats, find_repeats, fit_repeats
from foldwise.core.options import BLENDS
from foldwise.core.ragged import Instances, Ragged
from foldwise.core.state import load_state, save_state
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.regression import Regression
from foldwise.tasks.spans.task import Spans
from foldwise.tasks.target import Target


@pytest.mark.parametrize("method", BLENDS)
@pytest.mark.parametrize(
    ("task", "metric"),
    [
        (BINARY, "f1"),
        (MULTICLASS, "log_loss"),
        (MULTICLASS, "map@3"),
        (MULTILABEL, "macro_f1"),
        (REGRESSION, "rmse"),
        (ORDINAL, "qwk"),
    ],
)
def test_stored_blend_single_row_prediction_matches_batch(method, task, metric, tmp_path):
    target, scores = simulate_scores(task)
    inputs, blend = BlendInputs(scores), Blend.fit(method, BlendInputs(scores), target, METRICS[metric])
    save_state(tmp_path / "blend", blend.to_state())
    stored = Blend.from_state(load_state(tmp_path / "blend"), task)
    row_by_row = np.concatenate(
        [stored.decode_scores(stored.combine_scores(inputs[np.array([row])])) for row in range(20)]
    )
    np.testing.assert_allclose(row_by_row, blend.decode_scores(blend.combine_scores(inputs))[:20], atol=1e-5)


@pytest.mark.parametrize("method", ["weighted", "stack"])
def test_uninformative_model_gets_a_small_weight(method):
    target, scores = simulate_scores(row_count=2000)
    weights = Blend.fit(method, BlendInputs(scores), target, F1).parameters["weights"]
    assert abs(weights[2]) < 0.2 * weights[0]


def test_vote_follows_the_majority():
    target, scores = simulate_scores(MULTICLASS)
    blend = Blend.fit("vote", BlendInputs(scores), target, METRICS["accuracy"])
    two_weak_one_confident = np.array([[[0.4, 0.3, 0.3]], [[0.4, 0.3, 0.3]], [[0, 1, 0]]])
    assert blend.decode_scores(blend.combine_scores(BlendInputs(two_weak_one_confident))).tolist() == [0]


def test_fold_predictions_do_not_depend_on_its_labels():
    target, scores = simulate_scores()
    folds = np.arange(400) % 4
    flipped = replace(target, values=np.where(folds == 0, 1 - target.values, target.values))
    first, second = (
        select_blend(None, BlendInputs(scores), variant, folds, F1).cv_result.y_pred for variant in (target, flipped)
    )
    assert (first[folds == 0] == second[folds == 0]).all()


def test_stacker_uses_context_and_falls_back_without_it():
    target, scores = simulate_scores(row_count=4000, signal_strengths=(1.0,))
    context = target.values[:, None] + np.random.default_rng(1).normal(0, 0.3, (4000, 1))
    blend = Blend.fit("stack", BlendInputs(scores, context), target, METRICS["accuracy"])
    with_context, without_context = (
        (blend.combine_scores(BlendInputs(scores, rows_context)).argmax(axis=1) == target.values).mean()
        for rows_context in (context, context * np.nan)
    )
    assert with_context > 0.93 > without_context > 0.7


@pytest.mark.parametrize("method", ["weighted", "stack"])
def test_weights_are_inversely_proportional_to_error_variance(method):
    """Errors of variance 1, 1 and 2 have optimal weights in the ratio 2, 2 and 1."""
    rng = np.random.default_rng(0)
    target = Target.from_values(Regression(("y",)), rng.normal(0, 10, (5000, 1)))
    models = np.stack([target.values + rng.normal(0, variance**0.5, (5000, 1)) for variance in (1, 1, 2)])
    weights = Blend.fit(method, BlendInputs(models), target, METRICS["rmse"]).parameters["weights"]
    np.testing.assert_allclose(weights, [0.4, 0.4, 0.2], atol=0.03)


def test_weighted_blend_prefers_an_accurate_underconfident_model():
    target, (confident, noisy) = simulate_scores(MULTICLASS, signal_strengths=(30.0, 3.0))
    underconfident, loss = (
        target.task.activation.apply(0.1 * target.task.activation.to_logits(confident)),
        METRICS["log_loss"],
    )
    blend = Blend.fit("weighted", BlendInputs(np.stack([underconfident, noisy])), target, loss)
    assert blend.parameters["weights"][0] > 0.8


def test_few_groups_skip_method_selection():
    target, models = simulate_scores(REGRESSION)
    folds = np.arange(400) % 3
    selection = select_blend(None, BlendInputs(models), replace(target, groups=folds), folds, METRICS["rmse"])
    assert (selection.blend.method, selection.cv_result.score) == ("weighted", selection.by_method["weighted"].score)


@pytest.mark.parametrize(("group_count", "is_biased_model_used"), [(4, False), (10, True)])
def test_opposite_group_biases_cancel_only_with_many_groups(group_count, is_biased_model_used):
    rng, groups = np.random.default_rng(0), np.arange(2000) % group_count
    target = replace(Target.from_values(Regression(("y",)), rng.normal(size=(2000, 1))), groups=groups)
    signs = np.where(groups % 2, 1, -1)[:, None]
    models = np.stack([target.values + bias * signs + rng.normal(0, 0.3, (2000, 1)) for bias in (0.3, -1)])
    selection = select_blend("weighted", BlendInputs(models), target, groups // 2, METRICS["rmse"])
    assert (selection.blend.parameters["weights"][1] > 0.01) == is_biased_model_used
    assert (selection.cv_result.score < 0.35) == is_biased_model_used


def test_few_groups_still_average_unbiased_models():
    rng = np.random.default_rng(0)
    target = replace(Target.from_values(Regression(("y",)), rng.normal(size=(5000, 1))), groups=np.arange(5000) % 3)
    models = np.stack([target.values + rng.normal(0, variance**0.5, (5000, 1)) for variance in (1, 1, 2)])
    blend = select_blend(None, BlendInputs(models), target, target.groups, METRICS["rmse"]).blend
    np.testing.assert_allclose(blend.parameters["weights"], [0.4, 0.4, 0.2], atol=0.03)


def simulate_span_scores(signal_strengths):
    """Return a target of one-token answers in passages of 3 to 30 tokens, and each model's ragged scores."""
    rng, task = np.random.default_rng(0), Spans((), "text")
    lengths = rng.integers(3, 31, 300)
    tokens, instances = rng.integers(1, lengths + 1), Instances.from_lengths(lengths + 1)
    passages = [" ".join(f"w{token}" for token in range(1, length + 1)) for length in lengths]
    texts = np.array([passages, [f"w{token}" for token in tokens]], dtype=object).T
    target = replace(Target.from_values(task, np.column_stack([tokens, tokens])), texts=texts)
    y_true = target.to_matrix(instances)
    logits = [strength * y_true + rng.normal(size=y_true.shape) for strength in signal_strengths]
    return target, [task.compute_scores(model_logits, instances) for model_logits in logits]


@pytest.mark.parametrize("method", BLENDS)
def test_ragged_blend_beats_its_models_and_treats_rows_independently(method):
    (target, scores), metric = simulate_span_scores((2.5, 2.5, 2.5)), METRICS["jaccard"]
    inputs = BlendInputs.from_models(scores)
    blend = Blend.fit(method, inputs, target, metric)
    blended = blend.combine_scores(inputs)
    assert target.compute_tuned_metric(metric, blended) > target.compute_tuned_metric(metric, scores[0]) + 0.02
    np.testing.assert_allclose(blended.instances.broadcast_row_totals(np.add, blended.values), 1, atol=1e-5)
    rows = np.array([7, 3])
    np.testing.assert_allclose(blend.combine_scores(inputs[rows]).values, blended[rows].values, atol=1e-5)


def test_ragged_models_with_different_instances_are_aligned_by_id():
    one, other = (Ragged(np.full((2, 2), 0.5), Instances.from_lengths([2], np.array(ids))) for ids in ([1, 4], [4, 2]))
    inputs = BlendInputs.from_models([one, other])
    assert inputs.instances.ids.tolist() == [1, 2, 4]
    assert inputs.scores[..., 0].tolist() == [[0.5, 0, 0.5], [0, 0.5, 0.5]]


def test_repeated_passage_is_assigned_its_training_span():
    target = Target.from_values(Spans((), "text"), np.array([[1, 2], [3, 3]]))
    repeats = find_repeats(fit_repeats(pl.Series(["a b c", "d e f"]), target), pl.Series(["x", "D e f", "a b c"]))
    assert apply_repeats(np.ones((3, 2), dtype=int), repeats, target.task, "labels").tolist() == [
        [1, 1],
        [3, 3],
        [1, 2],
    ]


def test_rank_blend_is_the_mean_if_models_score_different_instances():
    confident = Ragged(np.array([[0.9, 0.1], [0.1, 0.9]]), Instances.from_lengths([2], [1, 2]))
    diffuse = Ragged(np.array([[0.4, 0.2], [0.3, 0.4], [0.3, 0.4]]), Instances.from_lengths([3], [1, 3, 4]))
    inputs, target = BlendInputs.from_models([confident, diffuse]), Target.from_values(Spans(()), np.array([[1, 2]]))
    blend = Blend.fit("rank", inputs, target, METRICS["jaccard"])
    np.testing.assert_allclose(blend.combine_scores(inputs).values, inputs.scores.mean(axis=0))
