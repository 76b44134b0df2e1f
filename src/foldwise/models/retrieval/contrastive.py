"""The bi-encoder's InfoNCE objective. Import this module only in the PyTorch process."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foldwise.core.arrays import Array
from foldwise.core.ragged import ID_BIT_COUNT, Instances
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.deep.learner import Labels, Loss
from foldwise.models.deep.loop import run_epochs
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.token_batches import TokenBatch
from foldwise.models.transformer.torch.heads import Head, Inputs, pool_tokens
from foldwise.models.transformer.torch.learner import TorchLearner

TEMPERATURE = 0.05
MICRO_BATCH_TOKEN_COUNT = 16_384  # on a CPU too, because a query's in-batch negatives come from its micro-batch


class EmbeddingHead(Head):
    """A text's pooled state, projected and scaled to unit norm. In a training batch, queries precede documents."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.output = torch.nn.Linear(hidden_size, hidden_size)
        torch.nn.init.eye_(self.output.weight)

    def forward(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        return functional.normalize(self.output(pool_tokens(hidden_states, inputs)))

    def compute_loss(self, hidden_states: Tensor, inputs: Inputs) -> Tensor:
        vectors, query_count = self(hidden_states, inputs), len(inputs["positives"])
        logits = (vectors[:query_count] @ vectors[query_count:].T / TEMPERATURE).masked_fill(
            inputs["is_masked"], -torch.inf
        )
        return (
            functional.cross_entropy(logits, inputs["positives"], reduction="none") * inputs["instance_weights"]
        ).sum()


@dataclass(frozen=True)
class Queries(Sequences):
    """Token sequences whose `row_indices` are preserved by indexing."""

    row_indices: Array = field(default_factory=lambda: np.empty(0))

    def __getitem__(self, rows: Array) -> Self:
        return replace(super().__getitem__(rows), row_indices=self.row_indices[rows])


class ContrastiveLearner(TorchLearner):
    """Each step draws one relevant document and `negative_count` mined negatives for each query."""

    def __init__(
        self,
        recipe: EncoderSettings,
        shape: State,
        documents: Sequences,
        relevant: Instances,
        negatives: Instances,
        negative_count: int,
    ) -> None:
        super().__init__(recipe, shape, 1, recipe.precision)
        self.documents, self.relevant, self.negatives = documents, relevant, negatives
        self.negative_count, self.rng = negative_count, np.random.default_rng(recipe.seed)
        self.start_training(Loss("cross_entropy"), np.zeros(1))

    def build_batch(self, rows: Sequences) -> TokenBatch:
        assert isinstance(rows, Queries)
        relevant = self.relevant[rows.row_indices]
        positives = self._sample_documents(relevant, 1)
        document_ids = np.union1d(
            positives, self._sample_documents(self.negatives[rows.row_indices], self.negative_count)
        )
        is_relevant = np.isin(np.arange(len(rows))[:, None] << ID_BIT_COUNT | document_ids, relevant.keys)
        documents = self.documents[document_ids]
        ids, lengths = np.concatenate([rows.ids, documents.ids]), np.concatenate([rows.lengths, documents.lengths])
        batch = super().build_batch(Sequences.from_lengths(ids, lengths, rows.table))
        targets = {
            "positives": np.searchsorted(document_ids, positives),
            "is_masked": is_relevant & (document_ids != positives[:, None]),  # the query's other relevant documents
        }
        return TokenBatch(batch.windows, batch.head_inputs | targets)

    def _sample_documents(self, instances: Instances, count: int) -> Array:
        indices = instances.select_top_k(self.rng.random(len(instances.ids)), count)
        return np.asarray(instances.ids[indices[indices >= 0]])


def train_contrastively(
    recipe: EncoderSettings,
    queries: Sequences,
    documents: Sequences,
    relevant: Instances,
    negatives: Instances,
    negative_count: int,
    weights: Array,
) -> State:
    """Return the state of the fitted `recipe`. `relevant` and `negatives` index `documents`, with a row per query."""
    shape = max(map(recipe.infer_shape, (queries, documents)), key=lambda shape: shape["width"])
    learner = ContrastiveLearner(recipe, shape, documents, relevant, negatives, negative_count)
    # `micro_batch_token_count` counts query tokens only.
    document_token_count = (1 + negative_count) * documents.lengths.mean() * len(queries)
    query_fraction = len(queries.ids) / (len(queries.ids) + document_token_count)
    learner.micro_batch_token_count = int(MICRO_BATCH_TOKEN_COUNT * query_fraction) + 1
    rows = Queries(queries.ids, queries.offsets, queries.table, np.arange(len(queries)))
    ones = np.ones(len(queries), dtype=np.int64)
    history = list(run_epochs(recipe, learner, rows, Labels(ones[:, None], ones, weights)))  # only the weights are read
    stored_weights = {f"weight_{index}": weight for index, weight in enumerate(learner.get_weights())}
    return {"shape": shape, "history": history, "layers": learner.describe_layers()} | stored_weights
