"""L2-regularized linear models by sequential subspace optimization (SESOP), for wide n-gram matrices.

Each iteration takes a Newton step within the span of the gradient and the latest steps. Those steps remain useful after
a change of C or of the sample weights, so a search for C and the final fit together need few matrix products.
"""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.models.linear.solver import Solution, compute_penalty, scale_coefficients, warn_not_converged
from foldwise.tasks.activations import Activation

# The solver has converged when two iterations reduce the loss by less than this fraction.
TOLERANCE = 5e-4
APPROXIMATE_TOLERANCE = 1e-2  # for fits that only select a hyperparameter
MAX_ITERATION_COUNT = 500
HISTORY_SIZE = 24


class SubspaceSolver:
    """Minimizes the objective of `fit_linear`. Each call of `minimize_loss` starts from the previous solution.

    A point or a direction is an array of shape (2, logit_count, row_count): dual coefficients, and their logits. The
    coefficients are `terms.T @ dual`, so only the matrix products handle a value per n-gram. Each logit's dual
    coefficients sum to zero, which makes `dual @ logits` the squared norm of the coefficients, whatever the intercept.
    """

    def __init__(self, terms: TermMatrix, y_true: Array, activation: Activation, scale: Array | None = None) -> None:
        """`y_true` has shape (row_count, logit_count). `scale` holds feature multipliers, as in `fit_linear`."""
        self.terms, self.activation, self.scale = terms, activation, scale
        self.y_true = np.asfortranarray(y_true, dtype=np.float32)  # speeds up reductions over the logit axis
        self.point = np.zeros((2, *self.y_true.T.shape), dtype=np.float32)
        self.point[1] = activation.to_logits(self.y_true.mean(axis=0, keepdims=True)).T
        # Direction 0 changes only the intercepts. The others are a ring buffer of the last `HISTORY_SIZE` steps.
        self.directions = np.zeros((2, 1 + HISTORY_SIZE, *self.y_true.T.shape), dtype=np.float32)
        self.step_count = 0

    @property
    def logits(self) -> Array:
        """The logits of all rows, including those with weight 0, of shape (row_count, logit_count)."""
        return np.asarray(self.point[1].T)

    def minimize_loss(self, weights: Array, C: float, is_approximate: bool = False) -> None:
        """Fit with sample `weights` of shape (row_count,)."""
        weights, penalty = weights[:, None].astype(np.float32), compute_penalty(self.activation, C)
        tolerance = APPROXIMATE_TOLERANCE if is_approximate else TOLERANCE
        losses = [np.inf, self._take_newton_step(weights, penalty, self._compute_loss(self.point, weights, penalty))]
        for _ in range(MAX_ITERATION_COUNT):
            index, previous_point = 1 + self.step_count % HISTORY_SIZE, self.point
            self.step_count += 1
            self.directions[:, index] = self._compute_gradient(weights, penalty)
            losses.append(self._take_newton_step(weights, penalty, losses[-1]))
            self.directions[:, index] = self.point - previous_point
            if losses[-3] - losses[-1] <= tolerance * abs(losses[-1]):
                return
        warn_not_converged(MAX_ITERATION_COUNT)

    def compute_solution(self) -> Solution:
        """Return the coefficients, multiplied by `scale`, and the intercepts."""
        coefficients = self._compute_coefficients(self.point[0].T)
        return coefficients, (self.logits - self.terms @ coefficients).mean(axis=0, dtype=float).astype(np.float32)

    def _compute_coefficients(self, dual: Array) -> Array:
        coefficients = self.terms.multiply_transposed(np.ascontiguousarray(dual))
        return scale_coefficients(scale_coefficients(coefficients, self.scale), self.scale)

    def _compute_loss(self, point: Array, weights: Array, penalty: float) -> float:
        data_loss = (weights * self.activation.compute_loss(point[1].T, self.y_true)).sum(dtype=float)
        return float(data_loss + penalty / 2 * (point[0] * point[1]).sum(dtype=float))

    def _compute_gradient(self, weights: Array, penalty: float) -> Array:
        """Return the gradient for centered features, which removes the Hessian's largest eigenvalue."""
        scores = self.activation.apply(self.logits)
        row_fractions = weights * (self.activation.compute_hessian_diagonal(scores) + 1e-9)
        row_fractions /= row_fractions.sum(axis=0)
        dual = weights * (scores - self.y_true) + penalty * self.point[0].T
        dual -= row_fractions * dual.sum(axis=0)
        logits = np.asfortranarray(self.terms @ self._compute_coefficients(dual))
        return np.stack([dual.T, (logits - (row_fractions * logits).sum(axis=0)).T])

    def _take_newton_step(self, weights: Array, penalty: float, loss: float) -> float:
        """Move `point`, whose loss is `loss`, within the span of `directions`. Return the new loss."""
        scores = self.activation.apply(self.logits)
        residuals = weights * (scores - self.y_true)
        curvature = (weights * self.activation.compute_hessian_diagonal(scores)).sum(axis=0)
        self.directions[1, 0] = (residuals.sum(axis=0) / (curvature + 1e-6))[:, None]
        duals, logits = self.directions[:, : 1 + self.step_count]
        products = (weights * self.activation.compute_hessian_product(scores, logits.mT)).mT + penalty * duals
        basis = logits.reshape(len(logits), -1)
        hessian = (basis @ products.reshape(basis.shape).T).astype(float)
        gradient = basis @ (residuals.T + penalty * self.point[0]).ravel()
        # The directions can be zero or linearly dependent, so the diagonal of `hessian` is damped.
        hessian += np.diag(1e-4 * np.abs(hessian.diagonal()) + 1e-12)
        coordinates = np.linalg.solve(hessian, -gradient).astype(np.float32)
        step = np.stack([np.tensordot(coordinates, part, 1) for part in (duals, logits)])
        for halving_count in range(12):  # backtracking line search
            point = self.point + 0.5**halving_count * step
            if (new_loss := self._compute_loss(point, weights, penalty)) < loss:
                self.point = point
                return new_loss
        return loss
