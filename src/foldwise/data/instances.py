"""Maps between a task's rows and the records that features and models read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances, Ragged, Scores, build_scores, get_values, stack_scores
from foldwise.data.records import Records
from foldwise.tasks.base import Task
from foldwise.tasks.instances import CandidateTask
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class RowMapping:
    """The identity mapping: each row is one record. The methods' `rows` are row indices."""

    def get_record_indices(self, rows: Array) -> Array:
        return rows

    def count_rows_within(self, max_record_count: int) -> int:
        """Return a row count whose rows expand to at most `max_record_count` records."""
        return max_record_count

    def expand_target(self, target: Target, rows: Array) -> Target:
        """Return the target of the records of `rows`, from the `target` of all rows."""
        return target[rows]

    def collect_scores(self, model_scores: Scores, rows: Array) -> Scores:
        """Convert a model's scores for the records of `rows` to the task's scores."""
        return model_scores

    def build_stacker_input(self, base_scores: Sequence[Scores], task: Task, record_count: int) -> Scores:
        """Convert the task's scores for all rows, one set per model, to the rows of the `OutOfFold` feature."""
        if not base_scores:
            return np.empty((record_count, 0, task.model_task.output_count))
        values, instances = stack_scores(base_scores)
        return build_scores(np.ascontiguousarray(values.swapaxes(0, 1), dtype=np.float64), instances)


@dataclass(frozen=True)
class CandidateMapping(RowMapping):
    """Each of a row's candidates is one record."""

    task: CandidateTask
    instances: Instances

    def get_record_indices(self, rows: Array) -> Array:
        return self.instances.get_indices(rows)

    def count_rows_within(self, max_record_count: int) -> int:
        return max(1, max_record_count // int(self.instances.lengths.max()))

    def expand_target(self, target: Target, rows: Array) -> Target:
        return self.task.expand_target(target[rows], self.instances[rows])

    def collect_scores(self, model_scores: Scores, rows: Array) -> Scores:
        return self.task.collect_scores(get_values(model_scores)[:, -1:], self.instances[rows])

    def build_stacker_input(self, base_scores: Sequence[Scores], task: Task, record_count: int) -> Scores:
        by_record = [scores.reindex(self.instances) for scores in base_scores if isinstance(scores, Ragged)]
        return super().build_stacker_input(
            list(map(task.model_task.convert_external_scores, by_record)), task, record_count
        )


def expand_records(task: Task, records: Records) -> tuple[Records, RowMapping]:
    """Return the records that features read for the rows in `records`, and the row-to-record mapping."""
    if not isinstance(task, CandidateTask):
        return records, RowMapping()
    candidates = task.expand_rows(records.frame)
    shared_names = [name for name in records.fields.names if name not in candidates.replaced_fields]
    shared = records[candidates.instances.row_indices].select(shared_names)  # there may be no shared field
    texts = tuple(column.name for column in candidates.columns if column.dtype == pl.String)
    numbers = tuple(column.name for column in candidates.columns if column.dtype != pl.String)
    fields = replace(shared.fields, texts=shared.fields.texts + texts, numbers=shared.fields.numbers + numbers)
    columns = [column if column.name in texts else column.cast(pl.Float64) for column in candidates.columns]
    train_count = records.train_row_count and int(candidates.instances.row_offsets[records.train_row_count])
    frame = pl.DataFrame([*shared.frame, *columns])
    expanded = replace(shared, fields=fields, frame=frame, train_row_count=train_count)
    for name, sources in candidates.parallel_fields.items():
        expanded = _merge_fields(expanded, name, sources, candidates.instances.ids)
    return expanded, CandidateMapping(task, candidates.instances)


def _merge_fields(records: Records, name: str, sources: Sequence[str], ids: Array) -> Records:
    """Replace the fields `sources` by the field `name`, with each record's value in `sources[id]`, if any."""
    fields = records.fields
    if set(sources) <= set(fields.numbers):
        fields, missing = replace(fields, numbers=(*fields.numbers, name)), pl.Series([None], dtype=pl.Float64)
    elif set(sources) <= set(fields.categories):
        fields, missing = replace(fields, categories=(*fields.categories, name)), pl.Series([""])
    else:
        return records
    values = pl.concat([*(records.get_column(source).alias("") for source in sources), missing])
    column = values.gather(np.minimum(ids.astype(np.int64) * len(ids) + np.arange(len(ids)), len(values) - 1))
    merged = replace(records, fields=fields, frame=records.frame.with_columns(column.alias(name)))
    return merged.select(set(fields.names) - set(sources))
