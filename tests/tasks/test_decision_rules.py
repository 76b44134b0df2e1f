from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulation import F1, MULTICLASS, ORDINAL, SEEDS, simulate_scores

from foldwise.tasks.decision_rules import compute_threshold_curve, fit_ordinal_thresholds
from foldwise.tasks.metrics.catalogue import METRICS


@given(SEEDS, st.sampled_from(["f1", "mcc", "accuracy"]))
def test_threshold_curve_is_exact(seed, name):
    target, (scores, *_) = simulate_scores(row_count=40, seed=seed)
    scores, metric = scores.round(1), METRICS[name]
    best = max(
        target.compute_metric(metric, (scores[:, 1] >= threshold).astype(int)) for threshold in [*scores[:, 1], 2]
    )
    thresholds, values = compute_threshold_curve(metric, target.values, scores[:, 1])
    assert values.max() == pytest.approx(best)
    assert values == pytest.approx(
        [target.compute_metric(metric, (scores[:, 1] > threshold).astype(int)) for threshold in thresholds]
    )


@given(SEEDS)
def test_fitted_threshold_is_within_noise_of_the_best(seed):
    target, (scores, perfect) = simulate_scores(row_count=2000, seed=seed, signal_strengths=(2.0, 12.0))
    assert (
        target.compute_tuned_metric(F1, scores)
        > compute_threshold_curve(F1, target.values, scores[:, 1])[1].max() - 0.006
    )
    assert target.compute_tuned_metric(F1, perfect) == 1


def test_overconfident_probabilities_are_calibrated():
    target, (scores, *_) = simulate_scores(MULTICLASS)
    overconfident, loss = (
        target.task.activation.apply(4 * target.task.activation.to_logits(scores)),
        METRICS["log_loss"],
    )
    assert target.compute_tuned_metric(loss, overconfident) < 0.9 * target.compute_metric(loss, overconfident)


@pytest.mark.parametrize("positive_count", [20, 100, 1000])
def test_custom_metric_finds_its_threshold_in_few_calls(positive_count):
    y_true, calls = (np.arange(2000) < positive_count).astype(np.int64), []
    scores = np.random.default_rng(0).normal(3 * y_true)

    def compute_custom_f1(y_true, y_pred):
        calls.append(1)
        return F1.function(y_true, y_pred)

    _, values = compute_threshold_curve(replace(F1, function=compute_custom_f1), y_true, scores)
    assert values.max() > compute_threshold_curve(F1, y_true, scores)[1].max() - 0.03
    assert len(calls) <= 30


def test_ordinal_thresholds_move_equally_far_at_any_offset():
    """The objective peaks 0.2 above each initial quantile. The lowest quantile is 0 if `offset` is 0."""
    scores = np.linspace(-1, 3, 401)
    for offset in (0, 100):
        optimum = offset + np.array([0.2, 1.2, 2.2])

        def objective(rule, optimum=optimum):
            return -np.abs(rule.parameters - optimum).sum()

        rule = fit_ordinal_thresholds(scores + offset, np.full(4, 100), objective)
        np.testing.assert_allclose(rule.parameters, optimum, atol=0.04)


def test_qwk_does_not_depend_on_the_scale_of_the_scores():
    target, (scores, *_) = simulate_scores(ORDINAL, signal_strengths=(1.0,))
    kappas = [target.compute_tuned_metric(METRICS["qwk"], variant) for variant in (scores, 4 * scores + 64)]
    assert kappas[0] == pytest.approx(kappas[1], abs=1e-6)
