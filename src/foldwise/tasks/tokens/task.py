"""Token classification: a tag for each of a passage's given tokens."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.tasks.base import Task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.spans import SpanFScore, SpanSet
from foldwise.tasks.submission_format import SubmissionFormat, check_sample_format
from foldwise.tasks.target import Target
from foldwise.tasks.tokens.base import NamedSpan, TokenTask
from foldwise.tasks.tokens.documents import split_items
from foldwise.tasks.tokens.tag_schemes import (
    OUTSIDE,
    Tag,
    build_tags,
    find_spans,
    has_prefixes,
    infer_scheme,
    infer_tags,
    split_prefixed_tag,
)

SAMPLE_ROW_COUNT = 100
MAX_TAG_COUNT = 300


@dataclass(frozen=True)
class Tokens(TokenTask):
    """Positions are token indices, and `labels` are the types without their prefixes."""

    name: ClassVar[str] = "tokens"
    detector: ClassVar[str | None] = "foldwise.data.detection.tokens"
    item_table: ClassVar[str | None] = "foldwise.data.items.tokens:TokenTable"
    is_pretokenized: ClassVar[bool] = True

    tags: tuple[tuple[str, Tag], ...] = ()  # each tag of the training file, with its prefix and type
    scheme: str = ""  # see `infer_scheme`
    majority_tag: str = ""  # the tag of a token without scores, if `tags` has no `OUTSIDE`
    style: str = " "  # the format of the training cells, as a key of `LIST_FORMATTERS`

    @cached_property
    def _parsed_tags(self) -> dict[str, Tag]:
        return dict(self.tags)

    @cached_property
    def _formatted_tags(self) -> dict[Tag, str]:
        return {parsed: tag for tag, parsed in self.tags}

    @property
    def labels_every_token(self) -> bool:
        return OUTSIDE not in self._formatted_tags

    @property
    def splits_types(self) -> bool:
        return not self.scheme

    @classmethod
    def supports_metric(cls, metric: Metric) -> bool:
        return metric.name == "accuracy" or super().supports_metric(metric)

    @classmethod
    def select_labelled_rows(cls, columns: LabelColumns, joiner: str | None) -> LabelColumns:
        return columns.select_rows(np.flatnonzero(columns.first.str.contains(r"""[^\s\[\],"']""").to_numpy()))

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        rows, passages = list(map(split_items, columns.first)), find_token_column(columns.first, columns.texts)
        if len(columns.cells) > 1 or not rows or (columns.texts and passages is None):
            raise UsageError(
                f"{columns.source}: a tokens task needs one target column with a tag for each token of a text column, "
                f"and the lengths in {columns.first.name!r} match none of {[text.name for text in columns.texts]}."
            )
        tags = infer_tags(rows, columns.classes)
        labels = tuple(dict.fromkeys(name for _, name in tags.values() if name))
        columns.check_class_count(len(labels))
        if not labels:
            raise UsageError(f"{columns.source}: no token in {columns.first.name!r} has a label.")
        passage = "" if passages is None else passages.name
        ((majority_tag, _),) = Counter(chain.from_iterable(rows)).most_common(1)
        scheme, style = infer_scheme(rows, tags), _detect_style(columns.first) or " "
        return cls(labels, passage, tuple(tags.items()), scheme, majority_tag, style)

    def parse_tag(self, tag: str) -> Tag:
        return self._parsed_tags.get(tag) or (self.scheme and split_prefixed_tag(tag)) or ("", tag)

    def parse_spans(self, columns: LabelColumns) -> list[list[NamedSpan]]:
        rows = list(map(split_items, columns.first))
        if (passages := self.find_passages(columns)) is not None:
            differs = [len(row) != len(split_items(cell)) for row, cell in zip(rows, passages, strict=True)]
            columns.reject_cells(columns.first, pl.Series(differs), f"is not one tag per token of {self.passage!r}")
        return [find_spans(list(map(self.parse_tag, row))) for row in rows]

    def count_positions(self, columns: LabelColumns) -> list[int]:
        return [len(split_items(cell)) for cell in columns.first]

    @property
    def position_labels(self) -> tuple[str, ...]:
        return tuple(self._parsed_tags)

    def convert_position_scores(self, scores: Array) -> Array:
        prefixes, names = np.array(list(self._parsed_tags.values())).T
        outputs = super().convert_position_scores(scores @ (names[:, None] == np.array(self.labels)))
        start_scores = scores @ np.isin(prefixes, ("B", "S", "U"))
        outputs[:, -1] = start_scores if self.scheme[:1] == "B" else np.maximum(start_scores, outputs[:, -1])
        return outputs

    def list_row_labels(self, target: Target, values: Mapping[str, Any]) -> list[list[Any]]:
        assert target.texts is not None
        rows = map(self.format_tags, super().list_row_labels(target, {}), map(int, target.texts[:, 1]))
        return [[values.get(tag, tag) for tag in tags] for tags in rows]

    def split_by_tag(self, spans: SpanSet) -> SpanSet:
        """Split `spans` by prefix, so that `B-PER` and `I-PER` are different types."""
        if not self.scheme:
            return spans
        first, middle, last, only = map(self.scheme.index, self.scheme)
        starts, ends, types = spans.starts, spans.ends, len(self.scheme) * spans.types
        parts = SpanSet(
            np.tile(spans.rows, 3),
            np.concatenate([starts, starts + 1, np.maximum(ends - 1, starts + 1)]),
            np.concatenate([starts + 1, ends - 1, ends]),
            np.concatenate([types + np.where(ends - starts == 1, only, first), types + middle, types + last]),
            spans.row_count,
        )
        return parts.select_spans(parts.starts < parts.ends)

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        """If `labels_every_token`, an empty row of `y_pred` is scored as `majority_tag`, as in the submission."""
        if self.labels_every_token and self.majority_tag and target.texts is not None:
            index = self.labels.index(self.parse_tag(self.majority_tag)[1])
            y_pred = np.where(y_pred == "", "0 " + target.texts[:, 1] + f" {index}", y_pred)
        return super().compute_metric(metric, target, y_pred)

    def build_scorer(self, metric: Metric, target: Target) -> Callable[[SpanSet], float]:
        if metric.name != "accuracy" or metric.tasks is None:
            return super().build_scorer(metric, target)
        assert target.texts is not None
        y_true, token_count = SpanSet.from_strings(target.texts[:, -1]), target.texts[:, 1].astype(int).sum()

        def count_matches(y_pred: SpanSet, convert: Callable[[SpanSet], SpanSet]) -> Array:
            return np.asarray(SpanFScore("position").count_matches(convert(y_true), convert(y_pred), False).sum(axis=1))

        def compute_accuracy(y_pred: SpanSet) -> float:
            both, true, predicted = count_matches(y_pred, lambda spans: replace(spans, types=0 * spans.types))
            error_count = true + predicted - both - count_matches(y_pred, self.split_by_tag)[0]
            return float(1 - error_count / max(token_count, 1))

        return compute_accuracy

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if len(sample.cells) != 1:
            raise UsageError(f"{sample.source} has {len(sample.cells)} columns for predictions, and tags fill one.")
        tags = {tag.casefold() for tag in self._parsed_tags} | {"o", "0"}
        check_sample_format(sample, lambda cell: set(split_items(cell.casefold())[:1]) <= tags, "a tag per token")
        return SubmissionFormat([sample.first.name], None, [], _detect_style(sample.first) or self.style)

    def format_tags(self, spans: Sequence[NamedSpan], token_count: int) -> list[str]:
        """Return a tag per token, in the training file's format."""
        # If `tags` lacks a (prefix, type), such as `I-` for a single-token type, the tag is derived from `by_type`.
        by_type = {name: tag for tag, (_, name) in self.tags}
        outside = self._formatted_tags.get(OUTSIDE) or self.majority_tag or "O"
        return [
            self._formatted_tags.get((prefix, name))
            or (_replace_prefix(by_type.get(name, name), prefix) if name else outside)
            for prefix, name in build_tags(spans, token_count, self.scheme)
        ]

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        rows = zip(self.name_spans(SpanSet.from_strings(y_pred)), texts[0], strict=True)
        tag_lists = (self.format_tags(spans, len(split_items(cell))) for spans, cell in rows)
        format_list = LIST_FORMATTERS[submission_format.separator or self.style]
        return {submission_format.columns[0]: list(map(format_list, tag_lists))}


LIST_FORMATTERS: dict[str, Callable[[list[str]], str]] = {
    " ": " ".join,
    '"': lambda tags: json.dumps(tags, ensure_ascii=False),
    "'": repr,
    "[": lambda tags: f"[{', '.join(tags)}]",
}


def _detect_style(cells: pl.Series) -> str | None:
    """Return the key in `LIST_FORMATTERS`, or None if no cell has several tags."""
    cell = next((cell.strip() for cell in cells.head(SAMPLE_ROW_COUNT) if len(split_items(cell)) > 1), None)
    if cell is None:
        return None
    return next((quote for quote in "\"'" if quote in cell[:3]), "[") if cell[0] == "[" else " "


def _replace_prefix(tag: str, prefix: str) -> str:
    if not (prefix and split_prefixed_tag(tag)):
        return tag
    return (prefix if tag[0].isupper() else prefix.lower()) + tag[1:]


def find_token_column(tags: pl.Series, candidates: Sequence[pl.Series]) -> pl.Series | None:
    """Return the candidate with the largest vocabulary among those whose cells mostly have a token per tag."""
    lengths = np.array([len(split_items(cell)) for cell in tags.head(SAMPLE_ROW_COUNT)])
    best, best_size = None, 0
    for column in candidates:
        rows = [split_items(cell) for cell in column.head(SAMPLE_ROW_COUNT)]
        is_parallel = (lengths == np.array(list(map(len, rows))))[lengths > 0]
        size = len({token for row in rows for token in row if not token[-1:].isdigit()})
        if is_parallel.sum() > 0.8 * len(is_parallel) and size > best_size:
            best, best_size = column, size
    return best


def are_tag_lists(cells: pl.Series, texts: Sequence[pl.Series]) -> bool:
    """Return whether `cells` hold a tag per token of one of `texts`, from at most `MAX_TAG_COUNT` tags."""
    rows = [split_items(cell) for cell in cells.head(SAMPLE_ROW_COUNT)]
    tags = {tag for row in rows for tag in row}
    if sum(map(len, rows)) < 2 * len(rows) or not 1 < len(tags) <= MAX_TAG_COUNT:
        return False
    if has_prefixes(tags) and "O" in tags:
        return True
    if len(set(map(len, rows))) == 1 or (tokens := find_token_column(cells, texts)) is None:
        return False
    return len({token for cell in tokens.head(SAMPLE_ROW_COUNT) for token in split_items(cell)}) >= 2 * len(tags)
