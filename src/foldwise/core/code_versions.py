"""Identifies the code that a result depends on: foldwise's source and library versions."""

import ast
import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import cache_from_source
from pathlib import Path

from foldwise.core.files import write_json

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def get_library_version(name: str) -> str | None:
    try:
        return version(name)
    except PackageNotFoundError:
        return None


@cache
def compute_source_digest(module: str) -> str:
    """Return a digest of a foldwise module and of its transitive imports, lazy imports included."""
    digests: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in digests and (summary := _summarize_module(name)):
            digests[name], imported = summary
            pending += imported
    return hashlib.sha256(repr(sorted(digests.items())).encode()).hexdigest()


@cache
def _summarize_module(name: str) -> tuple[str, list[str]] | None:
    """Return the result of `_parse_module`, or None if `name` is not a module."""
    file = PACKAGE_DIRECTORY.joinpath(*name.split(".")[1:]).with_suffix(".py")
    return _load_or_parse_module(file, file.read_bytes()) if file.is_file() else None


def _load_or_parse_module(file: Path, source: bytes) -> tuple[str, list[str]]:
    """Cache `_parse_module` beside the module's bytecode, because parsing would add over a second to each run."""
    cache_path, source_digest = Path(cache_from_source(file)).with_suffix(".json"), hashlib.sha256(source).hexdigest()
    with suppress(OSError, ValueError, KeyError):  # `cache_path` is missing, corrupt or stale
        digest, imported = json.loads(cache_path.read_bytes())[source_digest]
        return digest, imported
    result = _parse_module(source)
    with suppress(OSError):  # the installation may be read-only
        write_json(cache_path, {source_digest: result})
    return result


def _parse_module(source: bytes) -> tuple[str, list[str]]:
    """Return a digest of the syntax tree, without comments, docstrings or layout, and the imported module names."""
    tree = ast.parse(source)
    imported = []
    for statement in _iter_statements(tree):
        if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("foldwise."):
            imported += [str(statement.module), *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), imported


def _iter_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yield every statement at any depth, and remove docstrings from the tree."""
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node, clean=False):
        del node.body[0]
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _iter_statements(child)
