"""Training steps and predictions of a Keras network."""

import weakref
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.machine import Precision
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.deep.keras_backend import keras, use_precision
from foldwise.models.deep.keras_losses import encode_labels
from foldwise.models.deep.learner import Labels, Learner, Loss
from foldwise.models.deep.recipe import TrainingRecipe
from foldwise.models.deep.traced_network import TracedNetwork


class KerasLearner(Learner):
    def __init__(
        self, recipe: TrainingRecipe, rows: Sequences, shape: State, output_count: int, precision: Precision
    ) -> None:
        keras.utils.set_random_seed(recipe.seed)
        self.recipe, self.shape = recipe, shape
        with use_precision(precision):
            policy, settings = keras.config.dtype_policy().name, recipe.get_graph_settings()
            graph_key = None if settings is None else (settings, shape, output_count, policy)
            self.traced_network = TracedNetwork.acquire_network(
                lambda: recipe.build_network(rows, shape, output_count), graph_key
            )
        self.network, self.uses_loss_scaling = self.traced_network.network, policy == "mixed_float16"
        weakref.finalize(self, self.traced_network.release_network)

    def start_training(self, loss: Loss, base_logits: Array) -> None:
        if getattr(self.network.layers[-1], "bias", None) is not None:
            self.network.layers[-1].bias.assign(base_logits)
        self.traced_network.reset_training(loss, self.recipe, self.uses_loss_scaling)

    def train_batch(self, rows: Sequences, labels: Labels, learning_rate: float) -> None:
        self.traced_network.adam.learning_rate = learning_rate
        # Keras averages over instances, and the loss is a mean over rows.
        weights = labels.instance_weights * np.float32(len(labels.y_true) / len(labels))
        inputs = self.recipe.build_inputs(rows, self.shape)
        self._epoch_loss = self.traced_network.train_step(inputs, encode_labels(labels), weights)

    def get_epoch_loss(self) -> float:
        return float(self._epoch_loss)

    def end_epoch(self) -> None:
        self.network.reset_metrics()
        if self.recipe.ema:
            self.traced_network.adam.finalize_variable_values(self.network.trainable_variables)
            # JAX cannot continue training while the weights share memory with their averages.
            self.network.set_weights(self.network.get_weights())

    def predict_logits(self, rows: Sequences) -> Array:
        return self.traced_network.predict_step(self.recipe.build_inputs(rows, self.shape))

    def compute_loss(self, logits: Array, labels: Labels) -> float:
        return float(keras.ops.sum(self.traced_network.loss_function(encode_labels(labels), logits))) / len(labels)

    def get_weights(self) -> list[Array]:
        return [variable.numpy() for variable in self._get_stored_variables()]

    def set_weights(self, weights: list[Array]) -> None:
        for variable, value in zip(self._get_stored_variables(), weights, strict=True):
            variable.assign(value.astype(np.float32, copy=False))

    def describe_layers(self) -> list[list[Any]]:
        return [[layer.name, type(layer).__name__, layer.count_params()] for layer in self.network.layers]

    def _get_stored_variables(self) -> list[Any]:
        """Return the trainable variables and batch normalization's moving statistics."""
        variables = self.network.weights
        return [variable for variable in variables if variable.trainable or variable.name.startswith("moving_")]
