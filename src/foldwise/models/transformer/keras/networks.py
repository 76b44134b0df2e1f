"""The Keras networks built from a BERT-style backbone. Each takes a packed batch."""

from collections.abc import Sequence

from foldwise.models.deep.keras_backend import Tensor, keras
from foldwise.models.transformer.keras.layers import build_backbone_layers, pool_tokens
from foldwise.models.transformer.packing import LENGTH_BUCKET_COUNT, PackedBatch
from foldwise.models.transformer.settings import PHRASE_HIDDEN_SIZE, EncoderSettings

ops = keras.ops


def build_encoder(settings: EncoderSettings, width: int, output_count: int) -> keras.Model:
    """Return a network with one row of logits per text."""
    inputs, states = build_trainable_backbone(settings, width, is_pooled=True)
    return keras.Model(list(inputs), apply_output_layer(states, output_count, settings.head_speed))


def build_phrase_encoder(settings: EncoderSettings, width: int, output_count: int) -> keras.Model:
    """Return a network with one row of logits per phrase, which is a row of the batch's `pooling`."""
    inputs, states = build_trainable_backbone(settings, width)
    feature_count = 3 * states.shape[1] + LENGTH_BUCKET_COUNT
    feature_layer = keras.layers.Lambda(_compute_phrase_features, output_shape=(feature_count,), dtype="float32")
    hidden = keras.layers.Dense(PHRASE_HIDDEN_SIZE, activation="gelu")(feature_layer([inputs.pooling, states]))
    return keras.Model(list(inputs), apply_output_layer(hidden, output_count, settings.head_speed))


def build_frozen_encoder(name: str, layers: Sequence[int]) -> keras.Model:
    """Return a network that concatenates each text's pooled states after `layers`."""
    inputs, states, blocks = build_backbone_layers(name, None, max(layers), exact_gelu=True)
    pooling_layer = keras.layers.Lambda(lambda pair: pool_tokens(*pair), output_shape=states.shape[1:], dtype="float32")
    pooled_states = {}
    for layer, block in enumerate(blocks, 1):
        states = block(states, inputs.windows)
        if layer in layers:
            pooled_states[layer] = pooling_layer([inputs.pooling, states])
    return keras.Model(list(inputs), ops.concatenate([pooled_states[layer] for layer in layers], axis=1))


def build_trainable_backbone(
    settings: EncoderSettings, width: int | None, is_pooled: bool = False
) -> tuple[PackedBatch, Tensor]:
    """Return the symbolic inputs, and the top hidden state of each token or, if `is_pooled`, of each text.

    The top block pools before its feed-forward layers, which then run once per text instead of once per token.
    """
    inputs, states, blocks = build_backbone_layers(settings.name, width, settings.depth, exact_gelu=False)
    for block in blocks[: settings.frozen_layers]:
        block.trainable = False
    for block in blocks[:-1]:
        states = block(states, inputs.windows)
    return inputs, blocks[-1](states, inputs.windows, inputs.pooling if is_pooled else None)


def apply_output_layer(states: Tensor, output_count: int, head_speed: float = 1) -> Tensor:
    """Return float32 logits. `states` are scaled by `head_speed`, which under Adam multiplies the learning rate."""
    initializer = keras.initializers.RandomNormal(stddev=0.02 / head_speed)
    layer = keras.layers.Dense(output_count, dtype="float32", kernel_initializer=initializer)
    return layer(states if head_speed == 1 else head_speed * states)


def _compute_phrase_features(pair: list[Tensor]) -> Tensor:
    """Concatenate a phrase's mean, first and last hidden state, and its one-hot length bucket."""
    pooling, states = pair
    mean_weights = ops.reshape(pooling, (ops.shape(pooling)[0], -1))
    is_in_phrase = ops.sign(mean_weights)
    ordinals = ops.cumsum(is_in_phrase, axis=1)
    lengths = ordinals[:, -1:]
    first, last = (is_in_phrase * ops.cast(ops.equal(ordinals, ordinal), "float32") for ordinal in (1, lengths))
    buckets = ops.cast(ops.minimum(2 * ops.log2(lengths[:, 0]), LENGTH_BUCKET_COUNT - 1), "int32")
    pooled_states = [ops.matmul(weights, states) for weights in (mean_weights, first, last)]
    return ops.concatenate([*pooled_states, 4 * ops.one_hot(buckets, LENGTH_BUCKET_COUNT)], axis=1)
