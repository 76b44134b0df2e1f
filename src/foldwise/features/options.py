"""Features of an option relative to the other options of its row. Inputs must be the records of whole rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens
from foldwise.tasks.choice.task import INSTANCE_COUNT_FIELD, TIE_FIELD, TURN_SEPARATOR


@dataclass(frozen=True)
class OptionLayout(Feature):
    """Each instance's tie class and its row's instance count, from which `Layout` restores the rows."""

    def get_field_names(self) -> tuple[str, ...]:
        return INSTANCE_COUNT_FIELD, TIE_FIELD

    def transform(self, state: State, records: Records) -> Array:
        return np.column_stack([records.get_column(name).to_numpy() for name in self.get_field_names()])

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0


@dataclass(frozen=True)
class Layout:
    instances: Instances
    tie_classes: Array  # 0 for an option

    @classmethod
    def from_feature(cls, rows: Array) -> "Layout":
        # The reciprocals of a row's instance counts sum to 1.
        row_indices = (np.cumsum(1 / rows[:, 0]) - 0.5 / rows[:, 0]).astype(np.int64)
        return cls(Instances.from_lengths(np.bincount(row_indices)), rows[:, 1].astype(np.int64))

    @property
    def is_tie(self) -> Array:
        return self.tie_classes > 0

    def average_rows(self, values: Array, weights: Array) -> Array:
        """Return, for each instance, the weighted mean of its row's `values`, of shape (instance_count, width)."""
        from scipy import sparse

        instances = self.instances
        fractions = (weights / instances.broadcast_row_totals(np.add, weights)).astype(values.dtype)
        averaging = sparse.csr_matrix((fractions, np.arange(len(values)), instances.row_offsets))
        return np.repeat(averaging @ values, instances.lengths, axis=0)

    def average_options(self, values: Array) -> Array:
        return self.average_rows(values, 1.0 * ~self.is_tie)

    def iter_pairs(self) -> Iterator[tuple[Array, Array]]:
        """Yield each unordered pair of a row's options, as index arrays in which no index repeats."""
        options = np.flatnonzero(~self.is_tie)
        rows = self.instances.row_indices[options]
        for distance in range(1, int(np.bincount(rows).max())):
            is_same_row = rows[distance:] == rows[:-distance]
            yield options[:-distance][is_same_row], options[distance:][is_same_row]

    def compute_peer_similarities(self, compute_cosines: Callable[[Array, Array], Array]) -> Array:
        """Return the mean, largest and smallest of each option's cosines with the other options of its row.

        `compute_cosines` maps two arrays of instance indices to shape (pair_count, measure_count).
        """
        no_indices = np.empty(0, dtype=np.int64)
        totals = np.zeros((len(self.tie_classes), compute_cosines(no_indices, no_indices).shape[1]))
        counts, largest, smallest = np.zeros_like(totals), np.zeros_like(totals), np.ones_like(totals)
        for first, second in self.iter_pairs():
            cosines = compute_cosines(first, second)
            for side in (first, second):
                totals[side] += cosines
                counts[side] += 1
                largest[side], smallest[side] = np.maximum(largest[side], cosines), np.minimum(smallest[side], cosines)
        return np.hstack([totals / np.maximum(counts, 1), largest, smallest])

    def compare_options(self, values: Array) -> Array:
        """Return five blocks like `values`: for an option, the value, the value minus the row mean, and the rank; for a
        tie, the mean and the standard deviation of the options. An option's tie blocks are 0, and vice versa.
        """
        values = values.round(5)  # so that rounding errors, which depend on the batch, do not decide ranks
        means, is_tie, ranks = self.average_options(values), self.is_tie[:, None], np.zeros_like(values)
        for first, second in self.iter_pairs():
            signs = np.sign(values[first] - values[second])
            ranks[first] += signs
            ranks[second] -= signs
        deviations = np.sqrt(self.average_options((values - means) ** 2))
        blocks = [values * ~is_tie, (values - means) * ~is_tie, ranks, means * is_tie, deviations * is_tie]
        return np.hstack([block.round(5) for block in blocks], dtype=np.float32)


@dataclass(frozen=True)
class OpeningTokens(Tokens):
    """The tokens of a fixed-length character prefix of each text."""

    character_count: int = 60

    def transform(self, state: State, texts: pl.Series) -> Sequences:
        return super().transform(state, texts.str.head(self.character_count))

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0.1


def count_turns(texts: pl.Series) -> Array:
    return texts.str.count_matches(TURN_SEPARATOR, literal=True).to_numpy() + 1
