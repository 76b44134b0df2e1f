"""Conditional logit models of an option's embedding, and of its cosines with the prompt and the other options."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np

from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.embeddings.static import StaticEmbeddings
from foldwise.features.options import Layout, OptionLayout
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.choice.base import OptionModel, compute_dense_logits, fit_dense_logit
from foldwise.models.transformer.encodings import LENGTH_COLUMN_COUNT
from foldwise.models.transformer.frozen import FrozenEncoder
from foldwise.pretrained.backbones import MINILM, POTION
from foldwise.pretrained.checkpoints import load_config
from foldwise.tasks.choice.task import OPTION_FIELD

SIMILARITY_SCALE = 3.0  # the multiplier of a standardized cosine; embedding dimensions have 1


@dataclass(kw_only=True)
class OptionEmbeddingModel(OptionModel):
    """The inputs are the layout, the options' embeddings, and then each context's embeddings."""

    libraries: ClassVar[tuple[str, ...]] = ("scipy",)
    is_stochastic: ClassVar[bool] = False

    max_rows: int | None = declare_minimum(10, 300_000)
    C: float = declare_minimum(1e-6, 3e-4)

    def _fit(self, training: TrainingSet) -> State:
        layout = Layout.from_feature(training.inputs[0])
        similarities, *embeddings = self._build_tables(training.inputs, layout, has_ties := bool(layout.is_tie.any()))
        table = np.hstack([similarities, *embeddings])
        multipliers = np.where(np.arange(table.shape[1]) < similarities.shape[1], SIMILARITY_SCALE, 1)
        return fit_dense_logit(table, training, self.C, multipliers) | {"has_ties": has_ties}

    def _predict(self, inputs: Inputs) -> Array:
        layout = Layout.from_feature(inputs[0])
        table = np.hstack(self._build_tables(inputs, layout, self.state["has_ties"]))
        return self._to_scores(compute_dense_logits(self.state, table, layout), layout)

    def _to_unit_vectors(self, embeddings: Array) -> Array:
        return embeddings.astype(np.float32)

    def _build_tables(self, inputs: Inputs, layout: Layout, has_ties: bool) -> list[Array]:
        """Return the relative cosines, the options' embeddings and, if `has_ties`, each tie's mean option embedding."""
        options, *contexts = map(self._to_unit_vectors, inputs[1:])
        options[layout.is_tie] = 0
        cosines = [np.einsum("ij,ij->i", options, context) for context in contexts]
        cosines.append(
            layout.compute_peer_similarities(lambda i, j: np.einsum("ij,ij->i", options[i], options[j])[:, None])
        )
        means = [layout.average_options(options) * layout.is_tie[:, None]] if has_ties else []
        return [layout.compare_options(np.column_stack(cosines)), options, *means]


@dataclass(kw_only=True)
class OptionStatic(OptionEmbeddingModel):
    """A linear scorer of an option's static embedding."""

    name: str = POTION

    def get_encoder_names(self) -> tuple[str, ...]:
        return (self.name,)

    def get_input_features(self) -> tuple[Feature, ...]:
        return OptionLayout(), *(StaticEmbeddings(self.name, texts=(text,)) for text in (OPTION_FIELD, *self.contexts))

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.2 + (self._count_training_rows(size) + size.predicted_row_count) * 2e-5

    def estimate_memory(self, size: FoldSize) -> float:
        return 15_000.0 * self._count_training_rows(size)


@dataclass(kw_only=True)
class OptionFrozen(OptionEmbeddingModel, FrozenEncoder):
    """A linear scorer of a frozen encoder's states. Each option and each prompt is encoded separately, once."""

    name: str = MINILM
    max_rows: int | None = declare_minimum(10, 100_000)
    max_tokens: int = declare_minimum(8, 510)
    layers: int = declare_minimum(1, 1)
    C: float = declare_minimum(1e-6, 5e-4)
    compare: bool = field(default=False, init=False)
    head: Literal["linear", "kernel"] = field(default="linear", init=False)

    def get_input_features(self) -> tuple[Feature, ...]:
        return OptionLayout(), *(self._build_encodings_feature((text,)) for text in (OPTION_FIELD, *self.contexts))

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.5 + (self._count_training_rows(size) + size.predicted_row_count) * self._count_columns() * 1e-7

    def estimate_memory(self, size: FoldSize) -> float:
        return 50.0 * self._count_columns() * self._count_training_rows(size)

    def _count_columns(self) -> int:
        return int(self.layers * load_config(self.name)["hidden_size"])

    def _to_unit_vectors(self, embeddings: Array) -> Array:
        return normalize_vectors(embeddings[:, :-LENGTH_COLUMN_COUNT])
