"""Overrides the prediction for a test text that also occurs in the training rows with its training label."""

from hashlib import blake2b

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.ragged import Scores, average_rows
from foldwise.core.state import State
from foldwise.tasks.base import Task
from foldwise.tasks.target import Target


def _hash_texts(texts: pl.Series) -> Array:
    """Return hashes of shape (2, row_count): row 0 is case-insensitive, and row 1 is case-sensitive."""
    stripped = texts.str.strip_chars()
    variants = ["~" + stripped.str.to_lowercase(), "=" + stripped]
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for variant in variants for text in variant)
    return np.frombuffer(digests, dtype=np.uint64).reshape(2, -1)


def fit_repeats(texts: pl.Series, target: Target) -> State:
    """Return the sorted hashes of the training texts, and the weighted mean label of each."""
    weights = np.ones(len(target)) if target.weights is None else target.weights
    rows = np.flatnonzero((texts.str.strip_chars() != "").to_numpy() & (weights > 0))
    keys, key_indices = np.unique(_hash_texts(texts)[:, rows].ravel(), return_inverse=True)
    rows = np.tile(rows, 2)
    means = average_rows(target.to_scores()[rows], key_indices, weights[rows])
    has_majority = target.task.find_majority_labels(means)
    return {"keys": keys[has_majority], "means": means[has_majority]}


def find_repeats(state: State, texts: pl.Series) -> tuple[Array, Scores]:
    """Return the indices of the `texts` that occur in training, and the mean training label of each."""
    key_indices = np.full(len(texts), -1)
    known_keys = state["keys"]
    if len(known_keys):
        for keys in _hash_texts(texts):  # an exact match overwrites a case-insensitive one
            nearest = np.minimum(np.searchsorted(known_keys, keys), len(known_keys) - 1)
            key_indices = np.where(known_keys[nearest] == keys, nearest, key_indices)
    return np.flatnonzero(key_indices >= 0), state["means"][key_indices[key_indices >= 0]]


def apply_repeats(y_pred: Array, repeats: tuple[Array, Scores], task: Task, metric_takes: str) -> Array:
    """Return a copy of `y_pred` with the training labels from `find_repeats`."""
    (rows, means), y_pred = repeats, y_pred.copy()
    y_pred[rows] = task.override_predictions(y_pred[rows], means, metric_takes)
    return y_pred
