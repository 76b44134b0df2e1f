"""A frozen pretrained backbone: each text is encoded once, and each fold fits a head."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.models.base import FoldSize, Inputs, TrainingSet, declare_minimum
from foldwise.models.transformer.encodings import Comparisons, Encodings, Pooling, resolve_pooling
from foldwise.models.transformer.engines import check_int8_supported, resolve_engine
from foldwise.models.transformer.frozen_head import compute_head_logits, fit_head
from foldwise.models.transformer.settings import PretrainedModel
from foldwise.pretrained.backbones import E5_SMALL
from foldwise.pretrained.checkpoints import load_config
from foldwise.pretrained.config import is_decoder
from foldwise.tasks.base import Task


@dataclass(kw_only=True)
class FrozenEncoder(PretrainedModel):
    """A head on a frozen encoder or decoder, which encodes each text once for all folds."""

    category = "frozen"
    libraries: ClassVar[tuple[str, ...]] = ("scipy",)
    is_stochastic: ClassVar[bool] = False

    name: str = E5_SMALL
    max_rows: int | None = declare_minimum(10, 300_000)
    max_tokens: int = declare_minimum(8, 2048)
    layers: int = declare_minimum(1, 3)
    pooling: Pooling = "auto"
    precision: Literal["auto", "int8"] = "auto"
    compare: bool = False
    head: Literal["linear", "kernel"] = "linear"
    C: float = declare_minimum(1e-6, 3.0)

    def get_input_features(self) -> tuple[Feature, ...]:
        texts = self.schema.texts
        if self.compare:
            return (Comparisons(self._build_encodings_feature(texts[:1]), self._build_encodings_feature(texts[1:])),)
        return (self._build_encodings_feature(texts, self.schema.categories),)

    def _build_encodings_feature(self, texts: tuple[str, ...], categories: tuple[str, ...] = ()) -> Encodings:
        tokens, int8 = self.build_token_feature(texts, categories), self.precision == "int8"
        return Encodings(tokens, self.layers, self.depth, self.pooling, self.window, self.engine, int8)

    def validate_settings(self, task: Task) -> None:
        if self.compare and len(self.schema.texts) < 2:
            raise UsageError("compare=true compares the first text with the others, and it reads only one.")
        if self.precision == "int8" and self.engine != "auto":
            raise UsageError(f"precision=int8 runs in ONNX Runtime, not with engine={self.engine}.")
        super().validate_settings(task)
        if self.precision == "int8":
            check_int8_supported(self.name)
        else:
            resolve_engine(self.name, self.engine)
        if resolve_pooling(self.name, self.pooling) == "first" and is_decoder(load_config(self.name)):
            raise UsageError("pooling=first ignores the text, because a decoder's first token attends to no other.")

    def estimate_seconds(self, size: FoldSize) -> float:
        vector_count = self.layers * (2 if self.compare else 1) + (4 if self.head == "kernel" else 0)
        return 0.5 + self._count_training_rows(size) * vector_count * (4 + size.output_count) * 6e-6

    def estimate_memory(self, size: FoldSize) -> float:
        """Return the bytes of the float16 encodings and of two float32 copies of the training rows."""
        column_count = self.layers * load_config(self.name)["hidden_size"] * (2 if self.compare else 1)
        return float(column_count * (10 * self._count_training_rows(size) + 2 * size.predicted_row_count))

    def _fit(self, training: TrainingSet) -> State:
        return fit_head(training, self.layers, self.C, uses_kernel=self.head == "kernel")

    def _predict(self, inputs: Inputs) -> Array:
        return self.task.compute_linear_scores(compute_head_logits(self.state, inputs[0]))
