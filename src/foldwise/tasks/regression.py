"""Regression. `values` has shape (row_count, target_count)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_numbers
from foldwise.core.errors import UsageError
from foldwise.tasks.activations import Activation, Identity
from foldwise.tasks.base import Alternative, Task
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.reporting import RegressionReporter, Reporter
from foldwise.tasks.submission_format import match_labels_to_columns
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class Regression(Task):
    name: ClassVar[str] = "regression"
    family: ClassVar[str] = "regression"
    reporter: ClassVar[type[Reporter]] = RegressionReporter

    logarithmic: bool = False  # whether models and blends work on log(1 + value)

    @property
    def allows_unseen_labels(self) -> bool:
        return False

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        return cls(columns.names, logarithmic=metric is not None and metric.loss == "logarithmic")

    def select_default_metric(self, sample_columns: list[pl.Series]) -> str:
        return "rmse"

    def require_unambiguous_labels(self, columns: LabelColumns) -> None:
        if not any((to_numbers(column) % 1 != 0).any() for column in columns.cells):
            raise UsageError(
                f"{columns.first.name!r} holds integers, which could be classes or a regression target. "
                "Set --metric, for example to rmse."
            )

    def read_target(self, columns: LabelColumns) -> Target:
        values = columns.parse_numbers()
        if self.logarithmic:
            for column, column_values in zip(columns.cells, values.T, strict=True):
                columns.reject_cells(
                    column, pl.Series(column_values < 0), "is negative, and the metric takes logarithms"
                )
        return Target.from_values(self, values[:, match_labels_to_columns(columns, self.labels)])

    @property
    def activation(self) -> Activation:
        return Identity()

    def encode_values(self, values: Array) -> Array:
        return np.log1p(values) if self.logarithmic else values

    def compute_strata(self, values: Array) -> Array:
        """The decile of each row's mean."""
        mean = values.mean(axis=1)
        return np.searchsorted(np.quantile(mean, np.linspace(0.1, 0.9, 9)), mean)

    def compute_standardization(self, target: Target) -> tuple[Array, Array]:
        y_true = target.to_matrix()
        return y_true.mean(axis=0), np.maximum(y_true.std(axis=0), 1e-9)

    def select_estimator(self, classifier: Alternative, regressor: Alternative) -> Alternative:
        return regressor

    def compute_target_scale(self, y_true: Array) -> tuple[Array, float]:
        return y_true.mean(axis=0), float(y_true.std() or 1.0)

    def get_subtasks(self) -> list[Task]:
        return [Regression((label,)) for label in self.labels]

    def split_target(self, target: Target) -> list[Target]:
        columns = zip(self.get_subtasks(), target.to_matrix().T, strict=True)
        return [Target(subtask, values[:, None], target.groups) for subtask, values in columns]

    def convert_external_scores(self, scores: Array) -> Array:
        return np.log1p(np.maximum(scores, 0)) if self.logarithmic else scores

    def decodes_to_labels(self, metric: Metric) -> bool:
        return False

    def supports_majority_vote(self, metric: Metric) -> bool:
        return False

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        """Clip to the range of the training values. The parameters are the minima, then the maxima."""
        return DecisionRule("clip", (*target.values.min(axis=0).tolist(), *target.values.max(axis=0).tolist()))

    def decode_scores(self, rule: DecisionRule, scores: Array) -> Array:
        values = np.expm1(scores) if self.logarithmic else scores
        if rule.name == "clip":
            minima, maxima = np.reshape(rule.parameters, (2, -1))
            return values.clip(minima, maxima)
        return values

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("keep")

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        if self.output_count == 1:
            return float(metric.function(target.values[:, 0], y_pred[:, 0]))
        return float(metric.function(target.values, y_pred))

    def format_value(self, value: Any) -> str:
        return ", ".join(f"{number:.4g}" for number in value[:6])
