"""Finds columns whose distribution is unchanged in the test rows, but whose association with the texts is lost."""

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.cells import normalize_name
from foldwise.data.dataset import Dataset
from foldwise.data.joins import get_join_columns
from foldwise.data.validation.folds import Folds
from foldwise.data.validation.near_duplicates import vectorize_tokens

SAMPLE_ROW_COUNT = 3000
MAX_TEXT_LENGTH = 500
MIN_ROW_COUNT = 100
MIN_CORRELATION = 0.25
MIN_Z_SCORE = 5
ENCODED_CATEGORY_COUNT = 3


def find_columns_joined_by_reused_ids(dataset: Dataset) -> dict[str, str]:
    """Return a reason per column whose test values were joined from unrelated training rows with the same id."""
    competition, train_row_count = dataset.competition, dataset.train_row_count
    if not dataset.test_row_count or normalize_name(competition.id or "") not in map(
        normalize_name, get_join_columns(competition.joins)
    ):
        return {}
    train, test = (ids.alias("id").to_frame().with_row_index() for ids in (dataset.train_ids, dataset.test_ids))
    pairs = train.join(test, on="id")
    train_rows, test_rows = pairs["index"].to_numpy(), train_row_count + pairs["index_right"].to_numpy()
    if (
        len(pairs) < dataset.test_row_count / 5
        or np.mean(dataset.text_ids[train_rows] == dataset.text_ids[test_rows]) > 0.5
    ):
        return {}
    return {
        column.name: f"it is joined by {competition.id}, and the test rows reuse the ids of other, training rows"
        for column in dataset.records.frame
        if column.gather(train_rows).equals(column.gather(test_rows)) and column.gather(train_rows).n_unique() > 1
    }


def find_dissociated_columns(dataset: Dataset, folds: Folds, names: list[str]) -> dict[str, str]:
    """Return a reason for each of `names` that the texts predict out of fold, but not in the test rows."""
    train_rows = folds.scored_indices[sample_row_indices(len(folds.scored_indices), SAMPLE_ROW_COUNT)]
    test_rows = dataset.train_row_count + sample_row_indices(dataset.test_row_count, SAMPLE_ROW_COUNT)
    if not names or min(len(train_rows), len(test_rows)) < MIN_ROW_COUNT:
        return {}
    records = dataset.records[np.concatenate([train_rows, test_rows])]
    matrix, _ = vectorize_tokens(records.join_texts(records.fields.varied_texts).str.head(MAX_TEXT_LENGTH))
    encodings = [(name, values) for name in names for values in _encode_column(records.get_column(name))]
    targets = np.column_stack([values for _, values in encodings]).astype(np.float64)
    train_matrix, train_targets = matrix[: len(train_rows)], targets[: len(train_rows)]

    cv_correlations = np.zeros(len(encodings))
    for fold in np.unique(folds.assignment[train_rows]):
        is_validation = folds.assignment[train_rows] == fold
        is_training = ~is_validation & ~folds.get_exclusion_mask(fold)[train_rows]
        predictions = train_matrix[is_validation] @ _fit_token_weights(
            train_matrix[is_training], train_targets[is_training]
        )
        cv_correlations += (
            _compute_column_correlations(predictions, train_targets[is_validation]) * is_validation.mean()
        )
    predictions = matrix[len(train_rows) :] @ _fit_token_weights(train_matrix, train_targets)
    test_correlations = _compute_column_correlations(predictions, targets[len(train_rows) :])

    min_difference = MIN_Z_SCORE * np.sqrt(1 / len(train_rows) + 1 / len(test_rows))
    return {
        name: f"the texts predict it with correlation {cv:.2f} in the training rows and {test:z.2f} in the test rows"
        for (name, values), cv, test in zip(encodings, cv_correlations, test_correlations, strict=True)
        if cv >= MIN_CORRELATION and test < cv / 4 and cv - test > min_difference
        # Skips a category that is nearly absent from the test rows.
        if values[len(train_rows) :].std() > values[: len(train_rows)].std() / 2
    }


def _encode_column(column: pl.Series) -> list[Array]:
    """Return a number's ranks, or an indicator for each of a category's most frequent values."""
    if column.dtype != pl.String:
        return [column.rank().fill_null((column.count() + 1) / 2).to_numpy()]
    counts = column.alias("value").value_counts().sort("count", "value", descending=[True, False])
    return [(column == value).to_numpy() for value in counts["value"][:ENCODED_CATEGORY_COUNT]]


def _fit_token_weights(matrix: Array, targets: Array) -> Array:
    """Return each token's mean standardized target, shrunk towards 0, with shape (token_count, target_count)."""
    standardized = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-12)
    counts, sums = np.maximum(matrix.T @ np.ones((len(targets), 1)), 1), matrix.T @ standardized
    return np.asarray(sums / counts * np.maximum(0, 1 - 6 * counts / np.maximum(sums**2, 1e-12)))


def _compute_column_correlations(first: Array, second: Array) -> Array:
    first, second = first - first.mean(axis=0), second - second.mean(axis=0)
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray((first * second).sum(axis=0) / np.maximum(norms, 1e-12))
