"""Linear projections of frozen query and document embeddings, trained with a contrastive loss."""

import numpy as np

from foldwise.core.arrays import Array, normalize_vectors, sample_row_indices
from foldwise.core.ragged import ID_BIT_COUNT, Instances
from foldwise.core.state import State
from foldwise.features.retrieval.search import TopK, search_dense
from foldwise.models.retrieval.embeddings import Embeddings

BATCH_SIZE = 256
MINED_NEGATIVE_COUNT = 1  # per pair and step
MAX_PAIR_COUNT = 30_000
TEMPERATURE = 0.08
LEARNING_RATE = 0.008
SECOND_MOMENT_DECAY = 0.95


def fit_projections(
    embeddings: Embeddings, relevant: Instances, mined_ids: Array, epoch_count: int, seed: int
) -> State:
    """Minimize the InfoNCE loss with in-batch and mined negatives, starting from the frozen model's ranking.

    Args:
        embeddings: The training queries and the corpus.
        relevant: Each query's relevant documents.
        mined_ids: Each query's highest-ranked documents, of shape (row_count, k). -1 is padding.
    """
    random, (field_count, width) = np.random.default_rng(seed), embeddings.queries.shape[1:]
    identity = np.eye(width, dtype=np.float32)
    weights = [np.tile(identity, (field_count, 1)) / np.float32(np.sqrt(field_count)), identity]
    second_moments = [np.zeros_like(matrix) for matrix in weights]
    pairs = np.flatnonzero(relevant.ids < len(embeddings.documents))
    pairs, pair_rows = pairs[sample_row_indices(len(pairs), MAX_PAIR_COUNT, seed)], relevant.row_indices
    order = np.concatenate([random.permutation(pairs) for _ in range(epoch_count)])
    for step, start in enumerate(range(0, len(order), BATCH_SIZE), 1):
        batch = order[start : start + BATCH_SIZE]
        rows, positives = pair_rows[batch], relevant.ids[batch]
        mined = mined_ids[rows[:, None], random.integers(mined_ids.shape[1], size=(len(rows), MINED_NEGATIVE_COUNT))]
        document_ids = np.union1d(positives, mined[mined >= 0])
        is_positive = positives[:, None] == document_ids
        is_relevant = np.isin(np.arange(len(rows))[:, None] << ID_BIT_COUNT | document_ids, relevant[rows].keys)
        inputs = [embeddings.queries[rows].reshape(len(rows), -1), embeddings.documents[document_ids]]
        gradients = compute_gradients(weights, inputs, is_positive, is_relevant & ~is_positive)
        # RMSprop with bias correction and a linear decay.
        step_size = LEARNING_RATE * (1 - start / len(order)) * (1 - SECOND_MOMENT_DECAY**step) ** 0.5
        for matrix, moment, gradient in zip(weights, second_moments, gradients, strict=True):
            moment += (1 - SECOND_MOMENT_DECAY) * (gradient**2 - moment)
            matrix -= step_size * gradient / (np.sqrt(moment) + 1e-8)
    return {"query_projection": weights[0], "document_projection": weights[1]}


def compute_gradients(weights: list[Array], inputs: list[Array], is_positive: Array, is_masked: Array) -> list[Array]:
    """Return the gradients of the mean InfoNCE loss. Each list has the query entry and then the document entry.

    The masks have shape (query_count, document_count). `is_masked` marks a query's other relevant documents.
    """
    inputs = [rows.astype(np.float32) for rows in inputs]
    projected = [rows @ matrix for rows, matrix in zip(inputs, weights, strict=True)]
    norms = [np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-3) for vectors in projected]
    queries, documents = (vectors / norm for vectors, norm in zip(projected, norms, strict=True))
    exponentials = np.exp((queries @ documents.T) / np.float32(TEMPERATURE)) * ~is_masked
    errors = exponentials / exponentials.sum(axis=1, keepdims=True) - is_positive
    errors /= np.float32(TEMPERATURE * len(queries))
    sides = zip(inputs, (queries, documents), (errors @ documents, errors.T @ queries), norms, strict=True)
    return [
        rows.T @ ((gradient - units * (gradient * units).sum(axis=1, keepdims=True)) / norm)
        for rows, units, gradient, norm in sides
    ]


def search_with_projections(state: State, embeddings: Embeddings, k: int) -> TopK:
    """Return each query's top `k` documents under the projections in `state`."""
    queries = normalize_vectors(embeddings.queries.reshape(len(embeddings), -1) @ state["query_projection"])
    return search_dense(queries, normalize_vectors(embeddings.documents @ state["document_projection"]), k)
