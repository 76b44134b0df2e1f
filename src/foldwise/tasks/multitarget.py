"""Several multiclass targets. `values` holds class indices of shape (row_count, column_count)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.tasks.activations import BlockSoftmax
from foldwise.tasks.base import Task, get_label_names
from foldwise.tasks.classification import Classification
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.probability import divide_by_row_sums
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.submission_format import SubmissionFormat, check_sample_labels, match_labels_to_columns
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class MultiTarget(Classification):
    """Scores concatenate the columns' classes, labelled `COLUMN_CLASS`. The metric is averaged over the columns."""

    name: ClassVar[str] = "multitarget"

    columns: tuple[str, ...] = ()
    classes: tuple[tuple[str, ...], ...] = ()  # the class names of each of `columns`

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        return cls._from_classes(columns.names, [column.infer_classes() for column in columns.split_columns()])

    @classmethod
    def _from_classes(cls, columns: tuple[str, ...], classes: list[tuple[str, ...]]) -> Self:
        labels = tuple(f"{column}_{name}" for column, names in zip(columns, classes, strict=True) for name in names)
        return cls(labels, columns, tuple(classes))

    def _pair_with_subtasks(self, columns: LabelColumns) -> list[tuple[Task, LabelColumns]]:
        singles, order = columns.split_columns(), match_labels_to_columns(columns, self.columns)
        return list(zip(self.get_subtasks(), [singles[index] for index in order], strict=True))

    def read_target(self, columns: LabelColumns) -> Target:
        values = [subtask.read_target(column).values for subtask, column in self._pair_with_subtasks(columns)]
        return Target.from_values(self, np.column_stack(values))

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        classes = [subtask.add_unseen_labels(column).labels for subtask, column in self._pair_with_subtasks(columns)]
        return self._from_classes(self.columns, classes)

    @property
    def activation(self) -> BlockSoftmax:
        return BlockSoftmax(tuple(map(len, self.classes)))

    def encode_values(self, values: Array) -> Array:
        return np.hstack(
            [subtask.encode_values(column) for subtask, column in zip(self.get_subtasks(), values.T, strict=True)]
        )

    def compute_strata(self, values: Array) -> Array:
        """The class of the column with the most classes."""
        return values[:, np.argmax(self.activation.sizes)]

    def get_subtasks(self) -> list[Task]:
        return [Multiclass(classes) for classes in self.classes]

    def split_target(self, target: Target) -> list[Target]:
        return [
            Target(subtask, column, target.groups)
            for subtask, column in zip(self.get_subtasks(), target.values.T, strict=True)
        ]

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("argmax")

    def _fit_label_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        """Fit a factor per output, separately for each column."""
        factors: list[float] = []
        label_metric = replace(metric.bind_columns(target.columns), takes="labels")
        for subtarget, block in zip(self.split_target(target), self.activation.blocks, strict=True):
            rule = subtarget.task.fit_decision_rule(label_metric, subtarget, scores[:, block])
            factors += rule.parameters or [1.0] * subtarget.output_count
        return DecisionRule("argmax", tuple(factors))

    def _decode_labels(self, rule: DecisionRule, scores: Array) -> Array:
        if rule.parameters:
            scores = scores * np.array(rule.parameters)
        return np.column_stack([scores[:, block].argmax(axis=1) for block in self.activation.blocks])

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        blocks = self.activation.blocks
        by_column = list(y_pred.T) if self.decodes_to_labels(metric) else [y_pred[:, block] for block in blocks]
        pairs = zip(self.split_target(target), by_column, strict=True)
        return float(np.mean([subtarget.compute_metric(metric, column) for subtarget, column in pairs]))

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if not self.decodes_to_labels(metric):
            return super().infer_submission_format(metric, sample)
        pairs = self._pair_with_subtasks(sample)
        for subtask, column in pairs:
            check_sample_labels(column, subtask.labels)
        return SubmissionFormat([column.first.name for _, column in pairs], None, list(self.labels))

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        if submission_format.outputs is not None:
            return super().format_predictions(submission_format, y_pred)
        columns = zip(submission_format.columns, self.classes, y_pred.T, strict=True)
        return {name: get_label_names(list(classes), indices) for name, classes, indices in columns}

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        if self.decodes_to_labels(metric):
            return self.read_target(submission).values
        scores = super().parse_predictions(metric, submission)
        if metric.takes != "probabilities":
            return scores
        return np.hstack([divide_by_row_sums(scores[:, block]) for block in self.activation.blocks])

    def format_value(self, value: Any) -> str:
        return ", ".join(classes[index] for classes, index in zip(self.classes, value, strict=True))
