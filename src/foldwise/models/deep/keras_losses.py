"""The tasks' losses in Keras."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.models.deep.keras_backend import keras
from foldwise.models.deep.learner import Labels, Loss

ops, losses = keras.ops, keras.losses


def encode_labels(labels: Labels) -> Array:
    """Return `y_true` with the row ids as its last column, because a Keras loss takes one label tensor."""
    return np.column_stack([labels.y_true, labels.row_ids]).astype(np.float32)


def build_keras_loss(loss: Loss) -> Callable[[Any, Any], Any]:
    """Return a function from `encode_labels`'s array and the logits to each instance's loss."""
    cross_entropy = partial(losses.categorical_crossentropy, from_logits=True)

    def compute_loss(encoded_labels: Any, logits: Any) -> Any:
        y_true = encoded_labels[:, :-1]
        match loss.name:
            case "squared_error":
                return losses.mean_squared_error(y_true, logits)
            case "binary_cross_entropy":
                return losses.binary_crossentropy(y_true, logits, from_logits=True)
            case "cross_entropy":
                return cross_entropy(y_true, logits)
            case "block_cross_entropy":
                return sum(cross_entropy(y_true[:, block], logits[:, block]) for block in loss.blocks) / len(
                    loss.blocks
                )
            case "instance_cross_entropy":
                return -ops.mean(
                    y_true * _compute_log_softmax(logits, ops.cast(encoded_labels[:, -1], "int32")), axis=1
                )
        raise ValueError(f"The Keras backend does not implement loss_name={loss.name!r}.")

    return compute_loss


def _compute_log_softmax(logits: Any, row_ids: Any) -> Any:
    """Normalize each output over the instances that share a row id."""
    segment_count = ops.shape(logits)[0] + 1
    maxima = ops.segment_max(ops.stop_gradient(logits), row_ids, segment_count)
    shifted = logits - ops.take(maxima, row_ids, axis=0)
    return shifted - ops.log(ops.take(ops.segment_sum(ops.exp(shifted), row_ids, segment_count), row_ids, axis=0))
