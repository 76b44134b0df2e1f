"""The catalogue's networks as the notebooks build them: stock layers over rows padded to one length."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Recipe:
    competition: str
    length: int
    batch_size: int
    width: int
    is_frozen: bool
    max_words: int | None = None
    optimizer: str = "adam"


MOVIE_RECIPE = {"competition": "movie", "length": 56, "width": 302, "is_frozen": True, "optimizer": "nadam"}
RECIPES = {
    "lstm": Recipe(batch_size=128, **MOVIE_RECIPE),
    "bilstm": Recipe(batch_size=256, **MOVIE_RECIPE),
    "cnn": Recipe(batch_size=128, **MOVIE_RECIPE),
    "lstm_cnn": Recipe(batch_size=128, **MOVIE_RECIPE),
    "bilstm_cnn": Recipe(batch_size=256, **MOVIE_RECIPE),
    "bilstm_pool": Recipe("quora", 1000, 512, 300, False, 5000),
    "cnn_gru": Recipe("quora", 100, 128, 300, True, 10_000),
    "cnn_gru_bn": Recipe("quora", 100, 512, 300, True, 10_000),
    "cnn_flat": Recipe("polarity", 1289, 32, 100, False),
    "rnn": Recipe("airline", 32, 32, 64, False, 2000),
    "cnn_trigram": Recipe("airline", 32, 32, 64, False, 2000),
}


def build_network(name, table, output_count):
    from foldwise.models.deep.keras_backend import keras

    nn, recipe, half_width = keras.layers, RECIPES[name], table.shape[1] // 2

    def build_lstm(return_sequences=False):
        return nn.LSTM(half_width, dropout=0.2, recurrent_dropout=0.2, return_sequences=return_sequences)

    def build_conv(filters, size, padding="valid"):
        return nn.Conv1D(filters, size, activation="relu", padding=padding)

    def build_dense(units):
        return nn.Dense(units, activation="relu")

    def build_cnn(first_kernel_size=1):
        top = [nn.GlobalMaxPool1D(), nn.Dropout(0.2), build_dense(half_width), nn.Dropout(0.2)]
        return [build_conv(128, first_kernel_size), build_conv(256, 3), build_conv(512, 5), *top]

    spatial, norm = nn.SpatialDropout1D(0.2), nn.BatchNormalization
    bodies = {
        "lstm": lambda: [spatial, build_lstm()],
        "bilstm": lambda: [spatial, nn.Bidirectional(build_lstm())],
        "cnn": lambda: [spatial, *build_cnn()],
        "lstm_cnn": lambda: [spatial, build_lstm(True), *build_cnn()],
        "bilstm_cnn": lambda: [spatial, nn.Bidirectional(build_lstm(True)), *build_cnn(2)],
        "bilstm_pool": lambda: [
            nn.Bidirectional(nn.LSTM(60, return_sequences=True)),
            nn.GlobalMaxPool1D(),
            build_dense(16),
        ],
        "cnn_gru": lambda: [build_conv(64, 3), spatial, nn.MaxPool1D(4), nn.GRU(64), nn.Dropout(0.1)],
        "cnn_gru_bn": lambda: [
            spatial,
            build_conv(64, 5),
            nn.MaxPool1D(4),
            norm(),
            nn.Dropout(0.1),
            nn.GRU(64),
            norm(),
            nn.Dropout(0.1),
        ],
        "cnn_flat": lambda: [build_conv(50, 8), nn.MaxPool1D(2), nn.Flatten(), build_dense(20)],
        "rnn": lambda: [nn.LSTM(64), build_dense(10), nn.Dropout(0.3)],
        "cnn_trigram": lambda: [build_conv(24, 3, "same"), nn.GlobalMaxPool1D(), build_dense(10), nn.Dropout(0.3)],
    }
    embedding = nn.Embedding(*table.shape, weights=[table], trainable=not recipe.is_frozen, mask_zero=name == "rnn")
    model = keras.Sequential(
        [keras.Input((recipe.length,)), embedding, *bodies[name](), nn.Dense(output_count, activation="softmax")]
    )
    model.compile(recipe.optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


def pad_sequences(name, rows):
    """Pad on the left, as Keras does by default."""
    length = RECIPES[name].length
    rows = rows.truncate_rows(length)
    matrix = np.zeros((len(rows), length), dtype=np.int32)
    matrix[np.arange(length) >= length - rows.lengths[:, None]] = rows.ids
    return matrix
