"""Multiple spans: zero or more character ranges of a passage, each with an optional type."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import to_list
from foldwise.core.errors import UsageError
from foldwise.tasks.base import Task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.spans import MAX_POSITION, SpanSet
from foldwise.tasks.spans.offsets import are_offsets
from foldwise.tasks.submission_format import SubmissionFormat, check_sample_format
from foldwise.tasks.target import Target
from foldwise.tasks.tokens.base import NamedSpan, TokenTask
from foldwise.tasks.tokens.documents import find_word_ranges
from foldwise.tasks.tokens.file_offsets import OffsetConvention, detect_offset_convention
from foldwise.tasks.tokens.span_cells import (
    END,
    SAMPLE_ROW_COUNT,
    START,
    TYPE,
    CellStyle,
    build_object_template,
    detect_cell_style,
    find_parent_column,
    find_runs,
    get_filled_cells,
    parse_indices,
    parse_pairs,
)
from foldwise.tasks.tokens.tag_schemes import UNTYPED

MIN_EVIDENCE_COUNT = 20
MAX_OVERRUN = 5  # the maximum of `end - len(passage)`; the passage's trailing whitespace may have been stripped


@dataclass(frozen=True)
class MultiSpans(TokenTask):
    """Positions are character offsets. The target is one column of spans, or columns of starts, ends and types."""

    name: ClassVar[str] = "multispans"
    detector: ClassVar[str | None] = "foldwise.data.detection.multi_spans"
    item_table: ClassVar[str | None] = "foldwise.data.items.spans:SpanTable"

    style: tuple[str, ...] = CellStyle()  # the `CellStyle` of the training cells
    indexes_words: bool = False  # whether a list of indices counts whitespace-separated words, and not characters
    offset_flags: tuple[bool, ...] = OffsetConvention()  # the fields of `offset_convention`

    @property
    def offset_convention(self) -> OffsetConvention:
        return OffsetConvention(*self.offset_flags)

    @classmethod
    def select_labelled_rows(cls, columns: LabelColumns, joiner: str | None) -> LabelColumns:
        """Keep all rows of `columns`: an empty cell means no spans, not a missing label."""
        return columns

    @classmethod
    def from_training_labels(cls, columns: LabelColumns, metric: Metric | None) -> Task:
        if len(columns.cells) == 1:
            style = detect_cell_style(columns.first) or CellStyle()
        elif find_parent_column(columns.names):
            style = CellStyle("[", build_object_template(name.rpartition(".")[2] for name in columns.names), ", ", "]")
        else:
            item = f'[{START}, {END}, "{TYPE}"]' if columns.cells[2:] else f"[{START}, {END}]"
            style = CellStyle("[", item, ", ", "]")
        passages = max(columns.texts, key=lambda text: text.str.len_chars().sum(), default=None)
        if passages is None:
            task = cls((), "", style)
        else:
            task = cls((), passages.name, style, not style.item and _are_word_indices(columns.first, passages))
            rows = list(zip(passages, task._parse_file_spans(columns), strict=True))
            task = replace(task, offset_flags=detect_offset_convention(rows, are_pairs=bool(style.item)))
        task = task.add_unseen_labels(columns)
        if not task.labels:
            raise UsageError(f"{columns.source}: no row has a span in {columns.first.name!r}.")
        columns.check_class_count(len(task.labels))
        return task

    def _detect_style(self, cells: pl.Series) -> CellStyle:
        return detect_cell_style(cells, CellStyle(*self.style)) or CellStyle(*self.style)

    def parse_spans(self, columns: LabelColumns) -> list[list[NamedSpan]]:
        passages = self.find_passages(columns)
        texts = passages if passages is not None else [""] * len(columns.first)
        rows = map(self.offset_convention.convert_from_file, texts, self._parse_file_spans(columns))
        return [[span for span in spans if span[0] < span[1]] for spans in rows]

    def _parse_file_spans(self, columns: LabelColumns) -> list[Sequence[NamedSpan]]:
        """Return each row's spans, with offsets that follow `offset_convention`."""
        passages = self.find_passages(columns)
        parsed: list[Sequence[NamedSpan] | None]
        if len(columns.cells) > 1:
            parsed = [_parse_parallel_cells(cells) for cells in zip(*columns.cells, strict=True)]
        elif self._detect_style(columns.first).item:
            parsed = list(map(parse_pairs, columns.first))
        elif passages is None and self.indexes_words:
            raise UsageError(f"Word indices refer to {self.passage!r}. Specify the data directory with --data.")
        else:
            texts = passages if passages is not None else [""] * len(columns.first)
            parsed = list(map(self._parse_index_list, columns.first, texts))
        is_malformed = pl.Series([spans is None or any(start > end for start, end, _ in spans) for spans in parsed])
        columns.reject_cells(columns.first, is_malformed, "is not a list of spans, such as `0 5;12 20`")
        rows = [spans or () for spans in parsed]
        is_outside = pl.Series([any(end >= MAX_POSITION for _, end, _ in spans) for spans in rows], dtype=pl.Boolean)
        columns.reject_cells(columns.first, is_outside, f"has an offset above {MAX_POSITION - 1:,}")
        return rows

    def read_target(self, columns: LabelColumns) -> Target:
        target = super().read_target(columns)
        if (passages := self.find_passages(columns)) is not None and target.texts is not None:
            spans = SpanSet.from_strings(target.texts[:, -1])
            overruns = spans.rows[spans.ends > passages.str.len_chars().to_numpy()[spans.rows] + MAX_OVERRUN]
            is_outside = pl.Series(np.isin(np.arange(len(passages)), overruns))
            columns.reject_cells(columns.first, is_outside, f"ends after the text in {self.passage!r}")
        return target

    def _parse_index_list(self, cell: str, passage: str) -> list[NamedSpan] | None:
        if (indices := parse_indices(cell)) is None:
            return None
        runs = find_runs(indices)
        if self.indexes_words and runs:
            words = find_word_ranges(passage)
            if runs[-1][1] > len(words):
                return None
            runs = [(words[start][0], words[end - 1][1]) for start, end in runs]
        return [(start, end - self.offset_convention.has_inclusive_ends, UNTYPED) for start, end in runs]

    def infer_submission_format(self, metric: Metric, sample: LabelColumns) -> SubmissionFormat:
        if len(sample.cells) != 1:
            raise UsageError(f"{sample.source} has {len(sample.cells)} columns for predictions, and spans fill one.")
        check_sample_format(sample, lambda cell: bool(parse_pairs(cell)) or parse_indices(cell) is not None, "spans")
        style = self._detect_style(sample.first)
        if len(self.labels) > 1 and TYPE not in style.item:
            raise UsageError(f"{sample.source}: the spans in {sample.first.name!r} have no types, unlike in training.")
        return SubmissionFormat([sample.first.name], None, [], json.dumps(style))

    def format_predictions(
        self, submission_format: SubmissionFormat, y_pred: Array, texts: Sequence[pl.Series] = ()
    ) -> dict[str, Any]:
        style = CellStyle(*(json.loads(submission_format.separator) if submission_format.separator else self.style))
        cells, shift = [], self.offset_convention.has_inclusive_ends
        for spans, passage in zip(self.name_spans(SpanSet.from_strings(y_pred)), texts[0], strict=True):
            offsets = self.offset_convention.convert_to_file(passage, spans)
            if style.item:
                items = [style.format_span(*span) for span in offsets]
            elif self.indexes_words:
                items = list(map(str, find_word_indices(passage, spans)))
            else:
                items = [str(index) for start, end, _ in offsets for index in range(start, end + shift)]
            cells.append(style.format_items(items))
        return {submission_format.columns[0]: cells}


def find_word_indices(passage: str, spans: Sequence[NamedSpan]) -> list[int]:
    """Return the indices of the whitespace-separated words that overlap one of `spans`."""
    words = enumerate(find_word_ranges(passage))
    return [index for index, (first, last) in words if any(start < last and first < end for start, end, _ in spans)]


def _parse_parallel_cells(cells: Sequence[str]) -> list[NamedSpan] | None:
    """Parse the starts, the ends and optionally the types of a row. Each cell is a list, or one value."""
    starts, ends, *types = ((to_list(cell) or []) if cell[:1] == "[" else [cell] * bool(cell) for cell in cells)
    if not any((*starts, *ends)):
        return []
    names = types[0] if types else [UNTYPED] * len(starts)
    names = names * len(starts) if len(names) == 1 else names
    are_integers = all(re.fullmatch(r"\s*\d+(\.0*)?\s*", offset) for offset in (*starts, *ends))
    if not (are_integers and len(starts) == len(ends) == len(names)):
        return None
    return [(int(float(start)), int(float(end)), name) for start, end, name in zip(starts, ends, names, strict=True)]


def _are_word_indices(cells: pl.Series, passages: pl.Series) -> bool:
    """Return whether every index in `cells` is below its passage's word count, which character offsets would exceed."""
    rows = zip(cells.head(SAMPLE_ROW_COUNT), passages.head(SAMPLE_ROW_COUNT), strict=True)
    return all(max(parse_indices(cell) or [-1]) < len(passage.split()) for cell, passage in rows)


def are_span_lists(cells: pl.Series, texts: Sequence[pl.Series], metric: Metric | None) -> bool:
    """Return whether `cells` list spans of one of `texts`. Single spans count only if `metric` is supported."""
    if (style := detect_cell_style(cells)) is None:
        return False
    if metric and metric.tasks and metric.supports_task(MultiSpans.name):
        return True
    filled = get_filled_cells(cells)
    if len({number for cell in filled for number in re.findall(r"\d+", cell)}) < MIN_EVIDENCE_COUNT:
        return False
    if style.item:
        is_flat = all(parse_indices(cell) is not None for cell in filled)  # such as the label ids `2,5,17,27`
        if is_flat or (are_offsets(cells) and not (metric and MultiSpans.supports_metric(metric))):
            return False
    elif sum(len(parse_indices(cell) or ()) for cell in filled) < 2.2 * len(filled):
        return False
    ends = cells.head(SAMPLE_ROW_COUNT).str.extract_all(r"\b\d{1,7}\b").cast(pl.List(pl.Int64), strict=False).list.max()
    fits = ((ends <= text.head(SAMPLE_ROW_COUNT).str.len_chars() * 1.1 + MAX_OVERRUN).drop_nulls() for text in texts)
    return any(is_within.sum() > 0.9 * len(is_within) for is_within in fits)
