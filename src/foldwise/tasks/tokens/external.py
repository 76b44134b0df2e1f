"""A custom or external model of a token task returns probabilities for each token or character of a passage."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.external import ExternalFormat
from foldwise.tasks.frames import parse_label_types
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.target import Target
from foldwise.tasks.tokens.documents import parse_document

if TYPE_CHECKING:
    from foldwise.tasks.tokens.base import TokenTask


@dataclass(frozen=True)
class PositionFormat(ExternalFormat):
    """Each row's prediction is an array or its JSON, of shape (position_count, len(labels))."""

    task: "TokenTask"

    @property
    def labels(self) -> list[Any]:
        return parse_label_types(self.task.position_labels)

    def format_labels(self, target: Target, names: Sequence[str]) -> Any:
        values = dict(zip(self.task.position_labels, self.labels, strict=True))
        return {names[0] if len(names) == 1 else "spans": self.task.list_row_labels(target, values)}

    def import_rows(
        self, rows: Array, texts: Sequence[pl.Series], description: str, column_names: Sequence[str] = ()
    ) -> Ragged:
        task, values, ids = self.task, [], []
        for number, (row, passage) in enumerate(zip(rows, texts[0], strict=True), 1):
            document = parse_document(passage, task.is_pretokenized)
            starts, ends = document.positions.T
            shape = (len(starts) if task.is_pretokenized else len(passage), len(self.labels))
            if (matrix := _parse_matrix(row, shape)) is None:
                unit = "token" if task.is_pretokenized else "character"
                raise UsageError(
                    f"{description}, row {number}: expected an array of shape {shape}, with a probability for each "
                    f"{unit} of {task.passage!r} and each of {self.labels[:10]}."
                )
            scores = task.convert_position_scores(task.activation.validate_scores(matrix, description))
            lengths = ends - starts
            scores, offsets = scores[concatenate_ranges(starts, lengths)], np.cumsum(lengths) - lengths
            type_scores = np.add.reduceat(scores[:, :-1], offsets) / lengths[:, None]
            values.append(np.column_stack([type_scores, np.maximum.reduceat(scores[:, -1], offsets)]))
            ids.append(document.instance_ids)
        instances = Instances.from_lengths(np.array(list(map(len, ids))), np.concatenate(ids))
        return task.prune_scores(Ragged(np.vstack(values, dtype=np.float32), instances))

    def import_columns(self, columns: LabelColumns, description: str) -> Ragged:
        if len(columns.cells) > 1:
            raise UsageError(f"{columns.source} has {len(columns.cells)} columns of predictions; expected one.")
        return self.import_rows(columns.first.to_numpy(), columns.texts, description)


def _parse_matrix(row: Any, shape: tuple[int, int]) -> Array | None:
    """Return `row` as an array, or None if its shape is not `shape`. If `shape[1]` is 1, `row` may be flat."""
    try:
        matrix = np.asarray(json.loads(row) if isinstance(row, str) else row, dtype=np.float32)
    except (TypeError, ValueError):
        return None
    is_valid = matrix.shape == shape or (matrix.shape == shape[:1] and (shape[1] == 1 or not shape[0]))
    return matrix.reshape(shape) if is_valid else None
