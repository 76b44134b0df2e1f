"""Linear SVMs on hashed token windows: one per span type, and one for whether a token starts its span."""

import warnings
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.features.tokens.attributes import (
    FREQUENCY,
    IS_IN_PROMPT,
    PATTERN,
    PREFIX,
    PROMPT,
    SHAPE,
    STEM,
    SUFFIX,
    WORD,
)
from foldwise.models.tokens.context import TokenContexts
from foldwise.models.tokens.screening import HASH_BIT_COUNT, find_hash_indices

MULTIPLIER = np.uint32(2654435761)
VISITED_TOKEN_COUNT = 200_000  # the solver's pass count is raised until it visits about this many tokens
MAX_PASS_COUNT = 10
ABSENT_MARGIN = -2.0  # the margin of a span type that the training rows lack
POSITION_BUCKET_COUNT = 8
# A template is a conjunction of (attribute, offset) pairs.
TEMPLATES: list[tuple[tuple[int, int], ...]] = [
    *(((attribute, 0),) for attribute in (WORD, STEM, PREFIX, SUFFIX, PATTERN)),
    *(((WORD, offset),) for offset in (-2, -1, 1, 2)),
    *(((WORD, offset), (WORD, 0)) for offset in (-1, 1)),
    *(((PATTERN, offset), (PATTERN, 0), (FREQUENCY, 0)) for offset in (-1, 1)),
    ((SHAPE, 0), (FREQUENCY, 0)),
]
BAG_OFFSETS = (-6, -5, -4, -3, -2, -1, 1, 2, 3, 4)  # offsets of the stems in the left and right bags of words
VALUES = np.array([1] * (len(TEMPLATES) + 3) + [0.5] * (len(BAG_OFFSETS) + 2), dtype=np.float32)


def hash_windows(contexts: TokenContexts) -> Array:
    """Return feature hashes of shape (token_count, len(VALUES)). The hashes differ between shared prompts."""
    table, indices, prompts = contexts.tokens.table.view(np.uint32), contexts.indices, contexts.read_column(PROMPT)
    terms = {offset: contexts.read_terms(indices + offset) for offset in (0, *BAG_OFFSETS)}
    positions = POSITION_BUCKET_COUNT * (indices - contexts.row_starts) // (contexts.row_ends - contexts.row_starts)
    conjunctions = [
        *([table[attribute][terms[offset]] for attribute, offset in template] for template in TEMPLATES),
        [contexts.read_column(IS_IN_PROMPT)],
        [prompts, table[WORD][terms[0]]],
        list(contexts.layouts.T.clip(max=1)),
        [table[WORD][contexts.read_terms(contexts.sentence_starts)]],
        [positions],
    ]
    seeds = [*range(len(conjunctions)), *(len(conjunctions) + (offset > 0) for offset in BAG_OFFSETS)]
    conjunctions += [[table[STEM][terms[offset]]] for offset in BAG_OFFSETS]
    hashes, prompt_keys = np.empty((len(VALUES), len(indices)), np.uint32), prompts.clip(0).view(np.uint32) * MULTIPLIER
    for keys, seed, conjunction in zip(hashes, seeds, conjunctions, strict=True):
        keys[:] = prompt_keys + np.uint32(1_000_003 * (seed + 1))
        for values in conjunction:
            keys ^= keys >> np.uint32(15)
            keys += values.astype(np.uint32, copy=False)
            keys *= MULTIPLIER
    hashes >>= np.uint32(32 - HASH_BIT_COUNT)
    return np.ascontiguousarray(hashes.view(np.int32).T)


def build_matrix(hashes: Array, known_hashes: Array) -> Any:
    """Return a sparse matrix with a column per known hash, and a last one for all other hashes."""
    from scipy import sparse

    columns, offsets = find_hash_indices(hashes, known_hashes).ravel(), np.arange(0, hashes.size + 1, len(VALUES))
    return sparse.csr_matrix((np.tile(VALUES, len(hashes)), columns, offsets), (len(hashes), len(known_hashes) + 1))


def fit_svm_coefficients(matrix: Any, y_true: Array, weights: Array, C: float, min_pass_count: int, seed: int) -> Array:
    """Return coefficients of shape (column_count + 1, output_count), with the intercepts in the last row."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    coefficients = np.zeros((matrix.shape[1] + 1, y_true.shape[1]), dtype=np.float32)
    labelled = np.flatnonzero(y_true[:, :-1].any(axis=1))
    # For a rare span type, the solver's shrinking heuristic skips most tokens after the first passes.
    visit_count = max(len(y_true), len(labelled) * (y_true.shape[1] - 1), 1)
    pass_count = max(min(VISITED_TOKEN_COUNT // visit_count, MAX_PASS_COUNT), min_pass_count)
    for output, labels in enumerate(y_true.T):
        is_start = output == y_true.shape[1] - 1
        rows = labelled if is_start else slice(None)
        if len(np.unique(labels[rows])) < 2:
            coefficients[-1, output] = -ABSENT_MARGIN if labels.any() else ABSENT_MARGIN
            continue
        svm = LinearSVC(C=C, dual=True, tol=0.1, max_iter=pass_count, random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the trees calibrate the margins
            svm.fit(matrix[rows] if is_start else matrix, labels[rows], weights[rows])
        coefficients[:, output] = np.append(svm.coef_, svm.intercept_)
    return coefficients


def compute_margins(matrix: Any, coefficients: Array) -> Array:
    """Return the SVM margins, of shape (token_count, output_count)."""
    coefficients = coefficients.astype(np.float32, copy=False)
    return np.asarray(matrix @ coefficients[:-1] + coefficients[-1])
