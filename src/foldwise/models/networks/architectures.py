"""The catalogue's networks: `build_<name>` maps embeddings (batch_size, length, width) to one vector per text."""

from foldwise.models.deep.keras_backend import keras
from foldwise.models.networks.layers import Conv, Flatten, GlobalMax, MaxPool, Tensor
from foldwise.models.networks.recurrent import Recurrent
from foldwise.models.networks.settings import LayerSettings

layers = keras.layers
# Scales the initial kernel of `build_cnn_flat`, so that per-position updates stay small relative to that kernel.
SHARED_KERNEL_GAIN = 8


def _apply_spatial_dropout(x: Tensor, settings: LayerSettings) -> Tensor:
    return layers.SpatialDropout1D(settings.dropout)(x)


def _apply_recurrent(
    x: Tensor, settings: LayerSettings, returns_sequences: bool = False, is_bidirectional: bool = False
) -> Tensor:
    return Recurrent(settings.cell, settings.units or x.shape[-1] // 2, returns_sequences, is_bidirectional)(x)


def _apply_bidirectional(x: Tensor, settings: LayerSettings) -> Tensor:
    return _apply_recurrent(x, settings, returns_sequences=True, is_bidirectional=True)


def _apply_convolutions(x: Tensor, settings: LayerSettings) -> Tensor:
    for filters, size in zip(settings.filters, settings.kernels, strict=True):
        x = Conv(filters, size)(x)
    return x


def _apply_dense(x: Tensor, units: int) -> Tensor:
    return layers.Dense(units, activation="relu")(x)


def _apply_cnn_head(x: Tensor, settings: LayerSettings, width: int) -> Tensor:
    x = layers.Dropout(settings.dropout)(GlobalMax()(_apply_convolutions(x, settings)))
    return layers.Dropout(settings.dropout)(_apply_dense(x, settings.dense or width // 2))


def build_lstm(x: Tensor, settings: LayerSettings) -> Tensor:
    return _apply_recurrent(_apply_spatial_dropout(x, settings), settings)


def build_bilstm(x: Tensor, settings: LayerSettings) -> Tensor:
    return _apply_recurrent(_apply_spatial_dropout(x, settings), settings, is_bidirectional=True)


def build_cnn(x: Tensor, settings: LayerSettings) -> Tensor:
    return _apply_cnn_head(_apply_spatial_dropout(x, settings), settings, x.shape[-1])


def build_lstm_cnn(x: Tensor, settings: LayerSettings) -> Tensor:
    states = _apply_recurrent(_apply_spatial_dropout(x, settings), settings, returns_sequences=True)
    return _apply_cnn_head(states, settings, x.shape[-1])


def build_bilstm_cnn(x: Tensor, settings: LayerSettings) -> Tensor:
    return _apply_cnn_head(_apply_bidirectional(_apply_spatial_dropout(x, settings), settings), settings, x.shape[-1])


def build_bilstm_pool(x: Tensor, settings: LayerSettings) -> Tensor:
    states = _apply_bidirectional(_apply_spatial_dropout(x, settings), settings)
    return _apply_dense(GlobalMax()(states), settings.dense or 16)


def build_bigru(x: Tensor, settings: LayerSettings) -> Tensor:
    x = _apply_convolutions(_apply_spatial_dropout(x, settings), settings)
    return GlobalMax()(_apply_bidirectional(x, settings))


def build_cnn_gru(x: Tensor, settings: LayerSettings) -> Tensor:
    x = MaxPool(settings.pool)(_apply_spatial_dropout(_apply_convolutions(x, settings), settings))
    return layers.Dropout(settings.dropout / 2)(_apply_recurrent(x, settings))


def build_cnn_gru_bn(x: Tensor, settings: LayerSettings) -> Tensor:
    x = MaxPool(settings.pool)(_apply_convolutions(_apply_spatial_dropout(x, settings), settings))
    x = layers.Dropout(settings.dropout / 2)(layers.BatchNormalization(momentum=0.9)(x))
    return layers.Dropout(settings.dropout / 2)(layers.BatchNormalization(momentum=0.9)(_apply_recurrent(x, settings)))


def build_cnn_flat(x: Tensor, settings: LayerSettings, flatten_scale: float, normalizes: bool) -> Tensor:
    """Flatten the pooled convolutions into a dense layer whose initial weights are equal at every position.

    Equal weights make the layer first learn a bag of n-grams, instead of memorizing the training texts by position.
    `normalizes` adds batch normalization, without which the ReLU units die on nearly constant pretrained inputs.
    """
    x = MaxPool(settings.pool)(_apply_convolutions(x, settings))
    position_count, filter_count = x.shape[1:]

    def initialize_kernel(shape: tuple[int, int], dtype: str | None = None) -> Tensor:
        kernel = keras.initializers.GlorotUniform()((filter_count, shape[1]), dtype)
        return keras.ops.tile(SHARED_KERNEL_GAIN * kernel, (position_count, 1))

    x = layers.Dense(settings.dense or 20, kernel_initializer=initialize_kernel)(Flatten(flatten_scale)(x))
    return layers.ReLU()(layers.BatchNormalization(momentum=0.8)(x) if normalizes else x)


def build_rnn(x: Tensor, settings: LayerSettings) -> Tensor:
    return layers.Dropout(settings.dropout)(_apply_dense(_apply_recurrent(x, settings), settings.dense or 10))


def build_cnn_trigram(x: Tensor, settings: LayerSettings) -> Tensor:
    return layers.Dropout(settings.dropout)(
        _apply_dense(GlobalMax()(_apply_convolutions(x, settings)), settings.dense or 10)
    )
