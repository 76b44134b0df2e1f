"""Converts token scores to spans, and fits `DecodingSettings` to a metric."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.metrics.spans import SpanSet
from foldwise.tasks.tokens.documents import decode_instance_ids

MIN_STORED_SCORE = 0.003
TOKEN_THRESHOLDS = (0.005, 0.01, 0.02, 0.035, 0.055, 0.08, 0.12, 0.17, 0.23, 0.3, 0.37, 0.44, 0.51, 0.58, 0.66, 0.75)
# The metric gain that is required to change a setting. `fit_settings` raises `min_gain` above this for few rows.
MIN_SETTING_GAIN = 0.001
NO_THRESHOLD = -1.0
NO_START = 1e6  # a start threshold that no token exceeds
ROW_BEST_FRACTION = 0.8  # `fills_empty_rows` labels the tokens above this fraction of the row's maximum score


def drop_improbable_tokens(scores: Ragged) -> Ragged:
    """Keep the tokens that reach `MIN_STORED_SCORE` and their neighbors, which separate the spans in a blend."""
    rows, is_probable = scores.instances.row_indices, scores.values[:, :-1].sum(axis=1) >= MIN_STORED_SCORE
    is_kept, is_same_row = is_probable.copy(), rows[1:] == rows[:-1]
    is_kept[1:] |= is_probable[:-1] & is_same_row
    is_kept[:-1] |= is_probable[1:] & is_same_row
    lengths = np.bincount(rows[is_kept], minlength=len(scores))
    return Ragged(scores.values[is_kept], Instances.from_lengths(lengths, scores.instances.ids[is_kept]))


class DecodingSettings(NamedTuple):
    token_threshold: float = 0.5
    span_threshold: float = NO_THRESHOLD  # applies to the mean probability of a span's type
    start_threshold: float = 0.5  # applies to the probability that a labelled token starts a new span
    splits_types: bool = False  # split where the most probable type changes; if False, use the highest mean score
    min_token_count: int = 1
    fills_empty_rows: bool = False  # whether a row's most probable tokens are labelled even below the thresholds


# Pairs of a `DecodingSettings` field and its values, which `_ascend` tries in order while the metric improves.
ALTERNATIVES: tuple[tuple[str, tuple[float, ...]], ...] = (
    ("splits_types", (True,)),
    ("start_threshold", (0.3, 0.15, 0.07)),
    ("start_threshold", (0.75,)),
    ("start_threshold", (NO_START,)),
    ("min_token_count", (2, 4, 8)),
    ("fills_empty_rows", (True,)),
)


class SpanDecoder:
    """Decodes `scores`, whose outputs are the probability of each type and then the probability of a span start."""

    def __init__(self, scores: Ragged) -> None:
        self.row_count, self.rows = len(scores), scores.instances.row_indices
        self.starts, self.ends = decode_instance_ids(scores.instances.ids)
        self.type_scores, self.start_scores = scores.values[:, :-1], scores.values[:, -1]
        self.totals = np.minimum(self.type_scores.sum(axis=1), 1)
        row_maxima = scores.instances.broadcast_row_totals(np.maximum, self.totals)
        self.is_row_best = self.totals > np.maximum(ROW_BEST_FRACTION * row_maxima, MIN_STORED_SCORE)

    def decode_spans(self, settings: DecodingSettings) -> SpanSet:
        """Return the runs of consecutive tokens whose total score exceeds `settings.token_threshold`."""
        is_forced = self.is_row_best & bool(settings.fills_empty_rows)
        tokens = np.flatnonzero((self.totals > settings.token_threshold) | is_forced)
        type_scores = self.type_scores[tokens]
        is_first = (np.diff(tokens, prepend=-2) > 1) | (np.diff(self.rows[tokens], prepend=-1) > 0)
        is_first |= self.start_scores[tokens] > settings.start_threshold * self.totals[tokens]
        if settings.splits_types:
            is_first |= np.diff(type_scores.argmax(axis=1), prepend=-1) != 0
        offsets = np.flatnonzero(is_first)
        lengths = np.diff(offsets, append=len(tokens))
        first, last = tokens[offsets], tokens[offsets + lengths - 1]
        means = np.add.reduceat(type_scores, offsets, axis=0) / lengths[:, None]
        spans = SpanSet(self.rows[first], self.starts[first], self.ends[last], means.argmax(axis=1), self.row_count)
        is_kept = (means.max(axis=1) > settings.span_threshold) & (lengths >= settings.min_token_count)
        return spans.select_spans(is_kept | np.logical_or.reduceat(is_forced[tokens], offsets))

    def fit_settings(self, objective: Callable[[SpanSet], float], default: DecodingSettings) -> DecodingSettings:
        """Maximize `objective` by coordinate ascent from `default`. A `token_threshold` of NO_THRESHOLD is kept."""
        evaluate = cache(lambda settings: objective(self.decode_spans(settings)))
        min_gain = max(MIN_SETTING_GAIN, 1.5 / max(self.row_count, len(self.decode_spans(default).rows), 1))
        if default.token_threshold == NO_THRESHOLD:
            return _ascend(evaluate, default, ALTERNATIVES[:4], min_gain)
        best = _fit_token_threshold(evaluate, default)
        if (changed := _ascend(evaluate, best, ALTERNATIVES, min_gain)) != best:
            best = _fit_token_threshold(evaluate, changed)
        index = TOKEN_THRESHOLDS.index(best.token_threshold)
        candidates = [
            best._replace(token_threshold=TOKEN_THRESHOLDS[lower], span_threshold=span_threshold)
            for lower in {index, max(index - 2, 0)}
            for span_threshold in TOKEN_THRESHOLDS[index + 1 : index + 4]
        ]
        candidate = max(candidates, key=evaluate, default=best)
        return candidate if evaluate(candidate) > evaluate(best) + min_gain else best


def _fit_token_threshold(evaluate: Callable[[DecodingSettings], float], settings: DecodingSettings) -> DecodingSettings:
    """Return `settings` with the best of `TOKEN_THRESHOLDS`, after smoothing `evaluate` over adjacent thresholds."""
    candidates = [settings._replace(token_threshold=threshold) for threshold in TOKEN_THRESHOLDS]
    values = np.pad(list(map(evaluate, candidates)), 1, mode="edge")
    return candidates[int(np.convolve(values, [1, 2, 1], mode="valid").argmax())]


def _ascend(
    evaluate: Callable[[DecodingSettings], float],
    settings: DecodingSettings,
    alternatives: tuple[tuple[str, tuple[Any, ...]], ...],
    min_gain: float,
) -> DecodingSettings:
    for name, values in alternatives:
        for value in values:
            if evaluate(candidate := settings._replace(**{name: value})) <= evaluate(settings) + min_gain:
                break
            settings = candidate
    return settings
