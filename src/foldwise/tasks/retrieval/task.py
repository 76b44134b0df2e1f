"""Retrieval: a row is a query, and its labels are keys of a corpus table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.instances import InstanceTask
from foldwise.tasks.label_lists import is_list_style, join_labels
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.reporting import Reporter
from foldwise.tasks.retrieval.external import DocumentFormat
from foldwise.tasks.retrieval.keys import (
    DELIMITERS,
    deserialize_documents,
    detect_key_separator,
    serialize_documents,
    split_keys,
)
from foldwise.tasks.retrieval.reporting import RetrievalReporter
from foldwise.tasks.retrieval.scoring import can_score_documents, score_documents
from foldwise.tasks.submission_format import SubmissionFormat
from foldwise.tasks.target import Target

MIN_CANDIDATE_COUNT = 60
MAX_UNKNOWN_KEY_FRACTION = 0.1
MAX_DISPLAYED_KEY_COUNT = 5
THRESHOLDS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)
BEST_SCORE_EXPONENTS = (0.0, 0.5, 1.0)  # from an absolute threshold to one that is relative to the row's best score


@dataclass(frozen=True)
class Retrieval(InstanceTask):
    """A row's instances are its candidate documents, and a score is the probability of a document's relevance.

    `labels` holds the corpus's keys, then the label keys that the corpus lacks. Instance ids index `labels`.
    `values` and `y_pred` hold each row's indices as a string; see `serialize_documents`.
    """

    name: ClassVar[str] = "retrieval"
    family: ClassVar[str] = "retrieval"
    portfolio: ClassVar[str] = "retrieval"
    detector: ClassVar[str | None] = "foldwise.data.detection.retrieval"
    reporter: ClassVar[type[Reporter]] = RetrievalReporter
    normalizes_over_row: ClassVar[bool] = False

    separator: str | None = None  # the delimiter or list style of the training labels
    candidate_count: int = MIN_CANDIDATE_COUNT  # per query, enough for the metric's K and for the label lists
    unknown_key_count: int = 0  # the keys at the end of `labels` that the training corpus lacks

    @property
    def document_count(self) -> int:
        return len(self.labels) - self.unknown_key_count

    @property
    def external_format(self) -> DocumentFormat:
        return DocumentFormat(self)

    @classmethod
    def supports_metric(cls, metric: Metric) -> bool:
        return can_score_documents(metric) or (metric.takes_labels and metric.supports_task(cls.name))

    @classmethod
    def select_labelled_rows(cls, columns: LabelColumns, joiner: str | None) -> LabelColumns:
        rows = np.unique(_read_keys(columns, columns.classes)[0])
        if not len(rows):
            raise UsageError(f"{columns.source}: no row has a label in {', '.join(columns.names)}.")
        return columns.select_rows(rows)

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        """`columns.classes` holds the corpus's keys. `classes` is empty only for a solution file."""
        rows, keys = _read_keys(columns, columns.classes)
        unknown = keys.filter(~keys.is_in(_to_series(columns.classes).implode()))
        if columns.classes and len(unknown) > MAX_UNKNOWN_KEY_FRACTION * len(keys):
            raise UsageError(
                f"{columns.source}: {len(unknown):,} of the {len(keys):,} labels in {columns.first.name!r}, such as "
                f"{unknown[0][:60]!r}, are not keys of the corpus. Check `corpus`, `corpus_key` and `target`."
            )
        list_length = max(int(np.quantile(np.bincount(rows, minlength=1), 0.95)), metric.top_k if metric else 1)
        separator = columns.separator or detect_key_separator(columns.first, _to_series(columns.classes))
        return cls(columns.classes, separator, max(MIN_CANDIDATE_COUNT, 2 * list_length)).add_unseen_labels(columns)

    def add_unseen_labels(self, columns: LabelColumns) -> Self:
        keys = _read_keys(columns, self.labels)[1].unique().sort()
        keys = keys.filter(~keys.is_in(_to_series(self.labels).implode()))
        return replace(self, labels=(*self.labels, *keys), unknown_key_count=self.unknown_key_count + len(keys))

    def read_target(self, columns: LabelColumns) -> Target:
        documents = self.parse_documents(columns)
        is_unknown = pl.Series(documents.compute_row_maxima(documents.ids) == len(self.labels))
        columns.reject_cells(columns.first, is_unknown, "has a key that is not in the corpus")
        return Target.from_values(
            self, serialize_documents(Instances.from_keys(np.unique(documents.keys), len(documents)))
        )

    def parse_documents(self, columns: LabelColumns) -> Instances:
        """An unknown key gets the index `len(labels)`."""
        (rows, keys), indices = _read_keys(columns, self.labels), pl.int_range(len(self.labels), eager=True)
        ids = keys.replace_strict(_to_series(self.labels), indices, default=len(self.labels), return_dtype=pl.Int32)
        return Instances.from_lengths(np.bincount(rows, minlength=len(columns.first)), ids.to_numpy())

    def compute_strata(self, values: Array) -> Array:
        """Return log2 of each row's label count. Stratifying by document would inflate the seen-document rate."""
        return np.log2(np.maximum(deserialize_documents(values).lengths, 1)).astype(np.int64)

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("score",)

    def estimate_scores_per_row(self, words_per_row: float) -> int:
        return self.candidate_count

    def encode_scores(self, values: Array) -> Ragged:
        documents = deserialize_documents(values)
        return Ragged(np.ones((len(documents.ids), 1), dtype=np.float32), documents)

    def import_scores(self, matrix: Array, description: str) -> Ragged:
        """`matrix` has a column per document, in the order of the corpus."""
        if matrix.shape[1] != self.document_count:
            raise UsageError(
                f"{description} have {matrix.shape[1]:,} columns of floats, and the corpus has "
                f"{self.document_count:,} documents. Pass a column per document, or each row's ranked keys as strings."
            )
        return super().import_scores(matrix, description).keep_top_k(self.candidate_count)

    def tabulate_scores(self, scores: Ragged) -> tuple[Array, list[str]]:
        """Return one column of JSON objects, which map each candidate's key to its score, in descending order."""
        ranked = _sort_by_score(scores)
        values = np.split(ranked.values[:, 0], ranked.instances.row_offsets[1:-1])
        rows = zip(self._list_keys(ranked.instances), values, strict=False)
        cells = [json.dumps(dict(zip(keys, row.tolist(), strict=True)), ensure_ascii=False) for keys, row in rows]
        return np.array(cells, dtype=object)[:, None], ["scores"]

    def supports_majority_vote(self, metric: Metric) -> bool:
        return False

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("threshold", (0.5, 0.0, 0.0))

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Ragged) -> DecisionRule:
        if metric.takes == "ranking":
            return DecisionRule("top_k", (metric.top_k,))
        metric, relevant = metric.bind_columns(target.columns), deserialize_documents(target.values)
        ranked = _sort_by_score(scores)

        def select_best_rule(*grid: Sequence[float]) -> DecisionRule:
            return max(
                (DecisionRule("threshold", parameters) for parameters in product(*grid)),
                key=lambda rule: metric.sign * self._score_documents(metric, relevant, _select_documents(rule, ranked)),
            )

        rule = select_best_rule(THRESHOLDS, BEST_SCORE_EXPONENTS, [0.0])
        if relevant.lengths.all():
            return rule
        return select_best_rule(rule.parameters[:1], rule.parameters[1:2], (0.0, *THRESHOLDS))

    def decode_scores(self, rule: DecisionRule, scores: Ragged) -> Array:
        return serialize_documents(_select_documents(rule, _sort_by_score(scores)))

    def override_predictions(self, y_pred: Array, means: Ragged, metric_takes: str) -> Array:
        """The documents in `means` replace a set in `y_pred`, or move to the front of a ranking."""
        known = self.decode_scores(self.default_rule, means)
        if metric_takes != "ranking":
            return np.where(known == "", y_pred, known)
        rows = ((first.split(), ranking.split()) for first, ranking in zip(known, y_pred, strict=True))
        return np.array([" ".join([*dict.fromkeys(first + rest)][: len(rest)]) for first, rest in rows], dtype=object)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        return self._score_documents(metric, deserialize_documents(target.values), deserialize_documents(y_pred))

    def _score_documents(self, metric: Metric, relevant: Instances, predicted: Instances) -> float:
        """A custom metric function receives a list of keys per row, for the true and the predicted documents."""
        if can_score_documents(metric):
            return score_documents(metric, relevant, predicted)
        return float(metric.function(self._list_keys(relevant), self._list_keys(predicted)))

    def _list_keys(self, documents: Instances) -> list[list[str]]:
        keys = [self.labels[index] if index < len(self.labels) else "" for index in documents.ids.tolist()]
        return [keys[start:end] for start, end in pairwise(documents.row_offsets.tolist())]

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        """Keys are listed in one cell, or a ranking has one column per rank."""
        is_ranking = metric.takes == "ranking"
        if len(sample.cells) > 1 and not (is_ranking and len(sample.cells) == metric.top_k):
            raise UsageError(
                f"{sample.source} has {len(sample.cells)} columns for predictions, which does not suit {metric.name}. "
                "Retrieval fills one column, or one per rank of map@K or recall@K."
            )
        return SubmissionFormat(list(sample.names), None, [], self._select_separator(sample.first), is_ranking)

    def _select_separator(self, sample_cells: pl.Series) -> str:
        """Return the separator of `sample_cells`, or `self.separator` if those cells are empty or hold one key."""
        keys = _to_series(self.labels)
        separator, is_empty = detect_key_separator(sample_cells, keys), not len(split_keys(sample_cells, keys)[1])
        delimiters = [text for text in DELIMITERS if not keys.str.contains(text, literal=True).any()]
        is_in_keys = self.separator and keys.str.contains(self.separator, literal=True).any()
        is_list = self.separator and is_list_style(self.separator)
        if self.separator and (is_empty if is_list else not separator and not is_in_keys):
            return self.separator
        return separator or (" " if " " in delimiters else next(iter(delimiters), "\n"))

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        rows, names = self._list_keys(deserialize_documents(y_pred)), submission_format.columns
        if len(names) == 1:
            return {names[0]: [join_labels(keys, submission_format.separator) for keys in rows]}
        return {name: ["".join(keys[rank : rank + 1]) for keys in rows] for rank, name in enumerate(names)}

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        return serialize_documents(self.parse_documents(submission))

    def format_value(self, value: Any) -> str:
        (keys,) = self._list_keys(deserialize_documents(np.array([value], dtype=object)))
        return ", ".join(keys[:MAX_DISPLAYED_KEY_COUNT] + ["..."] * (len(keys) > MAX_DISPLAYED_KEY_COUNT))


def _to_series(keys: Sequence[str]) -> pl.Series:
    return pl.Series("key", keys, pl.String)


def _read_keys(columns: LabelColumns, corpus_keys: Sequence[str]) -> tuple[Array, pl.Series]:
    """Return the row indices and the keys of all columns, ordered by row."""
    parts = [split_keys(cells, _to_series(corpus_keys), columns.separator) for cells in columns.cells]
    rows = np.concatenate([rows for rows, _ in parts])
    order = np.argsort(rows, kind="stable")
    return rows[order], pl.concat([keys for _, keys in parts]).gather(order)


def _sort_by_score(scores: Ragged) -> Ragged:
    """Sort each row by descending score. Ties are ordered by id, so that the order of the candidates has no effect."""
    instances = scores.instances
    order = np.lexsort((instances.ids, -scores.values[:, 0], instances.row_indices))
    return Ragged(scores.values[order], Instances(instances.row_offsets, instances.ids[order]))


def _select_documents(rule: DecisionRule, ranked: Ragged) -> Instances:
    """Apply `rule` to the score-sorted rows of `ranked`. A set is empty if its best score is below `min_best_score`."""
    instances, scores = ranked.instances, ranked.values[:, 0]
    if rule.name == "top_k":
        is_selected = instances.positions < rule.parameters[0]
    else:
        threshold, exponent, min_best_score = rule.parameters
        best_scores = scores[instances.row_offsets[instances.row_indices]]
        is_selected = (instances.positions == 0) | (scores > threshold * best_scores**exponent)
        is_selected &= best_scores >= min_best_score
    return instances.select_instances(is_selected)
