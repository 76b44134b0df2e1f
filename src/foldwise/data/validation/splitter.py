"""Builds a dataset's folds: from its fold column, or else by its groups, near-duplicates and time."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.data.competition import Competition
from foldwise.data.identity import encode_strings, get_group_names
from foldwise.data.tables import Table
from foldwise.data.validation.folds import TRAIN_ONLY, Folds, assign_folds, assign_time_blocks, hash_names
from foldwise.data.validation.links import separate_links
from foldwise.data.validation.plan import ValidationSetup
from foldwise.tasks.label_normalization import MISSING_MARKERS, normalize_labels
from foldwise.tasks.target import Target

MAX_FOLD_COUNT = 100
MIN_TIME_AGREEMENT = 0.7  # the fraction of rows that stay in their own time block when groups are kept whole


@dataclass(frozen=True)
class Splitter:
    """Splits the training rows. `train`, `ids`, `target` and `text_ids` have one entry per training row."""

    competition: Competition
    train: Table
    ids: pl.Series
    target: Target
    text_ids: Array
    validation: ValidationSetup

    def build_folds(self, fold_count: int | None, seed: int | None) -> Folds:
        """Return the folds. If `fold_count` and `seed` are both None, the adapter's fold settings apply."""
        assignment = self._build_assignment(fold_count, seed)
        if self.validation.times is not None and not self.competition.fold_column:
            folds = self._split_by_time(self.validation.times, assignment)
        else:
            folds = separate_links(assignment, [self.target.groups, self.text_ids], self.validation.links)
        if folds.links:
            for fold in range(folds.fold_count):
                self._check_training_rows(folds, fold)
        return folds

    def _build_assignment(self, fold_count: int | None, seed: int | None) -> Array:
        if not self.competition.fold_column:
            return self._assign_rows_to_folds(np.arange(len(self.target)), fold_count, seed or 0)
        assignment = self._read_fold_column(self.competition.fold_column)
        if seed is not None or fold_count not in (None, assignment.max() + 1):
            scored = np.flatnonzero(assignment != TRAIN_ONLY)
            assignment[scored] = self._assign_rows_to_folds(scored, fold_count, seed or 0)
        return assignment

    def _read_fold_column(self, column: str) -> Array:
        names = normalize_labels(self.train[column])
        is_scored = ~names.str.to_lowercase().is_in(["", "-1", *MISSING_MARKERS])
        assignment = np.full(len(names), TRAIN_ONLY)
        # `zfill` makes numeric fold names sort numerically, such as 10 after 9.
        assignment[is_scored.to_numpy()] = encode_strings(names.filter(is_scored).str.zfill(4))
        if not 2 <= (fold_count := assignment.max() + 1) <= MAX_FOLD_COUNT:
            raise UsageError(
                f"{self.train.source}: fold_column={names.name!r} has {fold_count:,} folds. "
                f"It must have 2 to {MAX_FOLD_COUNT}."
            )
        return assignment.astype(np.int16)

    def _assign_rows_to_folds(self, rows: Array, fold_count: int | None, seed: int) -> Array:
        target = self.target[rows]
        group_count = int(np.count_nonzero(np.bincount(target.groups)))
        if fold_count is None:
            fold_count = min(self.competition.folds, max(group_count, 2))
        if not 2 <= fold_count <= min(group_count, MAX_FOLD_COUNT):
            grouping = f"each {self.competition.group}" if self.competition.group else "identical texts"
            raise UsageError(
                f"Cannot make {fold_count} folds: --folds must lie between 2 and {MAX_FOLD_COUNT}, and keeping "
                f"{grouping} together leaves {group_count:,} groups of training rows."
            )
        return assign_folds(target, fold_count, seed, self._compute_row_keys()[rows])

    def _split_by_time(self, times: Array, random_assignment: Array) -> Folds:
        """Assign whole groups to time blocks.

        If the row fraction that keeps its block is below `MIN_TIME_AGREEMENT`, rows are assigned individually, and
        `separate_links` separates the groups.
        """
        group_ids = self.target.groups
        links = [group_ids, *self.validation.links]
        by_group = assign_time_blocks(times, group_ids, random_assignment)
        by_row = assign_time_blocks(times, self.text_ids, random_assignment)
        if np.mean(by_group == by_row) < MIN_TIME_AGREEMENT:
            folds = separate_links(by_row, [self.text_ids], links)
            # If the groups are inseparable, `ShiftAnalysis` removes a detected time column from the plan.
            if folds.separates_groups(group_ids) or not self.competition.time_column:
                return folds
        return separate_links(by_group if by_group.max() else random_assignment, [self.text_ids], links)

    def _compute_row_keys(self) -> Array:
        """Hash each row's group name or id. Texts are not hashed, so editing a text does not change its row's key."""
        names = self.ids
        if self.competition.group:
            groups = get_group_names(self.train, self.competition.group)
            names = groups.zip_with(groups != "", names)
        return hash_names(names.to_list())

    def _check_training_rows(self, folds: Folds, fold: int) -> None:
        excluded_count = int(folds.get_exclusion_mask(fold).sum())
        remaining_count = len(folds.get_training_indices(fold))
        if remaining_count < excluded_count / 3:
            column = self.competition.fold_column or self.competition.group or self.validation.plan.time_column
            raise UsageError(
                f"The folds by {column!r} split identical texts or groups: {excluded_count:,} of "
                f"{excluded_count + remaining_count:,} training rows would leak the labels of fold {fold}. "
                "Correct that column, or remove it from the adapter."
            )
