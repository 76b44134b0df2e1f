import numpy as np
import pytest
from scipy import sparse
from simulation import BINARY, MULTICLASS, REGRESSION
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import normalize

import foldwise
from foldwise.core.arrays import encode_one_hot
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.models.linear.adagrad import fit_adagrad
from foldwise.models.linear.pruning import prune_coefficients, restore_coefficients
from foldwise.models.linear.solver import fit_linear
from foldwise.models.linear.subspace import SubspaceSolver
from foldwise.tasks.activations import Softmax


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("weight_range", [0, 0.9])
def test_solver_matches_scikit_learn(class_count, weight_range):
    rng = np.random.default_rng(0)
    weights = rng.uniform(1 - weight_range, 1 + weight_range, 300).astype(np.float32)
    labels = rng.integers(class_count, size=300)
    rows = (rng.normal(size=(300, 8)) + np.eye(8)[labels]).astype(np.float32)
    task, y_true = BINARY if class_count == 2 else MULTICLASS, np.eye(class_count, dtype=np.float32)[labels]
    coefficients, intercept = fit_linear(rows, y_true, weights, task, 0.5)
    expected = LogisticRegression(C=0.5).fit(rows, labels, weights).predict_proba(rows)
    np.testing.assert_allclose(task.compute_linear_scores(rows @ coefficients + intercept), expected, atol=5e-3)


@pytest.mark.parametrize(("task", "class_count"), [(BINARY, 2), (MULTICLASS, 3), (REGRESSION, 3)])
def test_inexact_gram_estimate_does_not_change_the_solution(task, class_count):
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(class_count, size=300), np.ones(300, dtype=np.float32)
    rows = ((rng.normal(size=(300, 8)) + np.eye(8)[labels]) * np.logspace(-1, 1, 8)).astype(np.float32)
    expected, actual = (
        fit_linear(rows, encode_one_hot(labels, class_count), weights, task, 0.5, gram_estimate=gram)
        for gram in (None, 10 * rows[:30].T @ rows[:30])
    )
    scores = [task.compute_linear_scores(rows @ coefficients + bias) for coefficients, bias in (actual, expected)]
    np.testing.assert_allclose(*scores, atol=0.02)


@pytest.mark.parametrize("column_count", [5, 400])
@pytest.mark.parametrize(("task", "class_count"), [(BINARY, 2), (MULTICLASS, 3), (REGRESSION, 3)])
def test_warm_started_subspace_solver_matches_newton_solution(task, class_count, column_count, monkeypatch):
    monkeypatch.setattr("foldwise.models.linear.subspace.HISTORY_SIZE", 6)
    rng = np.random.default_rng(0)
    labels, weights = rng.integers(class_count, size=200), rng.uniform(0.1, 2, 200).astype(np.float32)
    rows = normalize(rng.random((200, column_count)) + np.eye(column_count)[labels]).astype(np.float32)
    terms, targets = TermMatrix.from_csr(sparse.csr_matrix(rows)), encode_one_hot(labels, class_count)
    activation, y_true = task.get_linear_problem(targets)
    scale = rng.uniform(0.5, 2, (column_count, y_true.shape[1])).astype(np.float32)
    solver = SubspaceSolver(terms, y_true, activation, scale)
    solver.minimize_loss(weights * (np.arange(200) < 150), 20, is_approximate=True)
    solver.minimize_loss(weights, 2)
    coefficients, intercept = solver.compute_solution()
    unscaled, expected_intercept = fit_linear(terms, targets, weights, task, 2, scale)
    expected = activation.apply(rows @ (scale * unscaled) + expected_intercept)
    np.testing.assert_allclose(activation.apply(rows @ coefficients + intercept), expected, atol=0.01)


@pytest.mark.parametrize(("task", "value"), [(BINARY, 0), (REGRESSION, 0), (REGRESSION, 1)])
def test_subspace_solver_fits_constant_labels_on_empty_rows(task, value):
    activation, y_true = task.get_linear_problem(np.full((20, 2), value, dtype=np.float32))
    solver = SubspaceSolver(TermMatrix.from_csr(sparse.csr_matrix((20, 3), dtype=np.float32)), y_true, activation)
    solver.minimize_loss(np.ones(20), 1)
    np.testing.assert_allclose(activation.apply(solver.compute_solution()[1]), value, atol=1e-4)


def test_hessian_subsampling_finds_the_same_minimum():
    rng = np.random.default_rng(0)
    labels = (rng.random(20_000) < 0.05).astype(int)
    rows = (rng.normal(size=(20_000, 8)) + labels[:, None]).astype(np.float32)
    weights = np.where(labels, 3, 1).astype(np.float32)
    coefficients, intercept = fit_linear(rows, encode_one_hot(labels, 2), weights, BINARY, 0.5)
    expected = LogisticRegression(C=0.5, tol=1e-7).fit(rows, labels, weights).predict_proba(rows)
    np.testing.assert_allclose(BINARY.compute_linear_scores(rows @ coefficients + intercept), expected, atol=5e-3)


def test_hessian_subsampling_converges_under_weak_regularization(monkeypatch):
    rng = np.random.default_rng(0)
    rows = normalize(sparse.random(8000, 20_000, 0.0005, "csr", np.float32, rng))
    labels = (rows @ rng.normal(size=20_000) > 1.5).astype(int)

    def compute_objective():
        terms, weights = TermMatrix.from_csr(rows), np.ones(8000, np.float32)
        coefficients, intercept = fit_linear(terms, encode_one_hot(labels, 2), weights, BINARY, 3000)
        logits = (terms @ coefficients + intercept).ravel()
        return np.logaddexp(0, logits * (1 - 2 * labels)).sum() + (coefficients**2).sum() / 6000

    sampled = compute_objective()
    monkeypatch.setattr("foldwise.models.linear.solver.MIN_SUBSAMPLED_ROW_COUNT", np.inf)
    assert sampled == pytest.approx(compute_objective(), rel=2e-3)


def test_small_hessian_sample_affects_only_the_early_phase(monkeypatch):
    monkeypatch.setattr("foldwise.models.linear.solver.EARLY_PHASE_ROW_COUNT", 100)
    rng = np.random.default_rng(0)
    rows = sparse.random(6000, 1000, 0.01, "csr", np.float32, rng)
    y_true = (rows @ rng.normal(size=(1000, 1))).astype(np.float32)
    coefficients, intercept = fit_linear(TermMatrix.from_csr(rows), y_true, np.ones(6000, np.float32), REGRESSION, 8)
    expected = Ridge(alpha=4 / 8, tol=1e-8).fit(rows, y_true).predict(rows)
    np.testing.assert_allclose((rows @ coefficients + intercept).ravel(), expected.ravel(), atol=0.03)


def build_regression_problem():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(60, 8)).astype(np.float32)
    y_true = (rows[:, :3] + 5 + rng.normal(size=(60, 3))).astype(np.float32)
    return rows, y_true, rng.uniform(0.1, 2, 60).astype(np.float32)


def test_squared_loss_solution_matches_ridge_regression():
    rows, y_true, weights = build_regression_problem()
    coefficients, intercept = fit_linear(rows, y_true, weights, REGRESSION, 0.2)
    expected = Ridge(alpha=4 / 0.2).fit(rows, y_true, weights).predict(rows)
    np.testing.assert_allclose(rows @ coefficients + intercept, expected, atol=0.02)


@pytest.mark.slow
def test_run_notes_report_non_convergence(toy, monkeypatch):
    assert foldwise.cv("toy", models="logreg", runs="converged").summary()["notes"] == []
    monkeypatch.setattr("foldwise.models.linear.subspace.MAX_ITERATION_COUNT", 1)
    (note,) = foldwise.cv("toy", models="logreg").summary()["notes"]
    assert note.startswith("logreg: the solver did not converge")


def test_adagrad_approximates_the_scikit_learn_solution():
    rng = np.random.default_rng(0)
    labels = rng.integers(12, size=3000)
    rows = normalize(sparse.csr_matrix((rng.random((3000, 60)) < 0.1 + 0.4 * np.eye(60)[labels]).astype(np.float32)))
    y_true, terms = encode_one_hot(labels, 12), TermMatrix.from_csr(rows)
    coefficients, intercept = fit_adagrad(terms, None, y_true, np.ones(3000, np.float32), Softmax(), 2.0)
    expected = LogisticRegression(C=2).fit(rows, labels).predict_proba(rows)
    assert np.abs(Softmax().apply(rows @ coefficients + intercept) - expected).mean() < 0.01


def test_pruning_keeps_the_largest_coefficients():
    coefficients = np.random.default_rng(0).normal(size=(200, 50)).astype(np.float32)
    restored = restore_coefficients(prune_coefficients(coefficients, 1000))
    assert np.count_nonzero(restored) == 1000
    assert np.abs(coefficients[restored == 0]).max() < np.abs(coefficients[restored != 0]).min()
    np.testing.assert_allclose(restored[restored != 0], coefficients[restored != 0], rtol=1e-3)
