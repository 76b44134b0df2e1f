"""Labelled rows from `--extra` files, which are trained on in every fold that they do not leak into."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import infer_code_width, pad_codes
from foldwise.data.dataset import Dataset, read_labels, read_weights
from foldwise.data.identity import compute_group_ids, compute_text_ids
from foldwise.data.records import Records
from foldwise.data.tables import Table, read_table
from foldwise.data.validation.duplicate_rates import get_compared_texts
from foldwise.data.validation.folds import TRAIN_ONLY, Folds
from foldwise.data.validation.links import merge_groups
from foldwise.data.validation.near_duplicates import SimilarPairs
from foldwise.tasks.target import Target


def append_extra_rows(dataset: Dataset, folds: Folds, paths: list[Path]) -> tuple[Dataset, Folds]:
    """Append the rows of the files at `paths` to the training rows, as `TRAIN_ONLY` rows.

    An extra row is excluded from a fold if it shares a group with a validation row, or if it duplicates, by id or by
    similar text, a training row that the fold does not train on.
    """
    competition, plan, train_row_count = dataset.competition, dataset.validation.plan, dataset.train_row_count
    target, tables = dataset.target, []
    for path in paths:
        table, labels = _read_labelled_rows(dataset, path)
        tables.append(_add_missing_columns(table, [*dataset.optional_fields, *plan.unused_columns]))
        weights = read_weights(table, name) if (name := competition.weight) and table.find_column(name) else None
        target = target.append_rows(replace(labels, weights=weights))
    extra = Records.from_tables(tables, dataset.records.fields, competition.replacements)
    parts = [dataset.records[:train_row_count], extra, dataset.records[train_row_count:]]
    records = Records.concatenate(parts, len(target))
    tables.insert(0, dataset.tables["train"])

    text_ids, groups = compute_text_ids(records.join_texts()), None
    if competition.group and dataset.groups is not None:
        group_ids = _compute_cross_table_ids(tables, competition.group)
        groups = np.concatenate([group_ids, dataset.groups[train_row_count:] + group_ids.max() + 1])
    group_ids = (text_ids if groups is None else groups)[: len(target)]
    extended = replace(dataset, records=records, target=target, text_ids=text_ids, groups=groups)

    pairs = SimilarPairs.from_texts(get_compared_texts(extended, np.arange(len(target))), train_row_count)
    originals = [pairs.find_nearest_references(train_row_count)]
    loose_links = [*_build_normalized_text_links(records[: len(target)], dataset)]
    loose_links += [_compute_cross_table_ids(tables, name) for name in plan.groups[1:]]
    if competition.id:
        loose_links.append(row_ids := _compute_cross_table_ids(tables, competition.id))
        _, first_rows, inverse = np.unique(row_ids, return_index=True, return_inverse=True)
        originals.append(first_rows[inverse])
    loose_links += [_extend_link(link, len(target), rows) for link in dataset.fold_links for rows in originals]

    assignment = np.concatenate([folds.assignment, np.full(len(extra), TRAIN_ONLY, dtype=folds.assignment.dtype)])
    links = [group_ids, text_ids[: len(target)], *(_extend_link(link, len(target)) for link in folds.links)]
    # A duplicate joins its original's group, so that inner splits, such as for early stopping, do not separate the two.
    group_ids = merge_groups(group_ids, [_extend_link(dataset.target.groups, len(target), originals[0])])
    folds = replace(Folds.from_assignment(assignment, links), loose_links=tuple(loose_links))
    return replace(extended, target=replace(target, groups=group_ids)), folds


def _compute_cross_table_ids(tables: list[Table], column: str) -> Array:
    """Return an id per value of `column` over the concatenated `tables`. A row without a value has its own id."""
    parts = [_add_missing_columns(table, [column])[column].alias("value") for table in tables]
    cells = pl.concat([pad_codes(part, infer_code_width(parts[0])) for part in parts])
    return compute_group_ids(Table(cells.to_frame(), ""), "value")


def _extend_link(link: Array, row_count: int, originals: Array | None = None) -> Array:
    """Extend a training link to `row_count` rows. An extra row takes the id of its row in `originals`, or a new id."""
    extended = np.concatenate([link, link.max() + 1 + np.arange(row_count - len(link))])
    return extended if originals is None else np.concatenate([link, extended[originals[len(link) :]]])


def _read_labelled_rows(dataset: Dataset, path: Path) -> tuple[Table, Target]:
    """Read the labelled rows of the file at `path`."""
    competition, task = dataset.competition, dataset.task
    table = read_table(path, [*dataset.records.fields.names, *competition.target_columns], competition.encoding)
    table = dataset.join_side_tables(table)
    labels = read_labels(competition, table)
    frame, target = table.frame if labels.rows is None else table.frame[labels.rows], task.read_target(labels)
    return replace(table, frame=frame), target


def _build_normalized_text_links(records: Records, dataset: Dataset) -> tuple[Array, ...]:
    """Link the texts that are equal apart from punctuation, spaces and a missing optional text."""

    def compute_alphanumeric_text_ids(names: tuple[str, ...]) -> Array:
        return compute_text_ids(records.join_texts(names).str.replace_all(r"[\W_]+", ""))

    texts, optional = dataset.input_fields.texts, set(dataset.optional_fields)
    required = tuple(name for name in dataset.input_fields.varied_texts if name not in optional)
    if not required or optional.isdisjoint(texts):
        return (compute_alphanumeric_text_ids(texts),)
    # Two rows with equal required texts can be copies only if one of them lacks an optional text.
    lacks_text = np.any([(records.get_column(name) == "").to_numpy() for name in optional & set(texts)], axis=0)
    is_extra, required_ids = np.arange(len(records)) >= dataset.train_row_count, compute_alphanumeric_text_ids(required)
    unique_ids = -1 - np.arange(len(records))
    partial_links = (np.where(lacks_text | is_source, required_ids, unique_ids) for is_source in (is_extra, ~is_extra))
    return compute_alphanumeric_text_ids(texts), *partial_links


def _add_missing_columns(table: Table, names: list[str]) -> Table:
    """Add an empty column for each of `names` that `table` lacks."""
    empty_columns = {name: pl.lit("") for name in names if not table.find_column(name)}
    return replace(table, frame=table.frame.with_columns(**empty_columns))
