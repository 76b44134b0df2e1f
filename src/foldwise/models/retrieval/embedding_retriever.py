"""Retrievers that also search with pretrained embeddings, and with per-fold projections of the embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.retrieval.matches import Matches
from foldwise.features.retrieval.search import TopK
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.retrieval.embeddings import DENSE_PAIR_SECONDS, EmbeddingSearch, FieldEmbeddings
from foldwise.models.retrieval.projections import MAX_PAIR_COUNT, fit_projections, search_with_projections
from foldwise.models.retrieval.retriever import Retriever
from foldwise.pretrained.backbones import MINILM, POTION
from foldwise.tasks.retrieval.keys import deserialize_documents

INNER_FOLD_COUNT = 4
MINING_DEPTH = 50  # negatives are drawn from the frozen embeddings' top MINING_DEPTH documents
PROJECTED_VIEW_WEIGHT = 3.0


@dataclass(kw_only=True)
class StaticRetriever(Retriever):
    """A text's embedding is the mean of its token embeddings.

    The reranker is trained on the projections' out-of-fold rankings, from an inner split of the training rows.
    """

    pair_seconds: ClassVar[float] = 1.5e-5  # the training time per (query, document) pair and field

    name: str = POTION
    epochs: int = declare_minimum(1, 6)
    trees: int = declare_minimum(1, 120)
    learning_rate: float = declare_minimum(1e-6, 0.08)

    def get_encoder_names(self) -> tuple[str, ...]:
        return (self.name,)

    def get_input_features(self) -> tuple[Feature, ...]:
        embeddings = self._build_embeddings_feature()
        return (*super().get_input_features(), EmbeddingSearch(embeddings, self.candidates), embeddings)

    def _build_embeddings_feature(self) -> FieldEmbeddings:
        return FieldEmbeddings(self.schema.texts, self.name)

    def estimate_seconds(self, size: FoldSize) -> float:
        row_count = self._count_training_rows(size)
        pair_count = min(row_count, MAX_PAIR_COUNT) * self.epochs * INNER_FOLD_COUNT
        training_seconds = pair_count * self.pair_seconds * (2 + len(self.schema.texts))
        search_seconds = (row_count + size.predicted_row_count) * size.corpus_size[0] * DENSE_PAIR_SECONDS
        return 1.5 * super().estimate_seconds(size) + training_seconds + search_seconds

    def _fit_searches(self, training: TrainingSet) -> tuple[State, Sequence[Matches]]:
        lexical, frozen, embeddings = training.inputs
        relevant, mined_ids = deserialize_documents(training.target.values), frozen.document_ids[:, 0, :MINING_DEPTH]

        def fit_rows(rows: Array) -> State:
            return fit_projections(embeddings[rows], relevant[rows], mined_ids[rows], self.epochs, self.seed)

        group_ids = np.unique(training.target.groups, return_inverse=True)[1]
        folds = np.random.default_rng(self.seed).permutation(group_ids.max() + 1)[group_ids] % INNER_FOLD_COUNT
        ids, scores = np.empty_like(frozen.document_ids[:, 0]), np.empty_like(frozen.document_scores[:, 0])
        for fold in np.unique(folds):
            rows, projections = np.flatnonzero(folds == fold), fit_rows(np.flatnonzero(folds != fold))
            ids[rows], scores[rows] = search_with_projections(projections, embeddings[rows], ids.shape[1])
        return fit_rows(np.arange(len(folds))), (lexical, frozen, _build_matches((ids, scores)))

    def _run_searches(self, inputs: Inputs) -> Sequence[Matches]:
        lexical, frozen, embeddings = inputs
        documents = search_with_projections(self.state, embeddings, frozen.document_ids.shape[2])
        return lexical, frozen, _build_matches(documents)


@dataclass(kw_only=True)
class FrozenRetriever(StaticRetriever):
    """A text's embedding is the pooled output of a frozen transformer."""

    category = "frozen"
    supports_truncation = False
    pair_seconds: ClassVar[float] = 3e-5

    name: str = MINILM
    max_tokens: int = declare_minimum(8, 254)

    def _build_embeddings_feature(self) -> FieldEmbeddings:
        return FieldEmbeddings(self.schema.texts, self.name, self.max_tokens)


def _build_matches(documents: TopK) -> Matches:
    """Return the projections' ranking as one view, which has no neighbors."""
    no_neighbors = np.full((len(documents[0]), 1), -1), np.zeros((len(documents[0]), 1))
    return Matches.from_views([(documents, no_neighbors)], [PROJECTED_VIEW_WEIGHT])
