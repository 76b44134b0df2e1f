"""Compares one column's test values with a summary of its training values. A kernel needs only the summary."""

import re
import zlib
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices

ColumnKind = Literal["text", "number", "date", "category"]
SAMPLE_ROW_COUNT = 20_000
BIN_COUNT = 10
FREQUENT_VALUE_COUNT = 32
SKETCH_SIZE = 256
MIN_Z_SCORE = 4
MIN_MASKED_FRACTION = 0.15  # the minimum of `mode_fraction - mode_train_fraction` for a masked column
MIN_OUT_OF_RANGE_FRACTION = {"date": 0.2, "number": 0.5}  # higher for numbers, whose trends often extrapolate
MIN_UNSEEN_FRACTION = 0.95
MIN_DISJOINT_AUC = 0.9
MIN_SHIFT_AUC = 0.6
SENTINEL = re.compile(
    r"\W*(|0+|-1|-?9{2,}|x+|n/?a|nan|null|none|nil|unk|unknown|undefined|unspecified|missing|empty|masked|hidden|"
    r"redacted|removed|deleted|anon|anonymous|withheld|placeholder|test|tbd|not available)\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    """The distribution of a column's training values. A text is binned by its length in characters."""

    name: str
    kind: ColumnKind
    row_count: int
    unique_count: int
    edges: list[float]  # quantiles, from the minimum to the maximum; empty for a category
    bin_labels: list[str]
    bin_fractions: list[float]
    value_hashes: list[int]  # the most frequent values first, then every other value with a hash up to `max_hash`
    value_fractions: list[float]  # the row fraction of each of the `FREQUENT_VALUE_COUNT` most frequent values
    max_hash: int

    @classmethod
    def from_values(cls, name: str, values: pl.Series, kind: ColumnKind) -> Self:
        """Summarize `values`, which are strings for texts and categories, and floats or null otherwise."""
        values = _sample_values(values, kind)
        unique_values, counts = _count_values(values)
        fractions, edges = counts / len(values), []
        if kind == "category":
            labels = [value[:40] or "(empty)" for value in unique_values[:BIN_COUNT]] + ["(other)", "(unseen)"]
            # A value that occurs once is unseen when its row is validated: the Good-Turing estimate.
            bin_fractions = _compute_category_bin_fractions(
                fractions[:BIN_COUNT], fractions[BIN_COUNT:][counts[BIN_COUNT:] == 1].sum()
            )
        else:
            numbers = _to_numbers(values)
            known = numbers[~np.isnan(numbers)] if values.count() else np.zeros(1)
            edges = np.unique(np.quantile(known, np.linspace(0, 1, BIN_COUNT + 1), method="nearest")).tolist()
            bounds = [format_value(edge, kind) for edge in edges]
            labels = [
                f"< {bounds[0]}",
                bounds[0],
                *(f"to {bound}" for bound in bounds[1:]),
                f"> {bounds[-1]}",
                "missing",
            ]
            bin_fractions = _compute_number_bin_fractions(numbers, edges)
        return cls(
            name=name,
            kind=kind,
            row_count=len(values),
            unique_count=len(counts),
            edges=edges,
            bin_labels=labels,
            bin_fractions=bin_fractions.tolist(),
            value_hashes=_hash_values(unique_values[: None if kind == "category" else FREQUENT_VALUE_COUNT]).tolist(),
            value_fractions=fractions[:FREQUENT_VALUE_COUNT].tolist(),
            max_hash=2**32,
        )

    def to_sketch(self) -> Self:
        """Return a summary of bounded size, which estimates the unseen fraction from a hashed sample of the values."""
        frequent, others = self.value_hashes[:FREQUENT_VALUE_COUNT], sorted(self.value_hashes[FREQUENT_VALUE_COUNT:])
        if len(others) <= SKETCH_SIZE:
            return self
        return replace(self, value_hashes=frequent + others[:SKETCH_SIZE], max_hash=others[SKETCH_SIZE - 1])

    def compare(self, test_values: pl.Series) -> "ColumnShift":
        """Compare non-empty `test_values`, parsed like the training values, with this summary."""
        values = _sample_values(test_values, self.kind)
        unique_values, counts = _count_values(values)
        fractions = counts / len(values)
        hashes = _hash_values(unique_values[: None if self.kind == "category" else 1])
        if self.kind == "category":
            frequent = np.array([fractions[hashes == key].sum() for key in self.value_hashes[:BIN_COUNT]])
            bin_fractions = _compute_category_bin_fractions(frequent, self._estimate_unseen_fraction(hashes, fractions))
        else:
            bin_fractions = _compute_number_bin_fractions(_to_numbers(values), self.edges)
        train_fractions = dict(zip(self.value_hashes, self.value_fractions, strict=False))
        mode = unique_values[0]
        return ColumnShift(
            summary=self,
            row_count=len(values),
            bin_fractions=bin_fractions,
            mode=mode if isinstance(mode, str) else format_value(mode, self.kind),
            mode_fraction=float(fractions[0]),
            mode_train_fraction=train_fractions.get(int(hashes[0]), 0.0),
        )

    def _estimate_unseen_fraction(self, hashes: Array, fractions: Array) -> float:
        is_rare = ~np.isin(hashes, self.value_hashes[:FREQUENT_VALUE_COUNT])
        is_sampled = is_rare & (hashes <= self.max_hash)
        if not is_sampled.any():
            return 0.0
        is_unseen = ~np.isin(hashes[is_sampled], self.value_hashes)
        return float(fractions[is_rare].sum() * np.average(is_unseen, weights=fractions[is_sampled]))


@dataclass(frozen=True, kw_only=True)
class ColumnShift:
    """How a column's test values differ from its training values."""

    summary: ColumnSummary
    row_count: int
    bin_fractions: Array  # the fraction of the test rows in each bin of `summary`
    mode: str  # the most frequent test value; "" for a missing value
    mode_fraction: float
    mode_train_fraction: float

    @property
    def adversarial_auc(self) -> float:
        """The ROC AUC of the optimal classifier that distinguishes test from training rows by their bin."""
        train, test = np.array(self.summary.bin_fractions), self.bin_fractions
        order = np.argsort(test / np.maximum(train + test, 1e-12))
        return float(test[order] @ (np.cumsum(train[order]) - train[order] / 2))

    @property
    def later_fraction(self) -> float:
        """The fraction of the test's numbers or dates above the training range."""
        return float(self.bin_fractions[-2] / max(1 - self.bin_fractions[-1], 1e-12))

    @property
    def earlier_fraction(self) -> float:
        """The fraction of the test's numbers or dates below the training range."""
        return float(self.bin_fractions[0] / max(1 - self.bin_fractions[-1], 1e-12))

    @property
    def is_constant(self) -> bool:
        """Whether the column varies in the training rows, and is nearly constant in the test rows."""
        return self._has_excess_mode and 1 - self.mode_fraction <= 0.1 * (1 - self.mode_train_fraction)

    @property
    def has_sentinel(self) -> bool:
        """Whether `mode` matches `SENTINEL`, as -1 does, and replaces the real value in many test rows."""
        is_flag = self.mode == "0" and self.summary.unique_count <= 2 and self.mode_train_fraction > 0
        return bool(SENTINEL.fullmatch(self.mode[:40])) and (self.is_constant or (self._is_masked and not is_flag))

    def explain_unusable(self) -> str | None:
        """Return why the shift makes this column unusable as a model input, or None if it is usable."""
        kind, is_many_valued = self.summary.kind, self.summary.unique_count > 2 * BIN_COUNT
        if self.has_sentinel or self.is_constant:
            return self._describe_mode()
        if self.later_fraction + self.earlier_fraction >= MIN_OUT_OF_RANGE_FRACTION.get(kind, np.inf):
            return self._describe_range()
        if kind in ("number", "text") and is_many_valued and self._is_masked:
            return self._describe_mode()
        if kind == "category" and self.bin_fractions[-1] >= MIN_UNSEEN_FRACTION:
            return self._describe_unseen_values()
        # A shifted number may have a different unit. A date within the training range remains usable.
        return self._describe_auc() if kind == "number" and self._exceeds_auc(MIN_DISJOINT_AUC) else None

    def describe(self) -> str | None:
        """Return how the column differs in the test rows, or None if the difference is within noise."""
        if reason := self.explain_unusable():
            return reason
        if self.summary.kind == "date" and self.later_fraction > 0.05:
            return self._describe_range()
        if not self._exceeds_auc(MIN_SHIFT_AUC):
            return None
        has_unseen = self.summary.kind == "category" and self.bin_fractions[-1] > self.summary.bin_fractions[-1] + 0.1
        return self._describe_unseen_values() if has_unseen else self._describe_auc()

    @property
    def _standard_error(self) -> float:
        """The standard error of the difference between a test and a training mean, at unit variance."""
        return float(np.sqrt(1 / self.row_count + 1 / self.summary.row_count))

    @property
    def _has_excess_mode(self) -> bool:
        train, test = self.mode_train_fraction, self.mode_fraction
        pooled = np.average([train, test], weights=[self.summary.row_count, self.row_count])
        return bool(test - train > MIN_Z_SCORE * np.sqrt(pooled * (1 - pooled)) * self._standard_error)

    @property
    def _is_masked(self) -> bool:
        excess = self.mode_fraction - self.mode_train_fraction
        return self._has_excess_mode and excess >= np.clip(self.mode_train_fraction, MIN_MASKED_FRACTION, 0.3)

    def _exceeds_auc(self, min_auc: float) -> bool:
        # `adversarial_auc` is measured in-sample, so it exceeds 0.5 even for equal distributions.
        return self.adversarial_auc > max(min_auc, 0.5 + 2 * self._standard_error)

    def _describe_mode(self) -> str:
        value = repr(self.mode[:40]) if self.mode else "empty"
        test, train = self.mode_fraction, self.mode_train_fraction
        return f"{value} in {test:.0%} of the test rows and {train:.0%} of the training rows"

    def _describe_range(self) -> str:
        is_later = self.later_fraction >= self.earlier_fraction
        relations = ("earlier in time", "later in time") if self.summary.kind == "date" else ("lower", "higher")
        fraction = self.later_fraction if is_later else self.earlier_fraction
        return f"{fraction:.0%} of the test values are {relations[is_later]} than every training value"

    def _describe_unseen_values(self) -> str:
        return f"{self.bin_fractions[-1]:.0%} of the test values do not occur in training"

    def _describe_auc(self) -> str:
        subject = "lengths" if self.summary.kind == "text" else "values"
        return f"its {subject} separate test from training rows with ROC AUC {self.adversarial_auc:.2f}"


def format_value(value: float | None, kind: ColumnKind) -> str:
    """Format a number, or a date given in Unix seconds. A missing value gives the empty string."""
    if value is None:
        return ""
    if kind == "date":
        return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=value)).date().isoformat()
    return f"{value:.0f}" if value.is_integer() else f"{value:.4g}"


def _sample_values(values: pl.Series, kind: ColumnKind) -> pl.Series:
    """Return up to `SAMPLE_ROW_COUNT` of `values`, or all for a category, whose rare values a sample would omit."""
    return values if kind == "category" else values.gather(sample_row_indices(len(values), SAMPLE_ROW_COUNT))


def _count_values(values: pl.Series) -> tuple[pl.Series, Array]:
    """Return the unique values and their counts, the most frequent first."""
    counts = values.alias("value").value_counts().sort("count", "value", descending=[True, False])
    return counts["value"], counts["count"].to_numpy()


def _hash_values(values: pl.Series) -> Array:
    return np.fromiter((zlib.crc32(str(value).encode()) for value in values.to_list()), np.int64, len(values))


def _to_numbers(values: pl.Series) -> Array:
    return (values.str.len_chars() if values.dtype == pl.String else values).cast(pl.Float64).to_numpy()


def _compute_number_bin_fractions(numbers: Array, edges: list[float]) -> Array:
    """Return the fraction of `numbers` per bin, with shape (len(edges) + 3,).

    The bins are: below `edges[0]`, equal to `edges[0]`, up to each further edge, above `edges[-1]`, and NaN.
    """
    bins = np.searchsorted(edges, numbers) + (numbers >= edges[0])
    return np.bincount(np.where(np.isnan(numbers), len(edges) + 2, bins), minlength=len(edges) + 3) / len(numbers)


def _compute_category_bin_fractions(frequent_fractions: Array, unseen_fraction: float) -> Array:
    other_fraction = max(0, 1 - frequent_fractions.sum() - unseen_fraction)
    return np.array([*frequent_fractions, other_fraction, unseen_fraction])
