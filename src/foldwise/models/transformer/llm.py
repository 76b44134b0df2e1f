"""A decoder language model, fine-tuned with LoRA on each fold."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import ClassVar, Literal

from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import PromptTokens
from foldwise.models.base import declare_minimum
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.engines import Engine
from foldwise.models.transformer.token_batches import TokenBatch, build_text_batch
from foldwise.pretrained.backbones import QWEN3_SMALL
from foldwise.pretrained.checkpoints import count_used_layers, load_config
from foldwise.pretrained.config import is_decoder


@dataclass(kw_only=True)
class LanguageModel(Encoder):
    """A head on the last token of a prompt that names each field. Only the LoRA adapters and the head are stored."""

    unsupported_settings: ClassVar[tuple[str, ...]] = ("window", "mlm_epochs")

    name: str = QWEN3_SMALL
    engine: Engine = "torch"
    pooling: Literal["mean", "first", "last", "attention"] = "last"
    lora_rank: int = declare_minimum(0, 16)  # 0 fine-tunes all weights
    quantization: Literal["none", "4bit"] = "none"

    def build_input_feature(self) -> Feature:
        return self.build_token_feature(self.schema.texts, self.schema.categories, PromptTokens)

    def validate_backbone(self) -> None:
        if self.pooling == "first":
            raise UsageError("pooling=first ignores the text, because a decoder's first token attends to no other.")
        if self.is_quantized and not self.lora_rank:
            raise UsageError("quantization=4bit freezes the weights, so lora_rank must be at least 1.")
        if self.train_embeddings and self.lora_rank:
            raise UsageError(f"lora_rank={self.lora_rank} freezes the embeddings. train_embeddings needs lora_rank=0.")
        if not is_decoder(load_config(self.name)):
            raise UsageError(f"name={self.name} is not a decoder language model. Use the model encoder.")
        if self.frozen_layers >= count_used_layers(self.name, self.depth):
            raise UsageError(f"frozen_layers={self.frozen_layers} leaves no layer to train. Use the model frozen.")
        for library in self._get_extra_libraries():
            if not find_spec(library):
                extra = "4bit" if self.is_quantized else "transformers"
                raise UsageError(f'it needs {library}. In the foldwise checkout, run: pip install ".[{extra}]"')

    @property
    def libraries(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*super().libraries, *self._get_extra_libraries())

    def _get_extra_libraries(self) -> list[str]:
        return [*(["peft"] if self.lora_rank else []), *(["bitsandbytes"] if self.is_quantized else [])]

    def get_lora_rank(self) -> int:
        return self.lora_rank

    @property
    def is_quantized(self) -> bool:
        return self.quantization == "4bit"

    def get_epoch_count(self, row_count: int) -> int:
        return self.epochs or (10 if self.patience else 1 if row_count > 20_000 else 2)

    def get_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        is_small = load_config(self.name)["hidden_size"] <= 768
        return (4e-4 if is_small else 1.5e-4) if self.lora_rank else (5e-5 if is_small else 1e-5)

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        """A prompt is never split into windows."""
        return build_text_batch(rows, self.max_tokens + 2, self.pooling)
