"""Adam for Keras, with TensorFlow's fused kernel for the update."""

from typing import Any

from foldwise.models.deep.keras_backend import keras


class FusedAdam(keras.optimizers.Adam):
    """Adam with one fused update per variable. Keras's update has a dozen operations, and traces and runs slowly."""

    def add_optimizer_variables(self, trainable_variables: Any, name: Any, *arguments: Any, **options: Any) -> Any:
        """Record each variable's first and second moments in `self.moments`, because Keras keeps them private."""
        slots = super().add_optimizer_variables(trainable_variables, name, *arguments, **options)
        if name == ["momentum", "velocity"]:
            variables = zip(trainable_variables, *slots, strict=True)
            self.moments = {id(variable.value): (first, second) for variable, first, second in variables}
        return slots

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        # JAX needs no fused kernel, and `ResourceApplyAdam` does not accept an embedding's sparse gradient.
        is_supported = keras.backend.backend() == "tensorflow" and not hasattr(gradient, "indices")
        moments = getattr(self, "moments", {}).get(id(variable))
        if not is_supported or moments is None or variable.dtype != "float32":
            super().update_step(gradient, variable, learning_rate)
            return
        import tensorflow as tf

        step = tf.cast(self.iterations, tf.float32) + 1
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=moments[0].value.handle,
            v=moments[1].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )
