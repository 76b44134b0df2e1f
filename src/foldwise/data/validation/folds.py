"""Stratified group k-fold and time-blocked splits, in which changing one row leaves most assignments unchanged."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.tasks.target import Target

TRAIN_ONLY = -1  # the fold of a row that is trained on and never validated
MIN_STRATIFIED_GROUPS_PER_FOLD = 20


@dataclass(frozen=True)
class Folds:
    """A split of the training rows. Each array has shape (train_row_count,).

    Attributes:
        assignment: Each row's validation fold, or `TRAIN_ONLY`.
        links: Integer ids, such as by text or group. A row that shares an id with a validation row is excluded from
            that fold's training rows, to prevent leakage.
        loose_links: Like `links`, but they exclude only `TRAIN_ONLY` rows.
    """

    assignment: Array
    links: tuple[Array, ...] = ()
    loose_links: tuple[Array, ...] = ()

    @classmethod
    def from_assignment(cls, assignment: Array, links: Sequence[Array]) -> Self:
        """Build folds with those of `links` that `assignment` does not already keep within one fold."""
        return cls(assignment, tuple(link for link in links if spans_multiple_folds(assignment, link)))

    @property
    def fold_count(self) -> int:
        return int(self.assignment.max()) + 1

    @property
    def scored_indices(self) -> Array:
        """The indices of the rows that have out-of-fold predictions."""
        return np.flatnonzero(self.assignment != TRAIN_ONLY)

    @property
    def refit_fold_index(self) -> int:
        """The index of a fold without validation rows, which trains on all rows."""
        return self.fold_count

    def merge_folds(self, max_fold_count: int | None) -> Self:
        """Return at most `max_fold_count` folds, where fold `n` becomes part of fold `n % max_fold_count`."""
        if max_fold_count is None or max_fold_count >= self.fold_count:
            return self
        is_scored = self.assignment != TRAIN_ONLY
        return replace(self, assignment=np.where(is_scored, self.assignment % max_fold_count, TRAIN_ONLY))

    def get_validation_indices(self, fold: int) -> Array:
        return np.flatnonzero(self.assignment == fold)

    def get_training_indices(self, fold: int) -> Array:
        return np.flatnonzero((self.assignment != fold) & ~self.get_exclusion_mask(fold))

    def separates_groups(self, group_ids: Array) -> bool:
        """Return whether no id in `group_ids` is both trained on and validated, judging by the first fold."""
        return not np.isin(group_ids[self.get_training_indices(0)], group_ids[self.get_validation_indices(0)]).any()

    def get_exclusion_mask(self, fold: int) -> Array:
        """Return a mask of the rows outside `fold` that would leak its validation labels."""
        is_validation = self.assignment == fold
        is_linked = np.zeros_like(is_validation)
        for link in self.links:
            is_linked |= np.isin(link, link[is_validation])
        for link in self.loose_links:
            is_linked |= np.isin(link, link[is_validation]) & (self.assignment == TRAIN_ONLY)
        return is_linked & ~is_validation


def spans_multiple_folds(assignment: Array, link: Array) -> bool:
    """Return whether any id in `link` occurs with more than one value of `assignment`."""
    fold_by_id = np.empty(link.max() + 1, dtype=assignment.dtype)
    fold_by_id[link] = assignment
    return bool((fold_by_id[link] != assignment).any())


def hash_names(names: Iterable[str]) -> Array:
    """Return an integer per name that is the same on every machine and library version."""
    return np.fromiter((zlib.crc32(name.encode()) for name in names), dtype=np.int64)


def hash_keys(keys: Array, seed: int) -> Array:
    """Return the SplitMix64 hash of each integer key."""
    mixed = (keys.astype(np.uint64) + np.uint64((seed + 1) << 32)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def assign_folds(target: Target, fold_count: int, seed: int, keys: Array | None = None) -> Array:
    """Return each row's fold, stratified by label, with each of `target.groups` in one fold.

    Each stratum's groups are sorted by a hash of their rows' `keys` (by default the row indices) and divided into equal
    parts, so changing one row moves only the rows at a boundary. scikit-learn's StratifiedGroupKFold lacks that
    stability, and takes minutes on a million groups.
    """
    _, group_ids, sizes = np.unique(target.groups, return_inverse=True, return_counts=True)
    priorities = np.full(len(sizes), np.iinfo(np.uint64).max, dtype=np.uint64)
    np.minimum.at(priorities, group_ids, hash_keys(np.arange(len(target)) if keys is None else keys, seed))
    if len(sizes) > MIN_STRATIFIED_GROUPS_PER_FOLD * fold_count or sizes.max() == 1:
        fold_by_group = _assign_stratified_folds(
            _compute_rarest_stratum_ranks(target, group_ids), sizes, priorities, fold_count
        )
        fold_sizes = np.bincount(fold_by_group, sizes, minlength=fold_count)
        if fold_sizes.min() > len(target) / fold_count / 2:
            return fold_by_group[group_ids]
    return _assign_largest_groups_first(sizes, priorities, fold_count)[group_ids]


def assign_time_blocks(times: Array, group_ids: Array, random_assignment: Array) -> Array:
    """Return each row's fold, where the folds are contiguous blocks of `times` with about equal row counts.

    A group is placed by its median time, and a group without any time keeps its fold in `random_assignment`. Equal
    times share a block, so there may be fewer folds than in `random_assignment`.
    """
    frame = pl.DataFrame({"time": pl.Series(times, nan_to_null=True), "group": group_ids})
    ranks = frame.select(pl.col("time").median().over("group").rank()).to_series()
    blocks = ((ranks - 0.5) / ranks.count() * (int(random_assignment.max()) + 1)).floor().to_numpy()
    used_blocks, assignment = np.unique(blocks, return_inverse=True)
    block_count = np.count_nonzero(~np.isnan(used_blocks))
    return np.where(np.isnan(blocks), random_assignment % block_count, assignment).astype(np.int16)


def split_inner_validation(target: Target, validation_fraction: float, seed: int) -> tuple[Array, Array]:
    """Split the rows of `target` into training and validation indices, for early stopping or tuning within a fold."""
    is_validation = assign_folds(target, max(2, round(1 / validation_fraction)), seed) == 0
    if is_validation.all():  # a single group
        is_validation = np.arange(len(target)) % 2 == 1
    return np.flatnonzero(~is_validation), np.flatnonzero(is_validation)


def _compute_rarest_stratum_ranks(target: Target, group_ids: Array) -> Array:
    """Return for each group the frequency rank of the rarest stratum among its rows."""
    strata = target.task.compute_strata(target.values)
    ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    rarest = np.full(group_ids.max() + 1, len(ranks))
    np.minimum.at(rarest, group_ids, ranks[strata])
    return rarest


def _assign_stratified_folds(strata: Array, sizes: Array, priorities: Array, fold_count: int) -> Array:
    fold_by_group = np.empty(len(sizes), dtype=np.int16)
    order = np.lexsort((priorities, strata))
    for groups in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        midpoints = (np.cumsum(sizes[groups]) - sizes[groups] / 2) / int(sizes[groups].sum())
        # A stratum with fewer than `2 * fold_count` groups may not fill every fold, so its `first_fold` is randomized.
        first_fold = int(priorities[groups[0]]) % fold_count if len(groups) < 2 * fold_count else 0
        fold_by_group[groups] = ((midpoints * fold_count).astype(int) + first_fold) % fold_count
    return fold_by_group


def _assign_largest_groups_first(sizes: Array, priorities: Array, fold_count: int) -> Array:
    """Assign each group, the largest first, to the fold with the fewest rows. The labels are not stratified."""
    fold_by_group = np.empty(len(sizes), dtype=np.int16)
    fold_sizes = np.zeros(fold_count, dtype=np.int64)
    magnitudes = np.log2(sizes).astype(int)  # `priorities` orders the groups of equal magnitude
    for group in np.lexsort((priorities, -magnitudes)):
        fold_by_group[group] = fold_sizes.argmin()
        fold_sizes[fold_by_group[group]] += sizes[group]
    return fold_by_group
