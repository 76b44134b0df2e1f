"""A task's labels for a set of rows."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances, Ragged, Scores
from foldwise.tasks.decision_rules import Objective
from foldwise.tasks.metrics.base import Metric

if TYPE_CHECKING:
    from foldwise.tasks.base import Task


@dataclass(frozen=True)
class Target:
    """The labels of a set of rows. `len` and indexing refer to rows."""

    task: "Task"
    values: Array
    groups: Array  # rows with the same group id are never split between training and validation
    soft: Array | None = None  # soft labels of shape (row_count, output_count), which models fit instead of `values`
    texts: Array | None = None  # strings of shape (row_count, any) that the metric needs, such as passage and answer
    weights: Array | None = None  # sample weights for training; metrics ignore them
    columns: Array | None = None  # a structured array of the metric's `columns`

    @classmethod
    def from_values(cls, task: "Task", values: Array, soft: Array | None = None) -> Self:
        """Build a target in which each row is its own group."""
        return cls(task, values, np.arange(len(values)), None if soft is None else soft.astype(np.float32))

    def append_rows(self, other: "Target") -> "Target":
        """Return these rows followed by those of `other`, which get new group ids."""
        values = np.concatenate([self.values, other.values])
        groups = np.concatenate([self.groups, other.groups + self.groups.max() + 1])
        soft = None
        if self.soft is not None or other.soft is not None:
            soft = np.vstack([self.task.encode_values(t.values) if t.soft is None else t.soft for t in (self, other)])
        texts = None if self.texts is None or other.texts is None else np.vstack([self.texts, other.texts])
        weights = self.weights
        if weights is not None:
            added = np.full(len(other), weights.mean()) if other.weights is None else other.weights
            weights = np.concatenate([weights, added])
        columns = self.columns
        if columns is not None:  # the rows of `other` are never scored, so their `columns` are zero or empty
            columns = np.concatenate([columns, np.zeros(len(other), columns.dtype)])
        return Target(self.task, values, groups, soft, texts, weights, columns)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> Self:
        arrays: dict[str, Any] = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})

    @property
    def output_count(self) -> int:
        return self.task.output_count

    def to_scores(self) -> Scores:
        """Return the scores of a perfect model."""
        return self.task.encode_scores(self.values) if self.soft is None else self.task.encode_soft_labels(self.soft)

    def to_matrix(self, instances: Instances | None = None) -> Array:
        """Return `y_true` with shape (instance_count, output_count). An `InstanceTask` requires `instances`."""
        scores = self.to_scores()
        if not isinstance(scores, Ragged):
            return scores
        if instances is None:
            raise ValueError(f"The labels of a {self.task.name} task are per instance, so `instances` is required.")
        return scores.reindex(instances)

    def count_labels(self) -> Array:
        """Return the row count of each label."""
        if self.values.ndim == 1:
            return np.bincount(self.values, minlength=len(self.task.labels))
        return self.task.encode_values(self.values).sum(axis=0).astype(np.int64)

    def compute_metric(self, metric: Metric, y_pred: Array) -> float:
        return self.task.compute_metric(metric.bind_columns(self.columns), self, y_pred)

    def build_objective(self, metric: Metric, scores: Scores) -> Objective:
        """Return the function of a decision rule that `fit_decision_rule` maximizes."""
        metric = metric.bind_columns(self.columns)
        return lambda rule: metric.sign * self.compute_metric(metric, self.task.decode_scores(rule, scores))

    def compute_tuned_metric(self, metric: Metric, scores: Scores) -> float:
        """Evaluate `scores` with a decision rule fitted on these same rows. The result is optimistic."""
        rule = self.task.fit_decision_rule(metric, self, scores)
        return self.compute_metric(metric, self.task.decode_scores(rule, scores))
