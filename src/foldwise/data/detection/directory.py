"""The files of a data directory, and a cache of the tables read from them."""

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from foldwise.core.cells import normalize_name, split_name
from foldwise.core.errors import UsageError
from foldwise.data.joins import ROLE_PATTERNS, infer_role
from foldwise.data.table_files import (
    TableLocation,
    TableName,
    find_table,
    format_table_name,
    get_extracted_path,
    get_natural_sort_key,
    get_table_stem,
    list_files,
)
from foldwise.data.tables import Table, read_table

VALIDATION_WORDS = {"val", "valid", "validation", "dev", "devel", "development"}
SAMPLE_PATTERN = "sample|submission"
# Never opened: test labels must not reach a model, and documentation and metadata are not data.
EXCLUDED_STEMS = re.compile(
    r"(?<!re)solution|readme|licen[cs]e|^answers?(key)?$|test.*answer|answer.*test|^ytest$|^testy$"
    r"|dataset(infos?|dict|metadata)$|^(train|test|validation)state$"
)
OUTPUT_DIRECTORIES = {"runs", "submissions", "competitions", "kernels", "__MACOSX"}
MAX_DEPTH = 4


def infer_split(name: str) -> str | None:
    """Return "train", "test" or "validation" for a file or directory name that contains one of them."""
    return infer_role(name) or ("validation" if VALIDATION_WORDS.intersection(split_name(name)) else None)


@dataclass
class DataDirectory:
    """A download: a directory, a zip archive or a single file. Each table is read at most once."""

    directory: Path
    expected: list[str]  # column names that identify a header row
    encoding: str | None
    _tables: dict[str, Table] = field(default_factory=dict)

    def get_path(self, name: TableName) -> TableLocation:
        return find_table(self.directory, name) or self.directory / format_table_name(name)

    def read_table(self, name: TableName) -> Table:
        if (key := repr(name)) not in self._tables:
            self._tables[key] = read_table(self.get_path(name), self.expected, self.encoding)
        return self._tables[key]

    @cached_property
    def files(self) -> dict[str, Path]:
        """Every file keyed by its name in an adapter."""
        if not self.directory.exists():
            raise UsageError(f"{self.directory}: no such directory or file.")
        files = list_files(self.directory)
        containers = {parent for file in files for parent in file.parents if _is_container_archive(parent, file)}
        top_level = {self._get_adapter_file_name(file): file for file in reversed(files) if file not in containers}
        nested = {file.relative_to(self.directory).as_posix(): file for file in self._list_nested_files(top_level)}
        return dict(sorted((top_level | nested).items(), key=lambda item: get_natural_sort_key(item[0])))

    @cached_property
    def table_names(self) -> dict[str, str]:
        """The name of each table by its normalized stem. Of two files with one stem, the extracted file is used."""
        names = sorted(self.files, key=lambda name: (not self.files[name].is_file(), name), reverse=True)
        stems = {stem: name for name in names if (stem := _get_qualified_stem(name))}
        stems = {stem: name for stem, name in stems.items() if len(stems) == 1 or not EXCLUDED_STEMS.search(stem)}
        return dict(sorted(stems.items(), key=lambda item: get_natural_sort_key(item[1])))

    def _get_adapter_file_name(self, file: Path) -> str:
        """Return the name of `file`, with its directories in the archive if `file.name` lacks the split."""
        if file.is_file() or infer_split(file.name):
            return file.name
        parts = get_extracted_path(file.relative_to(self.directory)).parts
        return "/".join(next((parts[index:] for index, part in enumerate(parts) if infer_split(part)), parts[-1:]))

    def _list_nested_files(self, top_level: dict[str, Path]) -> list[Path]:
        """Search the directories of the splits that `top_level` lacks, or all if `top_level` has no data table."""
        stems = [stem for name in top_level if (stem := _get_qualified_stem(name)) and not name.endswith(".txt")]
        has_data = any(not re.search(f"{SAMPLE_PATTERN}|{EXCLUDED_STEMS.pattern}", stem) for stem in stems)
        splits = {infer_split(name) for name in top_level if get_table_stem(Path(name))}
        files: list[Path] = []
        for child in sorted(self.directory.glob("[!.]*/")):
            split = infer_split(child.name)
            is_searched = split not in splits if split else not (has_data or splits & set(ROLE_PATTERNS))
            if (is_searched or child.name == "qrels") and child.name not in OUTPUT_DIRECTORIES:
                files += _walk_directory(child)
        return files


def _is_container_archive(path: Path, member: Path) -> bool:
    """Return whether `path` is an archive that is not named after `member`, as train.zip is after train.csv."""
    return path.suffix.lower() == ".zip" and get_table_stem(path) != get_table_stem(member) and not path.is_dir()


def _get_qualified_stem(name: str) -> str | None:
    """Return `trainpart0` for train/part-0.csv. A nested .txt file gives None, unless `name` has a split."""
    path = PurePosixPath(name)
    stem = get_table_stem(Path(name))
    if stem is None or (path.parent.name and path.suffix.lower() == ".txt" and not infer_split(path.name)):
        return None
    return normalize_name("".join(path.parent.parts)) + stem


def _walk_directory(root: Path) -> list[Path]:
    files = []
    for parent, directories, names in os.walk(root):
        is_too_deep = len(Path(parent).relative_to(root).parts) + 1 >= MAX_DEPTH
        directories[:] = [] if is_too_deep else [name for name in directories if name[0] not in "._"]
        files += [Path(parent, name) for name in names if name[0] not in "._~"]
    return files
