"""Deletes runs, and the store entries that no remaining run uses."""

import logging
from collections.abc import Sequence
from pathlib import Path

from foldwise.core.files import remove_path
from foldwise.data.competition import Competition
from foldwise.store.history import find_run, get_store_root, list_run_directories, list_runs, resolve_run_id
from foldwise.store.store import Store

log = logging.getLogger("foldwise")


def prune_store(competition: Competition, drop: Sequence[str], runs: str | Path) -> None:
    store = Store(get_store_root(competition, runs))
    with store.lock_exclusive():
        ids = [directory.name for directory in list_run_directories(competition, runs)]
        dropped_ids = {
            find_run(competition, runs).id if name == "latest" else resolve_run_id(name, ids, store.root)
            for name in drop
        }
        kept = [run for run in list_runs(competition, runs) if run.id not in dropped_ids]
        models = [model for run in kept for model in run.manifest.models.values()]
        damaged_ids = set(ids) - dropped_ids - {run.id for run in kept}
        for run_id in dropped_ids:
            remove_path(store.root / run_id)
        if damaged_ids:
            log.warning("Keeping all fits: the damaged run %s may need any. Delete it with --drop.", min(damaged_ids))
        required_keys = {key for model in models for key in (*model.fits, *model.all_rows_fits, *model.features)}
        data_records = [run.manifest.data for run in kept] + [model.data for model in models if model.data]
        required_keys |= {data.adapter for data in data_records if data.adapter}
        store.prune(None if damaged_ids else required_keys)
