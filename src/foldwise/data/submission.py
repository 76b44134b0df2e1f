"""Reads the format of a submission from the sample, then fills, validates and writes it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_numbers
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.files import write_atomically
from foldwise.data.alignment import find_key_column, match_sample_rows
from foldwise.data.competition import Competition
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.formats.header import is_unnamed
from foldwise.data.items.base import ItemTable, load_item_table
from foldwise.data.reshaping import WRITE_SOURCE, check_reshaping, reshape_submission
from foldwise.data.tables import PADDING, UNNAMED_PREFIX, Table, normalize_name, to_table
from foldwise.tasks.base import Task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.submission_format import ItemLayout, SampleFormatError, SubmissionFormat


@dataclass(frozen=True)
class SubmissionTemplate:
    """The sample submission. `test_rows` holds the test row index for each of its rows."""

    sample: pl.DataFrame
    test: Table
    test_rows: Array
    task: Task
    submission_format: SubmissionFormat
    write_hook: Callable[[Any], Any] | None
    reshapes_rows: bool = False  # if True, `sample` has one row per test row, and `write_hook` changes the row count
    final_sample: pl.DataFrame | None = None  # the sample that the output of `write_hook` must match

    def write_csv(
        self, y_pred: Array, path: Path, postprocess: Callable[[Table, Array], pl.DataFrame] | None = None
    ) -> None:
        """Write `y_pred`, in test row order, to `path` atomically. `postprocess` converts `y_pred` to columns."""
        if len(y_pred) != len(self.sample) or (y_pred.dtype != object and not np.isfinite(y_pred).all()):
            raise FoldwiseError(f"Cannot write {path.name}: some test rows have no finite prediction.")
        if postprocess:
            cells = postprocess(self.test, y_pred)[self.test_rows]
        else:
            texts = [self.test[name].gather(self.test_rows) for name in self.task.source_fields]
            cells = pl.DataFrame(self.task.format_predictions(self.submission_format, y_pred[self.test_rows], texts))
        frame = self.sample.with_columns(cells)
        if self.write_hook and self.reshapes_rows:
            frame = reshape_submission(self.write_hook, frame, self.test, self.final_sample)
        else:
            frame = to_table(self.write_hook(frame.to_pandas()), WRITE_SOURCE).frame if self.write_hook else frame
            self._check_frame(frame)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            file.write(frame.write_csv().removeprefix(f"{UNNAMED_PREFIX}0").encode())

    def _check_frame(self, frame: pl.DataFrame) -> None:
        if frame.columns != self.sample.columns:
            raise UsageError(f"The submission's columns are {frame.columns}; the sample's are {self.sample.columns}.")
        id_columns = [name for name in self.sample.columns if name not in self.submission_format.columns]
        if len(frame) != len(self.sample) or not frame.select(id_columns).equals(self.sample.select(id_columns)):
            raise UsageError("The submission's rows differ from the sample's, in their ids or their order.")


@dataclass(frozen=True, kw_only=True)
class ItemTemplate(SubmissionTemplate):
    """A submission with a row per token or span."""

    items: ItemTable
    layout: ItemLayout

    @classmethod
    def from_layout(cls, items: ItemTable, cell_format: SubmissionFormat, layout: ItemLayout) -> "ItemTemplate":
        sample = items.sample.frame if items.sample else pl.DataFrame(schema=dict.fromkeys(layout.roles, pl.String))
        rows, submission_format = np.arange(len(items.test)), replace(cell_format, items=layout)
        return cls(sample, items.test, rows, items.task, submission_format, None, items=items, layout=layout)

    def write_csv(
        self, y_pred: Array, path: Path, postprocess: Callable[[Table, Array], pl.DataFrame] | None = None
    ) -> None:
        task = self.items.task
        if postprocess:
            cells = LabelColumns(list(postprocess(self.test, y_pred)), "`postprocess`", texts=[self.test[task.passage]])
            y_pred = task.read_spans(cells).to_strings()
        with write_atomically(path) as temporary_path:
            self.items.format_items(self.layout, y_pred).write_csv(temporary_path)


def read_template(
    competition: Competition, metric: Metric, task: Task, test: Table, sample: Table | None
) -> SubmissionTemplate:
    items = None if competition.write else load_item_table(task, test, competition.id, sample)
    if items and (layout := items.infer_layout(competition.target_columns)):
        return ItemTemplate.from_layout(items, build_default_format(competition, metric, task), layout)
    if competition.write and sample and len(sample) != len(test):
        template = build_reshaping_template(
            competition, task, build_default_format(competition, metric, task), test, sample
        )
        check_reshaping(competition.write, template.sample, test, template.final_sample)
        return template
    ids = test.get_unique_ids(competition.id) if competition.id else None
    if sample is None:
        header = list(competition.header) or [competition.id or "id", *_get_default_columns(competition, metric, task)]
        first_column = pl.int_range(len(test), eager=True).cast(pl.String) if ids is None else ids
        sample = Table(
            pl.DataFrame({header[0]: first_column}).with_columns(**dict.fromkeys(header[1:], pl.lit(""))), ""
        )
    else:
        names = sample.frame.columns
        if sum(not is_unnamed(name) for name in names) > 1:  # an unnamed column is a pandas index, unless it is the id
            keys = (name for name in sorted(names, key=is_unnamed) if find_key_column(sample[name], test))
            key = next((name for name in keys if sample[name].is_unique().all()), None)
            names = [name for name in names if name == key or not is_unnamed(name)]
        sample = _select_columns(sample, list(competition.header) or names)
    columns = find_prediction_columns(sample, test, competition.target_columns, task.labels, competition.option_columns)
    if not columns:
        raise UsageError(f"{sample.source} has no column for predictions.")
    key_columns = [name for name in sample.frame.columns if name not in columns]
    frame, rows = sample.frame, match_sample_rows(sample, key_columns, test, competition.id)
    if competition.id and key_columns:
        frame = frame.with_columns(
            sample[sample.find_column(competition.id) or key_columns[0]].str.strip_chars(PADDING)
        )
    sample_columns = LabelColumns([sample[name] for name in columns], sample.source)
    submission_format = _infer_format(competition, metric, task, sample_columns)
    return SubmissionTemplate(frame, test, rows, task, submission_format, competition.write)


def build_reshaping_template(
    competition: Competition, task: Task, submission_format: SubmissionFormat, test: Table, sample: Table | None
) -> SubmissionTemplate:
    """Return a template with one row per test row, which `competition.write` reshapes to the rows of `sample`."""
    ids = test[competition.id] if competition.id else pl.int_range(len(test), eager=True).cast(pl.String)
    frame = ids.to_frame(competition.id or "row").with_columns(**dict.fromkeys(submission_format.columns, pl.lit("0")))
    final_sample = _select_columns(sample, list(competition.header) or sample.frame.columns).frame if sample else None
    rows = np.arange(len(test))
    return SubmissionTemplate(frame, test, rows, task, submission_format, competition.write, True, final_sample)


def _infer_format(
    competition: Competition, metric: Metric, task: Task, sample_columns: LabelColumns
) -> SubmissionFormat:
    try:
        return task.infer_submission_format(metric, sample_columns)
    except SampleFormatError:
        if not competition.write:
            raise
    # The adapter's `write` converts the cells to the sample's format.
    return task.infer_submission_format(
        metric, replace(sample_columns, cells=[column.clear() for column in sample_columns.cells])
    )


def _get_default_columns(competition: Competition, metric: Metric, task: Task) -> list[str]:
    targets, joiner = competition.target_columns, competition.label_joiner
    return task.get_default_columns(metric, [joiner.join(targets)] if joiner else targets)


def build_default_format(competition: Competition, metric: Metric, task: Task) -> SubmissionFormat:
    """Return the format for a competition without a sample submission."""
    cells = [pl.Series(name, [], pl.String) for name in _get_default_columns(competition, metric, task)]
    return task.infer_submission_format(metric, LabelColumns(cells, ""))


def find_prediction_columns(
    sample: Table, test: Table | None, targets: list[str], classes: tuple[str, ...] = (), options: Sequence[str] = ()
) -> list[str]:
    """Return the sample's prediction columns: all except its id column and copies of test columns."""
    label_names = {normalize_name(name) for name in (*targets, *classes)}
    for name in filter(sample.find_column, options):  # the column holds probabilities, or copies the option texts
        cells = sample[name].filter(sample[name] != "")
        if to_numbers(cells).has_nulls() or (test and sample[name].sort().equals(test[name].sort())):
            label_names.discard(normalize_name(name))
        else:
            label_names.add(normalize_name(name))

    def is_key(column: pl.Series) -> bool:
        is_first = column.name == sample.frame.columns[0] and sample.frame.width > 1
        if test and test.find_column(column.name):
            return not _is_blank(test[column.name]) or _is_blank(column)
        if is_first and is_unnamed(column.name):
            return True
        return bool(test and (is_first or ColumnProfile(column).has_id_name) and find_key_column(column, test))

    columns = [c.name for c in sample.frame if normalize_name(c.name) in label_names or not is_key(c)]
    columns = columns or [column.name for column in sample.frame if _is_blank(column)]
    starts_with_id = (
        len(columns) > 1 and columns == sample.frame.columns and normalize_name(columns[0]) not in label_names
    )
    return columns[1:] if starts_with_id else columns


def _is_blank(column: pl.Series) -> bool:
    return (column.str.strip_chars() == "").all()


def _select_columns(sample: Table, header: list[str]) -> Table:
    return Table(pl.DataFrame({name: sample[name] for name in header}), sample.source)
