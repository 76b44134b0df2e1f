"""The span task's part of the report."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import stack_scores
from foldwise.tasks.reporting import Distribution, Evaluation, Reporter
from foldwise.tasks.spans.offsets import find_character_range

CONTEXT_CHARACTER_COUNT = 80
MAX_SHORT_TOKEN_COUNT = 3


class SpanReporter(Reporter):
    def summarize_labels(self) -> Distribution:
        values = self.target.values
        counts = np.bincount(np.where(values[:, 0], 1 + np.ptp(values, axis=1), 0))
        return Distribution("Answer lengths", range(len(counts)), counts, "tokens")

    def build_row_masks(self, max_count: int) -> dict[str, Array]:
        is_short = np.ptp(self.target.values, axis=1) < MAX_SHORT_TOKEN_COUNT
        return {"short answers": is_short, "long answers": ~is_short}

    def compute_errors(self, evaluation: Evaluation) -> Array:
        """The highest probability of a wrong boundary, for the spans that do not overlap the answer."""
        (y_true, scores), instances = stack_scores([self.target.to_scores(), evaluation.scores])
        assert instances is not None
        (first, last), (start, end) = self.target.values.T, evaluation.y_pred.T
        confidence = instances.compute_row_maxima((scores * (1 - y_true)).max(axis=1))
        return np.where((end < first) | (start > last), confidence, 0)

    def format_label(self, row: int) -> str:
        return self._highlight_span(row, self.target.values[row])

    def format_prediction(self, evaluation: Evaluation, row: int) -> str:
        return self._highlight_span(row, evaluation.y_pred[row])

    def _highlight_span(self, row: int, span: Array) -> str:
        passage = "" if self.target.texts is None else str(self.target.texts[row, 0])
        start, end = find_character_range(passage, *span)
        before, after = passage[:start][-CONTEXT_CHARACTER_COUNT:], passage[end:][:CONTEXT_CHARACTER_COUNT]
        return f"{before}\u27e6{passage[start:end]}\u27e7{after}"
