"""A linear model of other models' logits: one weight per model and one offset per output."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.models.linear.solver import minimize_loss
from foldwise.tasks.activations import Activation


def fit_linear_stack(logits: Array, y_true: Array, activation: Activation, weights: Array) -> State:
    """Fit on `logits` of shape (model_count, row_count, output_count), and return "weights" and "offsets".

    The fit has only `model_count + output_count` parameters, which limits overfitting.
    """
    # Fortran order makes the row axis contiguous, which speeds up NumPy's reductions over the short output axis.
    model_count, rows, y_true = len(logits), np.asfortranarray(logits.swapaxes(0, 1)), np.asfortranarray(y_true)

    def forward(rows: Array, coefficients: Array) -> Array:
        return np.asarray(np.einsum("imk,m->ik", rows, coefficients[:model_count]) + coefficients[model_count:])

    def backward(rows: Array, residuals: Array) -> Array:
        return np.concatenate([np.einsum("imk,ik->m", rows, residuals), residuals.sum(axis=0)])

    initial = np.concatenate([np.ones(model_count) / max(model_count, 1), np.zeros(y_true.shape[1])], dtype=np.float32)
    penalty = np.full_like(initial, 2.0)
    solution = minimize_loss(rows, forward, backward, initial, y_true, weights, activation, penalty)
    return {"weights": solution[:model_count], "offsets": solution[model_count:]}


def compute_stacked_logits(state: State, logits: Array) -> Array:
    return np.asarray(np.tensordot(state["weights"], logits, 1) + state["offsets"])
