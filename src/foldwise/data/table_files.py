"""Resolution of a table's name in an adapter to the file or files that hold the table."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.core.files import list_archive_paths
from foldwise.data.formats.conll import CONLL_SUFFIXES
from foldwise.data.formats.text_directories import is_text_directory

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".arrow", ".feather", ".xlsx", *JSON_SUFFIXES, *CONLL_SUFFIXES)
SHARD_NUMBER = re.compile(r"(\d+)[-_]of[-_](\d+)")

# A name or glob pattern, a list of shards, or a mapping from column names to row-aligned files.
TableName = str | Sequence[str] | Mapping[str, str | Sequence[str]]
TableLocation = Path | list[Path] | dict[str, list[Path]]


def get_table_stem(path: Path) -> str | None:
    """Return `train` for train.csv, Train.tsv.zip or train.zip, and None for a file that is not a table."""
    name = re.sub(r"\.(zip|gz)$", "", path.name.lower())
    if name.endswith(TABLE_SUFFIXES):
        return normalize_name(name.rpartition(".")[0])
    return normalize_name(name) if name != path.name.lower() and "." not in name else None


def list_files(directory: Path) -> list[Path]:
    """List the files at the top level of `directory`, followed by the members of its zip archives."""
    files = [directory] if directory.is_file() else sorted(f for f in directory.glob("[!.~]*") if f.is_file())
    return files + [member for file in files if file.suffix.lower() == ".zip" for member in list_archive_paths(file)]


def list_file_names(name: TableName) -> list[str]:
    """Return the file names and glob patterns that `name` consists of."""
    if isinstance(name, str):
        return [name]
    return [file for part in (name.values() if isinstance(name, Mapping) else name) for file in list_file_names(part)]


def format_table_name(name: TableName) -> str:
    return ", ".join(list_file_names(name))


def matches_table_name(path: Path, name: TableName) -> bool:
    """Return whether a file at `path` could be read as the table `name`, or as a part of it."""
    return any(
        get_table_stem(path) == (get_table_stem(Path(file)) or normalize_name(file))
        or any(path.match(pattern) for pattern in _list_glob_patterns(file))
        for file in list_file_names(name)
    )


def find_table(directory: Path, name: TableName) -> TableLocation | None:
    """Locate the table `name` for `read_table`, or return None if any part of it is missing.

    A name may omit the suffix and the shard numbers, and one that ends in `/` is a directory of texts. An
    extracted file takes precedence over its archive, and an archive over a directory.
    """
    if isinstance(name, str):
        files = _find_files(directory, name)
        return files[0] if len(files) == 1 else files or None
    if isinstance(name, Mapping):
        aligned = {column: _find_shards(directory, part) for column, part in name.items()}
        return aligned if all(aligned.values()) else None
    return _find_shards(directory, name) or None


def _find_shards(directory: Path, names: str | Sequence[str]) -> list[Path]:
    matches = [_find_files(directory, name) for name in list_file_names(names)]
    return [file for files in matches for file in files] if all(matches) else []


def _find_files(directory: Path, name: str) -> list[Path]:
    if name.endswith("/"):
        return [directory / name] if is_text_directory(directory / name) else []
    if "/" not in name and (file := _find_single_file(directory, name)):
        return [file]
    for pattern in _list_glob_patterns(name):
        files = match_files(directory, pattern)
        if files and pattern == glob.escape(name):
            return files
        if shards := [file for file in files if pattern == name or _is_shard_format(file)]:
            if missing_count := count_missing_shards([file.name for file in shards]):
                raise UsageError(
                    f"{directory} lacks {missing_count} of the shards that {shards[0].name} belongs to. "
                    "Download them, or list the shards to use in the adapter."
                )
            return shards
    return [directory / name] if is_text_directory(directory / name) else []


def _find_single_file(directory: Path, name: str) -> Path | None:
    stem = get_table_stem(Path(name)) or normalize_name(name)
    matches = [file for file in list_files(directory) if get_table_stem(file) == stem]
    extracted = [file for file in matches if file.is_file() and file.suffix.lower() not in (".zip", ".gz")]
    if exact := [file for file in extracted if file.name == name]:
        return exact[0]
    if len(extracted) > 1:
        raise UsageError(
            f"{directory} holds both {extracted[0].name} and {extracted[1].name}. "
            "Give the full file name in the adapter, or remove one of them."
        )
    return next(iter(extracted or matches), None)


def _list_glob_patterns(name: str) -> list[str]:
    """Return the glob patterns to try. A bare name such as `train` also matches its numbered shards."""
    if not PurePosixPath(name).name:
        return []
    literal = glob.escape(name)
    is_bare = literal == name and not PurePosixPath(name).suffix
    return [literal, f"{name}[-_.][0-9]*", f"{name}/*"] if is_bare else [literal, name]


def _is_shard_format(file: Path) -> bool:
    """Return whether `file` can be a shard. A .txt file in a directory is a single text, not a shard."""
    return get_table_stem(file) is not None and file.suffix.lower() != ".txt"


def match_files(directory: Path, pattern: str) -> list[Path]:
    """Return the files that match the glob `pattern` in natural order: on disk, or else within a zip archive."""
    if Path(pattern).is_absolute():
        return []
    files = [file for file in directory.glob(pattern) if file.is_file() and not file.name.startswith(".")]
    if not files:
        members = [file for file in list_files(directory) if file == directory or not file.is_file()]
        files = [file for file in members if get_extracted_path(file).match(pattern)]
        depth = len(PurePosixPath(pattern).parts)
        files = [file for file in files if file.parts[:-depth] == files[0].parts[:-depth]]
    return sorted(files, key=lambda file: get_natural_sort_key(file.as_posix()))


def get_extracted_path(file: Path) -> PurePosixPath:
    """Return `train/a.csv` for `train.zip/a.csv`."""
    return PurePosixPath(*(part.removesuffix(".zip") for part in file.parts[:-1]), file.name)


def get_natural_sort_key(name: str) -> list[str]:
    """Sort `part-2` before `part-10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def count_missing_shards(file_names: Sequence[str]) -> int:
    """Return how many files of an `N-of-M` numbering are not among `file_names`."""
    numbers = [match for name in file_names if (match := SHARD_NUMBER.search(name))]
    return max(int(numbers[0][2]) - len(numbers), 0) if numbers else 0
