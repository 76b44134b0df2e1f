"""A pretrained encoder, fine-tuned to score each token of a passage as an answer's start and end."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from foldwise.core.arrays import Array
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.spans.windows import PassageWindows
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.spans.batches import build_keras_inputs, build_span_batch, count_span_instances
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.packing import choose_window_length
from foldwise.models.transformer.token_batches import TokenBatch

if TYPE_CHECKING:
    import keras

DEFAULT_WINDOW_LENGTH = 256


@dataclass(kw_only=True)
class SpanEncoder(Encoder):
    """A long passage is encoded window by window, and all its tokens then share one softmax."""

    task_families = ("spans",)
    unsupported_settings: ClassVar[tuple[str, ...]] = ("context_tokens", "prefix", "pooling")
    supports_numpy_inference: ClassVar[bool] = False

    def build_input_feature(self) -> Feature:
        return PassageWindows(self.name, self.schema, (self.window or DEFAULT_WINDOW_LENGTH) - 2)

    def build_instances(self, rows: Sequences) -> Instances:
        return Instances.from_lengths(count_span_instances(rows))

    def _choose_window_length(self, rows: Sequences) -> int:
        return min(choose_window_length(rows), self.window or DEFAULT_WINDOW_LENGTH)

    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        from foldwise.models.spans.graph import build_span_encoder

        return build_span_encoder(self)

    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        return build_keras_inputs(batch, shape["width"])

    def build_torch_head(self, backbone: Any, output_count: int) -> Any:
        from foldwise.models.transformer.torch.heads import SpanHead

        return SpanHead(backbone.config.hidden_size)

    def build_torch_batch(self, rows: Sequences, shape: State) -> TokenBatch:
        return build_span_batch(rows)
