"""Transformers that read a query together with each of its top candidates."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances, Ragged
from foldwise.core.state import State
from foldwise.features.retrieval.documents import Texts
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import FoldSize, declare_minimum
from foldwise.models.retrieval.fine_tuned import (
    UNSUPPORTED_SETTINGS,
    FineTunedRetriever,
    ScoredCandidates,
    TrainingQueries,
)
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.llm import LanguageModel
from foldwise.pretrained.backbones import CROSS_ENCODER
from foldwise.tasks.binary import Binary
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.target import Target

DOCUMENT_FIELD = "candidate document"
MAX_POSITIVE_COUNT = 2  # per training query
BLOCK_PAIR_COUNT = 50_000  # (query, document) pairs per tokenization block


@dataclass(kw_only=True)
class CrossEncoder(FineTunedRetriever):
    """The transformer is a binary classifier of (query, document) pairs."""

    name: str = CROSS_ENCODER
    max_tokens: int = declare_minimum(8, 254)
    reranked: int = declare_minimum(2, 10)  # the top candidates of each query that the transformer scores
    negatives: int = declare_minimum(1, 3)  # per training query, sampled from the `reranked` candidates

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (1 if row_count > 1000 else 2)

    def _count_mined_candidates(self) -> int:
        return self.reranked

    def _estimate_network_seconds(self, size: FoldSize, query_count: int, predicted_count: int) -> float:
        pairs = replace(
            size,
            row_count=query_count * (1 + self.negatives),
            predicted_row_count=predicted_count * self.reranked,
            tokens_per_row=min(sum(self._estimate_token_counts(size)), self.max_tokens),
        )
        return replace(self._build_network(), epochs=self.get_epoch_count(query_count)).estimate_seconds(pairs)

    def _fit_network(self, queries: TrainingQueries) -> State:
        random = np.random.default_rng(self.seed)
        positives = _sample_instances(queries.relevant, MAX_POSITIVE_COUNT, random)
        negatives = _sample_instances(queries.negatives, self.negatives, random)
        rows = np.concatenate([positives.row_indices, negatives.row_indices])
        pairs = self._tokenize_pairs(queries.texts, rows, np.concatenate([positives.ids, negatives.ids]))
        y_true = (np.arange(len(rows)) < len(positives.ids)).astype(np.int64)
        network = replace(self._build_network(), epochs=self.get_epoch_count(len(queries.texts)))
        self._network = network.fit(
            (pairs,), Target(Binary(), y_true, rows, weights=queries.weights[rows]), METRICS["auc"]
        )
        return network.state

    def _score_candidates(self, texts: Texts, logits: Ragged) -> ScoredCandidates:
        instances = logits.instances
        top = instances.select_top_k(logits.values[:, 0], min(self.reranked, instances.lengths[0]))
        indices, rows, blocks = top.ravel(), instances.row_indices, []
        for block in np.array_split(indices, -(-len(indices) // BLOCK_PAIR_COUNT)):
            outputs = self._network._predict_logits(self._tokenize_pairs(texts, rows[block], instances.ids[block]))
            blocks.append(outputs[:, 1] - outputs[:, 0])
        scores = np.concatenate(blocks).reshape(top.shape).astype(np.float64)
        relative_scores = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        return ScoredCandidates(logits, indices, np.column_stack([scores.ravel(), relative_scores.ravel()]))

    def _tokenize_pairs(self, texts: Texts, rows: Array, document_ids: Array) -> Sequences:
        columns = [*texts.queries[rows], texts.documents.gather(document_ids)]
        return self._tokenize_columns([*texts.queries.columns, DOCUMENT_FIELD], columns)


@dataclass(kw_only=True)
class LlmReranker(LanguageModel, CrossEncoder):
    """A cross-encoder on a decoder language model, with the settings of `llm`."""

    unsupported_settings: ClassVar[tuple[str, ...]] = (*UNSUPPORTED_SETTINGS, "window")
    network_type: ClassVar[type[Encoder]] = LanguageModel

    def get_epoch_count(self, row_count: int) -> int:
        return CrossEncoder.get_epoch_count(self, row_count)


def _sample_instances(instances: Instances, count: int, random: np.random.Generator) -> Instances:
    """Keep at most `count` random instances of each row."""
    indices = instances.select_top_k(random.random(len(instances.ids)), count)
    return instances.select_instances(np.isin(np.arange(len(instances.ids)), indices))
