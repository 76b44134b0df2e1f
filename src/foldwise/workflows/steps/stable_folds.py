"""Keeps the folds fixed while the inputs are edited, so that runs before and after an edit can be blended."""

import logging

import numpy as np

from foldwise.core.errors import FoldwiseError
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.options import Options
from foldwise.data.dataset import Dataset
from foldwise.data.records import compute_column_digest
from foldwise.data.validation.folds import Folds
from foldwise.store.history import list_runs
from foldwise.store.predictions import load_fold_assignment

log = logging.getLogger("foldwise")
MAX_EXCLUDED_FRACTION = 0.2  # the maximum fraction of training rows excluded as duplicates of validation rows


def compute_split_key(dataset: Dataset, options: Options) -> str:
    """Return a key of everything that determines the folds, except the duplicates among the texts."""
    competition, plan, train = dataset.competition, dataset.validation.plan, dataset.tables["train"]
    names = [name for name in (*plan.groups, plan.time_column, competition.fold_column) if name]
    return compute_fingerprint(
        [compute_column_digest(column.alias("")) for column in (dataset.train_ids, *map(train.__getitem__, names))],
        (dataset.task.labels, dataset.target.values, plan.groups, plan.time_column, competition.fold_column),
        (options.folds or competition.folds, options.fold_seed if competition.fold_column else options.fold_seed or 0),
    )


def select_folds(dataset: Dataset, options: Options) -> Folds:
    """Return the folds of the store's first run with the same split key, or else new folds.

    Editing the texts changes which rows are duplicates, and so changes newly assigned folds. In reused folds, the
    duplicates of a fold's validation rows are excluded from that fold's training rows, so no label leaks.
    """
    new_folds = dataset.make_folds(options.folds, options.fold_seed)
    runs = [] if options.refit else list_runs(dataset.competition, options.runs)
    split_key = compute_split_key(dataset, options) if runs else None
    for run in (run for run in runs if run.manifest.data.split_key == split_key):
        if run.manifest.data.train_key == dataset.train_key and run.manifest.data.validation != dataset.validation.plan:
            continue  # other test rows have changed the validation plan
        try:
            folds = Folds.from_assignment(np.array(load_fold_assignment(run.directory)), dataset.fold_links)
        except FoldwiseError:  # the run is damaged
            continue
        if np.array_equal(folds.assignment, new_folds.assignment):
            break
        if _compute_excluded_fraction(folds) > max(MAX_EXCLUDED_FRACTION, 1.1 * _compute_excluded_fraction(new_folds)):
            log.info("The edited inputs have too many duplicates across the folds of run %s. Making new folds.", run.id)
            continue
        log.info("Keeping the folds of run %s, which has the same ids and labels, so that the runs blend.", run.id)
        return folds
    return new_folds


def _compute_excluded_fraction(folds: Folds) -> float:
    excluded_counts = [folds.get_exclusion_mask(fold).sum() for fold in range(folds.fold_count)]
    return float(np.sum(excluded_counts) / (len(folds.assignment) * (folds.fold_count - 1)))
