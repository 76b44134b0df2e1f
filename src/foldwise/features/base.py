"""The base class of features: label-free transformations that all folds and models share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.hardware import Hardware
from foldwise.core.state import State
from foldwise.data.records import Records


class FeatureSize(Protocol):
    """The workload of a feature over all rows, from which its time is estimated."""

    @property
    def word_count(self) -> int: ...

    @property
    def unique_row_count(self) -> int: ...

    @property
    def document_count(self) -> int: ...

    @property
    def corpus_word_count(self) -> int: ...

    @property
    def tokens_per_row(self) -> float: ...

    @property
    def hardware(self) -> Hardware: ...


@dataclass(frozen=True)
class Feature(ABC):
    """A transformer that reads no label, so it is fitted once on the training and test rows together.

    An instance holds only settings and is hashable; equal features are computed once. Fitting returns a state, which
    is stored and passed to `transform`. A feature's rows are an array of shape (row_count, ...), or a container that
    can be indexed by an array of row indices and has `to_state` and `from_state`.
    """

    def get_field_names(self) -> tuple[str, ...]:
        """Return the fields that the feature reads from the records. Only these enter its cache key."""
        return ()

    def get_sources(self) -> tuple["Feature", ...]:
        """Return the upstream features whose rows this feature reads."""
        return ()

    def get_inputs(self, records: Records, get_rows: Callable[["Feature"], Any]) -> tuple[Any, ...]:
        """Return the inputs of `fit_transform` and `transform`: its fields, if any, and then each source's rows.

        Args:
            records: the rows to transform.
            get_rows: returns a source feature's rows for the same records.
        """
        field_inputs = [self._convert_records(records.select(self.get_field_names()))] if self.get_field_names() else []
        return (*field_inputs, *map(get_rows, self.get_sources()))

    def _convert_records(self, records: Records) -> Any:
        return records

    def fit_transform(self, *inputs: Any, **named_inputs: Any) -> tuple[State, Any]:
        """Fit on `inputs`, as `get_inputs` returns them, and return the state and the transformed rows."""
        return {}, self.transform({}, *inputs, **named_inputs)

    @abstractmethod
    def transform(self, state: State, *inputs: Any, **named_inputs: Any) -> Any:
        """Return one row per input row. A row's values must not depend on the other rows of the batch.

        Args:
            state: the result of `fit_transform`.
            inputs: the result of `get_inputs`. Subclasses declare them as named parameters.
        """

    def adapt_state(self, state: State, records: Records) -> State:
        """Return the state with which to transform `records`, the whole table to predict. `state` is not modified."""
        return state

    def get_libraries(self) -> tuple[str, ...]:
        """Return the packages whose versions could change this feature's rows."""
        return ()

    def get_external_files(self) -> list[Path]:
        """Return the files, other than the competition data, that this feature's rows depend on."""
        return []

    def compute_signature(self) -> str | None:
        """Return a signature of what `transform` depends on besides `state`. A stored run requires an equal one."""
        return None

    def estimate_seconds(self, size: FeatureSize) -> float:
        """Return the approximate seconds that `fit_transform` takes on one reference core."""
        return size.word_count * 3e-7

    def get_max_cores(self) -> float:
        """Return the number of cores that `fit_transform` can use. The default reflects Python's GIL."""
        return 2

    def get_lineage(self) -> list["Feature"]:
        """Return all transitive sources in dependency order, and then this feature."""
        return list(dict.fromkeys([*(f for source in self.get_sources() for f in source.get_lineage()), self]))


@dataclass(frozen=True)
class TextFeature(Feature):
    """A feature whose input is the fields in `texts`, joined into one string per row."""

    texts: tuple[str, ...] = field(default=(), kw_only=True)

    def get_field_names(self) -> tuple[str, ...]:
        return self.texts

    def _convert_records(self, records: Records) -> pl.Series:
        return records.join_texts(self.texts)


@dataclass(frozen=True)
class RawTexts(TextFeature):
    """Unprocessed texts, for estimators that include their own vectorizer."""

    def transform(self, state: State, texts: pl.Series) -> Array:
        return texts.to_numpy()


@dataclass(frozen=True)
class Lengths(TextFeature):
    def transform(self, state: State, texts: pl.Series) -> Array:
        return texts.str.len_bytes().to_numpy()

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0


@dataclass(frozen=True)
class OutOfFold(Feature):
    """Other models' scores, of shape (row_count, model_count, output_count). The caller supplies these rows."""

    def transform(self, state: State, scores: Array) -> Array:
        return scores
