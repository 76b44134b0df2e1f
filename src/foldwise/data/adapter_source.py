"""Executes an adapter's Python files and records their source, so that a run can store the code that it used."""

import hashlib
import sys
import traceback
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.core.renames import parse_with_current_imports

MAIN_FILE = "competition.py"


@dataclass(frozen=True)
class AdapterSource:
    """The source of `competition.py` and of the modules that it imports from its directory."""

    files: Mapping[str, bytes]  # the content of each file, by relative path

    @property
    def key(self) -> str:
        return hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()[:20]


class _RecordingImporter(MetaPathFinder, Loader):
    """Imports the modules under `code_directory` from source. Their `__file__` is under `home`."""

    def __init__(self, code_directory: Path, home: Path) -> None:
        self.code_directory, self.home = code_directory, home
        self.files: dict[str, bytes] = {}
        self.module_names: list[str] = []

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path)
        if (
            spec is None
            or not str(spec.origin).endswith(".py")
            or self.code_directory not in Path(str(spec.origin)).parents
        ):
            return None
        spec.loader = self
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        self.execute_file(Path(module.__file__ or ""), module)

    def execute_file(self, file: Path, module: types.ModuleType) -> None:
        relative_path = file.relative_to(self.code_directory)
        self.files[relative_path.as_posix()] = source = file.read_bytes()
        self.module_names.append(module.__name__)
        module.__file__ = str(self.home / relative_path)
        exec(compile(parse_with_current_imports(source, str(file)), file, "exec"), vars(module))


def execute_adapter(code_directory: Path, home: Path) -> tuple[dict[str, Any], AdapterSource]:
    """Execute `code_directory/competition.py`, and return its globals and its source.

    `home` is the directory in which the code finds its data files through `__file__`. The modules are removed from
    `sys.modules` afterwards, so workers receive their functions by value and need no copy of the files.
    """
    file, module = code_directory / MAIN_FILE, types.ModuleType("competition_adapter")
    importer = _RecordingImporter(code_directory, home)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(code_directory))
    sys.meta_path.insert(0, importer)
    try:
        importer.execute_file(file, module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        raise UsageError(f"{file}{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}") from error
    finally:
        sys.meta_path.remove(importer)
        sys.path.remove(str(code_directory))
        for name in (module.__name__, *importer.module_names):
            sys.modules.pop(name, None)
    return vars(module), AdapterSource(importer.files)
