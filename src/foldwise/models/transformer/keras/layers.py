"""BERT-style layers in Keras for packed batches, initialized from Hugging Face checkpoints."""

from typing import Any

from foldwise.core.arrays import Array
from foldwise.models.deep.keras_backend import Tensor, add_bias, keras
from foldwise.models.transformer.packing import SHARED_WINDOW_ID, PackedBatch
from foldwise.pretrained.bert_weights import (
    LINEAR_LAYER_NAMES,
    NORM_LAYER_NAMES,
    Weights,
    get_embedding_tables,
    get_weight_and_bias,
    load_bert_weights,
)
from foldwise.pretrained.checkpoints import resolve_checkpoint
from foldwise.pretrained.config import Config, read_config

ops = keras.ops


class PretrainedLayer(keras.layers.Layer):
    """A layer whose weights are initialized from arrays."""

    def add_pretrained_weight(self, value: Array, **options: Any) -> Tensor:
        variable = self.add_weight(shape=value.shape, initializer="zeros", **options)
        variable.assign(value)
        return variable


class Linear(PretrainedLayer):
    def __init__(self, kernel: Array, bias: Array) -> None:
        super().__init__()
        self.kernel, self.bias = self.add_pretrained_weight(kernel.T), self.add_pretrained_weight(bias)

    def call(self, inputs: Tensor) -> Tensor:
        return add_bias(ops.matmul(inputs, self.kernel), self.bias)


class LayerNorm(PretrainedLayer):
    def __init__(self, scale: Array, shift: Array, config: Config) -> None:
        super().__init__()
        self.scale, self.shift = self.add_pretrained_weight(scale), self.add_pretrained_weight(shift)
        self.epsilon = config.get("layer_norm_eps", 1e-12)

    def call(self, inputs: Tensor) -> Tensor:
        values = ops.cast(inputs, "float32")
        centered = values - ops.mean(values, axis=-1, keepdims=True)
        normalized = centered * ops.rsqrt(ops.mean(centered * centered, axis=-1, keepdims=True) + self.epsilon)
        return ops.cast(normalized, inputs.dtype) * self.scale + self.shift


class Embeddings(PretrainedLayer):
    """The frozen embedding layer. Updating millions of table entries at every step would be slow on a CPU."""

    def __init__(self, weights: Weights, config: Config) -> None:
        super().__init__()
        tables = get_embedding_tables(weights, config)
        self.tables = [self.add_pretrained_weight(table, trainable=False, autocast=False) for table in tables]
        self.norm = LayerNorm(*get_weight_and_bias(weights, "embeddings.LayerNorm"), config)

    def call(self, indices: list[Tensor]) -> Tensor:
        tokens, positions, segments = (
            ops.take(table, ops.ravel(rows), axis=0) for table, rows in zip(self.tables, indices, strict=True)
        )
        return self.norm(tokens + positions + segments)

    def compute_output_spec(self, indices: list[Tensor]) -> Tensor:
        return keras.KerasTensor((None, self.tables[0].shape[1]), self.compute_dtype)


class TransformerBlock(keras.layers.Layer):
    """Attention and feed-forward layers. `states` has shape (token_count, hidden_size), except within attention."""

    def __init__(self, weights: Weights, config: Config, index: int, exact_gelu: bool) -> None:
        super().__init__(name=f"block_{index}")
        self.head_count, self.hidden_size = config["num_attention_heads"], config["hidden_size"]
        self.exact_gelu = exact_gelu
        self.linears = [Linear(*get_weight_and_bias(weights, f"{index}.{name}")) for name in LINEAR_LAYER_NAMES]
        self.norms = [LayerNorm(*get_weight_and_bias(weights, f"{index}.{name}"), config) for name in NORM_LAYER_NAMES]
        self.built = True

    def call(self, states: Tensor, windows: Tensor, pooling: Tensor = None) -> Tensor:
        """With `pooling`, the feed-forward layers run on each text's pooled state."""
        *projections, attention_output, intermediate, output = self.linears
        head_size = self.hidden_size // self.head_count
        shape = (-1, ops.shape(windows)[1], self.head_count, head_size)
        query, key, value = (ops.transpose(ops.reshape(layer(states), shape), (0, 2, 1, 3)) for layer in projections)
        query_windows, key_windows = windows[:, None, :, None], windows[:, None, None, :]
        is_masked = ops.logical_and(
            ops.not_equal(query_windows, key_windows), ops.not_equal(key_windows, SHARED_WINDOW_ID)
        )
        scores = ops.matmul(query * head_size**-0.5, ops.swapaxes(key, 2, 3)) + ops.cast(is_masked, states.dtype) * -1e4
        context = ops.transpose(ops.matmul(ops.softmax(scores), value), (0, 2, 1, 3))
        context = ops.reshape(context, (-1, self.hidden_size))
        if pooling is not None:
            states, context = pool_tokens(pooling, states), pool_tokens(pooling, context)
        states = self.norms[0](states + attention_output(context))
        hidden = intermediate(states)
        hidden = ops.gelu(hidden, approximate=False) if self.exact_gelu else _apply_quick_gelu(hidden)
        return self.norms[1](states + output(hidden))

    def compute_output_spec(self, states: Tensor, windows: Tensor, pooling: Tensor = None) -> Tensor:
        return keras.KerasTensor(states.shape, self.compute_dtype)


def build_backbone_layers(
    name: str, width: int | None, depth: int | None, exact_gelu: bool
) -> tuple[PackedBatch, Tensor, list[TransformerBlock]]:
    """Return the symbolic inputs, their embeddings, and the lowest `depth` blocks."""
    config, weights = read_config(resolve_checkpoint(name)), load_bert_weights(name)
    ids, positions, segments, windows = (keras.Input((width,), dtype="int32") for _ in range(4))
    embeddings = Embeddings(weights, config)
    embeddings.trainable = False
    blocks = [
        TransformerBlock(weights, config, index, exact_gelu) for index in range(config["num_hidden_layers"])[:depth]
    ]
    inputs = PackedBatch(ids, positions, segments, windows, keras.Input((None, width)))
    return inputs, embeddings([ids, positions, segments]), blocks


def _apply_quick_gelu(inputs: Tensor) -> Tensor:
    """Return an approximation within 0.02 of GELU, whose gradient is faster to compute."""
    values = ops.cast(inputs, "float32")  # CPUs accelerate bfloat16 matrix products, but not elementwise operations
    return ops.cast(values * ops.sigmoid(1.702 * values), inputs.dtype)


def pool_tokens(pooling: Tensor, states: Tensor) -> Tensor:
    return ops.matmul(ops.reshape(pooling, (ops.shape(pooling)[0], -1)), states)
