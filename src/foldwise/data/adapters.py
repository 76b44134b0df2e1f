"""Finds adapters: the built-in ones, and those under `competitions/` in the working directory."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

from foldwise.core.errors import UsageError, build_unknown_name_error
from foldwise.core.files import write_text
from foldwise.data.adapter_source import MAIN_FILE, execute_adapter
from foldwise.data.competition import Competition

log = logging.getLogger("foldwise")
PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A wheel has the adapters inside the package, and a checkout has them in the repository root.
BUILT_IN_DIRECTORY = (
    PACKAGE_DIRECTORY / "competitions"
    if (PACKAGE_DIRECTORY / "competitions").is_dir()
    else PACKAGE_DIRECTORY.parents[1] / "competitions"
)
DATA_PATH_FILE = "data-folder.txt"


def _list_adapter_directories() -> list[Path]:
    files = [
        *sorted(Path("competitions").glob("*/competition.py")),
        *sorted(BUILT_IN_DIRECTORY.glob("*/competition.py")),
    ]
    return list(dict.fromkeys(file.parent.resolve() for file in files))


def load_adapter(directory: Path, home: Path | None = None) -> list[Competition]:
    """Return every `Competition` that `directory/competition.py` defines.

    `home` is the adapter's own directory, if `directory` holds a stored copy of its code.
    """
    home = home or directory
    namespace, source = execute_adapter(directory, home)
    competitions = [value for value in namespace.values() if isinstance(value, Competition)]
    if not competitions:
        raise UsageError(f"{directory / MAIN_FILE} defines no Competition.")
    return [replace(competition, home=home, origin=(source, competition)) for competition in competitions]


def iter_competitions() -> Iterator[Competition]:
    """Yield each known competition. A user's adapter shadows a built-in one of the same name."""
    seen_names = set()
    for directory in _list_adapter_directories():
        try:
            competitions = load_adapter(directory)
        except UsageError as error:
            log.warning("Skipping a broken adapter. %s", error)
            continue
        yield from (competition for competition in competitions if competition.name not in seen_names)
        seen_names |= {competition.name for competition in competitions}


def find_competition(name: str | Competition) -> Competition:
    """Return the competition with this name, alias, slug or directory name, in any case."""
    if isinstance(name, Competition):
        return name
    key = name.strip().casefold()
    in_directory = next((load_adapter(path) for path in _list_adapter_directories() if path.name.casefold() == key), [])
    known_names = []
    for competition in chain(in_directory, iter_competitions()):
        known_names += [competition.name, *competition.aliases]
        if key in (alias.casefold() for alias in (competition.name, *competition.aliases, competition.slug or "/")):
            return competition
    if in_directory:
        return in_directory[0]
    raise build_unknown_name_error("competition", name, known_names)


def resolve_data_directory(competition: Competition, requested: str | Path | None) -> Path:
    """Return the competition's data directory. `requested` is that directory or its parent, such as `data/`."""
    name = competition.home.name if competition.home else competition.name
    if requested is not None:
        directory = Path(requested).expanduser()
        return next(filter(Path.is_dir, (directory / name, directory / (competition.slug or name))), directory)
    if competition.home and (path_file := competition.home / DATA_PATH_FILE).is_file():
        project, path = competition.home.parents[1], _read_data_path(path_file)
        if path.is_absolute() and competition.format == 1:  # format 1 stored every data path as absolute
            return _relocate_data_path(path, path_file, project)
        return project / path
    return Path("data") / name


def write_data_path(home: Path, data: Path) -> None:
    """Write the path `data` to `DATA_PATH_FILE` in `home`.

    A path inside the project is stored as relative, so that a copy of the project reads the copied data.
    """
    project = home.resolve().parents[1]
    inside = [path for path in (Path(os.path.abspath(data)), data.resolve()) if path.is_relative_to(project)]
    write_text(home / DATA_PATH_FILE, f"{inside[0].relative_to(project) if inside else data.resolve()}\n")


def _read_data_path(path_file: Path) -> Path:
    return Path(path_file.read_text(encoding="utf-8-sig").strip())


def _relocate_data_path(path: Path, path_file: Path, project: Path) -> Path:
    """If `path` is inside the project that `project` was copied or moved from, return its counterpart in `project`."""
    if path.is_relative_to(project):
        return path
    is_missing = not path.exists()
    for original in reversed(path.parents if is_missing else [path, *path.parents]):
        relocated = project / path.relative_to(original)
        if relocated.exists() and (is_missing or (original / path_file.relative_to(project)).is_file()):
            return relocated
    return path
