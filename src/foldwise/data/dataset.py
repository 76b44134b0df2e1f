"""A competition's data, parsed and validated once."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.errors import UsageError
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.data.competition import Competition
from foldwise.data.detection.layouts import require_supported_labels
from foldwise.data.fields import Fields, parse_texts
from foldwise.data.grouping import group_rows
from foldwise.data.identity import compute_group_ids, compute_text_ids, get_row_ids
from foldwise.data.joins import join_side_tables
from foldwise.data.records import Records, infer_formats
from foldwise.data.sources import read_side_tables, read_tables
from foldwise.data.submission import SubmissionTemplate, build_default_format, read_template
from foldwise.data.tables import Table
from foldwise.data.unpivot import unpivot_table
from foldwise.data.user_columns import read_metric_columns
from foldwise.data.validation.folds import Folds
from foldwise.data.validation.plan import ValidationSetup
from foldwise.data.validation.splitter import Splitter
from foldwise.tasks.base import Task
from foldwise.tasks.catalogue import build_task, select_labelled_rows
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.submission_format import SubmissionFormat
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class Dataset:
    """A competition's parsed rows. In an array over all rows, the training rows precede the test rows."""

    competition: Competition
    tables: Mapping[str, Table]  # by role; the training table lacks its unlabelled rows
    records: Records
    target: Target
    metric: Metric
    text_ids: Array  # equal for rows whose texts differ only in case and surrounding whitespace
    groups: Array | None  # each row's group id; None if `competition.group` is unset
    answer: SubmissionFormat
    template: SubmissionTemplate | None
    is_labelled: Array  # a mask over the training file's rows; `records` and `target` omit the False rows
    directory: Path | None = None  # the data directory that `tables` were read from
    validation: ValidationSetup = field(default_factory=ValidationSetup)

    @property
    def task(self) -> Task:
        return self.target.task

    @property
    def train_row_count(self) -> int:
        return len(self.target)

    @property
    def test_row_count(self) -> int:
        return len(self.records) - self.train_row_count

    @property
    def unlabelled_row_count(self) -> int:
        return int(np.count_nonzero(~self.is_labelled))

    @property
    def input_fields(self) -> Fields:
        """The fields that models read: `records.fields` without `validation.plan.unused_columns`."""
        fields = self.records.fields
        return fields.select([name for name in fields.names if name not in self.validation.plan.unused_columns])

    @property
    def fold_links(self) -> list[Array]:
        """The training rows' ids by group, text and near-duplicate cluster. See `Folds.links`."""
        return [self.target.groups, self.text_ids[: self.train_row_count], *self.validation.links]

    @cached_property
    def texts(self) -> pl.Series:
        """Each row's texts as one string."""
        return self.records.join_texts()

    @cached_property
    def train_ids(self) -> pl.Series:
        return get_row_ids(self.tables["train"], self.competition.id, np.flatnonzero(self.is_labelled))

    @cached_property
    def test_ids(self) -> pl.Series:
        return get_row_ids(self.tables["test"], self.competition.id) if self.test_row_count else self.train_ids[:0]

    @cached_property
    def train_key(self) -> str:
        """A digest of the training rows' fields and labels."""
        rows, target = self.records[: self.train_row_count], self.target
        return compute_fingerprint(
            rows.compute_digests(rows.fields.names), self.task.labels, target.values, target.soft
        )

    @cached_property
    def test_key(self) -> str:
        rows = self.records[self.train_row_count :]
        return compute_fingerprint(rows.compute_digests(rows.fields.names))

    @cached_property
    def sample(self) -> Records:
        return self.records[sample_row_indices(len(self.records), 5000)]

    @cached_property
    def words_per_text(self) -> dict[str, float]:
        fields = self.records.fields
        texts = {name: self.sample.get_column(name) for name in fields.texts}
        if fields.is_pretokenized and fields.passage in texts:  # the quotes and commas of a list are not words
            texts[fields.passage] = parse_texts(texts[fields.passage])
        return {name: compute_mean_word_count(column) for name, column in texts.items()}

    @cached_property
    def corpus_size(self) -> tuple[int, int]:
        """The document count and the estimated word count of the corpus, or zeros if the task has none."""
        if (corpus := self.records.corpus) is None:
            return 0, 0
        sample = corpus.gather(sample_row_indices(len(corpus), 5000))
        return len(corpus), int(len(corpus) * compute_mean_word_count(sample))

    @property
    def words_per_row(self) -> float:
        return sum(self.words_per_text.values())

    @property
    def optional_fields(self) -> list[str]:
        """The fields that are empty in some training rows, except the longest text."""
        longest_text = max(self.words_per_text, key=self.words_per_text.__getitem__)
        other_names = (name for name in self.records.fields.names if name != longest_text)
        return [name for name in other_names if (self.tables["train"][name].alias("").str.strip_chars() == "").any()]

    def with_task(self, task: Task) -> Self:
        """Return the same rows, with their labels encoded by an earlier run's `task`."""
        if task == self.task:
            return self
        target = task.read_target(read_labels(self.competition, self.tables["train"]))
        if len(target) != self.train_row_count:
            raise UsageError(f"{self.tables['train'].source} has other labels than the run.")
        target = replace(target, groups=self.target.groups, weights=self.target.weights, columns=self.target.columns)
        submission_format, template = _read_submission_format(self.competition, self.metric, task, self.tables)
        return replace(self, target=target, answer=submission_format, template=template)

    def with_fields(self, fields: Fields, replacements: Mapping[str, str]) -> Self:
        """Return the same rows, parsed with the `fields` and `replacements` of an earlier run."""
        if fields == self.records.fields and replacements == self.competition.replacements:
            return self
        tables = [self.tables[role] for role in ("train", "test") if role in self.tables]
        records = Records.from_tables(tables, fields, replacements)
        return replace(self, records=replace(records, train_row_count=self.train_row_count))

    def join_side_tables(self, table: Table) -> Table:
        """Return the extra training rows in `table`, joined with the side tables if `table` lacks an input field."""
        if self.directory is None or all(map(table.find_column, self.records.fields.names)):
            return group_rows(self.competition.group_rows_by, table)
        table = join_side_tables(table, "train", read_side_tables(self.competition, self.directory, False))
        return unpivot_table(self.competition.unpivot, group_rows(self.competition.group_rows_by, table))

    def with_group(self, column: str | None) -> Self:
        """Return the same rows grouped by `column`, or by identical texts if `column` is None."""
        if column == (self.competition.group or None):
            return self
        groups = _read_group_ids(self.tables, column) if column else None
        target = replace(self.target, groups=(self.text_ids if groups is None else groups)[: self.train_row_count])
        return replace(self, competition=replace(self.competition, group=column), groups=groups, target=target)

    def make_folds(self, fold_count: int | None = None, seed: int | None = None) -> Folds:
        """Return the folds. If `fold_count` and `seed` are both None, the adapter's fold settings apply."""
        text_ids = self.text_ids[: self.train_row_count]
        splitter = Splitter(
            self.competition, self.tables["train"], self.train_ids, self.target, text_ids, self.validation
        )
        return splitter.build_folds(fold_count, seed)


def load_dataset(competition: Competition, directory: Path, needs_test: bool = False) -> Dataset:
    tables = read_tables(competition, directory, needs_test)
    if needs_test and "test" not in tables:
        raise UsageError(f"{competition.name} has no test file to predict. Run `foldwise cv {competition.name}`.")
    return replace(build_dataset(competition, tables), directory=directory)


def build_dataset(competition: Competition, tables: Mapping[str, Table]) -> Dataset:
    metric, all_rows = resolve_metric(competition.metric), tables["train"]
    if not competition.fields.texts:
        raise UsageError(f"The adapter {competition.name} has no text column that is not ignored. Set its `text`.")
    _reject_totals_row(all_rows, competition.fields.texts[0])
    for role in ("train", "test"):
        if role in tables:
            tables[role].reject_units_row()
    if not (competition.task or competition.separator):
        require_supported_labels(all_rows, tables.get("test"), competition.target_columns)
    labels = read_labels(competition, all_rows)
    target = _read_target(competition, metric, labels)
    train = all_rows if labels.rows is None else replace(all_rows, frame=all_rows.frame[labels.rows])
    tables = {**tables, "train": train}
    input_tables = [tables[role] for role in ("train", "test") if role in tables]

    if target.task.source_fields and competition.replacements:
        raise UsageError(
            f"The {target.task.name} task refers to character offsets, so the adapter cannot have `replacements`."
        )
    fields = replace(competition.fields, passage=target.task.verbatim_field, turn_separator=target.task.turn_separator)
    fields = infer_formats(
        replace(fields, is_pretokenized=target.task.is_pretokenized), train, competition.option_columns
    )
    records = Records.from_tables(input_tables, fields, competition.replacements).with_repeated_texts(len(train))
    texts = records.join_texts()
    if not texts[: len(train)].str.contains(r"\S").any():
        raise UsageError(f"{train.source}: every text in {', '.join(records.fields.texts)} is empty.")
    text_ids = compute_text_ids(texts)
    groups = _read_group_ids(tables, competition.group) if competition.group else None
    target = replace(target, groups=(text_ids if groups is None else groups)[: len(train)])
    target = replace(target, columns=read_metric_columns(train, metric.columns))
    if competition.weight:
        target = replace(target, weights=read_weights(train, competition.weight))
    submission_format, template = _read_submission_format(competition, metric, target.task, tables)
    is_labelled = (
        np.full(len(all_rows), True) if labels.rows is None else np.isin(np.arange(len(all_rows)), labels.rows)
    )
    return Dataset(
        competition, tables, records, target, metric, text_ids, groups, submission_format, template, is_labelled
    )


def read_labels(competition: Competition, table: Table) -> LabelColumns:
    """Return the label columns, without the unlabelled rows."""
    cells = [table[name].alias(name) for name in competition.target_columns]
    texts = [table[name].alias(name) for name in competition.fields.texts if table.find_column(name)]
    classes = tuple(map(str, competition.classes if table.corpus is None else table.corpus["key"]))
    options = tuple(competition.option_columns)
    columns = LabelColumns(cells, table.source, classes, competition.separator, texts=texts, options=options)
    return select_labelled_rows(columns, resolve_metric(competition.metric), competition.task, competition.label_joiner)


def read_weights(table: Table, column: str) -> Array:
    cells = LabelColumns([table[column]], table.source)
    weights = cells.parse_numbers()[:, 0].astype(np.float64)
    cells.reject_cells(table[column], pl.Series(weights < 0), "is a negative weight")
    if not weights.any():
        raise UsageError(f"{table.source}: every weight in {column} is zero.")
    return weights


def _reject_totals_row(train: Table, text: str) -> None:
    """Raise UsageError if `train` ends with a spreadsheet's totals row, whose `text` cell is empty."""
    first_cell = train.frame.item(-1, 0)
    if first_cell.strip().casefold() in ("total", "sum") and not train[text][-1]:
        raise UsageError(f"{train.source}: the last row is a total, not a text. Remove it.")


def _read_group_ids(tables: Mapping[str, Table], column: str) -> Array:
    """Return the group ids of the training rows, which must have `column`, and then distinct ids of the test rows."""
    groups = compute_group_ids(tables["train"], tables["train"][column].name)
    if "test" not in tables:
        return groups
    return np.concatenate([groups, compute_group_ids(tables["test"], column) + groups.max() + 1])


def _read_target(competition: Competition, metric: Metric, labels: LabelColumns) -> Target:
    task = build_task(labels, metric, competition.task)
    target = task.read_target(labels)
    y_true = target.soft if metric.accepts_soft_labels and target.soft is not None else target.values
    if (y_true == y_true[0]).all():
        label = target.task.format_value(target.values[0])
        raise UsageError(f"{labels.source}: every row has the same label, {label!r}. Training needs at least two.")
    return target


def _read_submission_format(
    competition: Competition, metric: Metric, task: Task, tables: Mapping[str, Table]
) -> tuple[SubmissionFormat, SubmissionTemplate | None]:
    if "test" not in tables:
        return build_default_format(competition, metric, task), None
    template = read_template(competition, metric, task, tables["test"], tables.get("sample"))
    return template.submission_format, template


def compute_mean_word_count(texts: pl.Series) -> float:
    """Return the mean word count of `texts`, or an estimate from the byte count for scripts without spaces."""
    word_count = texts.str.count_matches(r"\w+|[^\w\s]").to_numpy().mean()
    return float(max(1, word_count, texts.str.len_bytes().to_numpy().mean() / 6))
