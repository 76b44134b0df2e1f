"""A Keras network with its traced steps, which a worker reuses across folds because tracing takes seconds."""

import gc
from collections.abc import Callable
from functools import cached_property

import numpy as np

from foldwise.core.arrays import Array
from foldwise.models.deep.adam import FusedAdam
from foldwise.models.deep.keras_backend import Batch, build_predict_step, build_train_step, keras
from foldwise.models.deep.keras_losses import build_keras_loss
from foldwise.models.deep.learner import Loss
from foldwise.models.deep.recipe import TrainingRecipe

_idle_networks: list["TracedNetwork"] = []  # at most one network, which no learner refers to


class TracedNetwork:
    def __init__(self, network: keras.Model, graph_key: object) -> None:
        self.network, self.graph_key = network, graph_key
        self.loss: Loss | None = None  # the loss of `train_step`, or None before `reset_training`

    @classmethod
    def acquire_network(cls, build_network: Callable[[], keras.Model], graph_key: object) -> "TracedNetwork":
        """Return `build_network()`, or the idle network with those weights if its `graph_key` is equal.

        The caller has exclusive use of the result until `release_network`. A `graph_key` of None prevents reuse.
        """
        gc.collect()  # finalizes earlier learners, which release their networks
        if _idle_networks and _idle_networks[0].graph_key != graph_key:
            _idle_networks.clear()
            gc.collect()  # a graph holds reference cycles
        if not _idle_networks:
            return cls(build_network(), graph_key)
        reused = _idle_networks.pop()
        reused.network.set_weights(build_network().get_weights())
        gc.collect()
        return reused

    def release_network(self) -> None:
        """Make this the idle network if it is reusable and was trained, so that prediction alone retains no memory."""
        if self.graph_key is not None and self.loss is not None:
            _idle_networks[:] = [self]

    def reset_training(self, loss: Loss, recipe: TrainingRecipe, uses_loss_scaling: bool) -> None:
        """Provide `train_step` for `loss`, with an optimizer in its initial state."""
        if loss != self.loss:
            self._compile_train_step(loss, recipe, uses_loss_scaling)
            return
        self.network.reset_metrics()
        for variable, initial in zip(self.network.optimizer.variables, self._initial_values, strict=True):
            variable.assign(np.full(variable.shape, initial, dtype=variable.dtype))

    @cached_property
    def predict_step(self) -> Callable[[Batch], Array]:
        return build_predict_step(self.network)

    def _compile_train_step(self, loss: Loss, recipe: TrainingRecipe, uses_loss_scaling: bool) -> None:
        network, is_jax = self.network, keras.backend.backend() == "jax"
        self.adam = FusedAdam(beta_2=0.99, weight_decay=recipe.weight_decay or None, use_ema=recipe.ema)
        optimizer = keras.optimizers.LossScaleOptimizer(self.adam) if uses_loss_scaling else self.adam
        self.loss_function = build_keras_loss(loss)
        network.compile(optimizer, self.loss_function, auto_scale_loss=False, jit_compile=is_jax)
        optimizer.build(network.trainable_variables)
        # Moments and moving averages start at zero; scalars include the learning rate and the loss scale.
        self._initial_values = [0 if variable.ndim else variable.numpy() for variable in optimizer.variables]
        self.train_step, self.loss = build_train_step(network), loss
