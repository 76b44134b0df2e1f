"""Multiclass classification: each row has one class. `values` holds class indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, encode_one_hot
from foldwise.tasks.activations import Activation, Softmax
from foldwise.tasks.base import Task, get_label_names
from foldwise.tasks.classification import Classification
from foldwise.tasks.decision_rules import DecisionRule, fit_ordinal_thresholds
from foldwise.tasks.label_normalization import find_unseen_labels
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.probability import compute_clipped_log, divide_by_row_sums
from foldwise.tasks.reporting import MulticlassReporter, Reporter
from foldwise.tasks.submission_format import SubmissionFormat, check_sample_labels, match_labels_to_columns
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class Multiclass(Classification):
    """Labels are one column of class names, or one column per class of one-hot or soft labels."""

    name: ClassVar[str] = "multiclass"
    reporter: ClassVar[type[Reporter]] = MulticlassReporter
    supports_class_balancing: ClassVar[bool] = True

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        return cls(columns.names if len(columns.cells) > 1 else columns.infer_classes())

    def read_target(self, columns: LabelColumns) -> Target:
        if len(columns.cells) == 1:
            return Target.from_values(self, columns.parse_class_indices(self.labels))
        is_soft = columns.are_soft_labels()
        matrix = columns.parse_numbers() if is_soft else columns.parse_flags()
        fractions = matrix[:, match_labels_to_columns(columns, self.labels)]
        row_sums = fractions.sum(axis=1, keepdims=True)
        columns.reject_cells(
            columns.first, pl.Series(abs(row_sums[:, 0] - 1) > 0.05), "is in a row without exactly one class"
        )
        return Target.from_values(self, fractions.argmax(axis=1), fractions / row_sums if is_soft else None)

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        if len(columns.cells) > 1:
            return self
        return replace(self, labels=self.labels + find_unseen_labels(columns.first, self.labels))

    @property
    def activation(self) -> Activation:
        return Softmax()

    def encode_values(self, values: Array) -> Array:
        return encode_one_hot(values, self.output_count)

    def compute_strata(self, values: Array) -> Array:
        return values

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("argmax")

    def _fit_label_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        objective = target.build_objective(metric, scores)
        if metric.takes == "grades":
            return fit_ordinal_thresholds(scores @ np.arange(self.output_count), target.count_labels(), objective)
        if metric.name == "accuracy" or metric.name.startswith("micro_f"):
            return self.default_rule
        # Weight each class by `counts**-power`, with one shared `power`. A separate factor per class would overfit.
        counts = target.count_labels() + 1.0
        return max(
            (DecisionRule("argmax", tuple((counts**-power).tolist())) for power in np.linspace(0, 1, 9)), key=objective
        )

    def _decode_labels(self, rule: DecisionRule, scores: Array) -> Array:
        if rule.name == "cuts":
            return np.searchsorted(rule.parameters, scores @ np.arange(self.output_count))
        if rule.parameters:
            scores = scores * np.array(rule.parameters)
        return scores.argmax(axis=1)

    def find_majority_labels(self, means: Array) -> Array:
        return np.asarray(means.max(axis=1) > 0.5)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        if metric.accepts_soft_labels and target.soft is not None:
            return float(-(target.soft * compute_clipped_log(y_pred)).sum(axis=1).mean())
        return float(metric.function(target.values, y_pred))

    def get_default_columns(self, metric: Metric, targets: list[str]) -> list[str]:
        if metric.takes == "ranking":
            return targets[:1]
        return super().get_default_columns(metric, targets)

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if metric.takes == "ranking":
            return replace(self._infer_label_list_format(sample, " "), ranked=True)
        if len(sample.cells) > 1 or not self.decodes_to_labels(metric):
            return super().infer_submission_format(metric, sample)
        check_sample_labels(sample, self.labels)
        return SubmissionFormat([sample.first.name], None, list(self.labels))

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        if submission_format.ranked:
            return self._format_label_lists(submission_format, y_pred)
        if submission_format.outputs is None:
            return {submission_format.columns[0]: get_label_names(submission_format.labels, y_pred)}
        return super().format_predictions(
            submission_format, self.encode_values(y_pred).astype(np.int8) if y_pred.ndim == 1 else y_pred
        )

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        if metric.takes == "ranking":
            return self._parse_ranking(metric, submission)
        if metric.takes == "probabilities":  # the row sum includes the columns of classes that training lacks
            return divide_by_row_sums(submission.parse_numbers())[:, match_labels_to_columns(submission, self.labels)]
        if not self.decodes_to_labels(metric):
            return super().parse_predictions(metric, submission)
        if len(submission.cells) > 1:
            return super().parse_predictions(metric, submission).argmax(axis=1)
        return submission.parse_class_indices(self.labels)

    def format_value(self, value: Any) -> str:
        return self.labels[value]
