"""The settings of transformer models, and the hooks that their backends call."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordTokens
from foldwise.models.base import Model, declare_fraction, declare_minimum
from foldwise.models.deep.recipe import TrainingRecipe
from foldwise.models.transformer.engines import Engine
from foldwise.models.transformer.packing import split_batches_by_length
from foldwise.models.transformer.token_batches import TokenBatch
from foldwise.pretrained.backbones import MINILM

PHRASE_HIDDEN_SIZE = 256
TOKEN_BASE_LOGIT = -4.0  # the initial logit of a token label, since most tokens are unlabelled
MASKED_LOGIT = -30.0  # the logit of a token that no subword covers


@dataclass(kw_only=True)
class PretrainedModel(Model):
    """The settings that select a pretrained backbone and tokenize its input."""

    name: str = MINILM
    engine: Engine = "auto"
    depth: int | None = declare_minimum(1, None)
    max_tokens: int = declare_minimum(8, 512)
    context_tokens: int | None = declare_minimum(1, None)
    window: int | None = declare_minimum(8, None)
    prefix: str | None = None

    def get_encoder_names(self) -> tuple[str, ...]:
        return (self.name,)

    def build_token_feature(
        self,
        texts: tuple[str, ...],
        categories: tuple[str, ...] = (),
        feature_type: type[SubwordTokens] = SubwordTokens,
    ) -> SubwordTokens:
        contexts = tuple(name for name in self.schema.repeated if name in texts and self.context_tokens)
        return feature_type(
            self.name, self.max_tokens, categories, self.prefix, self.context_tokens, contexts, texts=texts
        )


@dataclass(kw_only=True)
class EncoderSettings(PretrainedModel, TrainingRecipe):
    """Fine-tuning hyperparameters, and the hooks through which a model defines its PyTorch batches and head."""

    learning_rate: float | None = declare_minimum(0, None)
    head_speed: float = declare_minimum(1, 1.0)
    frozen_layers: int = declare_minimum(0, 0)
    thin: int | None = declare_minimum(1, None)
    layer_decay: float = declare_minimum(0, 1.0)
    checkpointing: bool = False
    dropout: float = declare_fraction(0.0)
    train_embeddings: bool = False
    pooling: Literal["mean", "first", "last", "attention"] = "mean"
    mlm_epochs: int = declare_minimum(0, 0)
    average_folds: bool = False
    cuda_graphs: bool = False
    fits_per_gpu: int = declare_minimum(1, 1)

    @abstractmethod
    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        """Return the token windows of `rows`, and the inputs of `build_torch_head`'s head."""

    @abstractmethod
    def build_torch_head(self, backbone: Any, output_count: int) -> Any:
        """Return a `Head` for the transformers model `backbone`. Only the PyTorch process calls this method."""

    def split_micro_batches(self, rows: Sequences, width: int, token_count: int) -> list[Array]:
        """Return the row indices of micro-batches of about `token_count` tokens, sorted by length."""
        return split_batches_by_length(rows.lengths, width, token_count)

    def get_batch_size(self, row_count: int) -> int:
        return self.batch_size or min(max(row_count // 300, 8), 128)

    def get_fits_per_gpu(self) -> int:
        return self.fits_per_gpu

    def get_lora_rank(self) -> int:
        """Return the rank of the LoRA adapters, or 0 for full fine-tuning."""
        return 0

    @property
    def is_quantized(self) -> bool:
        return False

    def get_initialization_seed(self) -> int:
        """Return the seed of the head and the LoRA adapters. `average_folds` needs the same seed in every fold."""
        return 0 if self.average_folds else self.seed
