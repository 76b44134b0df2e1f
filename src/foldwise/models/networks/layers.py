"""Convolution and pooling that ignore padding, so a prediction never depends on its batch."""

from typing import Any

from foldwise.models.deep.keras_backend import keras

ops = keras.ops
Tensor = Any
MAX_DIRECT_FILTER_COUNT = 64
# Scales the learning rate of `Embedding.corrections`, because embeddings overfit sooner than the layers above.
TUNING_RATE_FACTOR = 0.4


def _mask_with_zeros(x: Tensor, mask: Tensor) -> Tensor:
    return x * ops.cast(mask, x.dtype)[..., None]


def _mask_for_max(x: Tensor, mask: Tensor) -> Tensor:
    return x + ops.cast(ops.logical_not(mask), x.dtype)[..., None] * -1e4


class Embedding(keras.layers.Layer):
    """A float32 embedding that casts only the gathered rows. Under mixed precision, Keras would cast the whole table.

    Fine-tuning learns an offset for each of the `tuned_word_count` most frequent words, and one shared by all others.
    Rare words thus stay distinct, and the optimizer state stays small.
    """

    def __init__(self, vocabulary_size: int, width: int, is_learned: bool, tuned_word_count: int) -> None:
        super().__init__(autocast=False)
        initializer = "uniform" if is_learned else "zeros"
        self.table = self.add_weight(
            shape=(vocabulary_size, width), initializer=initializer, trainable=is_learned, autocast=False
        )
        self.tuned_word_count = tuned_word_count
        if tuned_word_count:
            self.corrections = self.add_weight(shape=(tuned_word_count + 1, width), initializer="zeros", autocast=False)

    def call(self, ids: Tensor) -> Tensor:
        vectors = ops.take(self.table, ids, axis=0)
        if self.tuned_word_count:
            vectors += TUNING_RATE_FACTOR * ops.take(self.corrections, ops.minimum(ids, self.tuned_word_count), axis=0)
        return ops.cast(vectors, self.compute_dtype)

    def compute_mask(self, ids: Tensor, mask: Tensor = None) -> Tensor:
        return ops.not_equal(ids, 0)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape, self.table.shape[1])


class Conv(keras.layers.Layer):
    """Same-length convolution with ReLU.

    Above `MAX_DIRECT_FILTER_COUNT` filters, the layer uses one matrix product (im2col), which is fast in CPU bfloat16.
    With fewer filters, copying the windows would cost more than it saves.
    """

    def __init__(self, filters: int, size: int, **options: Any) -> None:
        super().__init__(**options)
        self.filters, self.size, self.supports_masking = filters, size, True

    def build(self, shape: tuple[int, ...]) -> None:
        self.kernel = self.add_weight(shape=(self.size * shape[-1], self.filters), name="kernel")
        self.bias = self.add_weight(shape=(self.filters,), initializer="zeros", name="bias")

    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        batch_size, length = ops.shape(x)[:2]
        if self.size > 1:
            x = ops.pad(_mask_with_zeros(x, mask), [(0, 0), ((self.size - 1) // 2, self.size // 2), (0, 0)])
        if self.filters <= MAX_DIRECT_FILTER_COUNT:
            return ops.relu(ops.conv(x, ops.reshape(self.kernel, (self.size, -1, self.filters))) + self.bias)
        windows = ops.concatenate([x[:, i : i + length] for i in range(self.size)], axis=-1) if self.size > 1 else x
        flat = ops.matmul(ops.reshape(windows, (-1, self.kernel.shape[0])), self.kernel)
        return ops.reshape(ops.relu(flat + self.bias), (batch_size, length, self.filters))

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[:-1], self.filters)


class MaxPool(keras.layers.Layer):
    """Max pooling over `size` time steps, including a final partial window."""

    def __init__(self, size: int, **options: Any) -> None:
        super().__init__(**options)
        self.size = size

    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        batch_size, length = ops.shape(x)[:2]
        padded = ops.pad(_mask_for_max(x, mask), [(0, 0), (0, -length % self.size), (0, 0)], constant_values=-1e4)
        pooled = ops.max(ops.reshape(padded, (batch_size, -1, self.size, x.shape[-1])), axis=2)
        return _mask_with_zeros(pooled, self.compute_mask(x, mask))

    def compute_mask(self, x: Tensor, mask: Tensor = None) -> Tensor:
        return mask[:, :: self.size]

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int | None, ...]:
        return shape[0], shape[1] and -(-shape[1] // self.size), shape[2]


class GlobalMax(keras.layers.Layer):
    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        return ops.max(_mask_for_max(x, mask), axis=1)

    def compute_mask(self, x: Tensor, mask: Tensor = None) -> None:
        return None


class Flatten(keras.layers.Layer):
    """Concatenates all time steps, multiplied by `scale`."""

    def __init__(self, scale: float, **options: Any) -> None:
        super().__init__(**options)
        self.scale = scale

    def call(self, x: Tensor, mask: Tensor = None) -> Tensor:
        return self.scale * ops.reshape(_mask_with_zeros(x, mask), (-1, x.shape[1] * x.shape[2]))

    def compute_mask(self, x: Tensor, mask: Tensor = None) -> None:
        return None
