"""Detection of side tables and their join keys."""

import re
from collections.abc import Collection, Mapping

import polars as pl

from foldwise.core.cells import normalize_name, split_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.directory import SAMPLE_PATTERN, DataDirectory, infer_split
from foldwise.data.detection.profile import ColumnProfile, compute_true_fraction
from foldwise.data.detection.targets import TARGET_NAMES, detect_id_column, is_missing_from_test
from foldwise.data.detection.tokens import find_offset_columns
from foldwise.data.formats.header import is_unnamed
from foldwise.data.formats.text_directories import is_text_directory
from foldwise.data.joins import (
    ROLE_PATTERNS,
    JoinKeys,
    SideTable,
    find_key_rows,
    get_entity_name,
    get_join_keys,
    infer_role,
)
from foldwise.data.tables import Table

TEST_LABELS_PATTERN = "(?<!un)label"
GENERIC_KEY_NAMES = {"id", "key", "index", "idx", "uid", "uuid"}
MIN_MATCH_FRACTION = 0.5


def read_other_tables(data: DataDirectory, used_names: Collection[str], train: Table) -> dict[str, Table]:
    """Read the tables that have no role. An unreadable table is skipped, and later reported as unused."""
    names = [name for stem, name in sorted(data.table_names.items()) if _is_side_table_candidate(stem, name)]
    has_prose = any(ColumnProfile(column).is_prose for column in train.frame)
    if not has_prose or find_offset_columns(train, train.frame.columns):  # the texts may be files, named by id
        names += filter(None, (find_text_directory(data, role) for role in ROLE_PATTERNS))
    tables = {}
    for name in (name for name in names if name not in used_names):
        try:
            tables[name] = data.read_table(name)
        except UsageError:
            continue
    return tables


def _is_side_table_candidate(stem: str, name: str) -> bool:
    """Exclude test labels, validation splits, samples, and .txt files, which may be gigabytes of word vectors."""
    has_test_labels = infer_role(stem) == "test" and re.search(TEST_LABELS_PATTERN, stem)
    is_validation = infer_split(name) == "validation"
    return not (has_test_labels or is_validation or ".txt" in name.lower() or re.search(SAMPLE_PATTERN, stem))


def find_text_directory(data: DataDirectory, role: str) -> str | None:
    children = sorted(data.directory.glob("[!.]*"))
    return next((f"{c.name}/" for c in children if infer_role(c.name) == role and is_text_directory(c)), None)


def detect_side_tables(
    candidates: Mapping[str, Table], tables: Mapping[str, Table], targets: Collection[str]
) -> list[SideTable]:
    """Return the joins of `candidates` to the "train" and "test" `tables`. `targets` are the declared targets."""
    train, test = tables["train"], tables.get("test")
    id_column = detect_id_column(train, test, tables.get("sample"))
    reserved_names = frozenset(map(normalize_name, train.frame.columns))
    target_names = {*TARGET_NAMES, *map(normalize_name, targets)}
    side_tables = []
    for name in sorted(candidates, key=get_entity_name):
        role = infer_role(name)
        if (main := tables.get(role or "train")) is None:
            continue
        keys = find_join_keys(main, candidates[name], name, other=None if role else test)
        for key, side_key in keys.items():
            # A table keyed by the label describes the classes, and would leak the label into the inputs.
            is_label = normalize_name(key) in target_names or (
                test and not role and is_missing_from_test(train, test, key) and not train[key].is_unique().all()
            )
            if not is_label:
                side_tables.append(
                    SideTable(
                        name, key, side_key, candidates[name], id_column, reserved_names, frozenset(), len(keys) > 1
                    )
                )
    return side_tables


def format_joins(side_tables: list[SideTable]) -> dict[str, JoinKeys]:
    """Return the adapter's `joins`."""
    keys: dict[str, dict[str, str]] = {}
    for side in side_tables:
        keys.setdefault(side.name, {})[side.key] = side.side_key
    return {name: next(iter(pairs)) if [*pairs] == [*pairs.values()] else pairs for name, pairs in keys.items()}


def find_join_keys(main: Table, side: Table, side_name: str, other: Table | None = None) -> dict[str, str]:
    """Map each foreign key of `main` to a unique column of `side`. Return {} if `side` is not a side table.

    A foreign key such as `product_id` takes precedence over an `id` that both tables merely have in common.
    `other` is the second main table, if `side` may serve both.
    """
    columns = [name for name in side.frame.columns if not is_unnamed(name)]
    shared = [name for name in columns if main.find_column(name)]
    if len(shared) == len(columns) == main.frame.width or not (main.has_header and side.has_header):
        return {}
    rows = Table(side.frame.unique(), side.source)
    unique_keys = {name: keys for name in columns if (keys := get_join_keys(rows, name)).is_unique().all()}
    matching = [name for name in shared if name in unique_keys and _references_keys(main, name, unique_keys[name])]
    if not any(
        normalize_name(name) not in GENERIC_KEY_NAMES and ColumnProfile(main[name]).has_id_name for name in matching
    ):
        for name, keys in unique_keys.items():
            if normalize_name(name) in GENERIC_KEY_NAMES and (
                found := _find_foreign_keys(main, other, side_name, keys)
            ):
                return dict.fromkeys(found, name)
    if len(shared) == len(columns) or _duplicates_main_texts(main, side, shared):
        return {}
    return {name: name for name in matching[:1]}


def _references_keys(main: Table, column: str, keys: pl.Series, min_fraction: float = MIN_MATCH_FRACTION) -> bool:
    return compute_true_fraction(find_key_rows(get_join_keys(main, column), keys).is_not_null()) > min_fraction


def _duplicates_main_texts(main: Table, side: Table, shared: list[str]) -> bool:
    """Return whether `side` has the text columns of `main`, as another version of `main` or as extra rows."""
    prose = [name for name in shared if ColumnProfile(main[name]).is_prose]
    has_only_shared_columns = len(shared) == main.frame.width
    return len(shared) > 1 and any(has_only_shared_columns or main[n].is_in(side[n].implode()).any() for n in prose)


def _find_foreign_keys(main: Table, other: Table | None, side_name: str, keys: pl.Series) -> list[str]:
    """Return the columns of `main` that refer to `keys`: by name, as `product_id` does to products.csv, or by value."""
    names = [name for name in main.frame.columns if normalize_name(name) not in GENERIC_KEY_NAMES]
    entities = {_strip_plural_suffix(word) for word in split_name(get_entity_name(side_name))}
    named = [
        name
        for name in names
        if entities & {_strip_plural_suffix(word.removesuffix("id")) for word in split_name(name)}
    ]
    named = [name for name in named if ColumnProfile(main[name]).has_id_name or len(split_name(name)) == 1]
    if by_name := [name for name in named if _references_keys(main, name, keys)]:
        return by_name

    def concatenate_join_keys(name: str) -> pl.Series:
        return pl.concat([get_join_keys(t, name).alias("key") for t in (main, other) if t and t.find_column(name)])

    def compute_coverage(name: str) -> float:
        return compute_true_fraction(keys.is_in(concatenate_join_keys(name).implode()))

    has_one_row_per_main_row = (
        main.find_column(keys.name)
        and compute_coverage(keys.name) == 1
        and _references_keys(main, keys.name, keys, min_fraction=0.99)
    )
    if has_one_row_per_main_row:
        return []
    # Small integers match by chance, so a foreign key must also use most of the side table's rows.
    is_numeric = ColumnProfile(keys).is_integer
    ids = [name for name in names if not is_numeric or ColumnProfile(main[name]).has_id_name]
    ids = [name for name in ids if _references_keys(main, name, keys, min_fraction=0.95)]
    if not is_numeric:
        return ids
    ids = [name for name in ids if compute_coverage(name) > MIN_MATCH_FRACTION]
    return [max(ids, key=compute_coverage)] if ids else []


def _strip_plural_suffix(word: str) -> str:
    """Return a stem that the singular and the plural have in common: `quer` for query and queries."""
    return re.sub(r"(?<=...)(ies|y|es|e|(?<!s)s)$", "", word)
