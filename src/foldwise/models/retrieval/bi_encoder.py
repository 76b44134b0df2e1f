"""A transformer that embeds queries and documents separately, fine-tuned with in-batch and mined negatives."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Ragged
from foldwise.core.state import State
from foldwise.core.torch_process import call_in_torch_process
from foldwise.features.retrieval.documents import Texts, update_document_vectors
from foldwise.features.retrieval.search import search_dense
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import FoldSize, declare_minimum
from foldwise.models.retrieval.embeddings import DENSE_PAIR_SECONDS
from foldwise.models.retrieval.fine_tuned import FineTunedRetriever, ScoredCandidates, TrainingQueries
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.engines import Engine
from foldwise.models.transformer.torch_calls import release_fits
from foldwise.tasks.binary import Binary

MINED_CANDIDATE_COUNT = 30
SEARCHED_FRACTION = 0.5  # the dense search adds at most SEARCHED_FRACTION * `candidates` documents per query
BLOCK_ROW_COUNT = 1000  # queries per block when the candidates' vectors are gathered


@dataclass(kw_only=True)
class TextEmbedder(Encoder):
    """An encoder whose logits are a text's unit-norm embedding."""

    def build_torch_head(self, backbone: Any, output_count: int) -> Any:
        from foldwise.models.retrieval.contrastive import EmbeddingHead

        return EmbeddingHead(backbone.config.hidden_size)

    def get_batch_size(self, row_count: int) -> int:
        """Return `batch_size`, or a size that grows with `row_count` to balance negatives against step count."""
        return self.batch_size or min(max(row_count // 80, 16), 128)

    def split_training_batches(self, rows: Sequences, rng: np.random.Generator) -> list[Array]:
        return np.array_split(rng.permutation(len(rows)), max(1, len(rows) // self.get_batch_size(len(rows))))


@dataclass(kw_only=True)
class BiEncoder(FineTunedRetriever):
    """Adds dense search results to the retriever's candidates, and scores every candidate by cosine similarity."""

    unsupported_settings: ClassVar[tuple[str, ...]] = (
        *FineTunedRetriever.unsupported_settings,
        "cuda_graphs",
        "average_last",
    )
    network_type: ClassVar[type[Encoder]] = TextEmbedder

    engine: Engine = "torch"
    max_tokens: int = declare_minimum(8, 254)
    negatives: int = declare_minimum(0, 1)  # mined, per query and step

    def validate_backbone(self) -> None:
        if self.engine != "torch" or self.pooling == "attention":
            raise UsageError("it needs engine=torch, and a pooling other than attention.")
        super().validate_backbone()

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (1 if row_count > 20_000 else 2 if row_count > 5000 else 3)

    def _count_mined_candidates(self) -> int:
        return MINED_CANDIDATE_COUNT

    def _estimate_network_seconds(self, size: FoldSize, query_count: int, predicted_count: int) -> float:
        query_length, document_length = (min(count, self.max_tokens) for count in self._estimate_token_counts(size))
        costs, document_count = self._build_cost_model(size), size.corpus_size[0]
        token_count = query_count * (query_length + (1 + self.negatives) * document_length)
        batch_size = self._build_network().get_batch_size(query_count)
        return (
            costs.estimate_startup_seconds()
            + self.get_epoch_count(query_count) * costs.estimate_epoch_seconds(token_count, query_count, batch_size)
            + costs.estimate_inference_seconds(predicted_count * query_length + document_count * document_length)
            + predicted_count * document_count * DENSE_PAIR_SECONDS
        )

    def _fit_network(self, queries: TrainingQueries) -> State:
        texts, relevant, negatives = queries.texts, queries.relevant, queries.negatives
        used_ids = np.union1d(relevant.ids, negatives.ids)  # only `used_ids` are sent to the PyTorch process
        relevant, negatives = (replace(part, ids=np.searchsorted(used_ids, part.ids)) for part in (relevant, negatives))
        network = replace(self._build_network(), epochs=self.get_epoch_count(len(texts))).restore_fit({}, Binary())
        state: State = call_in_torch_process(
            _train_embedder,
            network._copy_for_torch_process({}),
            self._tokenize_queries(texts),
            self._tokenize_columns(["document"], [texts.documents.gather(used_ids)]),
            relevant,
            negatives,
            self.negatives,
            queries.weights,
        )
        self._network = network.restore_fit(state, Binary())
        return state | {"documents": self._embed_documents(texts.documents), "document_hashes": texts.document_hashes}

    def _score_candidates(self, texts: Texts, logits: Ragged) -> ScoredCandidates:
        self._documents = update_document_vectors(
            self._documents, texts.documents, texts.document_hashes, self._embed_documents
        )
        documents = self._documents["documents"]
        queries = normalize_vectors(self._network._predict_logits(self._tokenize_queries(texts)))
        ids, top_scores = search_dense(queries, documents, int(SEARCHED_FRACTION * logits.instances.lengths[0]) + 1)
        found = Instances.from_lengths((ids >= 0).sum(axis=1), ids[ids >= 0])
        instances = Instances.from_keys(np.union1d(logits.instances.keys, found.keys), len(texts))
        rows, is_added = instances.row_indices, ~np.isin(instances.keys, logits.instances.keys)
        lowest_logits = logits.values.reshape(len(texts), -1).min(axis=1)
        values = np.where(is_added[:, None], lowest_logits[rows, None], logits.reindex(instances))
        blocks = np.split(np.arange(len(rows)), instances.row_offsets[BLOCK_ROW_COUNT:-1:BLOCK_ROW_COUNT])
        scores = np.concatenate([np.einsum("ij,ij->i", queries[rows[i]], documents[instances.ids[i]]) for i in blocks])
        features = np.column_stack([scores, scores - top_scores[rows, 0], scores - top_scores[rows, -1], is_added])
        return ScoredCandidates(Ragged(values, instances), np.arange(len(rows)), features)

    @cached_property
    def _documents(self) -> State:
        """The vectors of the latest corpus, so that a replaced corpus is embedded once for all query blocks."""
        return self.state

    def _tokenize_queries(self, texts: Texts) -> Sequences:
        return self._tokenize_columns(texts.queries.columns, texts.queries.get_columns())

    def _embed_documents(self, documents: pl.Series) -> Array:
        return self._network._predict_logits(self._tokenize_columns(["document"], [documents])).astype(np.float16)


def _train_embedder(*arguments: Any) -> State:
    from foldwise.models.retrieval.contrastive import train_contrastively
    from foldwise.models.transformer.torch.loading import release_memory

    release_fits()
    state = train_contrastively(*arguments)
    release_memory()
    return state
