"""Detection of the train, test and sample tables among the files of a download."""

import re
from pathlib import Path

from foldwise.core.errors import UsageError
from foldwise.data.detection.aligned_files import detect_aligned_files
from foldwise.data.detection.directory import SAMPLE_PATTERN, DataDirectory, infer_split
from foldwise.data.detection.layouts import require_supported_files
from foldwise.data.detection.shards import can_append_rows, combine_shards
from foldwise.data.detection.side_tables import TEST_LABELS_PATTERN, find_join_keys, find_text_directory
from foldwise.data.formats.text_directories import list_class_directories
from foldwise.data.joins import ROLE_PATTERNS
from foldwise.data.table_files import TABLE_SUFFIXES, TableName, list_file_names

INCLUDE_PATTERNS = {"sample": SAMPLE_PATTERN, **ROLE_PATTERNS}
EXCLUDE_PATTERNS = {"sample": "train|test", "train": "unlabel", "test": TEST_LABELS_PATTERN}
UNREAD_ARCHIVE = re.compile(r"\.(tar|tgz|rar|7z|bz2|xz|zst)\b")


def detect_file_roles(data: DataDirectory) -> dict[str, TableName | None]:
    """Return the adapter's `train`, `test` and `sample`."""
    require_supported_files(data.files)
    aligned = detect_aligned_files(data)
    roles: dict[str, TableName | None] = {}
    for role in INCLUDE_PATTERNS:
        roles[role] = aligned.get(role) or _select_table(data, role, _list_candidate_tables(data, role, roles), roles)
    for role in ROLE_PATTERNS:
        roles[role] = roles[role] or find_text_directory(data, role)
    if roles["train"] is None:
        used = list_used_files(data, roles) if len(data.table_names) > 1 else set()
        others = [name for name in data.table_names.values() if name not in used]
        train = _find_class_directories(data.directory, others) or _select_table(data, "train", others, {})
        if train is None:
            raise _build_no_table_error(data)
        roles = {role: None if name == train else name for role, name in roles.items()} | {"train": train}
    return {"train": roles["train"], "test": roles["test"], "sample": roles["test"] and roles["sample"]}


def append_validation_split(data: DataDirectory, train: TableName) -> TableName:
    """Return `train` extended by the validation split, if that split has the same columns and different rows."""
    if isinstance(train, dict):
        validation_files = detect_aligned_files(data).get("validation", {})
        if validation_files.keys() != train.keys():
            return train
        validation: TableName | None = validation_files
        combined: TableName = {column: [name, validation_files[column]] for column, name in train.items()}
    else:
        names = [name for name in data.table_names.values() if infer_split(name) == "validation"]
        if not names or (validation := combine_shards(data, names)) is None:
            return train
        combined = [*list_file_names(train), *list_file_names(validation)]
    try:
        return (
            combined if validation and can_append_rows(data.read_table(train), data.read_table(validation)) else train
        )
    except UsageError:
        return train


def list_used_files(data: DataDirectory, roles: dict[str, TableName | None]) -> set[str]:
    """Return the names of the files that `roles` refer to, with glob patterns expanded."""
    patterns = [pattern for name in roles.values() if name for pattern in list_file_names(name) if pattern != "."]
    globs = [pattern for pattern in patterns if "*" in pattern]
    return {*patterns, *(name for name in data.files if any(map(Path(name).match, globs)))}


def _list_candidate_tables(data: DataDirectory, role: str, roles: dict[str, TableName | None]) -> list[str]:
    used = list_used_files(data, roles)
    names = {
        stem: name
        for stem, name in data.table_names.items()
        if re.search(INCLUDE_PATTERNS[role], stem) and not re.search(EXCLUDE_PATTERNS[role], re.sub(r".*/", "", stem))
    }
    names = {stem: name for stem, name in names.items() if name not in used}
    if exact := [name for stem, name in names.items() if stem in (role, "samplesubmission")]:
        numbered = [name for stem, name in names.items() if re.fullmatch(rf"{role}(part|shard|chunk)?\d+", stem)]
        return exact + numbered if role != "sample" and combine_shards(data, exact + numbered) else exact
    return list(names.values())


def _select_table(
    data: DataDirectory, role: str, names: list[str], roles: dict[str, TableName | None]
) -> TableName | None:
    """Combine `names` if the files are shards. Otherwise select the main table, to which all other `names` join."""
    if not names:
        return None
    sample = data.read_table(name) if (name := roles.get("sample")) and len(names) > 1 else None
    if role == "test" and sample:  # of two test stages, select the one with the row count of `sample`
        complete = [name for name in names if len(data.read_table(name)) == len(sample)]
        names = complete if len(complete) == 1 else names
    if (role != "sample" or len(names) == 1) and (combined := combine_shards(data, names)):
        return combined
    mains = [name for name in names if role != "sample" and _is_main_table(data, name, names)]
    if not mains:
        raise UsageError(
            f"{data.directory}: the {role} table could be {' or '.join(sorted(names)[:10])}. They are not shards of "
            "one table, because their rows overlap or their columns or directories differ. Pass --data a directory "
            "that holds only the files to use, or write an adapter whose `read` combines them, for example if "
            "each file holds one class."
        )
    with_ids = [name for name in mains if sample and data.read_table(name).find_column(sample.frame.columns[0])]
    return max(with_ids or mains, key=lambda name: data.read_table(name).frame.estimated_size())


def _is_main_table(data: DataDirectory, name: str, names: list[str]) -> bool:
    others = (other for other in names if other != name)
    return all(find_join_keys(data.read_table(name), data.read_table(other), other) for other in others)


def _find_class_directories(directory: Path, table_names: list[str]) -> str | None:
    """Return the relative path of `directory` or of its child that holds one subdirectory per class."""
    if any(not name.lower().endswith(".txt") and "/" not in name for name in table_names):
        return None
    candidates = (directory, *sorted(directory.glob("[!.]*")))
    return next((c.relative_to(directory).as_posix() for c in candidates if len(list_class_directories(c)) > 1), None)


def _build_no_table_error(data: DataDirectory) -> UsageError:
    message = f"{data.directory} holds no training table ({', '.join(TABLE_SUFFIXES)}) and no directory per class."
    if archives := [name for name in data.files if UNREAD_ARCHIVE.search(name)]:
        return UsageError(f"{message} Extract {archives[0]} first: only zip and gzip are read directly.")
    if data.files:
        message += (
            f" foldwise does not read files such as {', '.join(list(data.files)[:3])}. "
            "An adapter's `read` can convert them to DataFrames; see docs/adapters.md."
        )
    return UsageError(message)
