"""The report's tables and examples for `TokenTask`."""

from functools import cached_property

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Scores
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.spans import SpanFScore, SpanSet
from foldwise.tasks.reporting import MAX_DISPLAYED_LABEL_COUNT, Distribution, Evaluation, Reporter, SummaryTable
from foldwise.tasks.tokens.documents import parse_document

CONTEXT_CHARACTER_COUNT = 30
MAX_SPAN_CHARACTER_COUNT = 120
MAX_DISPLAYED_SPAN_COUNT = 5


class TokenReporter(Reporter):
    @property
    def _texts(self) -> Array:
        assert self.target.texts is not None
        return self.target.texts

    @cached_property
    def _true_spans(self) -> SpanSet:
        return SpanSet.from_strings(self._texts[:, -1])

    def summarize_labels(self) -> Distribution:
        labels = self.target.task.labels
        counts = np.bincount(self._true_spans.types, minlength=len(labels))
        shown = np.sort(np.argsort(-counts)[:MAX_DISPLAYED_LABEL_COUNT])
        return Distribution("Span counts", [labels[index] for index in shown], counts[shown])

    def build_row_masks(self, max_count: int) -> dict[str, Array]:
        has_span = self.target.values != ""
        masks = {"rows with spans": has_span, "rows without spans": ~has_span}
        return {name: mask for name, mask in masks.items() if mask.any()}

    def decode_values(self, metric: Metric, scores: Scores, y_pred: Array) -> Array:
        return y_pred

    def compute_errors(self, evaluation: Evaluation) -> Array:
        """Return each row's count of false negative and false positive positions."""
        y_pred = SpanSet.from_strings(evaluation.y_pred)
        matched, true, predicted = SpanFScore("position").count_matches(self._true_spans, y_pred, by_row=True)
        return np.asarray(true + predicted - 2 * matched)

    def format_label(self, row: int) -> str:
        return self._highlight_spans(row, self._texts[:, -1])

    def format_prediction(self, evaluation: Evaluation, row: int) -> str:
        return self._highlight_spans(row, evaluation.y_pred)

    def _highlight_spans(self, row: int, strings: Array) -> str:
        task, (spans,) = self.target.task, SpanSet.from_strings(strings[[row]]).to_lists()
        text, ranges, _ = parse_document(self._texts[row, 0], task.is_pretokenized)
        if task.is_pretokenized:
            spans = [(ranges[a, 0], ranges[b - 1, 1], index) for a, b, index in spans if b <= len(ranges)]
        excerpts = []
        for start, end, index in spans[:MAX_DISPLAYED_SPAN_COUNT]:
            label = f"{task.labels[index]}: " if len(task.labels) > 1 else ""
            before, after = text[:start][-CONTEXT_CHARACTER_COUNT:], text[end:][:CONTEXT_CHARACTER_COUNT]
            excerpts.append(f"{before}\u27e6{label}{text[start:end][:MAX_SPAN_CHARACTER_COUNT]}\u27e7{after}")
        if len(spans) > len(excerpts):
            excerpts.append(f"and {len(spans) - len(excerpts)} more")
        return " \u2026 ".join(excerpts) or "no span"

    def build_tables(self, evaluation: Evaluation) -> list[SummaryTable]:
        task, function = self.target.task, evaluation.metric.function
        f_score = SpanFScore(function.unit if isinstance(function, SpanFScore) else "position")
        counts = f_score.count_matches(self._true_spans, SpanSet.from_strings(evaluation.y_pred), by_row=False)
        rows = [
            [label, matched / max(predicted, 1), matched / max(true, 1), score, f"{true:,.0f}"]
            for label, (matched, true, predicted), score in zip(
                task.labels, counts.T.tolist(), f_score.score_counts(counts).tolist(), strict=False
            )
            if true or predicted
        ]
        unit = "spans" if f_score.unit == "entity" else "tokens" if task.is_pretokenized else "characters"
        return [SummaryTable("Score by label", ["label", "precision", "recall", "F1", unit], rows)]
