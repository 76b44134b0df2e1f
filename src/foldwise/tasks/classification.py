"""The base class of the tasks that predict label probabilities, with calibration and ranked predictions."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.tasks.activations import Softmax
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule, fit_temperature, select_top_k
from foldwise.tasks.label_lists import join_labels, split_labels
from foldwise.tasks.label_normalization import find_class_indices
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.reporting import ClassificationReporter, Reporter
from foldwise.tasks.submission_format import (
    SEPARATORS,
    SubmissionFormat,
    check_sample_labels,
    detect_separator,
    split_known_labels,
)
from foldwise.tasks.target import Target

TRAINING_LABEL_WEIGHT = 0.98  # below 1, so that a wrong label copied from a training duplicate has a finite log loss


@dataclass(frozen=True)
class Classification(Task):
    family: ClassVar[str] = "classification"
    reporter: ClassVar[type[Reporter]] = ClassificationReporter
    supports_pseudo_labels: ClassVar[bool] = True

    @abstractmethod
    def _fit_label_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        """Fit the rule for a metric that takes labels."""

    @abstractmethod
    def _decode_labels(self, rule: DecisionRule, scores: Array) -> Array:
        """Apply a rule from `_fit_label_rule`."""

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        match metric.takes:
            case "scores":
                return DecisionRule("keep")
            case "probabilities":
                # Probabilities are clipped to `floor`, as an error rate far below 1 / len(target) is not measurable.
                floor = 0.1 / len(target) / self.output_count
                (temperature,) = fit_temperature(target.build_objective(metric, scores)).parameters
                return DecisionRule("temperature", (temperature, floor))
            case "ranking":
                return DecisionRule("top", (metric.top_k,))
        return self._fit_label_rule(metric, target, scores)

    def decode_scores(self, rule: DecisionRule, scores: Array) -> Array:
        match rule.name:
            case "keep":
                return scores
            case "temperature":
                return self._calibrate_scores(scores, *rule.parameters)
            case "top":
                return select_top_k(scores, int(rule.parameters[0]))
        return self._decode_labels(rule, scores)

    def override_predictions(self, y_pred: Array, means: Array, metric_takes: str) -> Array:
        if metric_takes in ("labels", "grades"):
            return super().override_predictions(y_pred, means, metric_takes)
        if metric_takes != "ranking":
            return TRAINING_LABEL_WEIGHT * means + (1 - TRAINING_LABEL_WEIGHT) * y_pred
        # The training label ranks first, and the predicted labels follow in their order.
        rank_scores = np.zeros_like(means)
        np.put_along_axis(rank_scores, y_pred, np.linspace(1, 0.5, y_pred.shape[1])[None], axis=1)
        return select_top_k(self.override_predictions(rank_scores, means, "scores"), y_pred.shape[1])

    def select_default_metric(self, sample_columns: list[pl.Series]) -> str:
        if len(sample_columns) == 1 and (top_k := self._count_ranked_labels(sample_columns[0])) > 1:
            return f"map@{top_k}"
        has_column_per_class = len(sample_columns) > 1 and isinstance(self.activation, Softmax)
        return "log_loss" if has_column_per_class or len(sample_columns) == len(self.labels) else "accuracy"

    def _count_ranked_labels(self, sample_column: pl.Series) -> int:
        """Return the largest number of classes in one cell of the sample."""
        cells = sample_column.head(100)
        if max(find_class_indices(cells.to_list(), self.labels).values()) >= 0:
            return 1
        for separator in SEPARATORS:
            rows = split_labels(cells, separator)
            indices = find_class_indices({label for row in rows for label in row}, self.labels)
            if 2 * sum(index >= 0 for index in indices.values()) > len(indices):
                return max(map(len, rows))
        return 1

    def count_rows_per_label(self, target: Target) -> dict[str, int]:
        return dict(zip(self.labels, target.count_labels().tolist(), strict=True))

    def format_probabilities(self, scores: Array) -> dict[str, Array]:
        return {f"p({label})": column for label, column in zip(self.labels, scores.T, strict=True)}

    def _calibrate_scores(self, scores: Array, temperature: float, floor: float = 0) -> Array:
        calibrated = self.activation.apply(self.activation.to_logits(scores) * temperature)
        return self.activation.normalize_scores(calibrated.clip(floor, 1 - floor)) if floor else calibrated

    def _infer_label_list_format(self, sample: LabelColumns, default_separator: str) -> SubmissionFormat:
        """Match a sample with one column whose cells each list several labels."""
        if len(sample.cells) > 1:
            raise UsageError(
                f"{sample.source} has {len(sample.cells)} columns for predictions, and a ranking fills one. "
                "Check the metric."
            )
        separator = detect_separator(sample, self.labels, default_separator)
        check_sample_labels(sample, self.labels, lambda cells: split_known_labels(cells, separator, self.labels))
        return SubmissionFormat([sample.first.name], None, list(self.labels), separator)

    def _format_label_lists(self, submission_format: SubmissionFormat, rows: Any) -> dict[str, Any]:
        """Return the prediction column, with one label list per cell. `rows` holds each row's label indices."""
        return {
            submission_format.columns[0]: [
                join_labels([submission_format.labels[index] for index in row], submission_format.separator)
                for row in rows
            ]
        }

    def _parse_ranking(self, metric: Metric, submission: LabelColumns) -> Array:
        """Return label indices of shape (row_count, top_k). A repeated, unknown or missing label is -1."""
        rows = split_known_labels(submission.first, detect_separator(submission, self.labels, " "), self.labels)
        indices = find_class_indices({label for row in rows for label in row}, self.labels)
        ranking = np.full((len(rows), metric.top_k), -1)
        for row_ranking, row in zip(ranking, rows, strict=True):
            for rank, label in enumerate(row[: metric.top_k]):
                if indices[label] not in row_ranking:
                    row_ranking[rank] = indices[label]
        return ranking
