"""Resolves names of earlier releases, to which stored pickles and users' adapters refer.

A moved definition is found by searching the package. A renamed definition needs an entry in `RENAMED`.
"""

import ast
import io
import pickle
import pkgutil
import re
from functools import cache
from typing import Any

from foldwise.core.code_versions import PACKAGE_DIRECTORY

RENAMED = {
    "as_metric": "resolve_metric",
    "as_table": "to_table",
    "contents": "list_archive_paths",
    "decode": "decode_text",
    "join_sides": "join_side_tables",
    "missing_data": "build_missing_data_error",
    "name_key": "normalize_name",
    "require_room": "require_fits_in_memory",
    "table_stem": "get_table_stem",
    "tidy_codes": "normalize_codes",
}


@cache
def resolve_current_name(module: str, name: str) -> tuple[str, str]:
    """Return the current module and name of `module.name`. Unknown names are returned unchanged."""
    if not module.startswith("foldwise.") or _is_importable(f"{module}.{name}"):
        return module, name
    top_level_name, dot, attribute = name.partition(".")
    current_name = RENAMED.get(top_level_name, top_level_name)
    modules = _find_defining_modules(current_name)
    if not modules:
        return module, name
    closest = max(modules, key=lambda candidate: len(set(candidate.split(".")) & set(module.split("."))))
    return closest, current_name + dot + attribute


def _is_importable(dotted_name: str) -> bool:
    try:
        pkgutil.resolve_name(dotted_name)
    except (ImportError, AttributeError, ValueError):
        return False
    return True


def _find_defining_modules(name: str) -> list[str]:
    definition = re.compile(rf"^(?:(?:class|def) {re.escape(name)}\b|{re.escape(name)}(?::.*)? = )", re.MULTILINE)
    files = (file for file in sorted(PACKAGE_DIRECTORY.rglob("*.py")) if definition.search(file.read_text("utf-8")))
    return [".".join(("foldwise", *file.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)) for file in files]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*resolve_current_name(module, name))


def unpickle(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


class _ImportRewriter(ast.NodeTransformer):
    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if node.level or not (node.module or "").startswith("foldwise.") or node.names[0].name == "*":
            return node
        imports = []
        for alias in node.names:
            module, name = resolve_current_name(str(node.module), alias.name)
            imports.append(ast.ImportFrom(module, [ast.alias(name, alias.asname or alias.name)], 0))
        return [ast.fix_missing_locations(ast.copy_location(statement, node)) for statement in imports]


def parse_with_current_imports(source: bytes, file: str = "<unknown>") -> ast.Module:
    """Parse `source`, and point its `from foldwise... import` statements at the current names."""
    return _ImportRewriter().visit(ast.parse(source, file))
