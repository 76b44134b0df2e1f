"""Measures how much a model lowers a blend's squared error, which guides model selection."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.arrays import sample_row_indices
from foldwise.core.ragged import Scores, count_scores_per_row, stack_scores
from foldwise.tasks.target import Target

MAX_SAMPLE_CELL_COUNT = 400_000
MIN_SAMPLE_ROW_COUNT = 2000
# The gain's denominator is at least this fraction of the target variance, so a near-zero error cannot inflate it.
MIN_ERROR_FRACTION = 0.05


def compute_relative_mse_gain(scores: Scores, others: Sequence[Scores], target: Target) -> float:
    """Return the fraction by which adding `scores` lowers the squared error of the best linear blend of `others`.

    Squared error is used because a metric such as accuracy or F1 is too noisy to compare models.
    """
    from scipy.optimize import nnls

    row_count = max(MIN_SAMPLE_ROW_COUNT, MAX_SAMPLE_CELL_COUNT // count_scores_per_row(scores))
    rows = sample_row_indices(len(target), row_count)
    stacked, instances = stack_scores([model_scores[rows] for model_scores in (*others, scores)])
    y_true = target[rows].to_matrix(instances).astype(np.float64)
    # Centering prevents a gain from merely correcting the mean of the other models.
    design = np.column_stack([(values - values.mean(axis=0)).ravel() for values in stacked])
    centered = (y_true - y_true.mean(axis=0)).ravel()

    def compute_error(model_count: int) -> float:
        return float(nnls(design[:, :model_count], centered, maxiter=100 * model_count)[1] ** 2)

    variance = float(centered @ centered)
    error_before = compute_error(len(others)) if others else variance
    return (error_before - compute_error(len(others) + 1)) / max(error_before, MIN_ERROR_FRACTION * variance, 1e-12)
