"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Scores
from foldwise.tasks.activations import Activation
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.external import ExternalFormat
from foldwise.tasks.labels import LabelColumns, drop_unlabelled_rows
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.reporting import Reporter
from foldwise.tasks.submission_format import (
    SubmissionFormat,
    check_sample_numbers,
    match_columns_to_labels,
    match_labels_to_columns,
)
from foldwise.tasks.target import Target

LARGE_OUTPUT_COUNT = 10  # algorithms switch to cheaper variants if `output_count` exceeds this value
Alternative = TypeVar("Alternative")
TaskScores = Any  # the form of `Scores` that a task works with: a plain array, or `Ragged` for an `InstanceTask`


@dataclass(frozen=True)
class Task(ABC):
    """A prediction problem: its labels, loss, decoding and submission format. A run stores its dataclass fields.

    `values` are the true labels, and `y_pred` is what the metric and the submission receive; both have one entry
    per row. `scores` are a model's predictions, of shape (instance_count, output_count). In this class each row has
    exactly one instance; see `InstanceTask` for rows with several instances.
    """

    name: ClassVar[str]
    family: ClassVar[str]  # a model supports the families in its `task_families`
    portfolio: ClassVar[str] = "text"  # the module in `selection/portfolios` that lists the default models
    # The module whose `detect_task(DetectionInputs)` returns adapter fields or None. `foldwise new` calls that function
    # before the generic detection.
    detector: ClassVar[str | None] = None
    item_table: ClassVar[str | None] = None  # "module:class" of the `ItemTable`, for several submission rows per row
    reporter: ClassVar[type[Reporter]]  # describes labels and errors for the report
    unlabelled_reason: ClassVar[str] = "for lack of a label"  # completes "Training rows left out ..."
    prior_instance_count: ClassVar[int] = 64  # how many of the most frequent instance ids `prior` predicts per row
    supports_pseudo_labels: ClassVar[bool] = False
    # Whether `resample` and `class_weight` apply; both need one class per row.
    supports_class_balancing: ClassVar[bool] = False
    is_pretokenized: ClassVar[bool] = False  # whether `source_fields[0]` is already split into tokens
    turn_separator: ClassVar[str] = "\n"  # joins the items of a text whose cell is a list

    labels: tuple[str, ...]  # the class names, or the names of the target columns

    @property
    def source_fields(self) -> tuple[str, ...]:
        """The texts that predictions refer to, such as by offset. Every model must read them."""
        return ()

    @property
    def verbatim_field(self) -> str | None:
        """The text whose cells are not decoded."""
        return next(iter(self.source_fields), None)

    @property
    def allows_unseen_labels(self) -> bool:
        """Whether the sample submission may name a label that the training rows lack."""
        return True

    @property
    def external_format(self) -> ExternalFormat:
        return ExternalFormat(self)

    @classmethod
    def supports_metric(cls, metric: Metric) -> bool:
        """Return whether `metric` can score this task. Override this method to accept further built-in metrics."""
        return metric.supports_task(cls.name)

    def select_default_metric(self, sample_columns: list[pl.Series]) -> str:
        """Return the default metric's name for `sample_columns`. A task with a `detector` sets it in `detect_task`."""
        return "accuracy"

    @classmethod
    def build_placeholder(cls, text_field: str) -> "Task":
        """Build a task with placeholder labels, for planning without the data. `text_field` is the longest text."""
        return cls(("target",))

    # Reading labels

    @classmethod
    def select_labelled_rows(cls, columns: LabelColumns, joiner: str | None) -> LabelColumns:
        """Keep the rows that have a label, with the columns joined by `joiner` if it is set."""
        return drop_unlabelled_rows(columns, joiner)

    @classmethod
    @abstractmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> "Task":
        """Build the task from the label columns of the training table."""

    @abstractmethod
    def read_target(self, columns: LabelColumns) -> Target:
        """Parse label columns. Raises `UsageError` for a cell that is not a label of this task."""

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        """Return the task extended by the labels of `columns` that the training rows lack."""
        return self

    def detect_class_order(self, columns: LabelColumns, is_predicted: Callable[[str], bool]) -> list[str]:
        """Return the `classes` that `new` must record. `is_predicted` tells if the sample has a label's column."""
        return []

    def require_class_order(self, solution: LabelColumns) -> None:
        """Raise `UsageError` if scoring depends on a class order that `solution` alone does not determine."""
        return

    def require_unambiguous_labels(self, columns: LabelColumns) -> None:
        """Raise `UsageError` if, without a metric or a declared task, `columns` could be another task's labels."""
        return

    def count_rows_per_label(self, target: Target) -> dict[str, int]:
        """Return the row count of each class, or an empty dict if the task has no classes."""
        return {}

    @abstractmethod
    def compute_strata(self, values: Array) -> Array:
        """Return a non-negative integer per row, by which splits are stratified."""

    # Training

    @property
    def model_task(self) -> "Task":
        """The task that models are fitted on: `self`, except in a `CandidateTask`."""
        return self

    @property
    def output_count(self) -> int:
        return len(self.output_names)

    @property
    def logit_count(self) -> int:
        """The number of columns of `get_linear_problem`."""
        return self.output_count

    @property
    def output_names(self) -> tuple[str, ...]:
        return self.labels

    def estimate_scores_per_row(self, words_per_row: float) -> int:
        """Estimate a row's instance count times `output_count`, for time estimates."""
        return self.output_count

    @property
    @abstractmethod
    def activation(self) -> Activation:
        """Maps the logits of one instance to its scores, and defines the loss of linear models and trees."""

    @abstractmethod
    def encode_values(self, values: Array) -> Array:
        """Return the scores of a perfect model, with shape (row_count, output_count)."""

    def encode_scores(self, values: Array) -> Scores:
        """Like `encode_values`, but ragged in an `InstanceTask`."""
        return self.encode_values(values)

    def encode_soft_labels(self, soft: Array) -> Scores:
        """Convert `Target.soft` to scores."""
        return soft

    @property
    def loss_name(self) -> str:
        """The loss of deep models, which each backend implements under this name."""
        return self.activation.loss_name

    def compute_scores(self, logits: Array, instances: Instances | None) -> Scores:
        """Convert a network's logits of shape (instance_count, output_count) to scores."""
        return self.activation.apply(logits)

    def collect_scores(self, values: Array, instances: Instances | None) -> Scores:
        """Group scores that were computed for each instance independently into rows."""
        return values

    def get_linear_problem(self, y_true: Array) -> tuple[Activation, Array]:
        """Return the activation and the columns of `y_true` that a linear model has to fit."""
        return self.activation, y_true

    def compute_linear_scores(self, logits: Array) -> Array:
        """Convert the logits of the columns of `get_linear_problem` to scores."""
        return self.activation.apply(logits)

    def compute_standardization(self, target: Target) -> tuple[Array, Array] | None:
        """Return the mean and the scale per output by which models standardize `target`, or None if they do not."""
        return None

    def select_estimator(self, classifier: Alternative, regressor: Alternative) -> Alternative:
        """Return `classifier` or `regressor`, whichever fits this task, such as one of two scikit-learn classes."""
        return classifier

    def compute_target_scale(self, y_true: Array) -> tuple[Array, float]:
        """Return the offset per output and the scale by which a stacker standardizes scores."""
        return np.zeros(1), 1.0

    def get_subtasks(self) -> list["Task"]:
        """Return single-column tasks, for estimators that fit one target column at a time."""
        return [self]

    def split_target(self, target: Target) -> list[Target]:
        """Return the target of each subtask."""
        return [target]

    def join_scores(self, scores: list[Array]) -> Array:
        """Combine the scores of the subtasks."""
        return np.hstack(scores)

    def convert_external_scores(self, scores: Array) -> Array:
        """Convert another library's predictions, such as a positive class's probability alone, to scores."""
        return scores

    def import_scores(self, matrix: Array, description: str) -> Scores:
        """Validate and convert external predictions of shape (row_count, column_count), named `description`."""
        scores = self.convert_external_scores(matrix)
        if scores.shape != (expected := (len(matrix), self.output_count)):
            raise UsageError(f"{description} have shape {scores.shape}; expected {expected}.")
        return self.activation.validate_scores(scores, description)

    # Decoding and evaluation

    def decodes_to_labels(self, metric: Metric) -> bool:
        """Whether `y_pred` holds labels for `metric`, and not probabilities or regression values."""
        return metric.takes_labels

    def supports_majority_vote(self, metric: Metric) -> bool:
        """Whether `y_pred` has the form of `values` and is discrete, so that models can vote on it."""
        return metric.takes in ("labels", "grades")

    @abstractmethod
    def fit_decision_rule(self, metric: Metric, target: Target, scores: TaskScores) -> DecisionRule:
        """Fit the thresholds or calibration that maximize `metric` on these rows."""

    @abstractmethod
    def decode_scores(self, rule: DecisionRule, scores: TaskScores) -> Array:
        """Convert scores to `y_pred`."""

    @property
    @abstractmethod
    def default_rule(self) -> DecisionRule:
        """An unfitted rule, such as argmax, whose `y_pred` has the form of `values`."""

    def find_majority_labels(self, means: TaskScores) -> Array:
        """Return a mask of the rows of `means` with a majority label. Each row is a duplicated text's mean label."""
        return np.full(len(means), True)

    def override_predictions(self, y_pred: Array, means: TaskScores, metric_takes: str) -> Array:
        """Return the replacement of `y_pred` for rows that duplicate training texts with the mean labels `means`."""
        return self.decode_scores(self.default_rule, means)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        y_true = target.to_matrix() if metric.accepts_soft_labels else target.values
        return float(metric.function(y_true, y_pred))

    def compute_diagnostic_rates(self, target: Target, y_pred: Array) -> dict[str, float]:
        """Return named rates, such as sensitivity, that a run reports beside its score."""
        return {}

    # Submissions

    def get_default_columns(self, metric: Metric, targets: list[str]) -> list[str]:
        """Return the prediction columns of a submission that has no sample."""
        return targets if self.decodes_to_labels(metric) else list(self.labels)

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        """Match the sample's prediction columns. By default there is one numeric column per label."""
        if len(sample.cells) == 1 < len(self.labels):
            raise UsageError(
                f"{sample.source} has one column for predictions, and {metric.name} needs {len(self.labels)}. "
                "Check the metric."
            )
        check_sample_numbers(sample)
        outputs = match_columns_to_labels(sample.names, self.labels, sample.source) if len(sample.cells) > 1 else [0]
        if -1 in outputs and not self.allows_unseen_labels:
            raise UsageError(
                f"{sample.source} asks for {sample.names[outputs.index(-1)]!r}, which is not among the targets "
                f"{list(self.labels[:10])}. List them all with --target, and use the same names in both files."
            )
        return SubmissionFormat(list(sample.names), outputs, list(self.labels))

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        """Return the cells of each prediction column. `texts` holds the `source_fields` of the same rows."""
        outputs = zip(submission_format.columns, submission_format.outputs or (), strict=True)
        return {name: y_pred[:, output] if output >= 0 else np.zeros_like(y_pred[:, 0]) for name, output in outputs}

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        """The inverse of `format_predictions`."""
        return submission.parse_numbers()[:, match_labels_to_columns(submission, self.labels)]

    def tabulate_scores(self, scores: TaskScores) -> tuple[Array, list[str]]:
        """Return `scores` with shape (row_count, column_count), as `import_scores` reads them, and the column names."""
        return scores, list(self.output_names)

    def format_probabilities(self, scores: TaskScores) -> dict[str, Array]:
        """Return the extra columns that `predict` shows beside the predictions."""
        return {}

    @abstractmethod
    def format_value(self, value: Any) -> str:
        """Format one entry of `values` for display."""


def get_label_names(labels: list[str], indices: Array) -> pl.Series:
    return pl.Series(labels, dtype=pl.String).gather(indices)
