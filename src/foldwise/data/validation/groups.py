"""Finds the columns whose values recur in the training rows and are new in the test rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.data.detection.placeholder import is_placeholder
from foldwise.data.detection.profile import compute_seen_fraction, compute_true_fraction
from foldwise.data.validation.columns import MIN_DUPLICATE_FRACTION, SharedColumn
from foldwise.data.validation.leakage import LabelVariance, compute_quantile_bins

MIN_ENTITY_COUNT = 20  # a column with fewer unique values and no id-like name is likely categorical
MIN_MOSTLY_NEW_GROUP_COUNT = 50
MAX_ASSUMED_GROUP_COUNT = 2
MIN_LABEL_CODE_LEAKAGE = 0.8


@dataclass(frozen=True)
class GroupFinder:
    """Finds group columns.

    Attributes:
        columns: The columns that may be groups.
        labels: The analysis of the training labels.
        has_placeholder: Whether the test rows are a placeholder for a hidden test set.
    """

    columns: list[SharedColumn]
    labels: LabelVariance
    has_placeholder: bool

    @cached_property
    def candidates(self) -> list[SharedColumn]:
        """The columns whose values recur, by ascending `unique_count`, with one column per distinct partition."""
        kept: list[SharedColumn] = []
        for column in sorted(filter(_is_group_candidate, self.columns), key=_get_sort_key):
            if not any(_have_same_partition(column, other) for other in kept):
                kept.append(column)
        return kept

    @cached_property
    def new_columns(self) -> list[SharedColumn]:
        """The candidates whose test values are new, followed by those whose test values are mostly new."""
        filled = [column for column in self.candidates if self._has_valid_test_group_ids(column)]
        if filled and is_placeholder(filled[0].test):  # too few test rows for `_compute_seen_ratio`
            return list(filter(_has_only_new_ids, filled))
        ratios = [(column, _compute_seen_ratio(column)) for column in filled]
        # A `ratio` of 0.1 to 0.5 needs `MIN_MOSTLY_NEW_GROUP_COUNT` groups, since fewer groups give noisy CV scores.
        return [column for column, ratio in ratios if ratio < 0.1] + [
            column
            for column, ratio in ratios
            if 0.1 <= ratio < 0.5 and column.profile.unique_count >= MIN_MOSTLY_NEW_GROUP_COUNT
        ]

    @cached_property
    def leaking_columns(self) -> list[SharedColumn]:
        """The `new_columns` with label leakage and, if `has_placeholder`, the entity columns with the most leakage."""
        leaking = [column for column in self.new_columns if self.labels.measure_leakage(column.group_ids)]
        if not self.has_placeholder:
            return leaking
        leakages = {column.name: self._measure_entity_leakage(column) for column in self.candidates}
        names = sorted(filter(leakages.get, leakages), key=leakages.__getitem__)[-MAX_ASSUMED_GROUP_COUNT:]
        names += [column.name for column in leaking]
        return [column for column in self.candidates if column.name in names]

    def is_masked(self, column: SharedColumn) -> bool:
        """Whether the test values of `column` are a sentinel, or a constant that is not one new group."""
        if self.has_placeholder:
            return False
        return column.shift.has_sentinel or (column.shift.is_constant and not self._is_one_new_group(column))

    def _has_valid_test_group_ids(self, column: SharedColumn) -> bool:
        """Return whether the test values of `column` are mostly non-empty, and could be ids of new groups."""
        if compute_true_fraction(column.test[column.name].str.strip_chars() != "") <= 0.5 or self.is_masked(column):
            return False
        if column.kind != "number":
            return True
        is_rescaled = (column.values[len(column.train) :] % 1 != 0).any()
        return not is_rescaled and not self._is_label_proxy(column)

    def _is_label_proxy(self, column: SharedColumn) -> bool:
        """Return whether `column` has fewer than `MIN_ENTITY_COUNT` unique values that nearly determine the label."""
        if column.is_identifier or column.profile.unique_count >= MIN_ENTITY_COUNT:
            return False
        return self.labels.measure_leakage(column.group_ids) >= MIN_LABEL_CODE_LEAKAGE

    def _is_one_new_group(self, column: SharedColumn) -> bool:
        sizes = np.unique(column.group_ids, return_counts=True)[1]
        if len(sizes) >= MIN_ENTITY_COUNT and len(column.test) > 3 * sizes.max():
            return False
        if column.is_identifier:
            return True
        if column.kind == "number":  # `test_value` must continue the sequence of `values`, as a next year does
            values = np.unique(column.train_numbers[~np.isnan(column.train_numbers)])
            test_value = column.values[len(column.train) :].to_numpy()
            if not values[-1] < np.nanmedian(test_value) <= values[-1] + 2 * np.diff(values).max(initial=1):
                return False
        return not self._is_label_proxy(column)

    def _measure_entity_leakage(self, column: SharedColumn) -> float:
        """Return the leakage of a column that names entities such as authors, and 0 for any other column."""
        labels, is_prompt = self.labels, column.profile.mean_word_count >= 6
        if not (column.is_identifier or is_prompt):
            if column.profile.unique_count < MIN_ENTITY_COUNT:
                return 0.0
            if column.kind == "number":  # a quantity has a smooth effect, and a numeric code does not
                quantity_labels = labels.remove_effect(compute_quantile_bins(column.train_numbers, 10))
                if quantity_labels.measure_leakage(column.group_ids) < labels.measure_leakage(column.group_ids) / 2:
                    return 0.0
        return labels.measure_leakage(column.group_ids)


def _is_group_candidate(column: SharedColumn) -> bool:
    cells, profile = column.profile.column, column.profile
    if column.duplicate_fraction < MIN_DUPLICATE_FRACTION or compute_true_fraction(cells == "") > 0.5:
        return False
    if cells.filter(cells != "").unique_counts().to_numpy().max() > 0.8 * len(cells):
        return False
    return not (column.kind == "date" or profile.is_list or (column.kind == "number" and not profile.is_integer))


def _get_sort_key(column: SharedColumn) -> tuple[int, bool, float]:
    return column.profile.unique_count, not column.profile.has_id_name, column.profile.mean_word_count


def _have_same_partition(first: SharedColumn, second: SharedColumn) -> bool:
    names = [first.profile.column.name, second.profile.column.name]
    return first.profile.unique_count == second.profile.unique_count == first.train.frame.n_unique(names)


def _compute_seen_ratio(column: SharedColumn) -> float:
    """Return the seen fraction of the test values divided by `duplicate_fraction`. A random split gives about 1."""
    return compute_seen_fraction(column.test[column.name], column.profile.column) / column.duplicate_fraction


def _has_only_new_ids(column: SharedColumn) -> bool:
    """Return whether `column` has an id-like name, and its test values are all unseen, with `p_value` below 0.01."""
    p_value = (1 - column.duplicate_fraction) ** column.test[column.name].n_unique()
    return column.profile.has_id_name and _compute_seen_ratio(column) == 0 and p_value < 0.01
