"""Ridge regression in its dual form, where one Cholesky factorization serves all outputs."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.validation.folds import split_inner_validation
from foldwise.features.sparse.gram import GramRows
from foldwise.models.linear.solver import Solution, minimize_loss, search_c
from foldwise.tasks.activations import Activation
from foldwise.tasks.target import Target

CALIBRATION_PENALTY = 1e-3  # bounds the calibration slope when the classes are separable
MIN_SLOPE = 0.1


def fit_dual_ridge(rows: GramRows, target: Target, weights: Array, c_grid: tuple[float, ...]) -> State:
    """Return "dual_coefficients" of shape (reference_count, logit_count), and an "intercept".

    `C` is raised through `c_grid` while the loss on an inner validation split falls. Classes are fitted as one-hot
    regression targets, and that split also fits the slope and offset that convert the outputs to logits.
    """
    activation, y_true = target.task.get_linear_problem(target.to_matrix())
    best_c, calibrations = c_grid[0], dict.fromkeys(c_grid, (1.0, 0.0))
    if len(c_grid) > 1 or activation.yields_probabilities:
        train, validation = split_inner_validation(target, 0.25, seed=0)
        train_kernel = _select_kernel_block(rows, train, train)
        validation_kernel = _select_kernel_block(rows, validation, train)

        def compute_loss(C: float) -> float:
            coefficients, intercept = solve_dual_ridge(train_kernel.copy(), y_true[train], weights[train], C)
            outputs = validation_kernel @ coefficients + intercept
            if activation.yields_probabilities:
                calibrations[C] = _fit_calibration(outputs, y_true[validation], weights[validation], activation)
            losses = activation.compute_loss(calibrations[C][0] * outputs + calibrations[C][1], y_true[validation])
            return float((weights[validation] @ losses).sum(dtype=float))

        best_c = search_c(c_grid, compute_loss, min_reduction=0.002)
    slope, offset = calibrations[best_c]
    all_rows = np.arange(len(rows))
    coefficients, intercept = solve_dual_ridge(_select_kernel_block(rows, all_rows, all_rows), y_true, weights, best_c)
    dual_coefficients = np.zeros((len(rows.reference), y_true.shape[1]), dtype=np.float32)
    np.add.at(dual_coefficients, rows.indices, slope * coefficients)  # oversampling repeats rows
    return {"dual_coefficients": dual_coefficients, "intercept": slope * intercept + offset}


def solve_dual_ridge(kernel: Array, y_true: Array, weights: Array, C: float) -> Solution:
    """Return dual coefficients with the shape of `y_true`, and unpenalized intercepts. `kernel` is overwritten.

    The predictions are those of `fit_linear` with a squared loss and the same `C`.
    """
    from scipy.linalg import cho_factor, cho_solve

    # The lower bound keeps the matrix positive definite in float32 when rows repeat.
    kernel[np.diag_indices_from(kernel)] += np.maximum(4 / (C * weights), 1e-4 * kernel.diagonal().max())
    factor = cho_factor(kernel.T, lower=True, overwrite_a=True, check_finite=False)
    right_side = np.column_stack([y_true, np.ones(len(y_true))]).astype(np.float32, order="F")
    solution = cho_solve(factor, right_side, overwrite_b=True, check_finite=False)
    coefficients, intercept_direction = solution[:, :-1], solution[:, -1:]
    intercept = coefficients.sum(axis=0) / intercept_direction.sum()
    return coefficients - intercept_direction * intercept, intercept


def _select_kernel_block(rows: GramRows, first: Array, second: Array) -> Array:
    return np.take(rows.gram[rows.indices[first]], rows.indices[second], axis=1)


def _fit_calibration(outputs: Array, y_true: Array, weights: Array, activation: Activation) -> tuple[float, float]:
    """Return the slope and offset, shared by all outputs, that minimize the loss (Platt scaling)."""

    def forward(rows: Array, parameters: Array) -> Array:
        return np.asarray(parameters[0] * rows + parameters[1])

    def backward(rows: Array, residuals: Array) -> Array:
        return np.array([np.vdot(rows, residuals), residuals.sum()], dtype=np.float32)

    initial, penalty = np.array([8, 0], dtype=np.float32), np.full(2, CALIBRATION_PENALTY, dtype=np.float32)
    slope, offset = minimize_loss(outputs, forward, backward, initial, y_true, weights, activation, penalty)
    return max(float(slope), MIN_SLOPE), float(offset)
