"""Finds the column by which the test rows come after, or before, the training rows."""

import numpy as np

from foldwise.data.validation.columns import SharedColumn
from foldwise.data.validation.leakage import LabelVariance, compute_quantile_bins
from foldwise.tasks.target import Target

MIN_LATER_FRACTION = 0.5
MAX_BLOCK_LEAKAGE = 0.5
PERIOD_COUNTS = (10, 100, 1000)
MIN_ROWS_PER_PERIOD = 5


def find_time_column(
    columns: list[SharedColumn], target: Target, labels: LabelVariance, has_real_test: bool
) -> SharedColumn | None:
    """Return the date column, or else the number column, whose contiguous blocks should be the folds.

    A number column must satisfy `_has_label_drift`. If `has_real_test` is False, a date column must satisfy it too.
    """
    ordered = [column for kind in ("date", "number") for column in columns if column.kind == kind]
    for column in ordered:
        is_date, is_beyond = column.kind == "date", has_real_test and _is_beyond_training_range(column)
        is_candidate = (is_beyond or (is_date and not has_real_test)) and _supports_time_blocks(column, target, labels)
        if is_candidate and ((is_date and is_beyond) or _has_label_drift(column, labels)):
            return column
    return None


def _is_beyond_training_range(column: SharedColumn) -> bool:
    shift = column.shift
    is_later = shift.later_fraction >= MIN_LATER_FRACTION and not shift.has_sentinel
    if column.kind == "date":  # a constant early date, such as 1970-01-01, is a sentinel
        return is_later or (shift.earlier_fraction >= MIN_LATER_FRACTION and shift.mode_fraction < MIN_LATER_FRACTION)
    return is_later and not (shift.is_constant or column.is_identifier)


def _has_label_drift(column: SharedColumn, labels: LabelVariance) -> bool:
    """Return whether the labels correlate within the quantile bins of `column`, for any of `PERIOD_COUNTS`."""
    times = column.train_numbers
    period_counts = (count for count in PERIOD_COUNTS if count * MIN_ROWS_PER_PERIOD <= len(times))
    return any(labels.measure_leakage(compute_quantile_bins(times, count)) for count in period_counts)


def _supports_time_blocks(column: SharedColumn, target: Target, labels: LabelVariance) -> bool:
    """Return whether `column` has enough distinct times for blocks, and does not order the rows by class."""
    times = column.train_numbers
    if np.isnan(times).mean() > 0.5:
        return False
    blocks = compute_quantile_bins(times, 5)
    if np.bincount(blocks).max() > 0.6 * len(times):
        return False
    strata = target.task.compute_strata(target.values)
    for stratum in np.argsort(-np.bincount(strata))[:2]:
        counts = np.bincount(blocks[strata == stratum], minlength=1)
        if counts.max() > 0.9 * counts.sum():
            return False
    return labels.measure_leakage(blocks) < MAX_BLOCK_LEAKAGE
