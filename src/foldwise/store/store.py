"""The content-addressed store of fits and features: each key changes whenever the result's dependencies do."""

import os
import pkgutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from foldwise.core.code_versions import get_library_version
from foldwise.core.errors import UsageError
from foldwise.core.files import PARTIAL_PREFIX, remove_path
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.state import Pickled, State, is_state_intact, load_state, save_state
from foldwise.data.records import Records, compute_column_digest
from foldwise.features.base import Feature

KEYED_DIRECTORIES = ("fits", "features", "rows")


def compute_feature_key(feature: Feature, records: Records) -> str:
    """Return a fingerprint of the code and settings of `feature`, and of the content of the fields that it reads."""
    dependencies = [
        (
            records.compute_digests(source.get_field_names()),
            source.get_external_files(),
            source.compute_signature(),
            list(map(get_library_version, source.get_libraries())),
        )
        for source in feature.get_lineage()
    ]
    corpus_digests = [] if records.corpus is None else [compute_column_digest(records.corpus)]
    return compute_fingerprint(feature, dependencies, *corpus_digests)


@dataclass(frozen=True)
class Store:
    """One competition's directory: `fits`, fitted `features`, their cached `rows`, `adapters`, and the runs."""

    root: Path

    @property
    def cache_directory(self) -> Path:
        """The directory of cached data that can be recomputed without training."""
        return self.root / "rows"

    def get_fit_directory(self, key: str) -> Path:
        return self.root / "fits" / key

    def get_feature_directory(self, key: str) -> Path:
        return self.root / "features" / key

    def get_adapter_directory(self, key: str) -> Path:
        return self.root / "adapters" / key

    def has_fits(self) -> bool:
        return any(self.root.glob("fits/*"))

    def has_rows(self, key: str) -> bool:
        return is_state_intact(self.cache_directory / key) and is_state_intact(self.get_feature_directory(key))

    def save_feature(self, key: str, state: State, rows: Any) -> None:
        save_state(self.get_feature_directory(key), state)
        if hasattr(rows, "to_state"):
            stored = rows.to_state() | {"class": f"{type(rows).__module__}:{type(rows).__name__}"}
        else:
            stored = {"array": Pickled(rows) if rows.dtype == np.dtype(object) else rows}
        save_state(self.cache_directory / key, stored)

    def load_rows(self, key: str) -> Any:
        """Memory-map the feature rows under `key`, so that workers share one copy.

        Only `has_rows` verifies the files.
        """
        stored = load_state(self.cache_directory / key, verify=False)
        if "class" in stored:
            return pkgutil.resolve_name(stored["class"]).from_state(stored)
        return stored["array"].value if isinstance(stored["array"], Pickled) else stored["array"]

    def compute_sizes(self) -> dict[str, int]:
        sizes = dict.fromkeys(("runs", *KEYED_DIRECTORIES), 0)
        for file in filter(Path.is_file, self.root.rglob("*")):
            subdirectory = file.relative_to(self.root).parts[0]
            sizes[subdirectory if subdirectory in KEYED_DIRECTORIES else "runs"] += file.stat().st_size
        return sizes

    @contextmanager
    def lock_shared(self) -> Iterator[None]:
        """Take a shared lock for a run. Runs can overlap, and a run waits while `lock_exclusive` is held."""
        lock_file = self.root / "active" / f"{os.getpid()}-{uuid.uuid4().hex[:8]}.lock"
        lock = FileLock(lock_file)
        with self._create_gate_lock():
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
            remove_path(lock_file)

    @contextmanager
    def lock_exclusive(self) -> Iterator[None]:
        """Take an exclusive lock on the store. Raise UsageError if a run is in progress."""
        with self._create_gate_lock():
            for lock_file in self.root.glob("active/*.lock"):
                try:
                    FileLock(lock_file, timeout=0).acquire().lock.release()
                except Timeout as error:
                    raise UsageError(f"A run is using {self.root}. Prune when it has finished.") from error
                remove_path(lock_file)
            yield

    def _create_gate_lock(self) -> FileLock:
        (self.root / "active").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "active" / "gate")

    def prune(self, required_keys: set[str] | None) -> None:
        """Delete cached rows, partial writes and every entry not in `required_keys`.

        If `required_keys` is None, all fits, features and adapters are kept.
        """
        unused_paths = [*self.cache_directory.glob("*"), *self.root.glob(f"{PARTIAL_PREFIX}*")]
        if required_keys is not None:
            unused_paths += [
                path
                for subdirectory in ("fits", "features", "adapters")
                for path in self.root.glob(f"{subdirectory}/*")
                if path.name not in required_keys
            ]
        for path in unused_paths:
            remove_path(path)
