"""Directories with one file per text: in a subdirectory per class, or flat and unlabelled."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from foldwise.data.formats.text import read_text

UNLABELLED_DIRECTORY = re.compile(r"unsup|unlabell?ed", re.IGNORECASE)


def is_text_directory(directory: Path) -> bool:
    return directory.is_dir() and bool(list_class_directories(directory) or any(_iter_text_files(directory)))


def list_class_directories(directory: Path) -> list[Path]:
    return [child for child in sorted(directory.glob("[!.]*")) if child.is_dir() and any(_iter_text_files(child))]


def read_text_directory(directory: Path, encoding: str | None) -> pl.DataFrame:
    """Return the columns `id` and `text`, and `label` if there are class directories."""
    class_directories = list_class_directories(directory)
    parents = class_directories or [directory]
    files = [file for parent in parents for file in sorted(_iter_text_files(parent), key=_get_natural_sort_key)]
    ids = [file.stem for file in files]
    if len(set(ids)) < len(ids):
        ids = [file.relative_to(directory).as_posix() for file in files]
    columns = {"id": ids, "text": [read_text(file, encoding) for file in files]}
    if class_directories:
        names = (file.parent.name for file in files)
        columns["label"] = ["" if UNLABELLED_DIRECTORY.fullmatch(name) else name for name in names]
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))


def _iter_text_files(directory: Path) -> Iterator[Path]:
    files = (file for file in directory.glob("[!.]*") if file.name != "_SUCCESS")  # Spark's marker beside its shards
    return (file for file in files if file.suffix.lower() in (".txt", "") and file.is_file())


def _get_natural_sort_key(file: Path) -> tuple[int, str]:
    """Sort 2.txt before 10.txt."""
    return len(file.name), file.name
