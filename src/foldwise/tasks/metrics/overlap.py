"""The Jaccard index of label sets and of answer strings."""

import numpy as np

from foldwise.core.arrays import Array


def compute_jaccard(y_true: Array, y_pred: Array) -> float:
    """Return the mean Jaccard index per row, of multi-hot labels or of the lower-cased words of strings."""
    if y_true.dtype == object:
        return float(np.mean([_compute_word_jaccard(*pair) for pair in zip(y_true, y_pred, strict=True)]))
    intersection, union = np.logical_and(y_true, y_pred).sum(axis=1), np.logical_or(y_true, y_pred).sum(axis=1)
    return float(np.mean(intersection / np.maximum(union, 1)))


def _compute_word_jaccard(true_text: str, predicted_text: str) -> float:
    """Return the Jaccard index of the two texts' lower-cased word sets, or 1 if both are empty."""
    true_words, predicted_words = set(true_text.lower().split()), set(predicted_text.lower().split())
    union = true_words | predicted_words
    return len(true_words & predicted_words) / len(union) if union else 1
