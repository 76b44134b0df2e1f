"""L2-regularized linear models by truncated Newton (Newton-CG), for any linear operator.

scikit-learn needs an explicit matrix, which for character n-grams is many times larger than a `TermMatrix`.
This solver handles the softmax, binary cross-entropy and squared losses.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.tasks.activations import Activation
from foldwise.tasks.base import Task

DesignMatrix = Array | TermMatrix
MatrixProduct = Callable[[Any, Array], Array]  # maps design matrix rows and a dense operand to their product
Solution = tuple[Array, Array]  # coefficients and intercepts
TOLERANCE = 2e-4  # converged when a step reduces the loss by less than this fraction
MAX_STEP_COUNT = 50
MAX_CG_ITERATION_COUNT = 40  # per Newton step
# A row is subsampled for the Hessian if its curvature is below these fractions of the maximum and of the penalty.
LOW_CURVATURE_FRACTION, LOW_CURVATURE_PENALTY_FRACTION = 0.4, 0.2
MIN_SUBSAMPLED_ROW_COUNT = 5000
EARLY_PHASE_REDUCTION = 0.03  # the early phase lasts while a step reduces the loss by more than this fraction
EARLY_PHASE_ROW_COUNT = 400_000  # the Hessian's sample size while `is_early_phase` is true
INTERCEPT_SCALE = np.float32(0.3)  # a column of ones would dominate the features and slow conjugate gradients


class ConvergenceWarning(UserWarning):
    """The solver reached its maximum step count before converging. The run's notes record the message."""


def warn_not_converged(step_count: int) -> None:
    message = f"the solver did not converge in {step_count} steps; a smaller C would help"
    warnings.warn(message, ConvergenceWarning, stacklevel=2)


def compute_penalty(activation: Activation, C: float) -> float:
    """Return the L2 penalty. Scaling by the curvature makes one `C` suit both the squared and the logistic loss."""
    return 4 * activation.max_curvature / C


def search_c(c_grid: Sequence[float], compute_loss: Callable[[float], float], min_reduction: float) -> float:
    """Return the last `C` of the ascending `c_grid` before one lowers the loss by less than `min_reduction`.

    `min_reduction` is a fraction of the previous loss.
    """
    best_c, best_loss = c_grid[0], np.inf
    for C in c_grid:
        if (loss := compute_loss(C)) > (1 - min_reduction) * best_loss:
            break
        best_c, best_loss = C, loss
    return best_c


def minimize_loss(
    rows: DesignMatrix,
    forward: MatrixProduct,
    backward: MatrixProduct,
    initial: Array,
    y_true: Array,
    weights: Array,
    activation: Activation,
    penalty: Array,
    apply_preconditioner: Callable[[Array], Array] | None = None,
) -> Array:
    """Return the coefficients that minimize the weighted loss plus `penalty * coefficients**2 / 2`.

    Args:
        rows: the design matrix, indexable by row.
        forward: maps `rows` and coefficients to logits of shape (row_count, output_count).
        backward: the transpose of `forward`; maps `rows` and residuals to the shape of the coefficients.
        initial: the starting coefficients.
        y_true: targets of shape (row_count, output_count).
        weights: sample weights of shape (row_count,).
        activation: defines the loss.
        penalty: L2 penalties, broadcastable to the coefficients.
        apply_preconditioner: applies an approximate inverse Hessian to an array with the shape of the coefficients.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    weights, uniform_draws = weights[:, None], np.random.default_rng(0).random(len(y_true), dtype=np.float32)
    low_curvature = min(
        LOW_CURVATURE_FRACTION * activation.max_curvature * weights.mean(),
        LOW_CURVATURE_PENALTY_FRACTION * penalty.max(),
    )

    def build_operator(function: Callable[[Array], Array]) -> LinearOperator:
        shape = (initial.size, initial.size)
        return LinearOperator(shape, lambda flat: function(flat.reshape(initial.shape)).ravel(), dtype=initial.dtype)

    def compute_objective(logits: Array, coefficients: Array) -> float:
        data_loss = (weights * activation.compute_loss(logits, y_true)).sum(dtype=float)
        return float(data_loss + (penalty * coefficients**2).sum(dtype=float) / 2)

    def build_hessian(scores: Array, is_early_phase: bool) -> LinearOperator:
        curvature = (weights * activation.compute_hessian_diagonal(scores)).sum(axis=1)
        probabilities = _compute_sampling_probabilities(curvature, low_curvature, is_early_phase)
        sampled = np.flatnonzero(uniform_draws < probabilities)
        sample = rows if len(sampled) == len(y_true) else rows[sampled]
        scores, sample_weights = scores[sampled], weights[sampled] / probabilities[sampled, None]

        def multiply_vector(direction: Array) -> Array:
            product = activation.compute_hessian_product(scores, forward(sample, direction))
            return np.asarray(backward(sample, sample_weights * product) + penalty * direction)

        return build_operator(multiply_vector)

    preconditioner = build_operator(apply_preconditioner) if apply_preconditioner else None
    coefficients, logits = initial, forward(rows, initial)
    loss, is_early_phase = compute_objective(logits, coefficients), True
    for step_count in range(1, MAX_STEP_COUNT + 1):
        scores = activation.apply(logits)
        gradient = backward(rows, weights * (scores - y_true)) + penalty * coefficients
        # Early steps need no exact solve, so the iteration limit doubles with each step.
        max_iterations = min(2**step_count, MAX_CG_ITERATION_COUNT)
        hessian = build_hessian(scores, is_early_phase)
        step, was_truncated = cg(hessian, -gradient.ravel(), rtol=0.2, maxiter=max_iterations, M=preconditioner)
        del hessian  # frees its copy of the sampled rows
        step = step.reshape(initial.shape)
        logit_step = forward(rows, step)
        for step_size in (0.5**halving_count for halving_count in range(12)):  # backtracking line search
            if (new_loss := compute_objective(logits + step_size * logit_step, coefficients + step_size * step)) < loss:
                break
        else:
            break
        coefficients, logits = coefficients + step_size * step, logits + step_size * logit_step
        is_full_step = max_iterations == MAX_CG_ITERATION_COUNT or not was_truncated
        if loss - new_loss < TOLERANCE * new_loss and not is_early_phase and is_full_step:
            break
        loss, is_early_phase = new_loss, loss - new_loss > EARLY_PHASE_REDUCTION * new_loss
    else:
        warn_not_converged(MAX_STEP_COUNT)
    return coefficients


def _compute_sampling_probabilities(curvature: Array, low_curvature: float, is_early_phase: bool) -> Array:
    """Return each row's probability of being sampled for the Hessian, which is lower for a low `curvature`.

    The gradient still uses every row, so the minimum is unchanged.
    """
    threshold = max(low_curvature, curvature.sum() / EARLY_PHASE_ROW_COUNT) if is_early_phase else low_curvature
    probabilities = np.minimum(curvature / threshold, 1)
    # Subsampling copies the rows, so it saves time only if it drops over 30% of a large matrix's rows.
    should_subsample = len(probabilities) >= MIN_SUBSAMPLED_ROW_COUNT and probabilities.mean() < 0.7
    return np.asarray(probabilities if should_subsample else np.ones_like(probabilities))


def fit_linear(
    rows: DesignMatrix,
    y_true: Array,
    weights: Array,
    task: Task,
    C: float,
    scale: Array | None = None,
    gram_estimate: Array | None = None,
) -> Solution:
    """Fit logistic or ridge regression. `task.compute_linear_scores` converts the model's logits to scores.

    Args:
        rows: the design matrix, of shape (row_count, feature_count).
        y_true: targets of shape (row_count, output_count).
        weights: sample weights of shape (row_count,).
        task: defines the loss, and the number of logits: a binary task has one.
        C: the inverse regularization strength, as in scikit-learn.
        scale: feature multipliers, broadcastable to the coefficients. The returned coefficients are unscaled.
        gram_estimate: an approximation of `rows.T @ rows`, which preconditions the solver.

    Returns:
        Coefficients of shape (feature_count, logit_count), and intercepts of shape (logit_count,).
    """
    activation, y_true = task.get_linear_problem(y_true)

    # The intercepts are the last row of `parameters`.
    def forward(rows: DesignMatrix, parameters: Array) -> Array:
        return np.asarray(rows @ scale_coefficients(parameters[:-1], scale) + INTERCEPT_SCALE * parameters[-1])

    def backward(rows: DesignMatrix, residuals: Array) -> Array:
        sums = rows.multiply_transposed(residuals) if isinstance(rows, TermMatrix) else rows.T @ residuals
        return np.vstack([scale_coefficients(sums, scale), INTERCEPT_SCALE * residuals.sum(axis=0)])

    feature_count = rows.column_count if isinstance(rows, TermMatrix) else rows.shape[1]
    parameters = np.zeros((feature_count + 1, y_true.shape[1]), dtype=np.float32)
    parameters[-1:] = activation.to_logits(np.average(y_true, axis=0, weights=weights)[None]) / INTERCEPT_SCALE
    penalty = np.full((len(parameters), 1), compute_penalty(activation, C), dtype=np.float32)
    penalty[-1] = 1e-4 * INTERCEPT_SCALE**2
    apply_preconditioner = None
    if gram_estimate is not None:
        prior_scores = activation.apply(INTERCEPT_SCALE * parameters[-1:])
        curvature = weights.mean() * activation.compute_hessian_diagonal(prior_scores).mean()
        apply_preconditioner = _build_preconditioner(curvature, gram_estimate, len(y_true), penalty)
    parameters = minimize_loss(
        rows, forward, backward, parameters, y_true, weights, activation, penalty, apply_preconditioner
    )
    return parameters[:-1], INTERCEPT_SCALE * parameters[-1]


def _build_preconditioner(curvature: float, gram: Array, row_count: int, penalty: Array) -> Callable[[Array], Array]:
    from scipy.linalg import block_diag, cho_solve, cholesky

    hessian = curvature * block_diag(gram, INTERCEPT_SCALE**2 * row_count) + np.diag(penalty[:, 0])
    factor = cholesky(hessian.astype(np.float64), check_finite=False).astype(np.float32)
    return lambda values: np.asarray(cho_solve((factor, False), values, check_finite=False))


def scale_coefficients(coefficients: Array, scale: Array | None) -> Array:
    return coefficients if scale is None else coefficients * scale
