"""Features of numbers, dates, categories and vectors: sparse for linear models, dense for trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.features.tabular.count_tables import build_count_table, find_key_indices, hash_strings, look_up_counts

KNOT_QUANTILES = np.linspace(0, 1, 7)
SECONDS_PER_DAY = 86_400
MIN_COMBINATION_COUNT = 10


def get_numeric_columns(records: Records) -> list[Array]:
    """Return an array per numeric field, and four per date field. Missing values are NaN.

    A date's arrays are its timestamp, time of day, weekday and day of the year.
    """
    columns = [records.get_column(name).to_numpy() for name in records.fields.numbers]
    for seconds in (records.get_column(name).to_numpy() for name in records.fields.dates):
        days = seconds / SECONDS_PER_DAY
        columns += [seconds, seconds % SECONDS_PER_DAY, seconds // SECONDS_PER_DAY % 7, days % 365.2425]
    return columns


def get_vector_matrices(records: Records) -> list[Array]:
    """Return an array of shape (row_count, length) for each vector field."""
    return [records.get_column(name).to_numpy().reshape(-1, length) for name, length in records.fields.vectors]


@dataclass(frozen=True)
class Indicators(Feature):
    """One-hot categories and repeated texts, linear spline bases of numbers, and centred vectors.

    The splines have knots at quantiles, so a linear model can fit a nonlinear effect and is robust to outliers.
    """

    fields: Fields

    def get_field_names(self) -> tuple[str, ...]:
        return self.fields.names

    def fit_transform(self, records: Records) -> tuple[State, TermMatrix]:
        state: State = {}
        for i, keys in enumerate(self._compute_category_keys(records)):
            is_combination = i == len(self.fields.categories) + len(self.fields.texts)
            state[f"values_{i}"] = build_count_table(keys, min_count=MIN_COMBINATION_COUNT if is_combination else 2)
        for i, values in enumerate(get_numeric_columns(records)):
            present = values[~np.isnan(values)]
            state[f"knots_{i}"] = np.unique(np.quantile(present, KNOT_QUANTILES)) if len(present) else np.zeros(1)
        for i, vectors in enumerate(get_vector_matrices(records)):
            mean = np.nansum(vectors, axis=0) / np.maximum((~np.isnan(vectors)).sum(axis=0), 1)
            mean_squared_norm = np.nansum((vectors - mean) ** 2) / len(vectors)
            state |= {f"mean_{i}": mean.astype(np.float32), f"norm_{i}": float(mean_squared_norm**0.5) or 1.0}
        return state, self.transform(state, records)

    def transform(self, state: State, records: Records) -> TermMatrix:
        from scipy import sparse

        categories, numbers = self._compute_category_keys(records), get_numeric_columns(records)
        blocks = [_encode_one_hot(state[f"values_{i}"], keys) for i, keys in enumerate(categories)]
        # The numeric block and each vector block are scaled to a row norm of about 1, like a TF-IDF row.
        for i, values in enumerate(numbers):
            blocks.append(_encode_linear_splines(state[f"knots_{i}"], values) / len(numbers) ** 0.5)
        for i, vectors in enumerate(get_vector_matrices(records)):
            blocks.append(sparse.csr_matrix(np.nan_to_num(vectors - state[f"mean_{i}"]) / state[f"norm_{i}"]))
        return TermMatrix.from_csr(sparse.hstack(blocks, format="csr", dtype=np.float32))

    def _compute_category_keys(self, records: Records) -> list[Array]:
        """Hash each categorical field and, if there are several, their combination."""
        names = (*self.fields.categories, *self.fields.texts)
        columns = [records.get_column(name) for name in names]
        if len(names) > 1:
            columns.append(records.join_texts(names))
        return list(map(hash_strings, columns))

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 0.1


def _encode_one_hot(table: Array, keys: Array) -> Any:
    from scipy import sparse

    indices = find_key_indices(table, keys)
    rows = np.flatnonzero(indices >= 0)
    return sparse.csr_matrix((np.ones(len(rows)), (rows, indices[rows])), shape=(len(keys), table.shape[1] + 1))


def _encode_linear_splines(knots: Array, values: Array) -> Any:
    """Interpolate each value between its two nearest knots. The last column indicates a missing value."""
    from scipy import sparse

    bases = [np.interp(values, knots, knot_weights) for knot_weights in np.eye(len(knots))]
    return sparse.csr_matrix(np.column_stack([*np.nan_to_num(bases), np.isnan(values)]))


@dataclass(frozen=True)
class ColumnTable(Feature):
    """Numbers, dates and vectors unchanged, and the frequency encoding of categories and texts."""

    fields: Fields

    def get_field_names(self) -> tuple[str, ...]:
        return self.fields.names

    def fit_transform(self, records: Records) -> tuple[State, Array]:
        state: State = {}
        for i, keys in enumerate(self._compute_counted_keys(records)):
            counts = np.unique(keys, return_counts=True)[1]
            median_count = float(np.median(counts))
            table = build_count_table(keys, min_count=2 if median_count == 1 else 1)
            train_keys = keys[: records.train_row_count]
            state |= {
                f"counts_{i}": table,
                f"usual_{i}": median_count,
                f"is_in_training_{i}": np.isin(table[0], train_keys),
                f"min_count_{i}": float(look_up_counts(table, train_keys).min()),
            }
        return state, self.transform(state, records)

    def adapt_state(self, state: State, records: Records) -> State:
        """Return `state` with the values that no training row has, such as new users, recounted over `records`.

        Values that occur in training keep their stored counts. A new value whose count is below the training minimum
        is omitted, because `records` may be only a part of the data, and `transform` then uses the median count.
        """
        if "min_count_0" not in state:  # the run has format 2, or no field is counted
            return state
        adapted = dict(state)
        for i, keys in enumerate(self._compute_counted_keys(records)):
            table, (distinct_keys, counts) = state[f"counts_{i}"], np.unique(keys, return_counts=True)
            stored_counts = look_up_counts(table, distinct_keys, 0)
            is_in_training = np.append(state[f"is_in_training_{i}"], False)[find_key_indices(table, distinct_keys)]
            counts = np.where(is_in_training, stored_counts, np.maximum(stored_counts, counts))
            is_reliable = (stored_counts > 0) | (counts >= state[f"min_count_{i}"])
            adapted[f"counts_{i}"] = np.stack([distinct_keys, counts.astype(np.uint64)])[:, is_reliable]
        return adapted

    def transform(self, state: State, records: Records) -> Array:
        keys_by_field = enumerate(self._compute_counted_keys(records))
        counts = [look_up_counts(state[f"counts_{i}"], keys, state[f"usual_{i}"]) for i, keys in keys_by_field]
        columns = [*get_numeric_columns(records), *counts, *get_vector_matrices(records)]
        return np.column_stack([np.zeros((len(records), 0)), *columns])

    def _compute_counted_keys(self, records: Records) -> list[Array]:
        """Hash each category and varied text. Repeated texts are excluded, as a prompt's count identifies it."""
        names = (*self.fields.categories, *self.fields.varied_texts)
        return [hash_strings(records.get_column(name).str.strip_chars().str.to_lowercase()) for name in names]


@dataclass(frozen=True)
class RawRows(Feature):
    """The parsed fields as an object array of shape (row_count, column_count), for custom models."""

    fields: Fields
    with_id: bool = False  # if True, the first column is the competition's id field, if there is one

    def get_field_names(self) -> tuple[str, ...]:
        names, id_name = self.fields.names, self.fields.id
        return (id_name, *names) if self.with_id and id_name and id_name not in names else names

    def transform(self, state: State, records: Records) -> Array:
        rows = np.empty((len(records), len(self.get_field_names())), dtype=object)
        for index, name in enumerate(self.get_field_names()):
            values = records.get_raw_column(name).to_numpy()
            rows[:, index] = values if values.ndim == 1 else np.fromiter(values, dtype=object, count=len(values))
        return rows

    def frame(self, rows: Array) -> Any:
        """Convert `rows` to a pandas DataFrame, with numbers as floats, dates as timestamps and vectors as arrays."""
        import pandas as pd

        frame = pd.DataFrame(rows, columns=list(self.get_field_names()))
        frame = frame.astype(dict.fromkeys((*self.fields.numbers, *self.fields.dates), float))
        for name in self.fields.dates:
            frame[name] = pd.to_datetime(frame[name], unit="s")
        return frame
