"""The base class of `Tokens` and `MultiSpans`. Both predict typed spans, which are decoded from token scores."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.errors import UsageError
from foldwise.core.ragged import ID_BIT_COUNT, Instances, Ragged
from foldwise.tasks.base import Task
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.instances import InstanceTask
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.catalogue import F_SCORE_NAME
from foldwise.tasks.metrics.confusion import ConfusionMetric
from foldwise.tasks.metrics.spans import (
    POSITION_BIT_COUNT,
    SpanFScore,
    SpanSet,
    format_integer_rows,
    parse_integer_rows,
)
from foldwise.tasks.reporting import Reporter
from foldwise.tasks.target import Target
from foldwise.tasks.tokens.decoding import NO_THRESHOLD, DecodingSettings, SpanDecoder, drop_improbable_tokens
from foldwise.tasks.tokens.documents import decode_instance_ids, parse_document
from foldwise.tasks.tokens.external import PositionFormat
from foldwise.tasks.tokens.reporting import TokenReporter
from foldwise.tasks.tokens.span_cells import find_parent_column

NamedSpan = tuple[int, int, str]  # the start, the exclusive end, and the type's name


@dataclass(frozen=True)
class TokenTask(InstanceTask):
    """The instances are the tokens of `passage`. There is an output per type in `labels`, and one for span starts.

    Each entry of `values` is a string of (instance id, output) pairs. `y_pred` holds `SpanSet.to_strings`.
    `Target.texts` holds the passage, the position count, and the exact true spans, which may split a token.
    """

    family: ClassVar[str] = "tokens"
    portfolio: ClassVar[str] = "tokens"
    reporter: ClassVar[type[Reporter]] = TokenReporter
    normalizes_over_row: ClassVar[bool] = False
    prior_instance_count: ClassVar[int] = 0  # in a blend, token ids from other rows would split a row's spans

    passage: str = ""  # the name of the text field that the spans refer to

    @property
    def source_fields(self) -> tuple[str, ...]:
        return (self.passage,) if self.passage else ()

    @property
    def external_format(self) -> PositionFormat:
        return PositionFormat(self)

    @property
    def labels_every_token(self) -> bool:
        return False

    @property
    def splits_types(self) -> bool:
        """The default of `DecodingSettings.splits_types`."""
        return False

    @classmethod
    def supports_metric(cls, metric: Metric) -> bool:
        return metric.supports_task(cls.name) or find_f_score(metric) is not None

    @classmethod
    def build_placeholder(cls, text_field: str) -> Task:
        return cls(("span",), text_field)

    @abstractmethod
    def parse_spans(self, columns: LabelColumns) -> list[list[NamedSpan]]:
        """Return each row's spans. Raises `UsageError` for a cell that is malformed or exceeds its passage."""

    def count_positions(self, columns: LabelColumns) -> list[int]:
        """Return each row's token count for `accuracy`, or zeros if the positions are characters."""
        return [0] * len(columns.first)

    def find_passages(self, columns: LabelColumns) -> pl.Series | None:
        return next((text for text in columns.texts if text.name == self.passage), None)

    def add_unseen_labels(self, columns: LabelColumns) -> Any:
        names = {name for spans in self.parse_spans(columns) for _, _, name in spans}
        return replace(self, labels=(*self.labels, *sorted(names - set(self.labels))))

    def read_spans(self, columns: LabelColumns) -> SpanSet:
        rows, indices = self.parse_spans(columns), {name: index for index, name in enumerate(self.labels)}
        if unknown := {name for spans in rows for _, _, name in spans} - indices.keys():
            raise UsageError(f"{columns.source}: the label {min(unknown)!r} is not in the training rows.")
        return SpanSet.from_lists([[(start, end, indices[name]) for start, end, name in spans] for spans in rows])

    def read_target(self, columns: LabelColumns) -> Target:
        spans, passages = self.read_spans(columns), self.find_passages(columns)
        texts = [""] * spans.row_count if passages is None else passages.to_list()
        counts = list(map(str, self.count_positions(columns)))
        target = Target.from_values(self, self._align_with_tokens(spans, texts))
        return replace(target, texts=np.array([texts, counts, spans.to_strings()], dtype=object).T)

    def _align_with_tokens(self, spans: SpanSet, passages: list[str]) -> Array:
        """Return `Target.values`. A span labels each token that is at least half covered, or else all overlaps."""
        numbers: dict[str, int] = {}
        origins = np.array([numbers.setdefault(passages[row], len(numbers)) for row in spans.rows], dtype=np.int64)
        documents = [parse_document(passage, self.is_pretokenized) for passage in numbers or [""]]
        # Shift each document's `positions` to a disjoint range, so that one `searchsorted` covers all `documents`.
        starts, ends = np.vstack([d.positions + (index << POSITION_BIT_COUNT) for index, d in enumerate(documents)]).T
        span_starts, span_ends = (origins << POSITION_BIT_COUNT | offsets for offsets in (spans.starts, spans.ends))
        firsts = np.searchsorted(ends, span_starts, side="right")
        counts = np.searchsorted(starts, span_ends) - firsts
        tokens, owners = concatenate_ranges(firsts, counts), np.repeat(np.arange(len(counts)), counts)
        overlaps = np.minimum(ends[tokens], span_ends[owners]) - np.maximum(starts[tokens], span_starts[owners])
        is_inside = 2 * overlaps >= (ends - starts)[tokens]
        is_inside |= ~np.isin(owners, owners[is_inside])
        ids, owners = np.concatenate([d.instance_ids for d in documents])[tokens[is_inside]], owners[is_inside]
        table = np.column_stack([spans.rows[owners], ids, spans.types[owners]])
        start_table = table[np.diff(owners, prepend=-1) > 0]
        start_table[:, 2] = len(self.labels)
        table = np.vstack([table, start_table])
        table = table[np.argsort(table[:, 0], kind="stable")]
        return format_integer_rows(table[:, 1:], table[:, 0], spans.row_count)

    def compute_strata(self, values: Array) -> Array:
        """Return 1 + the index of each row's rarest span type, or 0 for a row without spans."""
        entries, rows = parse_integer_rows(values, 2)
        outputs, strata = entries[:, 1], np.zeros(len(values), dtype=np.int64)
        for index in np.argsort(-np.bincount(outputs, minlength=self.output_count)[:-1], kind="stable"):
            strata[rows[outputs == index]] = index + 1
        return strata

    @property
    def output_names(self) -> tuple[str, ...]:
        return (*self.labels, "(start)")

    def estimate_scores_per_row(self, words_per_row: float) -> int:
        """The estimate assumes that `prune_scores` keeps about one token in eight."""
        return self.output_count * int(words_per_row / 8 + 2)

    def encode_scores(self, values: Array) -> Ragged:
        entries, rows = parse_integer_rows(values, 2)
        keys, indices = np.unique(rows << ID_BIT_COUNT | entries[:, 0], return_inverse=True)
        scores = np.zeros((len(keys), self.output_count), dtype=np.float32)
        scores[indices, entries[:, 1]] = 1
        return Ragged(scores, Instances.from_keys(keys, len(values)))

    def crop_target(self, target: Target, instances: Instances) -> Target:
        """Keep the labels of `instances`, and the spans whose first token is in `instances`."""
        assert target.texts is not None
        entries, rows = parse_integer_rows(target.values, 2)
        is_kept = np.isin(rows << ID_BIT_COUNT | entries[:, 0], instances.keys)
        spans, (starts, _) = SpanSet.from_strings(target.texts[:, -1]), decode_instance_ids(instances.ids)
        starts_here = np.isin(spans.rows << ID_BIT_COUNT | spans.starts, instances.row_indices << ID_BIT_COUNT | starts)
        texts = np.column_stack([target.texts[:, :-1], spans.select_spans(starts_here).to_strings()])
        return replace(target, values=format_integer_rows(entries[is_kept], rows[is_kept], len(target)), texts=texts)

    def prune_scores(self, scores: Ragged) -> Ragged:
        """Apply `drop_improbable_tokens`, which reduces the cost of storing and blending `scores`."""
        return scores if self.labels_every_token else drop_improbable_tokens(scores)

    @property
    def position_labels(self) -> tuple[str, ...]:
        """The labels for which a custom model returns a probability per token or character."""
        return self.labels

    def convert_position_scores(self, scores: Array) -> Array:
        """Convert one row's `scores` of `position_labels` to outputs. The start output is the increase in `scores`."""
        return np.column_stack([scores, np.diff(scores, axis=0, prepend=0).clip(0).sum(axis=1).clip(0, 1)])

    def list_row_labels(self, target: Target, values: Mapping[str, Any]) -> list[list[Any]]:
        """Return each row's labels for a custom model. `values` maps `position_labels` to strings or numbers."""
        assert target.texts is not None
        rows = self.name_spans(SpanSet.from_strings(target.texts[:, -1]))
        return [[(start, end, values.get(name, name)) for start, end, name in spans] for spans in rows]

    def supports_majority_vote(self, metric: Metric) -> bool:
        return False

    @property
    def default_rule(self) -> DecisionRule:
        threshold = NO_THRESHOLD if self.labels_every_token else 0.5
        return DecisionRule("span_thresholds", tuple(DecodingSettings(threshold, splits_types=self.splits_types)))

    def fit_decision_rule(self, metric: Metric, target: Target, scores: Ragged) -> DecisionRule:
        score_spans, default = self.build_scorer(metric.bind_columns(target.columns), target), self.default_rule
        settings = SpanDecoder(scores).fit_settings(
            lambda spans: metric.sign * score_spans(spans), DecodingSettings._make(default.parameters)
        )
        return replace(default, parameters=tuple(settings))

    def decode_scores(self, rule: DecisionRule, scores: Ragged) -> Array:
        return SpanDecoder(scores).decode_spans(DecodingSettings._make(rule.parameters)).to_strings()

    def compute_metric(self, metric: Metric, target: Target, y_pred: Array) -> float:
        return self.build_scorer(metric, target)(SpanSet.from_strings(y_pred))

    def build_scorer(self, metric: Metric, target: Target) -> Callable[[SpanSet], float]:
        """Return `metric` as a function of the predicted spans. A custom metric receives `NamedSpan` lists."""
        assert target.texts is not None
        y_true = SpanSet.from_strings(target.texts[:, -1])
        if (f_score := find_f_score(metric)) is None:
            true_spans = self.name_spans(y_true)
            return lambda y_pred: float(metric.function(true_spans, self.name_spans(y_pred)))
        if f_score.unit == "entity":
            return partial(f_score, y_true)
        true_positions = self.split_by_tag(y_true)
        return lambda y_pred: f_score(true_positions, self.split_by_tag(y_pred))

    def split_by_tag(self, spans: SpanSet) -> SpanSet:
        """Split `spans` into one type per tag, for metrics over positions. The default returns `spans` unchanged."""
        return spans

    def name_spans(self, spans: SpanSet) -> list[list[NamedSpan]]:
        return [[(start, end, self.labels[index]) for start, end, index in row] for row in spans.to_lists()]

    def get_default_columns(self, metric: Metric, targets: list[str]) -> list[str]:
        return targets if len(targets) == 1 else [find_parent_column(targets) or "spans"]

    def parse_predictions(self, metric: Metric, submission: LabelColumns) -> Array:
        return self.read_spans(submission).to_strings()

    def format_value(self, value: Any) -> str:
        return "the same spans" if value else "no span"


def find_f_score(metric: Metric) -> SpanFScore | None:
    """Return the `SpanFScore` of `metric`, or None. Classification F-scores, such as `f5`, count positions."""
    if isinstance(metric.function, SpanFScore):
        return metric.function
    if isinstance(metric.function, ConfusionMetric) and (match := F_SCORE_NAME.fullmatch(metric.name.replace("_", ""))):
        return SpanFScore("position", match[2] or "micro", metric.beta)
    return None
