"""The Keras network of the span encoder."""

from foldwise.models.deep.keras_backend import keras
from foldwise.models.transformer.keras.networks import apply_output_layer, build_trainable_backbone
from foldwise.models.transformer.settings import MASKED_LOGIT, EncoderSettings

ops = keras.ops


def build_span_encoder(settings: EncoderSettings) -> keras.Model:
    """Return a network from `build_keras_inputs` to start and end logits, of shape (instance_count, 2)."""
    inputs, states = build_trainable_backbone(settings, width=None)
    cell_rows, cell_columns = (keras.Input((2,), dtype="int32") for _ in range(2))

    def gather_logits(tensors: list[keras.KerasTensor]) -> keras.KerasTensor:
        subword_logits, ids, rows, columns = tensors
        cells = ops.maximum(rows, 0) * ops.shape(ids)[1] + columns
        logits = ops.stack([ops.take(subword_logits[:, side], cells[:, side]) for side in range(2)], axis=1)
        return ops.where(rows >= 0, logits, MASKED_LOGIT)

    gather_layer = keras.layers.Lambda(gather_logits, output_shape=(2,), dtype="float32")
    logits = gather_layer([apply_output_layer(states, 2, settings.head_speed), inputs.ids, cell_rows, cell_columns])
    return keras.Model([*inputs[:4], cell_rows, cell_columns], logits)
