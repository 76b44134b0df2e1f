"""Builds folds that respect several groupings, such as by author, by product and by near-duplicate cluster."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.arrays import Array
from foldwise.data.validation.folds import TRAIN_ONLY, Folds, hash_keys

MAX_MERGED_GROUP_FRACTION = 0.05
MIN_RETAINED_FRACTION = 0.7  # the fraction of a fold's training rows that must remain after a link's exclusions
MIN_TRAINING_FRACTION = 0.25
MIN_VALIDATION_FRACTION = 0.05  # the minimum validation size, as a fraction of `row_count / fold_count`
MIN_VALIDATION_ROW_COUNT = 10


def find_components(row_count: int, first: Array, second: Array) -> Array:
    """Return each row's connected component in the graph with an edge from each of `first` to each of `second`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), dtype=bool), (first, second)), shape=(row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.int64)


def merge_groups(group_ids: Array, links: Sequence[Array]) -> Array:
    """Merge the groups that share an id in any of `links`, unless a group would exceed `MAX_MERGED_GROUP_FRACTION`."""
    rows = np.arange(len(group_ids))
    for link in links:
        representatives = []
        for ids in (group_ids, link):
            _, first_rows, inverse = np.unique(ids, return_index=True, return_inverse=True)
            representatives.append(first_rows[inverse])
        merged = find_components(len(rows), np.tile(rows, 2), np.concatenate(representatives))
        if np.bincount(merged).max() <= max(MAX_MERGED_GROUP_FRACTION * len(rows), np.bincount(group_ids).max()):
            group_ids = merged
    return group_ids


def separate_links(assignment: Array, required_links: Sequence[Array], links: Sequence[Array]) -> Folds:
    """Return folds in which no id of a link is both trained on and validated.

    Linked rows are excluded from a fold's training rows. If a link would retain less than `MIN_RETAINED_FRACTION` of a
    fold's training rows, each id of that link is validated in one fold only, and the id's other rows become
    `TRAIN_ONLY`. One of `links` whose folds then fail `_has_enough_rows` is skipped.
    """
    kept = list(required_links)
    folds = Folds.from_assignment(assignment, kept)
    for link in links:
        candidate = Folds.from_assignment(folds.assignment, [*kept, link])
        if (_count_training_rows(candidate) < MIN_RETAINED_FRACTION * _count_training_rows(folds)).any():
            candidate = Folds.from_assignment(_restrict_to_one_fold(folds, link), [*kept, link])
            if not _has_enough_rows(candidate, folds.fold_count):
                continue
        kept.append(link)
        folds = candidate
    return folds


def _count_training_rows(folds: Folds) -> Array:
    return np.array([len(folds.get_training_indices(fold)) for fold in range(folds.fold_count)])


def _restrict_to_one_fold(folds: Folds, link: Array) -> Array:
    """Return an assignment that validates each id of `link` in the fold with most of its rows and spare capacity."""
    scored, fold_count, sizes = folds.scored_indices, folds.fold_count, np.bincount(link)
    cells, counts = np.unique(link[scored] * fold_count + folds.assignment[scored], return_counts=True)
    fold_by_id, capacities = np.full(len(sizes), TRAIN_ONLY), np.full(fold_count, len(link) / fold_count)
    for cell in cells[np.lexsort((hash_keys(cells, seed=0), -counts))].tolist():
        link_id, fold = divmod(cell, fold_count)
        if fold_by_id[link_id] == TRAIN_ONLY and sizes[link_id] / 2 <= capacities[fold]:
            fold_by_id[link_id] = fold
            capacities[fold] -= sizes[link_id]
    return np.where(fold_by_id[link] == folds.assignment, folds.assignment, TRAIN_ONLY).astype(folds.assignment.dtype)


def _has_enough_rows(folds: Folds, fold_count: int) -> bool:
    row_count = len(folds.assignment)
    validation_sizes = np.bincount(folds.assignment[folds.scored_indices], minlength=fold_count)
    if validation_sizes.min() < max(MIN_VALIDATION_ROW_COUNT, MIN_VALIDATION_FRACTION * row_count / fold_count):
        return False
    return bool(_count_training_rows(folds).min() >= MIN_TRAINING_FRACTION * row_count)
