"""A directory for intermediate results that outlive the process which builds a feature."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.files import write_atomically
from foldwise.core.fingerprint import compute_fingerprint

_cache_directory: ContextVar[Path | None] = ContextVar("cache_directory", default=None)


@contextmanager
def use_cache_directory(directory: Path) -> Iterator[None]:
    """Make `get_cache_path` return paths in `directory` within this context."""
    reset_token = _cache_directory.set(directory)
    try:
        yield
    finally:
        _cache_directory.reset(reset_token)


def get_cache_path(*dependencies: Any) -> Path | None:
    """Return the path of the result that `dependencies` determine, or None outside `use_cache_directory`."""
    directory = _cache_directory.get()
    return directory / compute_fingerprint(*dependencies) if directory else None


def load_or_compute_array(path: Path | None, compute: Callable[[], Array]) -> Array:
    """Load the .npy file at `path`. If the file is missing or truncated, save and return `compute()`."""
    if path is None:
        return compute()
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(path))
    array = compute()
    with suppress(FileNotFoundError), write_atomically(path) as temporary_path:  # another run may remove the directory
        np.save(temporary_path, array)
    return array
