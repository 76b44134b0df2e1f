"""Keras on TensorFlow or JAX: mixed precision, and compiled steps that accept batches of any shape."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.machine import Precision, has_bfloat16, pause_garbage_collector, suppress_native_stderr

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # a run may also use PyTorch on the same GPU
os.environ.setdefault("TF_CUDNN_USE_AUTOTUNE", "0")  # autotuning would rerun for each new batch shape
with pause_garbage_collector(), suppress_native_stderr():  # TensorFlow logs on import, whatever its log level
    import keras as keras

Batch = tuple[Array, ...]
Tensor = Any


def is_gpu_available() -> bool:
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return bool(tf.config.list_logical_devices("GPU"))
    return any(device.startswith(("gpu", "cuda")) for device in keras.distribution.list_devices())


@contextmanager
def use_precision(precision: Precision) -> Iterator[None]:
    """Set the dtype policy of layers built in this context. `auto` is the fastest mixed precision on this machine."""
    fastest_policy = "mixed_float16" if is_gpu_available() else "mixed_bfloat16" if has_bfloat16() else "float32"
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy({"auto": fastest_policy, "float16": "mixed_float16"}.get(precision, precision))
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def build_train_step(model: keras.Model) -> Callable[[Batch, Array, Array], Tensor]:
    """Return an optimizer step: a function from inputs, labels and weights to the epoch's mean loss so far."""
    if keras.backend.backend() != "tensorflow":

        def train_padded_batch(batch: Batch, labels: Array, weights: Array) -> Tensor:
            padding = _round_up_to_power_of_two(len(labels)) - len(labels)
            weights = np.pad(weights, (0, padding)) * np.float32(1 + padding / len(labels))
            return model.train_on_batch(
                _pad_to_bucket_shapes(model, batch), np.pad(labels, [(0, padding), (0, 0)]), weights
            )

        return train_padded_batch
    import tensorflow as tf

    # A signature with variable axes needs one trace for all batch shapes; Keras would retrace for new shapes.
    signature = [_get_input_specs(model), tf.TensorSpec((None, None)), tf.TensorSpec((None,))]
    step = tf.function(lambda *data: model.train_step(data)["loss"], autograph=False).get_concrete_function(*signature)
    return lambda batch, labels, weights: step(_to_tensors(batch), *_to_tensors((labels, weights)))


def build_predict_step(model: keras.Model) -> Callable[[Batch], Array]:
    """Return a thread-safe forward pass. A batch's last array has one row per output row."""
    if keras.backend.backend() != "tensorflow":
        lock = threading.Lock()  # JAX's trainer detaches the model's weights during each call

        def predict_padded_batch(batch: Batch) -> Array:
            with lock:
                return np.asarray(model.predict_on_batch(_pad_to_bucket_shapes(model, batch)))[: len(batch[-1])]

        return predict_padded_batch
    import tensorflow as tf

    function = tf.function(lambda inputs: model(inputs, training=False), autograph=False)
    step = function.get_concrete_function(_get_input_specs(model))
    return lambda batch: np.asarray(step(_to_tensors(batch)))


def scan_time_steps(advance: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], state: Any, steps: Any) -> Tensor:
    """Return the stacked outputs of `advance(state, step)` over the first axis of `steps`."""
    if keras.backend.backend() != "tensorflow":
        return keras.ops.scan(advance, state, steps)[1]
    import tensorflow as tf

    # keras.ops.scan needs a length that is known when the graph is traced.
    return tf.scan(lambda carry, step: advance(carry[0], step), steps, (state, state[0]), parallel_iterations=1)[1]


def add_bias(inputs: Tensor, bias: Tensor) -> Tensor:
    """Return `inputs + bias`. TensorFlow fuses `bias_add` and a following GELU into the preceding matrix product."""
    if keras.backend.backend() != "tensorflow":
        return inputs + bias
    import tensorflow as tf

    return tf.nn.bias_add(inputs, bias)


def _pad_to_bucket_shapes(model: keras.Model, batch: Batch) -> list[Array]:
    """Pad each variable axis of `batch` to a power of two, because JAX compiles once per shape.

    The row axis is padded by repeating rows, and the other axes with zeros.
    """
    padded_arrays = []
    for array, tensor in zip(batch, model.inputs, strict=True):
        axes = zip(array.shape, tensor.shape, strict=True)
        padding = [(0, (fixed_size or _round_up_to_power_of_two(size)) - size) for size, fixed_size in axes]
        row_indices = np.arange(_round_up_to_power_of_two(len(array))) % len(array)
        padded_arrays.append(np.pad(array, [(0, 0), *padding[1:]])[row_indices])
    return padded_arrays


def _round_up_to_power_of_two(size: int) -> int:
    return max(8, 1 << (size - 1).bit_length())


def _get_input_specs(model: keras.Model) -> list[Any]:
    import tensorflow as tf

    return [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs]


def _to_tensors(arrays: Batch) -> list[Tensor]:
    return [keras.ops.convert_to_tensor(array) for array in arrays]
