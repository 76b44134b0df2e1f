"""Ordinal regression: models predict the label's index as a float, and thresholds convert that to a label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule, fit_ordinal_thresholds
from foldwise.tasks.label_normalization import are_numbers
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.regression import Regression
from foldwise.tasks.reporting import OrdinalReporter, Reporter
from foldwise.tasks.submission_format import SubmissionFormat
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class Ordinal(Regression):
    """`values` holds label indices. Labels are parsed and formatted as in `Multiclass`."""

    name: ClassVar[str] = "ordinal"
    reporter: ClassVar[type[Reporter]] = OrdinalReporter

    @property
    def _multiclass_task(self) -> Multiclass:
        return Multiclass(self.labels)

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        return cls(Multiclass.from_training_labels(columns, metric).labels)

    def read_target(self, columns: LabelColumns) -> Target:
        return Target.from_values(self, self._multiclass_task.read_target(columns).values)

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        labels = self._multiclass_task.add_unseen_labels(columns).labels
        return replace(self, labels=tuple(sorted(labels, key=float))) if are_numbers(labels) else self

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("grade",)

    def encode_values(self, values: Array) -> Array:
        return values[:, None].astype(np.float64)

    def compute_strata(self, values: Array) -> Array:
        return values

    def get_subtasks(self) -> list[Task]:
        return [Regression(self.output_names)]

    def convert_external_scores(self, scores: Array) -> Array:
        """Convert `scores` to label indices. `scores` holds a probability per label, or one column of label values."""
        indices = np.arange(len(self.labels))
        if scores.shape[1] == len(indices):
            return (scores @ indices)[:, None]
        if are_numbers(self.labels):
            label_values = np.array([float(label) for label in self.labels])
            order = np.argsort(label_values)  # the adapter's `classes` may be in descending order
            return np.interp(scores, label_values[order], indices[order])
        return scores

    def decodes_to_labels(self, metric: Metric) -> bool:
        return True

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        return fit_ordinal_thresholds(scores[:, 0], target.count_labels(), target.build_objective(metric, scores))

    def decode_scores(self, rule: DecisionRule, scores: Array) -> Array:
        return np.searchsorted(rule.parameters, scores[:, 0])

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("cuts", tuple(index + 0.5 for index in range(len(self.labels) - 1)))

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        return float(metric.function(target.values, y_pred))

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        return self._multiclass_task.infer_submission_format(metric, sample)

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        return self._multiclass_task.format_predictions(submission_format, y_pred)

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        return self._multiclass_task.parse_predictions(metric, submission)

    def format_value(self, value: Any) -> str:
        return self.labels[value]
