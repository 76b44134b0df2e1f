"""What a task contributes to the report, as plain data. The `report` package renders it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Scores, get_values, stack_scores
from foldwise.tasks.metrics.base import Metric

if TYPE_CHECKING:
    from foldwise.tasks.target import Target

MAX_DISPLAYED_LABEL_COUNT = 20
HISTOGRAM_BIN_COUNT = 20


@dataclass(frozen=True)
class Distribution:
    """Row counts by label, drawn as bars; or, if there is an `x_label`, by numeric value, drawn as a line."""

    title: str
    values: Sequence[Any]
    counts: Array
    x_label: str = ""
    caption: str = ""


@dataclass(frozen=True)
class SummaryTable:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Evaluation:
    """A blend's out-of-fold predictions for the rows of a reporter's target."""

    metric: Metric
    scores: Scores
    y_pred: Array
    predicted_values: Array  # the predictions in the form of `Target.values`, regardless of `metric.takes`
    folds: Array | None = None  # each row's fold


@dataclass(frozen=True)
class Reporter:
    """Describes the labels and errors of the rows of `target`. The defaults work for any task."""

    target: "Target"

    analyses: ClassVar[tuple[str, ...]] = ()  # keys of `report.run_sections.ANALYSES`, shown in this order

    def summarize_labels(self) -> Distribution:
        formatted = [self.format_label(row) for row in range(len(self.target))]
        names, counts = np.unique(formatted, return_counts=True)
        return _summarize_counts(names.tolist(), counts)

    def build_row_masks(self, max_count: int) -> dict[str, Array]:
        """Return up to about `max_count` named subsets of the rows, whose texts the report compares."""
        return {"all rows": np.full(len(self.target), True)}

    def decode_values(self, metric: Metric, scores: Scores, y_pred: Array) -> Array:
        """Return the predictions in the form of the true values."""
        task = self.target.task
        return y_pred if task.supports_majority_vote(metric) else task.decode_scores(task.default_rule, scores)

    def compute_errors(self, evaluation: Evaluation) -> Array:
        """Return each row's error, by which the worst rows are selected. A correct row has 0."""
        (y_true, scores), instances = stack_scores([self.target.to_scores(), evaluation.scores])
        errors = np.abs(y_true - scores).max(axis=1)
        return errors if instances is None else instances.compute_row_maxima(errors)

    def format_label(self, row: int) -> str:
        return self.target.task.format_value(self.target.values[row])

    def format_prediction(self, evaluation: Evaluation, row: int) -> str:
        return self.target.task.format_value(evaluation.predicted_values[row])

    def build_tables(self, evaluation: Evaluation) -> list[SummaryTable]:
        """Return further tables for the section on errors."""
        return []


class ClassificationReporter(Reporter):
    analyses: ClassVar[tuple[str, ...]] = ("by_label", "label_curves")

    def summarize_labels(self) -> Distribution:
        return _summarize_counts(self.target.task.labels, self.target.count_labels())

    def build_row_masks(self, max_count: int) -> dict[str, Array]:
        y_true = self.target.task.encode_values(self.target.values)
        names = [f"label {name}" if name.isdigit() else name for name in self.target.task.labels]
        return {names[index]: y_true[:, index] > 0 for index in sorted(np.argsort(-y_true.sum(axis=0))[:max_count])}


class MulticlassReporter(ClassificationReporter):
    analyses: ClassVar[tuple[str, ...]] = ("by_label", "confusion_matrix", "label_curves")

    def compute_errors(self, evaluation: Evaluation) -> Array:
        """Return each row's highest wrong-class score, or 0 if the predicted class or ranking has the true class."""
        is_wrong = (_get_predicted_classes(evaluation) != self.target.values[:, None]).all(axis=1)
        return np.where(is_wrong, (get_values(evaluation.scores) * (1 - self.target.to_matrix())).max(axis=1), 0)

    def format_prediction(self, evaluation: Evaluation, row: int) -> str:
        labels, scores = self.target.task.labels, get_values(evaluation.scores)[row]
        return ", ".join(f"{labels[index]} ({scores[index]:.0%})" for index in _get_predicted_classes(evaluation)[row])


class BinaryReporter(MulticlassReporter):
    analyses: ClassVar[tuple[str, ...]] = ("by_label", "confusion_matrix", "threshold_curve", "positive_class_curves")


class RegressionReporter(Reporter):
    analyses: ClassVar[tuple[str, ...]] = ("predicted_against_true",)

    def summarize_labels(self) -> Distribution:
        counts, edges = np.histogram(self.target.values[:, 0], bins=HISTOGRAM_BIN_COUNT)
        centers = (edges[1:] + edges[:-1]) / 2
        return Distribution("Target values", centers.tolist(), counts, self.target.task.labels[0])

    def build_row_masks(self, max_count: int) -> dict[str, Array]:
        """The terciles of the first target."""
        values, name = self.target.task.encode_values(self.target.values)[:, 0], self.target.task.output_names[0]
        terciles = np.searchsorted(np.quantile(values, [1 / 3, 2 / 3]), values)
        return {f"{level} {name}": terciles == index for index, level in enumerate(("low", "middle", "high"))}

    def decode_values(self, metric: Metric, scores: Scores, y_pred: Array) -> Array:
        return y_pred

    def build_tables(self, evaluation: Evaluation) -> list[SummaryTable]:
        names, metric = self.target.task.output_names, evaluation.metric.bind_columns(self.target.columns)
        if len(names) == 1:
            return []
        rows = [
            [name, float(metric.function(self.target.values[:, [index]], evaluation.y_pred[:, [index]]))]
            for index, name in enumerate(names)
        ]
        return [SummaryTable("Score by target", ["target", metric.name], rows)]


class OrdinalReporter(RegressionReporter):
    def summarize_labels(self) -> Distribution:
        return _summarize_counts(self.target.task.labels, self.target.count_labels())


def _summarize_counts(labels: Sequence[str], counts: Array) -> Distribution:
    shown = np.sort(np.argsort(-counts)[:MAX_DISPLAYED_LABEL_COUNT])
    caption = f"The {len(shown)} most frequent labels." if len(shown) < len(counts) else ""
    return Distribution("Label counts", [labels[index] for index in shown], counts[shown], caption=caption)


def _get_predicted_classes(evaluation: Evaluation) -> Array:
    """Return class indices of shape (row_count, k), where k is 1 unless the metric takes a ranking."""
    return evaluation.y_pred if evaluation.metric.takes == "ranking" else evaluation.predicted_values[:, None]
