"""Saves a fitted state as a directory of arrays, JSON values and libraries' native formats."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from foldwise.core.checksums import StoredFile, are_files_intact, build_size_checks, compute_checksums
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import remove_path, write_atomically
from foldwise.core.ragged import Ragged
from foldwise.core.renames import unpickle

FORMAT = 2
State = dict[str, Any]


@dataclass(frozen=True)
class Pickled:
    """An object without a stable file format. It loads only with the library versions that saved it."""

    value: Any


class UnusableStateError(FoldwiseError):
    """A saved state is missing, damaged, or pickled by other library versions."""


def get_pickle_versions() -> dict[str, str]:
    return {"scikit-learn": version("scikit-learn")}


def save_state(directory: Path, state: State) -> None:
    """Write `state` atomically. An intact `directory` is kept, since its name is a cache key of the content."""
    if directory.exists() and not is_state_intact(directory):
        remove_path(directory)
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        json_values = {
            name: value for name, value in state.items() if not _save_file(temporary_directory / name, value)
        }
        files = compute_checksums(temporary_directory)
        manifest = {
            "format": FORMAT,
            "values": json_values,
            "files": {name: asdict(file) for name, file in files.items()},
        }
        if any(name.endswith(".pickle") for name in files):
            manifest["libraries"] = get_pickle_versions()
        (temporary_directory / "state.json").write_text(json.dumps(manifest), encoding="utf-8")


def load_state(directory: Path, only: Collection[str] | None = None, verify: bool = True) -> State:
    """Load the JSON values and the files named in `only` (by default all). `verify=False` skips the checksums."""
    values, files = _read_manifest(directory)
    selected = {name: file for name, file in files.items() if only is None or Path(name).stem in only}
    if verify and not are_files_intact(directory, selected):
        raise _build_damaged_error(directory)
    return values | {Path(name).stem: _load_file(directory / name) for name in selected}


def is_state_intact(directory: Path) -> bool:
    try:
        return are_files_intact(directory, _read_manifest(directory)[1])
    except UnusableStateError:
        return False


def _read_manifest(directory: Path) -> tuple[State, dict[str, StoredFile]]:
    try:
        manifest = json.loads((directory / "state.json").read_bytes())
        if manifest["format"] > FORMAT:
            raise FoldwiseError(f"{directory} was written by a newer foldwise. Upgrade to read it.")
        values, entries = dict(manifest["values"]), dict(manifest["files"])
        files = (
            build_size_checks(entries) if manifest["format"] == 1 else {n: StoredFile(**f) for n, f in entries.items()}
        )
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _build_damaged_error(directory) from error
    if "libraries" in manifest and manifest["libraries"] != get_pickle_versions():
        raise UnusableStateError(f"{directory} needs {manifest['libraries']}. Run `foldwise submit` again to refit it.")
    return values, files


def _build_damaged_error(directory: Path) -> UnusableStateError:
    return UnusableStateError(f"{directory} is missing or damaged. Run `foldwise submit` again to refit it.")


def _save_file(stem: Path, value: Any) -> bool:
    """Write `value` to a file and return True, or return False if `value` is stored as JSON."""
    if isinstance(value, np.ndarray):
        with stem.with_suffix(".npy").open("wb") as file:
            # Given `file` itself, `np.save` writes in C and may not report a full disk.
            np.save(SimpleNamespace(write=file.write), value, allow_pickle=False)
    elif isinstance(value, Ragged):
        np.savez(stem.with_suffix(".npz"), **value.to_state())
    elif isinstance(value, bytes):
        stem.with_suffix(".bin").write_bytes(value)
    elif isinstance(value, Pickled):
        from foldwise.core.portable_pickle import pickle_user_code

        stem.with_suffix(".pickle").write_bytes(pickle_user_code(value.value).content)
    else:
        return False
    return True


def _load_file(file: Path) -> Any:
    if file.suffix == ".npz":
        with np.load(file) as arrays:
            return Ragged.from_state(arrays)
    if file.suffix == ".npy":
        return np.asarray(np.load(file, mmap_mode="c"))
    return Pickled(unpickle(file.read_bytes())) if file.suffix == ".pickle" else file.read_bytes()
