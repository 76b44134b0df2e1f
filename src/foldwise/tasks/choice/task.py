"""The choice task: the label names one of the row's options, or a tie. `values` holds class indices."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, encode_one_hot
from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Ragged, Scores, get_values
from foldwise.tasks.base import Task
from foldwise.tasks.binary import Binary, build_single_label_task
from foldwise.tasks.choice.options import (
    TIE,
    build_default_labels,
    find_option_indices,
    find_side_columns,
    infer_labels,
    split_options,
)
from foldwise.tasks.choice.position_bias import apply_position_bias, fit_position_bias
from foldwise.tasks.choice.reporting import ChoiceReporter
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.instances import Candidates, CandidateTask
from foldwise.tasks.label_normalization import find_class_indices
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.multiclass import Multiclass
from foldwise.tasks.reporting import Reporter
from foldwise.tasks.submission_format import SubmissionFormat
from foldwise.tasks.target import Target

# The fields of an instance's record. No field depends on the order of the options.
OPTION_FIELD = "(option)"  # empty for a tie
INSTANCE_COUNT_FIELD = "(instance count)"  # the row's number of options and tie classes
TIE_FIELD = "(tie)"  # 0 for an option; tie classes count from 1
TURN_SEPARATOR = "\u2029\n"  # a paragraph separator, which is whitespace, marks the end of a conversation's turn


@dataclass(frozen=True)
class OptionScoring(Binary):
    """The task that models are fitted on: whether an option, or a tie, is its row's answer."""

    portfolio: ClassVar[str] = "choice"

    max_instance_count: int = 4  # per row


@dataclass(frozen=True)
class Choice(CandidateTask):
    """`labels` names each option in order, and then each tie class. An instance's id is its index in `labels`.

    Scores are decoded by the task `classifier`. A decision rule's parameters start with the position
    bias, one factor per label.
    """

    name: ClassVar[str] = "choice"
    detector: ClassVar[str] = "foldwise.data.detection.choice"
    reporter: ClassVar[type[Reporter]] = ChoiceReporter
    supports_pseudo_labels: ClassVar[bool] = True
    turn_separator: ClassVar[str] = TURN_SEPARATOR

    options: tuple[str, ...] = ()  # a column per option, or one column of lists
    option_count: int = 2
    has_text_labels: bool = False  # a label is the text of the correct option

    @property
    def classifier(self) -> Multiclass:
        return build_single_label_task(self.labels)

    @property
    def model_task(self) -> Task:
        return OptionScoring(max_instance_count=len(self.labels))

    @property
    def verbatim_field(self) -> str | None:
        return self.options[0] if len(self.options) == 1 else None

    @property
    def source_fields(self) -> tuple[str, ...]:
        return self.options if self.has_text_labels or len(self.options) == 1 else ()

    @classmethod
    def supports_metric(cls, metric: Metric) -> bool:
        return metric.takes != "grades" and any(map(metric.supports_task, (cls.name, Multiclass.name, Binary.name)))

    @classmethod
    def build_placeholder(cls, text_field: str) -> Task:
        return OptionScoring()

    def select_default_metric(self, sample_columns: list[pl.Series]) -> str:
        return self.classifier.select_default_metric(sample_columns)

    # Labels

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> "Choice":
        if not columns.options:
            raise UsageError("A choice task needs its option columns. Name them with --options or `options`.")
        options = _get_options(columns, columns.options)
        labels = columns.classes or infer_labels(columns, len(options)) or build_default_labels(len(options))
        is_list = len(columns.options) == 1
        option_count = sum(not TIE.search(label) for label in labels) if is_list else len(options)
        if len(labels) < max(len(options), 2):
            raise UsageError(f"{columns.source}: `classes` has {len(labels)} labels for {len(options)} options.")
        task = cls(labels, columns.options, option_count)
        if metric and not (metric.supports_task(cls.name) or task.classifier.supports_metric(metric)):
            raise UsageError(f"{metric.name} needs two classes, and {columns.source} has {len(labels)}.")
        if len(columns.cells) > 1:
            return task
        named_count = np.count_nonzero(task._find_label_indices(columns.first) >= 0)
        quoted_count = np.count_nonzero(find_option_indices(columns.first, options) >= 0)
        return replace(task, has_text_labels=bool(quoted_count > named_count))

    def read_target(self, columns: LabelColumns) -> Target:
        if len(columns.cells) > 1:
            target = replace(self.classifier.read_target(self._rename_option_columns(columns)), task=self)
        else:
            target = Target.from_values(self, self._parse_labels(columns))
        if not self.has_text_labels:
            return target
        return replace(target, texts=np.column_stack([c.to_numpy() for c in _get_columns(columns, self.options)]))

    def _parse_labels(self, columns: LabelColumns) -> Array:
        values = self._find_label_indices(columns.first)
        if self.has_text_labels:
            quoted = find_option_indices(columns.first, _get_options(columns, self.options))
            values = np.where(quoted >= 0, quoted, values)
        expected = "the text of one of the row's options" if self.has_text_labels else f"in {list(self.labels[:20])}"
        columns.reject_cells(columns.first, pl.Series(values < 0), f"names no option: it is not {expected}")
        return values

    def _find_label_indices(self, cells: pl.Series) -> Array:
        """Return each cell's index in `labels`, or -1. Where the labels are letters, a number counts from 1."""
        indices = find_class_indices(cells.unique().to_list(), self.labels)
        if self.labels[0].upper() == "A" and not self.has_text_labels:
            indices |= {str(index + 1): index for index in range(self.option_count)}
        return cells.replace_strict(indices, return_dtype=pl.Int64).to_numpy()

    def compute_strata(self, values: Array) -> Array:
        return values

    def format_value(self, value: Any) -> str:
        return self.labels[value]

    # Instances

    def expand_rows(self, frame: pl.DataFrame) -> Candidates:
        """Omit empty options, unless `option_count` is 2: an empty response can be the preferred one."""
        options = split_options([frame.get_column(name) for name in self.options])
        if len(options) > self.option_count:
            raise UsageError(
                f"A row has {len(options)} options in {self.options[0]!r}, and the task has labels for "
                f"{self.option_count}. Add labels to the adapter's `classes`, and train again."
            )
        options += [pl.repeat("", frame.height, eager=True)] * (len(self.labels) - len(options))
        is_candidate = np.column_stack([option.str.contains(r"\S").to_numpy() for option in options])
        is_candidate[~is_candidate.any(axis=1) | (self.option_count == 2)] = True
        is_candidate[:, self.option_count :] = True
        rows, ids = np.nonzero(is_candidate)
        instances = Instances.from_lengths(is_candidate.sum(axis=1), ids)
        columns = {
            OPTION_FIELD: pl.concat([option.alias("") for option in options]).gather(ids * frame.height + rows),
            INSTANCE_COUNT_FIELD: instances.lengths[rows],
            TIE_FIELD: np.maximum(ids + 1 - self.option_count, 0),
        }
        side_columns = find_side_columns(frame.columns, self.options)
        return Candidates(instances, pl.DataFrame(columns), self.options, side_columns)

    def encode_scores(self, values: Array) -> Ragged:
        return Ragged(np.ones((len(values), 1), dtype=np.float32), Instances.from_lengths(np.ones(len(values)), values))

    def encode_values(self, values: Array) -> Array:
        """Return the layout of soft labels: a column per label."""
        return encode_one_hot(values, len(self.labels))

    def encode_soft_labels(self, soft: Array) -> Ragged:
        return Ragged(soft[soft > 0][:, None], Instances.from_lengths((soft > 0).sum(axis=1), np.nonzero(soft > 0)[1]))

    def tabulate_scores(self, scores: Ragged) -> tuple[Array, list[str]]:
        return self.to_probabilities(scores), list(self.labels)

    def import_scores(self, matrix: Array, description: str) -> Ragged:
        """`matrix` has a column per label."""
        return self.encode_soft_labels(get_values(self.classifier.import_scores(matrix, description)))

    def to_probabilities(self, scores: Scores) -> Array:
        """Return shape (row_count, len(labels)), with 0 for the options that a row lacks."""
        if not isinstance(scores, Ragged):
            return scores
        # In column-major order, NumPy reduces over a few columns many times faster.
        matrix = np.zeros((len(scores), len(self.labels)), dtype=scores.values.dtype, order="F")
        matrix[scores.instances.row_indices, scores.instances.ids] = scores.values[:, 0]
        return matrix

    # Decoding and evaluation

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("argmax", (1.0,) * len(self.labels))

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Ragged) -> DecisionRule:
        probabilities, rule = self.to_probabilities(scores), DecisionRule("argmax")
        factors = fit_position_bias(probabilities, target.values, self.option_count)
        if metric.takes != "labels":  # a fitted threshold would favor a position by chance
            biased = apply_position_bias(probabilities, factors)
            rule = self.classifier.fit_decision_rule(metric, replace(target, task=self.classifier), biased)
        return replace(rule, parameters=(*factors.tolist(), *rule.parameters))

    def decode_scores(self, rule: DecisionRule, scores: Ragged) -> Array:
        factors, parameters = rule.parameters[: len(self.labels)], rule.parameters[len(self.labels) :]
        biased = apply_position_bias(self.to_probabilities(scores), np.array(factors))
        return self.classifier.decode_scores(DecisionRule(rule.name, parameters), biased)

    def find_majority_labels(self, means: Ragged) -> Array:
        return self.classifier.find_majority_labels(self.to_probabilities(means))

    def override_predictions(self, y_pred: Array, means: Ragged, metric_takes: str) -> Array:
        return self.classifier.override_predictions(y_pred, self.to_probabilities(means), metric_takes)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        return self.classifier.compute_metric(metric, target, y_pred)

    # Submissions

    def get_default_columns(self, metric: Metric, targets: list[str]) -> list[str]:
        return self.classifier.get_default_columns(metric, targets)

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        """A format without `labels` writes the texts of the options."""
        if self.has_text_labels and metric.takes == "labels" and len(sample.cells) == 1:
            cells = set(sample.first.head(1000)) - {""}
            if not (cells and cells <= set(self.labels)):
                return SubmissionFormat([sample.first.name], None, [])
        submission_format = self.classifier.infer_submission_format(metric, self._rename_option_columns(sample))
        return replace(submission_format, columns=list(sample.names))

    def _rename_option_columns(self, columns: LabelColumns) -> LabelColumns:
        """If `columns` has a column named after each option, rename those columns to the options' `labels`."""
        labels = dict(zip(map(normalize_name, self.options), self.labels, strict=False))
        if len(labels) < 2 or not labels.keys() <= set(map(normalize_name, columns.names)):
            return columns
        return replace(columns, cells=[c.alias(labels.get(normalize_name(c.name), c.name)) for c in columns.cells])

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        if submission_format.labels:
            return self.classifier.format_predictions(submission_format, y_pred)
        options = split_options(texts)
        cells = [options[i][row] if i < len(options) else self.labels[i] for row, i in enumerate(y_pred.tolist())]
        return {submission_format.columns[0]: cells}

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        if metric.takes == "labels" and len(submission.cells) == 1:
            return self._parse_labels(submission)
        return self.classifier.parse_predictions(metric, self._rename_option_columns(submission))

    def format_probabilities(self, scores: Scores) -> dict[str, Array]:
        return self.classifier.format_probabilities(self.to_probabilities(scores))


def _get_columns(columns: LabelColumns, names: Sequence[str]) -> list[pl.Series]:
    by_name = {column.name: column for column in columns.texts}
    if missing := [name for name in names if name not in by_name]:
        raise UsageError(f"{columns.source}: the option column {missing[0]!r} is missing or ignored.")
    return [by_name[name] for name in names]


def _get_options(columns: LabelColumns, names: Sequence[str]) -> list[pl.Series]:
    return split_options(_get_columns(columns, names))
