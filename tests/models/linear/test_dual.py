from dataclasses import replace

import numpy as np
import pytest
import toys
from fitting import TRAIN_ROWS, VALIDATION_ROWS, build_small_model, build_toy_inputs, fit_feature
from simulation import REGRESSION
from sklearn.linear_model import Ridge

import foldwise
from foldwise.features.sparse import gram
from foldwise.features.sparse.ngrams import CharNgrams, WordNgrams
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tokenized.words import Tokens
from foldwise.models.base import take_rows
from foldwise.models.linear.dual import solve_dual_ridge
from foldwise.models.linear.logistic import should_use_dual
from foldwise.tasks.binary import build_single_label_task


@pytest.mark.parametrize("dense_fraction", [0, 0.1, 1])
def test_gram_matrix_matches_the_dense_product(dense_fraction, monkeypatch):
    monkeypatch.setattr(gram, "BLOCK_SIZE", 16)
    monkeypatch.setattr(gram, "DENSE_COLUMN_FRACTION", dense_fraction)
    texts = [*toys.make_frame().text[:50], ""]
    blocks = tuple(fit_feature(ngram_class(Tokens(), (1, 3)), texts)[1] for ngram_class in (WordNgrams, CharNgrams))
    terms = TermMatrix.concatenate_columns(blocks)
    dense = terms.to_csr().toarray()
    np.testing.assert_allclose(gram.compute_gram_matrix(terms), dense @ dense.T, atol=1e-5)


def test_dual_solution_matches_scikit_learn_with_sample_weights():
    rng = np.random.default_rng(0)
    rows, weights = rng.normal(size=(40, 60)).astype(np.float32), rng.uniform(0.1, 2, 40).astype(np.float32)
    y_true = rows[:, :3] + 5
    coefficients, intercept = solve_dual_ridge(rows @ rows.T, y_true, weights, C=0.2)
    expected = Ridge(alpha=4 / 0.2).fit(rows, y_true, weights).predict(rows)
    np.testing.assert_allclose(rows @ rows.T @ coefficients + intercept, expected, atol=1e-3)


def test_dual_and_primal_regression_agree():
    predictions = []
    for dual in (False, True):
        model = build_small_model("logreg", dual=dual, C=2)
        inputs, target, metric = build_toy_inputs(model, "regression")
        model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric)
        assert ("dual_coefficients" in model.state) == dual
        predictions.append(model.predict(take_rows(inputs, VALIDATION_ROWS)))
    np.testing.assert_allclose(*predictions, atol=0.02 * target.values.std())


@pytest.mark.parametrize("row_count", [1, 60])
def test_new_rows_get_the_predictions_of_the_precomputed_matrix(row_count):
    model = build_small_model("logreg", dual=True, resample="over")
    inputs, target, metric = build_toy_inputs(model, "multiclass")
    model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric)
    *ngrams, gram_rows = take_rows(inputs, VALIDATION_ROWS[:row_count])
    new_rows = replace(gram_rows, indices=np.full(row_count, -1))
    np.testing.assert_allclose(model.predict((*ngrams, new_rows)), model.predict((*ngrams, gram_rows)), atol=1e-4)


def test_dual_falls_back_to_primal_solver_above_max_row_count(monkeypatch):
    monkeypatch.setattr(gram, "MAX_ROW_COUNT", 100)
    model = build_small_model("logreg", dual=True)
    inputs, target, metric = build_toy_inputs(model)
    scores = model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric).predict(inputs)
    assert inputs[-1].gram.size == 0
    assert target[VALIDATION_ROWS].compute_metric(metric, scores[VALIDATION_ROWS]) > 0.95


@pytest.mark.parametrize("max_test_row_work", [0, np.inf])
def test_stored_run_reproduces_test_predictions(max_test_row_work, monkeypatch):
    monkeypatch.setattr(gram, "MAX_TEST_ROW_WORK", max_test_row_work)
    train, test = toys.make_frame("multiclass"), toys.make_frame("multiclass", 40, seed=1)
    competition = foldwise.from_frames(train, test[["id", "text"]], metric="accuracy")
    run = foldwise.cv(competition, models={"logreg": {"dual": True}}, folds=2, blend="mean")
    expected = run.test_predictions().filter(like="logreg").to_numpy()
    actual = foldwise.predict(competition, test[["id", "text"]], probabilities=True).filter(like="p(").to_numpy()
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert (np.array(run.task.labels)[actual.argmax(axis=1)] == test.label).mean() > 0.95


@pytest.mark.parametrize(
    ("task", "row_count", "words_per_row", "expected"),
    [
        (replace(REGRESSION, labels=tuple(map(str, range(30)))), 5000, 300, True),
        (replace(REGRESSION, labels=tuple(map(str, range(30)))), 50_000, 300, False),
        (replace(REGRESSION, labels=("a", "b", "c")), 7000, 10, False),
        (build_single_label_task(tuple(map(str, range(800)))), 1000, 20, True),
        (build_single_label_task(tuple(map(str, range(50)))), 3000, 20, False),
    ],
)
def test_dual_form_is_chosen_for_few_rows_with_many_outputs(task, row_count, words_per_row, expected):
    assert should_use_dual(task, row_count, words_per_row) == expected
