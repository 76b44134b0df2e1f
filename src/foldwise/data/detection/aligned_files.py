"""Detection of row-aligned files, such as train_text.txt and train_labels.txt, where line N labels line N."""

from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from foldwise.core.cells import split_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.directory import EXCLUDED_STEMS, DataDirectory, infer_split
from foldwise.data.detection.side_tables import find_join_keys
from foldwise.data.table_files import TABLE_SUFFIXES, get_table_stem

LABEL_WORDS = {"label", "labels", "y", "target", "targets", "tgt", "out", "class", "classes", "tag", "tags", "gold"}
FORMAT_WORDS = {"gz", "zip", *(suffix.removeprefix(".") for suffix in TABLE_SUFFIXES)}
MAX_FILE_COUNT = 6  # per split; a split with more files holds single texts or shards


def detect_aligned_files(data: DataDirectory) -> dict[str, dict[str, str]]:
    """Return each split's files by column name, or an empty dict if the training files are not row-aligned.

    The test split omits the test label files, which are never opened.
    """
    has_splits = any(map(infer_split, data.files))
    train = _list_split_files(data, "train" if has_splits else None)
    labels = [column for column in train if LABEL_WORDS.intersection(column.split("_"))]
    has_tables = any(get_table_stem(Path(name)) for name in train.values())
    if len(train) < 2 or len(labels) == len(train) or (has_tables and not labels) or not _are_aligned(data, train):
        return {}
    inputs = [column for column in train if column not in labels]
    splits = {"train": train}
    for split, columns in (("validation", list(train)), ("test", inputs)):
        files = _list_split_files(data, split)
        if present := {column: files[column] for column in columns if column in files}:
            splits[split] = present
    return splits


def _list_split_files(data: DataDirectory, split: str | None) -> dict[str, str]:
    """Key each file by the words of its name other than the split and the format: `text` for train_text.txt."""
    names = [name for name in data.files if infer_split(name) == split and not EXCLUDED_STEMS.search(name.lower())]
    if len(names) > MAX_FILE_COUNT or len({PurePosixPath(name).parent for name in names}) > 1:
        return {}
    return {_get_column_name(name): name for name in names}


def _get_column_name(name: str) -> str:
    path = PurePosixPath(name)
    words = [word for word in split_name(path.name) if word not in FORMAT_WORDS and not infer_split(word)]
    number = "".join(filter(str.isdigit, path.name))  # distinguishes sentence1 from sentence2
    return ("_".join(words) or "text") + (f"_{number}" if number else "")


def _are_aligned(data: DataDirectory, files: Mapping[str, str]) -> bool:
    """Return whether `files` are row-aligned, as opposed to side tables with a join key or a list of class names."""
    try:
        tables = [data.read_table({column: name}) for column, name in files.items()]
    except UsageError:
        return False
    if 2 * min(map(len, tables)) <= max(map(len, tables)):
        return False
    main = max(tables, key=lambda table: table.frame.estimated_size())
    others = [(name, table) for name, table in zip(files.values(), tables, strict=True) if table is not main]
    if sum(table.frame.width > 1 for table in tables) > 1 and not any(".txt" in name for name, _ in others):
        has_same_columns = all(table.frame.columns == main.frame.columns for _, table in others)
        return not has_same_columns and not any(find_join_keys(main, table, name) for name, table in others)
    return True
