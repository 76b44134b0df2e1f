"""Span extraction: the answer is a substring of one of the row's texts, the passage."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.instances import InstanceTask
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.reporting import Reporter
from foldwise.tasks.spans.decoding import decode_spans
from foldwise.tasks.spans.offsets import (
    NO_ANSWER,
    OFFSETS,
    CharacterRange,
    are_offsets,
    compute_located_fraction,
    find_character_range,
    find_token_ranges,
    find_token_span,
    locate_answer,
)
from foldwise.tasks.spans.reporting import SpanReporter
from foldwise.tasks.submission_format import SubmissionFormat, check_sample_format
from foldwise.tasks.target import Target

NUMBER_LIST = re.compile(r"\W*\d+(\W+\d+)+\W*")  # such as a list of word indices


@dataclass(frozen=True)
class Spans(InstanceTask):
    """A row's instances are "no answer", with id 0, and its tokens, with ids from 1. Outputs are start and end.

    `values` and `y_pred` hold the first and last token id, with shape (row_count, 2). Tokens are independent of
    any model's tokenizer, so that all models can be blended.
    """

    name: ClassVar[str] = "spans"
    family: ClassVar[str] = "spans"
    portfolio: ClassVar[str] = "spans"
    detector: ClassVar[str | None] = "foldwise.data.detection.spans"
    reporter: ClassVar[type[Reporter]] = SpanReporter
    unlabelled_reason: ClassVar[str] = "as their answer is not in their text"

    passage: str = ""  # the name of the text field
    offsets: str | None = None  # the format string of a pair of character offsets, such as `{} {}`; None for substrings

    @property
    def source_fields(self) -> tuple[str, ...]:
        return (self.passage,) if self.passage else ()

    @classmethod
    def build_placeholder(cls, text_field: str) -> Task:
        return cls((), text_field)

    @classmethod
    def select_labelled_rows(cls, columns: LabelColumns, joiner: str | None) -> LabelColumns:
        """Keep the rows whose answer is empty or occurs in the passage."""
        if not columns.texts:  # a solution file has no passages in which to locate the answers
            return columns
        passages, as_offsets = _select_passage_column(columns), are_offsets(columns.first)
        pairs = zip(columns.first, passages, strict=True)
        rows = np.flatnonzero([locate_answer(answer, passage, as_offsets) is not None for answer, passage in pairs])
        if len(rows) < len(passages) / 2:
            raise UsageError(
                f"{columns.source}: {len(passages) - len(rows):,} of the {len(passages):,} answers in "
                f"{columns.first.name!r} are not in their {passages.name!r}, so they are not spans of it."
            )
        return columns.select_rows(rows)

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        passage = _select_passage_column(columns).name if columns.texts else ""
        return cls((), passage, _infer_offsets_format(columns.first))

    def read_target(self, columns: LabelColumns) -> Target:
        answers, passages = self.parse_predictions(None, columns), self._find_passages(columns)
        if passages is None:  # a solution file has no passages, so its answers are compared only as strings
            values, texts = np.zeros((len(answers), 2), dtype=np.int64), answers
        else:
            spans = [self._parse_span(cell, passage) for cell, passage in zip(columns.first, passages, strict=True)]
            values, texts = np.array(spans, dtype=np.int64), passages.to_numpy()
        return replace(Target.from_values(self, values), texts=np.column_stack([texts, answers]))

    def _parse_span(self, cell: str, passage: str) -> tuple[int, int]:
        characters = locate_answer(cell, passage, as_offsets=bool(self.offsets))
        return find_token_span(characters or NO_ANSWER, find_token_ranges(passage))

    def _find_passages(self, columns: LabelColumns) -> pl.Series | None:
        return next((text for text in columns.texts if text.name == self.passage), None)

    def compute_strata(self, values: Array) -> Array:
        """The base-2 logarithm of the answer's token count."""
        first, last = values.T
        return np.log2(1 + last - first).astype(np.int64)

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("start", "end")

    def estimate_scores_per_row(self, words_per_row: float) -> int:
        return self.output_count * int(words_per_row + 1)

    def encode_scores(self, values: Array) -> Ragged:
        """Return per row one instance for the answer's first token, and one for its last token if the two differ."""
        is_listed = np.column_stack([np.full(len(values), True), values[:, 0] != values[:, 1]])
        instances = Instances.from_lengths(is_listed.sum(axis=1), values[is_listed])
        return Ragged((values[instances.row_indices] == instances.ids[:, None]).astype(np.float32), instances)

    @property
    def default_rule(self) -> DecisionRule:
        return DecisionRule("expected_jaccard")

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Ragged) -> DecisionRule:
        return self.default_rule

    def decode_scores(self, rule: DecisionRule, scores: Ragged) -> Array:
        return decode_spans(scores)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        """The metric function receives the true and the predicted answers as strings."""
        if target.texts is None:
            raise ValueError("A span target needs `texts`, with each row's passage and answer.")
        passages, answers = target.texts.T
        if y_pred.dtype != object:  # `parse_predictions` returns strings already
            rows = zip(passages, y_pred.tolist(), strict=True)
            y_pred = np.array([_get_substring(text, find_character_range(text, *span)) for text, span in rows], object)
        return float(metric.function(answers, y_pred))

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if len(sample.cells) != 1:
            raise UsageError(f"{sample.source} has {len(sample.cells)} columns for predictions, and a span fills one.")
        expected_format = "two character offsets" if self.offsets else "a substring of the text"
        check_sample_format(sample, self._is_valid_cell, expected_format)
        return SubmissionFormat([sample.first.name], None, [])

    def _is_valid_cell(self, cell: str) -> bool:
        return bool(OFFSETS.fullmatch(cell)) if self.offsets else not NUMBER_LIST.fullmatch(cell)

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        (passages,), cells = texts, []
        for passage, span in zip(passages, y_pred.tolist(), strict=True):
            start, end = find_character_range(passage, *span)
            cells.append(self.offsets.format(start, end) if self.offsets and end else passage[start:end])
        return {submission_format.columns[0]: cells}

    def parse_predictions(self, metric: Metric | None, submission: LabelColumns) -> Array:
        """Return the answers as strings."""
        if not self.offsets:
            return submission.first.to_numpy()
        if (passages := self._find_passages(submission)) is None:
            raise UsageError(
                f"Offsets are scored by the words of {self.passage!r}. Specify the data directory with --data."
            )
        rows = zip(submission.first, passages, strict=True)
        return np.array(
            [_get_substring(text, locate_answer(cell, text, as_offsets=True)) for cell, text in rows], object
        )

    def format_value(self, value: Any) -> str:
        first, last = value
        return f"tokens {first} to {last}" if first else "no answer"


def _select_passage_column(columns: LabelColumns) -> pl.Series:
    """Return the text that contains the most answers, or the longest of those that tie."""
    return max(
        columns.texts,
        key=lambda text: (round(compute_located_fraction(columns.first, text), 1), text.str.len_chars().sum()),
    )


def _infer_offsets_format(answers: pl.Series) -> str | None:
    if not are_offsets(answers):
        return None
    example = next(cell.strip() for cell in answers if cell.strip())
    return re.sub(r"\d+", "{}", example)


def _get_substring(passage: str, characters: CharacterRange | None) -> str:
    start, end = characters or NO_ANSWER
    return passage[start:end]
