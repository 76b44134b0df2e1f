"""Logistic and ridge regression with an RBF kernel, by the Nystroem approximation."""

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.state import State
from foldwise.models.base import TrainingSet
from foldwise.models.linear.solver import fit_linear

RBF_GAMMA = 0.25  # chosen for rows whose pairwise squared distances are about 2
JITTER = 1e-3  # keeps the landmarks' kernel matrix positive definite


def fit_kernel_model(rows: Array, training: TrainingSet, C: float, landmark_count: int) -> State:
    """Fit on float32 `rows` of shape (row_count, width). The kernel is exact for up to `landmark_count` rows.

    Returns:
        "landmarks", "coefficients" and "intercept", for `compute_kernel_logits`.
    """
    from scipy.linalg import cholesky, solve_triangular

    landmarks = rows[sample_row_indices(len(rows), landmark_count)].astype(np.float16)
    landmark_kernel = _compute_rbf_kernel(landmarks.astype(np.float32), landmarks)
    factor = cholesky(landmark_kernel + JITTER * np.eye(len(landmarks))).astype(np.float32)
    kernel = _compute_rbf_kernel(rows, landmarks)
    features = solve_triangular(factor, kernel.T, trans="T", overwrite_b=True, check_finite=False).T
    gram_estimate = len(rows) / len(landmarks) * factor @ factor.T  # the landmarks' features are the rows of `factor.T`
    y_true, task = training.target.to_matrix(), training.target.task
    coefficients, intercept = fit_linear(features, y_true, training.weights, task, C, gram_estimate=gram_estimate)
    return {"landmarks": landmarks, "coefficients": solve_triangular(factor, coefficients), "intercept": intercept}


def compute_kernel_logits(state: State, rows: Array) -> Array:
    """Return logits of shape (row_count, logit_count)."""
    return np.asarray(_compute_rbf_kernel(rows, state["landmarks"]) @ state["coefficients"] + state["intercept"])


def _compute_rbf_kernel(rows: Array, landmarks: Array) -> Array:
    """Return the RBF kernel in float32. scikit-learn's `rbf_kernel` uses float64, and is slower to run and import."""
    landmarks = landmarks.astype(np.float32)
    kernel = rows @ (2 * RBF_GAMMA * landmarks.T)
    kernel -= RBF_GAMMA * np.einsum("ij,ij->i", rows, rows)[:, None]
    kernel -= RBF_GAMMA * np.einsum("ij,ij->i", landmarks, landmarks)
    return np.asarray(np.exp(kernel, out=kernel))
