"""What every catalogue model must do. A model of a new task family needs a problem in `PROBLEMS`."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import polars as pl
import pytest
import toys
from claims import CORPUS, build_claims, join_keys
from fitting import (
    EDGE_CASE_TEXTS,
    TEXT_FIELDS,
    TRAIN_ROWS,
    VALIDATION_ROWS,
    build_small_model,
    build_toy_inputs,
    build_toy_target,
    compute_feature_rows,
    fit_and_score,
)
from torch_helpers import write_backbone

from foldwise.core.ragged import Ragged, concatenate_rows, get_values
from foldwise.core.state import load_state, save_state
from foldwise.core.torch_process import call_in_torch_process
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.base import OutOfFold
from foldwise.models.base import take_rows
from foldwise.models.catalogue import CATALOGUE
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.catalogue import build_task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class Problem:
    records: Records  # the labelled rows, and then `EDGE_CASE_TEXTS`
    target: Target
    metric: Metric


@cache
def build_text_problem(task):
    records = Records(TEXT_FIELDS, pl.DataFrame({"text": [*toys.make_frame(task).text, *EDGE_CASE_TEXTS]}))
    target = build_toy_target(task)
    return Problem(records, target, METRICS[target.task.select_estimator("auc", "rmse")])


@cache
def build_span_problem():
    """The answer is the text's colour word."""
    texts = pl.Series("text", toys.make_frame().text.tolist())
    answers = texts.str.extract(rf"\b({'|'.join(np.ravel(toys.CUES))})\b").alias("answer")
    columns = LabelColumns([answers], "toy", texts=[texts])
    records = replace(build_text_problem("binary").records, fields=replace(TEXT_FIELDS, passage="text"))
    return Problem(records, build_task(columns, None, "spans").read_target(columns), METRICS["jaccard"])


@cache
def build_retrieval_problem():
    train = join_keys(build_claims(len(TRAIN_ROWS) + len(VALIDATION_ROWS)))
    columns = LabelColumns([pl.Series("evidence", train.evidence.tolist())], "toy", tuple(CORPUS.doc_id))
    frame, metric = pl.DataFrame({"text": [*train.claim, *EDGE_CASE_TEXTS]}), METRICS["map@3"]
    records = Records(TEXT_FIELDS, frame, corpus=pl.Series(CORPUS.abstract.tolist()))
    return Problem(records, build_task(columns, metric, "retrieval").read_target(columns), metric)


@cache
def build_token_problem():
    """The span is the text's colour word."""
    problem = build_span_problem()
    texts, answers = problem.target.texts.T
    cells = [f"{(start := text.index(word))} {start + len(word)}" for text, word in zip(texts, answers, strict=True)]
    columns, metric = (
        LabelColumns([pl.Series("spans", cells)], "toy", texts=[pl.Series("text", texts.tolist())]),
        METRICS["character_f1"],
    )
    return Problem(problem.records, build_task(columns, metric).read_target(columns), metric)


def add_anchors(records):
    """Prepend a text that pairs of rows share."""
    anchors = [f"{first} {second}" for first in toys.FILLER for second in toys.FILLER]
    frame = records.frame.with_columns(anchor=pl.Series(anchors).gather(np.arange(len(records)) // 2))
    return Records(Fields(texts=("anchor", "text")), frame)


PROBLEMS = {task: partial(build_text_problem, task) for task in toys.TASKS} | {
    "spans": build_span_problem,
    "tokens": build_token_problem,
}
PROBLEMS["retrieval"] = build_retrieval_problem
# Keras models share their losses and differ only below their output layer, so one of them runs on every task.
DEEP_MODELS_ON_EVERY_TASK = ("cnn_trigram",)
TORCH_MODELS = ("llm", "llm_reranker", "bi_encoder")


def list_tasks(name):
    model = CATALOGUE[name]
    tasks = [task for task, build_problem in PROBLEMS.items() if model.supports_task(build_problem().target.task)]
    if model.is_deep and "multiclass" in tasks and name not in DEEP_MODELS_ON_EVERY_TASK:
        return ["multiclass"]
    return tasks


def build_inputs(model, problem):
    def build_rows(feature):
        if feature != OutOfFold():
            return compute_feature_rows(feature, problem.records)
        # One base model, whose logits are the true ones plus noise.
        activation, y_true = problem.target.task.activation, problem.target.to_matrix()
        logits = activation.to_logits(np.vstack([y_true, y_true[: len(EDGE_CASE_TEXTS)]]))
        noise = np.random.default_rng(0).normal(0, 0.5 * logits.std(), logits.shape)
        return activation.apply(logits + noise)[:, None]

    return tuple(map(build_rows, model.get_input_features()))


def assert_scores_close(first, second, tolerance):
    """Rounding can reorder tied candidates of a search, so instances are aligned by id, with 0 for a missing one."""
    for scores, expected in ((first, second), (second, first)):
        values = scores.reindex(expected.instances) if isinstance(scores, Ragged) else scores
        np.testing.assert_allclose(values, get_values(expected), atol=tolerance)


def assert_has_learned(problem, scores):
    target, metric = problem.target[VALIDATION_ROWS], problem.metric
    if target.task.family == "regression":
        assert np.sqrt(np.mean((target.to_matrix() - scores) ** 2)) < 0.85 * problem.target.values.std()
    else:
        assert target.compute_tuned_metric(metric, scores) > 0.8


def test_every_catalogue_model_has_a_contract():
    """The option models read several records per row, and are tested in tests/tasks/choice."""
    assert [name for name in CATALOGUE if not (list_tasks(name) or name.startswith("option_"))] == []


@pytest.mark.parametrize(
    ("name", "task"),
    [
        pytest.param(
            name,
            task,
            marks=[pytest.mark.slow] * (model.category != "shallow"),
            id=f"{name}-{task}" + "-torch" * (name in TORCH_MODELS),
        )
        for name, model in CATALOGUE.items()
        for task in list_tasks(name)
    ],
)
def test_model_satisfies_contract(name, task, tiny_encoder, tmp_path):
    """The model learns, survives saving, gives valid scores for any text, and predicts independently of the batch."""
    problem = PROBLEMS[task]()
    if name == "anchor_encoder":
        problem = replace(problem, records=add_anchors(problem.records))
    checkpoint = tiny_encoder
    if name in TORCH_MODELS and not has_transformers():
        pytest.skip("needs the transformers extra")
    if name.startswith("llm"):
        checkpoint = call_in_torch_process(write_backbone, tmp_path / "decoder", "llama")
    target, fields = problem.target, problem.records.fields
    model = build_small_model(name, checkpoint).bind_fields(fields)
    inputs = build_inputs(model, problem)
    save_state(tmp_path / "fit", model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], problem.metric).state)
    # The rounding error of bfloat16 depends on the batch and the processor.
    precision = {"precision": "float32"} if model.is_deep else {}
    model = build_small_model(name, checkpoint, **precision).bind_fields(fields)
    model = model.restore_fit(load_state(tmp_path / "fit"), target.task)
    rows = np.arange(VALIDATION_ROWS[0], len(problem.records))
    scores = model.predict(take_rows(inputs, rows))

    values = get_values(scores)
    assert (len(scores), values.shape[1]) == (len(rows), target.output_count)
    assert np.isfinite(values).all()
    if name == "prior":
        assert np.array_equal(get_values(scores[:1]), get_values(scores[-1:]))
    else:
        assert_has_learned(problem, scores[: len(VALIDATION_ROWS)])
    if target.task.supports_class_balancing:
        np.testing.assert_allclose(values.sum(axis=1), 1, atol=1e-4)
    sample = np.array([0, 1, len(rows) - 3])
    single_row_scores = concatenate_rows([model.predict(take_rows(inputs, rows[[index]])) for index in sample])
    tolerance = (1e-3 if model.category == "fine_tuned" else 1e-4) * (10 if task == "regression" else 1)
    assert_scores_close(single_row_scores, scores[sample], tolerance)


@pytest.mark.parametrize(
    "name",
    [
        *("logreg", "nbsvm", "nb", "svm", "lda", "forest", "xgboost", "lightgbm"),
        pytest.param("cnn_trigram", marks=pytest.mark.slow),
    ],
)
def test_class_absent_from_training_keeps_its_column(name):
    model = build_small_model(name)
    inputs, target, metric = build_toy_inputs(model, "multiclass")
    rows = np.flatnonzero(target.values != 1)
    scores = model.fit(take_rows(inputs, rows), target[rows], metric).predict(take_rows(inputs, rows))
    assert (scores.argmax(axis=1) == target.values[rows]).mean() > 0.9


@pytest.mark.parametrize(
    "settings",
    [{"class_weight": "balanced"}, *({"resample": method} for method in ("under", "over", "smote", "adasyn"))],
)
@pytest.mark.parametrize("name", ["logreg", "knn"])
def test_balancing_raises_the_minority_class_probability(name, settings):
    inputs, target, metric = build_toy_inputs(build_small_model(name), shuffled=True)
    rows = np.flatnonzero((target.values == 0) | (np.arange(300) % 6 == 0))

    def compute_mean_probability(model):
        return model.fit(take_rows(inputs, rows), target[rows], metric).predict(inputs)[:, 1].mean()

    unbalanced = compute_mean_probability(build_small_model(name))
    assert compute_mean_probability(build_small_model(name, **settings)) > unbalanced + 0.1


def test_kernel_svm_learns():
    assert fit_and_score(build_small_model("svm", kernel="rbf", C=3))[1] > 0.9
