"""The Keras network of the token encoder."""

from foldwise.models.deep.keras_backend import keras
from foldwise.models.transformer.keras.networks import apply_output_layer, build_trainable_backbone
from foldwise.models.transformer.settings import TOKEN_BASE_LOGIT, EncoderSettings

ops = keras.ops


def build_token_encoder(settings: EncoderSettings, unit_count: int, output_count: int) -> keras.Model:
    """Return a network that computes `unit_count` logits per subword, and selects `output_count` per instance."""
    inputs, states = build_trainable_backbone(settings, width=None)
    logit_indices = keras.Input((output_count,), dtype="int32")

    def gather_logits(tensors: list[keras.KerasTensor]) -> keras.KerasTensor:
        return ops.take(ops.reshape(tensors[0], (-1,)), tensors[1], axis=0) + TOKEN_BASE_LOGIT

    gather_layer = keras.layers.Lambda(gather_logits, output_shape=(output_count,), dtype="float32")
    logits = gather_layer([apply_output_layer(states, unit_count, settings.head_speed), logit_indices])
    return keras.Model([*inputs[:4], logit_indices], logits)
