"""Linear models with many outputs, trained by mini-batch AdaGrad.

Newton-CG makes a hundred or more passes over all rows and coefficients. AdaGrad reaches the same validation score
in `EPOCH_COUNT` epochs, and a batch updates only the coefficients of its n-grams.
"""

import math
from dataclasses import dataclass

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.models.linear.solver import Solution, scale_coefficients
from foldwise.tasks.activations import Activation

EPOCH_COUNT = 5
LEARNING_RATE = 4.0
MIN_BATCH_SIZE, MAX_BATCH_SIZE = 128, 2048


@dataclass(frozen=True)
class _Batch:
    rows: Array
    columns: Array  # indices of the n-grams that occur in `rows`
    terms: TermMatrix  # of shape (len(rows), len(columns))


def fit_adagrad(
    terms: TermMatrix, scale: Array | None, y_true: Array, weights: Array, activation: Activation, C: float
) -> Solution:
    """Return coefficients of shape (ngram_count, output_count), multiplied by `scale`, and intercepts.

    The parameters are those of `fit_linear`.
    """
    rng = np.random.default_rng(0)
    batches = _split_batches(terms, rng)
    # An n-gram's penalty is divided equally among the batches that contain the n-gram.
    batch_counts = np.bincount(np.concatenate([batch.columns for batch in batches]), minlength=terms.column_count)
    penalty = (1 / (C * np.maximum(batch_counts, 1))).astype(np.float32)[:, None]
    intercept = activation.to_logits(np.average(y_true, axis=0, weights=weights)[None]).astype(np.float32)[0]
    coefficients = np.zeros((terms.column_count, y_true.shape[1]), dtype=np.float32)
    squared_gradients = np.ones(terms.column_count, dtype=np.float32)  # one accumulator per n-gram, over all outputs
    for epoch in range(EPOCH_COUNT):
        for batch in (batches[index] for index in rng.permutation(len(batches))):
            active, batch_scale = coefficients[batch.columns], None if scale is None else scale[batch.columns]
            logits = batch.terms @ scale_coefficients(active, batch_scale) + intercept
            residuals = weights[batch.rows, None] * (activation.apply(logits) - y_true[batch.rows])
            gradient = scale_coefficients(batch.terms.multiply_transposed(residuals), batch_scale)
            squared_gradients[batch.columns] += np.einsum("ij,ij->i", gradient, gradient)
            step_size = LEARNING_RATE * (1 - epoch / EPOCH_COUNT) / np.sqrt(squared_gradients[batch.columns, None])
            gradient *= step_size
            active -= gradient
            active *= 1 / (1 + step_size * penalty[batch.columns])
            coefficients[batch.columns] = active
    return scale_coefficients(coefficients, scale), intercept


def _split_batches(terms: TermMatrix, rng: np.random.Generator) -> list[_Batch]:
    batch_size = np.clip(len(terms) // 100, MIN_BATCH_SIZE, MAX_BATCH_SIZE)
    batches = np.array_split(rng.permutation(len(terms)), math.ceil(len(terms) / batch_size))
    return [_Batch(rows, *terms[rows].drop_empty_columns()) for rows in batches]
