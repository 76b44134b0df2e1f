"""An option's style, and its lexical overlap with the prompt and with the other options of its row."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.options import Layout, OptionLayout
from foldwise.features.sparse.ngrams import hash_ngrams
from foldwise.features.tabular.count_tables import build_count_table, hash_strings, look_up_counts
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens
from foldwise.tasks.choice.task import OPTION_FIELD, TURN_SEPARATOR

OPTION_TOKENS = Tokens(texts=(OPTION_FIELD,))
COUNTED_STRINGS = ("\n", "\n\n", ",", ".", "?", "!", ":", "(", '"', "**", "```", "#", "\n-", TURN_SEPARATOR)
COUNTED_PATTERNS = (r"\p{Lu}", "[0-9]", r"[^\x00-\x7f]", r"[.!?]\s*$", r"\w\s*$")  # in an option's last characters
PATTERN_CHARACTER_COUNT = 300
STEM_LENGTH = 4
MAX_OPTION_TOKEN_COUNT, MAX_CONTEXT_TOKEN_COUNT = 40, 600  # for stems and bigrams
MATCH_RADIUS, EXCERPT_RADIUS = 7, 15  # in tokens
RARE_TERM_ROW_COUNT = 8  # a term is rare if its row count is below RARE_TERM_ROW_COUNT


class Terms(NamedTuple):
    """A binary document-term matrix. The texts are the instances, and then each context of each row."""

    presence: Any  # a 0/1 CSR matrix of shape (text_count, term_count)
    hashes: Array  # (term_count,), independent of the batch

    @classmethod
    def from_hashes(cls, hashes: Array, lengths: Array) -> Self:
        """`hashes` holds the terms of all texts, and `lengths` each text's term count."""
        unique, ids = np.unique(np.append(hashes, np.uint64(0)), return_inverse=True)  # never empty
        return cls(_to_presence_matrix(Sequences.from_lengths(ids[:-1], lengths, unique)), unique)

    def count_options(self, layout: Layout) -> Any:
        """Return how many of each row's options have each term, with shape (row_count, term_count)."""
        from scipy import sparse

        count = len(layout.tie_classes)
        entries = (np.ones(count, dtype=np.float32), np.arange(count), layout.instances.row_offsets)
        return sparse.csr_matrix(entries, shape=(len(layout.instances), self.presence.shape[0])) @ self.presence


@dataclass(frozen=True)
class OptionStatistics(Feature):
    """The result of `Layout.compare_options`, without the columns that were constant in the fitted records.

    With several `contexts`, the excerpt of `contexts[-1]` that best matches `contexts[-2]` is one more context.
    """

    contexts: tuple[str, ...]

    def get_field_names(self) -> tuple[str, ...]:
        return (*self.contexts, OPTION_FIELD)

    def get_sources(self) -> tuple[Feature, ...]:
        return OPTION_TOKENS, OptionLayout()

    def fit_transform(self, records: Records, tokens: Sequences, layout_rows: Array) -> tuple[State, Array]:
        layout = Layout.from_feature(layout_rows)
        terms = self._extract_terms(records, tokens, layout)
        state: State = {"row_count": len(layout.instances)}
        for name in ("words", "bigrams"):
            row_counts = np.bincount(terms[name].count_options(layout).indices, minlength=len(terms[name].hashes))
            state[name] = build_count_table(terms[name].hashes, row_counts)
        table = self._build_table(state, records, tokens, layout, terms)
        state["columns"] = np.flatnonzero(np.ptp(table, axis=0) > 0)
        return state, table[:, state["columns"]]

    def transform(self, state: State, records: Records, tokens: Sequences, layout_rows: Array) -> Array:
        layout = Layout.from_feature(layout_rows)
        terms = self._extract_terms(records, tokens, layout)
        return self._build_table(state, records, tokens, layout, terms)[:, state["columns"]]

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0.2 + size.word_count * 6e-7

    def _extract_terms(self, records: Records, tokens: Sequences, layout: Layout) -> dict[str, Terms]:
        contexts = (records.get_column(name).gather(layout.instances.row_offsets[:-1]) for name in self.contexts)
        parts = [tokens, *(OPTION_TOKENS.transform({}, texts) for texts in contexts)]
        vocabulary = pl.Series([word for part in parts for word in part.table] + [""])
        word_hashes, indices = np.unique(hash_strings(vocabulary), return_inverse=True)
        part_indices = np.split(indices.astype(np.int32), np.cumsum([len(part.table) for part in parts]))
        parts = [Sequences(table[part.ids], part.offsets) for part, table in zip(parts, part_indices, strict=False)]
        if len(self.contexts) > 1:
            parts.append(find_relevant_excerpts(passages=parts[-1], questions=parts[-2]))
        ids, lengths = np.concatenate([part.ids for part in parts]), np.concatenate([part.lengths for part in parts])
        words, stem_ids = Sequences.from_lengths(ids, lengths, word_hashes), np.empty(len(word_hashes), np.uint64)
        is_option = np.arange(len(words)) < len(tokens)
        truncated = words.truncate_rows(np.where(is_option, MAX_OPTION_TOKEN_COUNT, MAX_CONTEXT_TOKEN_COUNT))
        stem_ids[indices] = vocabulary.str.head(STEM_LENGTH).rank("dense").to_numpy()
        hashed = Sequences(word_hashes.view(np.int64)[truncated.ids], truncated.offsets)
        ((bigram_hashes, is_valid),) = hash_ngrams(hashed, (2, 2))
        return {
            "words": Terms(_to_presence_matrix(words), word_hashes),
            "stems": Terms.from_hashes(stem_ids[truncated.ids], truncated.lengths),
            "bigrams": Terms.from_hashes(bigram_hashes[is_valid], np.maximum(truncated.lengths - 1, 0)),
        }

    def _build_table(
        self, state: State, records: Records, tokens: Sequences, layout: Layout, terms: dict[str, Terms]
    ) -> Array:
        instances, count = layout.instances, len(tokens)
        distinct_counts = np.diff(terms["words"].presence.indptr)
        context_indices = [i + instances.row_indices for i in range(count, len(distinct_counts), len(instances))]
        counts = [tokens.lengths, distinct_counts[:count], *(distinct_counts[i] for i in context_indices)]
        columns = [*map(np.log1p, counts), distinct_counts[:count] / np.maximum(tokens.lengths, 1)]
        columns += _compute_style_features(records.get_column(OPTION_FIELD))
        for name, (presence, hashes) in terms.items():
            weights = np.ones((len(hashes), 1))
            if name in state:
                row_counts = look_up_counts(state[name], hashes)
                rarity = np.log1p(state["row_count"] / row_counts)
                columns += _compute_term_contrast_features(
                    terms[name], rarity, row_counts < RARE_TERM_ROW_COUNT, layout
                )
                weights = np.column_stack([rarity**2, weights]) if name == "words" else weights
            columns += _compute_overlaps(presence, weights, layout, context_indices)
        return layout.compare_options(np.column_stack(columns))


def find_relevant_excerpts(passages: Sequences, questions: Sequences) -> Sequences:
    """Return the tokens of each passage around its densest match with the question. Frequent words weigh less."""
    if not len(passages.ids):
        return passages
    tokens = Instances(passages.offsets, passages.ids)
    keys, inverse, counts = np.unique(tokens.keys, return_inverse=True, return_counts=True)
    is_asked = np.isin(keys, Instances(questions.offsets, questions.ids).keys)
    weights = (is_asked * (1000 // counts))[inverse]  # integers, whose sums do not depend on the batch

    def find_windows(centers: Array, rows: Array, radius: int) -> tuple[Array, Array]:
        bounds = passages.offsets[rows], passages.offsets[rows + 1]
        return np.clip(centers - radius, *bounds), np.clip(centers + radius + 1, *bounds)

    totals = np.append(0, np.cumsum(weights))
    starts, stops = find_windows(np.arange(len(weights)), tokens.row_indices, MATCH_RADIUS)
    centers = tokens.select_top_k((totals[stops] - totals[starts]) * (weights > 0), 1)[:, 0]
    starts, stops = find_windows(centers, np.arange(len(passages)), EXCERPT_RADIUS)
    return Sequences.from_lengths(passages.ids[concatenate_ranges(starts, stops - starts)], stops - starts)


def _to_presence_matrix(terms: Sequences) -> Any:
    counts = terms.to_count_matrix()
    counts.data[:] = 1
    return counts


def _compute_style_features(texts: pl.Series) -> list[Array]:
    """Return the logarithms of the length, of the counts of some characters, and of a leading number."""
    endings = texts.str.tail(PATTERN_CHARACTER_COUNT)
    counts = [texts.str.len_chars(), *(texts.str.count_matches(text, literal=True) for text in COUNTED_STRINGS)]
    counts += [endings.str.count_matches(pattern) for pattern in COUNTED_PATTERNS]
    counts.append(texts.str.head(30).str.extract(r"([0-9]+\.?[0-9]*)").cast(pl.Float64).fill_null(0))
    return [np.log1p(column.to_numpy()) for column in counts]


def _compute_term_contrast_features(terms: Terms, rarity: Array, is_rare: Array, layout: Layout) -> list[Array]:
    """Return statistics of an option's terms that are unique in its row, or shared with only some other options."""
    instances, count = layout.instances, len(layout.tie_classes)
    support = terms.presence[:count].multiply(terms.count_options(layout)[instances.row_indices]).tocsr()
    option_counts = np.repeat(instances.broadcast_row_totals(np.add, 1 * ~layout.is_tie), np.diff(support.indptr))
    is_unique, is_disputed = support.data == 1, support.data < option_counts
    weights = np.column_stack([np.ones_like(rarity), rarity, is_rare])

    def sum_terms(factors: Array) -> Array:
        support.data = factors.astype(np.float32)
        return np.asarray((support @ weights).T)

    agreements = is_disputed * (support.data - 1) / option_counts
    (total, total_rarity, _), (unique, unique_rarity, unique_rare), (shared, shared_rarity, _), (agreement, _, _) = map(
        sum_terms, (np.ones_like(is_unique), is_unique, is_disputed & ~is_unique, agreements)
    )
    ratios = [(total_rarity, total), (unique, total), (unique_rarity, unique), (shared_rarity, shared)]
    ratios.append((agreement, unique + shared))
    return [*map(np.log1p, (unique, shared, unique_rare)), *(part / np.maximum(whole, 1) for part, whole in ratios)]


def _compute_overlaps(presence: Any, weights: Array, layout: Layout, context_indices: list[Array]) -> list[Array]:
    """Return each option's cosines with the other options, and its overlap with each context in both directions.

    Args:
        presence: a 0/1 matrix of shape (text_count, term_count), whose first rows are the instances.
        weights: of shape (term_count, measure_count).
        context_indices: for each context, each instance's row in `presence`.
    """
    totals, instance_count = np.maximum(presence @ weights, 1e-6), len(layout.tie_classes)

    def compute_cosines(first: Array, second: Array) -> Array:
        return np.asarray(
            presence[first].multiply(presence[second]) @ weights / np.sqrt(totals[first] * totals[second])
        )

    columns = [layout.compute_peer_similarities(compute_cosines)]
    for indices in context_indices:
        shared = presence[:instance_count].multiply(presence[indices]) @ weights
        columns += [shared / totals[:instance_count], shared / totals[indices]]
    return columns
