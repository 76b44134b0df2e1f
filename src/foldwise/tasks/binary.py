"""Binary classification. The second class is the positive one, and scores have a column for each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_numbers
from foldwise.core.errors import UsageError
from foldwise.tasks.activations import Activation, Sigmoid
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule, fit_threshold
from foldwise.tasks.label_normalization import are_boolean_classes, are_numbers, find_class_indices, normalize_label
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.confusion import compute_confusion_matrix, compute_recall
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.reporting import BinaryReporter, Reporter
from foldwise.tasks.submission_format import SampleFormatError, SubmissionFormat, check_sample_numbers, find_label_index
from foldwise.tasks.target import Target

ZERO_ONE = ("0", "1")


@dataclass(frozen=True)
class Binary(Multiclass):
    """Labels may be soft. Models fit the soft labels, which are thresholded at 0.5 for metrics that need classes."""

    name: ClassVar[str] = "binary"
    reporter: ClassVar[type[Reporter]] = BinaryReporter

    labels: tuple[str, ...] = ZERO_ONE

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        if len(columns.cells) == 1 and columns.are_soft_labels():
            # A column with only two unique values, such as 0 and 0.5, holds class names, unless `accepts_soft_labels`.
            accepts_soft_labels = metric is not None and metric.accepts_soft_labels
            if accepts_soft_labels or to_numbers(columns.first).n_unique() > 2:
                return cls()
        return super().from_training_labels(columns, metric)

    def read_target(self, columns: LabelColumns) -> Target:
        if self.labels == ZERO_ONE and len(columns.cells) == 1 and columns.are_soft_labels():
            soft_labels = columns.parse_numbers()
            return Target.from_values(
                self, (soft_labels[:, 0] >= 0.5).astype(np.int64), self.convert_external_scores(soft_labels)
            )
        return super().read_target(columns)

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        return self

    def detect_class_order(self, columns: LabelColumns, is_predicted: Callable[[str], bool]) -> list[str]:
        """Return `labels` with the positive class last, which is the label for which `is_predicted` is true."""
        return [] if len(columns.cells) > 1 or self.labels == ZERO_ONE else sorted(self.labels, key=is_predicted)

    def require_class_order(self, solution: LabelColumns) -> None:
        is_ordered_by_name = are_numbers(self.labels) or are_boolean_classes(self.labels)
        if not (solution.classes or len(solution.cells) > 1 or is_ordered_by_name):
            raise UsageError(
                f"Only the training file tells which of {' and '.join(self.labels)} is the positive class. "
                "Pass its directory as --data, or list the adapter's `classes`."
            )

    @property
    def logit_count(self) -> int:
        return 1

    def get_linear_problem(self, y_true: Array) -> tuple[Activation, Array]:
        return Sigmoid(), y_true[:, 1:]

    def compute_linear_scores(self, logits: Array) -> Array:
        return self.activation.apply(np.hstack([np.zeros_like(logits), logits]))

    def convert_external_scores(self, scores: Array) -> Array:
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores

    def _fit_label_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        metric = metric.bind_columns(target.columns)
        return DecisionRule("thresholds", (fit_threshold(metric, target.values, scores[:, 1]),))

    def _decode_labels(self, rule: DecisionRule, scores: Array) -> Array:
        if rule.name == "thresholds":
            return (scores[:, 1] > np.array(rule.parameters)).astype(np.int64)
        return super()._decode_labels(rule, scores)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        if self.decodes_to_labels(metric):
            return super().compute_metric(metric, target, y_pred)
        y_true = target.soft[:, 1] if metric.accepts_soft_labels and target.soft is not None else target.values
        return float(metric.function(y_true, y_pred[:, 1]))

    def compute_diagnostic_rates(self, target: Target, y_pred: Array) -> dict[str, float]:
        if y_pred.ndim > 1:
            return {}
        specificity, sensitivity = compute_recall(compute_confusion_matrix(target.values, y_pred, 2)).tolist()
        return {"sensitivity": sensitivity, "specificity": specificity}

    def select_default_metric(self, sample_columns: list[pl.Series]) -> str:
        name = super().select_default_metric(sample_columns)
        has_fractions = bool(sample_columns) and (to_numbers(sample_columns[0]) % 1 != 0).any()
        return "auc" if name == "accuracy" and has_fractions else name

    def get_default_columns(self, metric: Metric, targets: list[str]) -> list[str]:
        return super().get_default_columns(metric, targets) if self.decodes_to_labels(metric) else targets

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if len(sample.cells) == 1 and not self.decodes_to_labels(metric):
            check_sample_numbers(sample)
            # A column named after a class holds the probability of that class.
            class_index = find_label_index(sample.first.name, self.labels)
            return SubmissionFormat([sample.first.name], [1 if class_index is None else class_index], list(self.labels))
        submission_format = super().infer_submission_format(metric, sample)
        if submission_format.outputs is None and are_boolean_classes(self.labels):
            return replace(submission_format, labels=self._match_boolean_labels(sample))
        return submission_format

    def _match_boolean_labels(self, sample: LabelColumns) -> list[str]:
        """Return the class names as the sample writes them, such as `0` or `No` where training has `false`."""
        sample_labels = sorted({normalize_label(cell) for cell in sample.first.head(1000)} - {""})
        if sample_labels and set(sample_labels) <= {"0", "1"}:
            return ["0", "1"]
        indices = find_class_indices(sample_labels, self.labels)
        if sorted(indices.values()) == [0, 1]:
            return sorted(sample_labels, key=indices.__getitem__)
        is_alias = len(sample_labels) == 1 and indices[sample_labels[0]] >= 0
        if is_alias and sample_labels[0].casefold() not in map(str.casefold, self.labels):
            raise SampleFormatError(
                f"{sample.source} has {sample_labels[0]!r} where training has {' or '.join(self.labels)}, and does not "
                "show the name of the other class. Rename the training labels to those that the competition expects."
            )
        return list(self.labels)

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        if len(submission.cells) > 1 or self.decodes_to_labels(metric):
            return super().parse_predictions(metric, submission)
        is_negative_class = self.infer_submission_format(metric, submission).outputs == [0]
        return self.convert_external_scores(
            1 - submission.parse_numbers() if is_negative_class else submission.parse_numbers()
        )


def build_single_label_task(labels: tuple[str, ...]) -> Multiclass:
    """Return `Binary` for up to two classes, and otherwise `Multiclass`."""
    return Multiclass(labels) if len(labels) > 2 else Binary(labels)
