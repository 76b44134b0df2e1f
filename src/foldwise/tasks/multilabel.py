"""Multi-label classification. `values` is a multi-hot matrix of shape (row_count, label_count)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.tasks.activations import Activation, Sigmoid
from foldwise.tasks.base import Task
from foldwise.tasks.binary import Binary
from foldwise.tasks.classification import Classification
from foldwise.tasks.decision_rules import DecisionRule, fit_threshold
from foldwise.tasks.label_lists import detect_list_style, format_label_vectors, parse_label_vectors, split_labels
from foldwise.tasks.label_normalization import find_class_indices, find_unseen_labels, normalize_labels
from foldwise.tasks.label_slots import detect_slot_padding, format_slots, has_label_values, read_slots
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.confusion import ConfusionMetric
from foldwise.tasks.submission_format import SubmissionFormat, detect_separator, match_labels_to_columns
from foldwise.tasks.target import Target


@dataclass(frozen=True)
class MultiLabel(Classification):
    """Labels are stored as one 0/1 or soft column each, as a list or a multi-hot vector per cell, or in slots."""

    name: ClassVar[str] = "multilabel"

    separator: str | None = None  # the delimiter or list style within a cell; None if each label has a column
    is_vector: bool = False  # whether a cell has one value per label, as in [0, 1, 0, 1]
    slots: tuple[str, ...] = ()  # the columns that hold one label name each
    slot_padding: str = ""  # the value of an empty slot

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        if cls.has_slot_columns(columns):
            task = cls((), " ", slots=columns.names, slot_padding=detect_slot_padding(columns.cells) or "")
        elif len(columns.cells) > 1 or (columns.are_flags() and not columns.separator):
            return cls(columns.names)
        else:
            task = cls((), detect_list_style(columns.first) or columns.separator or " ")
            if (vectors := parse_label_vectors(columns.first, task.separator)) is not None:
                indices = tuple(map(str, range(vectors.shape[1])))
                labels = columns.classes if len(columns.classes) == len(indices) else indices
                return replace(task, labels=labels, is_vector=True)
        occurrences = pl.Series(
            "label", [label for row in task._parse_label_lists(columns) for label in row], pl.String
        )
        labels = tuple(sorted(normalize_labels(occurrences).unique())) if len(occurrences) else ()
        columns.check_class_count(len(labels))
        return replace(task, labels=labels)

    @staticmethod
    def has_slot_columns(columns: LabelColumns) -> bool:
        """Return whether the columns of a multilabel target hold label names, not one indicator per label."""
        if len(columns.cells) == 1:
            return False
        return has_label_values(columns.first) or detect_slot_padding(columns.cells) is not None

    def _parse_label_lists(self, columns: LabelColumns) -> list[list[str]]:
        if len(columns.cells) > 1:
            return read_slots(columns.cells, self.slot_padding)
        return split_labels(columns.first, self.separator)

    @property
    def allows_unseen_labels(self) -> bool:
        return self.separator is not None

    def _has_label_lists(self, columns: LabelColumns) -> bool:
        if len(columns.cells) > 1:
            return not set(map(normalize_name, self.slots)).isdisjoint(map(normalize_name, columns.names))
        return self.separator is not None and self._parse_vectors(columns) is None

    def _parse_vectors(self, columns: LabelColumns) -> Array | None:
        """Return shape (row_count, output_count) if training had multi-hot vectors and `columns` has them too."""
        if not self.is_vector or len(columns.cells) > 1:
            return None
        vectors = parse_label_vectors(columns.first, self.separator)
        return vectors if vectors is not None and vectors.shape[1] == self.output_count else None

    def read_target(self, columns: LabelColumns) -> Target:
        if (values := self._parse_vectors(columns)) is None:
            if self.is_vector and len(columns.cells) == 1:
                raise UsageError(
                    f"{columns.source}: each cell of {columns.first.name!r} must be a vector of "
                    f"{self.output_count} values from 0 to 1, as in the training table."
                )
            if self._has_label_lists(columns):
                return Target.from_values(self, self._encode_multi_hot(self._parse_label_lists(columns)))
            order = match_labels_to_columns(columns, self.labels)
            values = (columns.parse_numbers() if columns.are_soft_labels() else columns.parse_flags())[:, order]
        soft = values if ((values > 0) & (values < 1)).any() else None
        return Target.from_values(self, (values >= 0.5).astype(np.int8), soft)

    def _encode_multi_hot(self, rows: list[list[str]]) -> Array:
        indices = find_class_indices({label for row in rows for label in row}, self.labels)
        flags = np.zeros((len(rows), self.output_count), dtype=np.int8)
        for row_flags, row in zip(flags, rows, strict=True):
            row_flags[[indices[label] for label in row if indices[label] >= 0]] = 1
        return flags

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        if self.is_vector or not self._has_label_lists(columns):
            return self
        labels = pl.Series("label", ["", *(label for row in self._parse_label_lists(columns) for label in row)])
        return replace(self, labels=self.labels + find_unseen_labels(labels, self.labels))

    @property
    def activation(self) -> Activation:
        return Sigmoid()

    def encode_values(self, values: Array) -> Array:
        return values.astype(np.float32)

    def compute_strata(self, values: Array) -> Array:
        """Each row's rarest label. Rows without labels form stratum 0."""
        rarity = values / np.maximum(values.sum(axis=0), 1).astype(np.float32)
        return np.where(values.any(axis=1), rarity.argmax(axis=1) + 1, 0)

    def get_subtasks(self) -> list[Task]:
        return [Binary()] * self.output_count

    def split_target(self, target: Target) -> list[Target]:
        targets = []
        for label, values in enumerate(target.values.T):
            soft = None if target.soft is None else Binary().convert_external_scores(target.soft[:, [label]])
            targets.append(Target(Binary(), values, target.groups, soft))
        return targets

    def join_scores(self, scores: list[Array]) -> Array:
        return np.column_stack([subtask_scores[:, 1] for subtask_scores in scores])

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("thresholds", (0.5,))

    def _fit_label_rule(self, metric: Metric, target: Target, scores: Array) -> DecisionRule:
        function = metric.function
        if isinstance(function, ConfusionMetric) and function.average in ("macro", "weighted"):
            per_label = replace(metric, function=ConfusionMetric(function.score_binary_counts))
            columns = zip(target.values.T, scores.T, strict=True)
            return DecisionRule("thresholds", tuple(fit_threshold(per_label, *column) for column in columns))
        # If every training row has a label, every prediction includes at least its most probable one.
        name = "thresholds_or_best" if target.values.any(axis=1).all() else "thresholds"
        candidates = (DecisionRule(name, (threshold,)) for threshold in np.linspace(0.02, 0.98, 49).tolist())
        return max(candidates, key=target.build_objective(metric, scores))

    def _decode_labels(self, rule: DecisionRule, scores: Array) -> Array:
        y_pred = (scores > np.array(rule.parameters)).astype(np.int8)
        if rule.name == "thresholds_or_best":
            y_pred[np.arange(len(scores)), scores.argmax(axis=1)] = 1
        if self.slots:  # a row holds at most one label per slot
            ranks = np.argsort(np.argsort(np.where(y_pred, -scores, np.inf), axis=1, kind="stable"), axis=1)
            y_pred[ranks >= len(self.slots)] = 0
        return y_pred

    def select_default_metric(self, sample_columns: list[pl.Series]) -> str:
        return "auc" if len(sample_columns) > 1 and not self.slots else "f1"

    def get_default_columns(self, metric: Metric, targets: list[str]) -> list[str]:
        return targets[:1] if metric.takes == "ranking" else super().get_default_columns(metric, targets)

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if metric.takes == "ranking":
            return replace(self._infer_label_list_format(sample, " "), ranked=True)
        if self.is_vector and len(sample.cells) == 1 and not self._has_label_names(metric, sample):
            separator = detect_list_style(sample.first) or self.separator
            return SubmissionFormat([sample.first.name], list(range(self.output_count)), list(self.labels), separator)
        if self.decodes_to_labels(metric) and len(sample.cells) > 1 and self._has_label_lists(sample):
            return SubmissionFormat(list(sample.names), None, list(self.labels))
        if self.decodes_to_labels(metric) and len(sample.cells) == 1 and (self.separator or self.output_count > 1):
            return self._infer_label_list_format(sample, self.separator or " ")
        return super().infer_submission_format(metric, sample)

    def _has_label_names(self, metric: Metric, sample: LabelColumns) -> bool:
        """Return whether the sample lists labels such as `0 2`, although the training cells are multi-hot vectors."""
        rows = split_labels(sample.first, detect_separator(sample, self.labels, self.separator or " "))
        is_vector_length = all(len(row) == self.output_count for row in rows if row)
        is_placeholder = sample.first.n_unique() == 1 and len(rows[0]) < 2
        return self.decodes_to_labels(metric) and not (is_vector_length or is_placeholder)

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        columns, separator = submission_format.columns, submission_format.separator
        if submission_format.outputs is not None and separator:
            return {columns[0]: format_label_vectors(y_pred, separator)}
        if submission_format.outputs is not None:
            return super().format_predictions(submission_format, y_pred)
        if len(columns) > 1:
            rows = [[submission_format.labels[index] for index in np.flatnonzero(row)] for row in y_pred]
            return format_slots(rows, columns, self.slot_padding)
        return self._format_label_lists(
            submission_format, y_pred if submission_format.ranked else map(np.flatnonzero, y_pred)
        )

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        if metric.takes == "ranking":
            return self._parse_ranking(metric, submission)
        if (vectors := self._parse_vectors(submission)) is not None:
            return (vectors >= 0.5).astype(np.int8) if self.decodes_to_labels(metric) else vectors
        if not self.decodes_to_labels(metric):
            return super().parse_predictions(metric, submission)
        if (separator := self.infer_submission_format(metric, submission).separator) is not None:
            return self._encode_multi_hot(split_labels(submission.first, separator))
        return self.read_target(submission).values

    def format_value(self, value: Any) -> str:
        return ", ".join(self.labels[label] for label in np.flatnonzero(value)) or "none"
