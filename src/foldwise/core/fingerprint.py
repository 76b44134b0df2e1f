"""Computes cache keys from data, settings and code."""

import hashlib
import sys
import types
from collections.abc import Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from foldwise.core.code_versions import compute_source_digest
from foldwise.core.user_code import is_user_file


def compute_fingerprint(*values: Any) -> str:
    """Return a hex digest of `values` that is stable across processes. A path is hashed with its size and mtime."""
    digest = hashlib.sha256()
    for chunk in _serialize_value(values, []):
        digest.update(chunk.encode() if isinstance(chunk, str) else chunk)
        digest.update(b"\0")
    return digest.hexdigest()[:20]


def _serialize_value(value: Any, ancestor_ids: list[int]) -> Iterator[Any]:
    if value is None or isinstance(value, str | bytes | int | float | np.generic):
        yield repr(value)
    elif isinstance(value, np.ndarray) and value.dtype != object:
        yield from (f"{value.dtype}{value.shape}", np.ascontiguousarray(value).data)
    elif isinstance(value, Path):
        yield str(value.resolve())
        yield from (f"{p.stat().st_size} {p.stat().st_mtime_ns}" for p in (value, *value.parents) if p.is_file())
    elif id(value) not in ancestor_ids:
        yield type(value).__name__
        for component in _get_components(value):
            yield from _serialize_value(component, [*ancestor_ids, id(value)])


def _get_components(value: Any) -> list[Any]:
    """Return the values that identify `value`. Unlike `joblib.hash`, they include a user function's bytecode."""
    if isinstance(value, list | tuple):
        return [len(value), *value]
    if isinstance(value, set | frozenset):
        return sorted(map(compute_fingerprint, value))
    if isinstance(value, Mapping):
        return sorted(value.items(), key=lambda item: str(item[0]))
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, types.ModuleType):
        file = Path(getattr(value, "__file__", None) or "")
        return [value.__name__, _get_installed_version(value.__name__) or (file.is_file() and file.read_bytes())]
    if isinstance(value, type | types.FunctionType):
        if version := _get_installed_version(value.__module__):
            return [value.__qualname__, version]
        if isinstance(value, type):
            members = vars(value).items()
            return [value.__bases__, {k: v for k, v in members if not k.startswith(("__", "_abc")) or callable(v)}]
        return _get_function_components(value)
    if callable(value) and hasattr(value, "__wrapped__"):  # such as functools.cache, which pickles by name
        return [type(value), value.__wrapped__]
    if hasattr(value, "get_params") or hasattr(value, "__dataclass_fields__"):
        return [type(value), vars(value)]
    # The attributes of a user-defined object may be user functions.
    if hasattr(value, "__dict__") and not _get_installed_version(type(value).__module__):
        return [type(value), vars(value)]
    try:
        return [joblib.hash(value), type(value)]
    except Exception:  # `value` is unpicklable, such as a lock or an open file, and affects no prediction
        return [type(value)]


def _get_function_components(function: types.FunctionType) -> list[Any]:
    referenced_globals = {
        name: function.__globals__[name]
        for name in _get_referenced_names(function.__code__)
        if name in function.__globals__
    }
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, cells, referenced_globals]


def _get_referenced_names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(
        *(_get_referenced_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    )


def _get_installed_version(module: str) -> str | None:
    """Return the version of an installed module, or None for user code."""
    root = module.partition(".")[0]
    if root == "foldwise":
        return compute_source_digest(module)
    if root in sys.stdlib_module_names:
        return root
    library = sys.modules.get(root)
    file = getattr(library, "__file__", None)
    return (
        f"{root} {getattr(library, '__version__', '')}"
        if file and root != "__main__" and not is_user_file(file)
        else None
    )
