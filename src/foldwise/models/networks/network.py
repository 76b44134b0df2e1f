"""Networks over word embeddings, trained in batches of similar length."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.embeddings.word_ids import Combine, Missing, WordIds
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.base import FoldSize, WordModel, declare_fraction, declare_minimum
from foldwise.models.deep.estimator import DeepModel
from foldwise.models.networks.settings import LayerSettings
from foldwise.tasks.base import Task

if TYPE_CHECKING:
    import keras

MAX_LEARNED_WORD_COUNT = 50_000  # the optimizer updates the whole table at every step
MAX_TUNED_WORD_COUNT = 15_000
PREDICTION_BATCH_TOKEN_COUNT = 16_000


@dataclass
class Network(LayerSettings, DeepModel, WordModel):
    """A Keras network over word embeddings.

    `body` is the name of a catalogue network, or your function from masked embeddings of shape
    (batch_size, length, width) to one vector per text. The embedding and output layers are added for you.
    """

    body: str | Callable[[Any], Any]
    _: KW_ONLY
    embedding: Literal["auto", "learned", "frozen", "tuned"] = "auto"
    width: int = declare_minimum(2, 64)
    vectors: tuple[str, ...] = ()
    table: str | None = None
    combine: Combine = "auto"
    missing: Missing = "zeros"
    sentiment: bool = False
    max_length: int = declare_minimum(1, 1500)
    length_noise: float = declare_minimum(0, 0.1)
    dropout: float | None = declare_fraction(0.2)  # type: ignore[assignment]  # `build_network` resolves None

    @property
    def learns_embedding(self) -> bool:
        return self.embedding == "learned" or not (self.vectors or self.table)

    @property
    def lacks_vectors(self) -> bool:
        return self.learns_embedding and self.embedding != "learned"

    def get_encoder_names(self) -> tuple[str, ...]:
        return (self.table,) if self.table and not self.learns_embedding else ()

    def get_input_features(self) -> tuple[Feature, ...]:
        tokens = self.build_tokens_feature(self.schema.texts)
        if self.learns_embedding:
            return (WordIds(tokens, self.min_count or 2, self.max_words or MAX_LEARNED_WORD_COUNT, self.max_length),)
        # With pretrained vectors, even a word that occurs once is useful.
        vectors = (self.vectors, self.table, self.combine, self.missing, self.sentiment)
        return (WordIds(tokens, self.min_count or 1, self.max_words, self.max_length, *vectors),)

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        if self.embedding == "frozen" and self.learns_embedding:
            raise UsageError("embedding=frozen needs vectors. Give --vectors FILE, or set its table.")
        if len(self.filters) != len(self.kernels):
            raise UsageError(f"filters {self.filters} and kernels {self.kernels} need one value per convolution.")

    def estimate_seconds(self, size: FoldSize) -> float:
        width = self.width if self.learns_embedding else 384 if self.table else 300
        units = (self.units or width // 2) * (str(self.body).startswith("bi") + 1)
        input_width = self.filters[-1] if self.filters and not str(self.body).endswith("_cnn") else width
        is_recurrent = self.body not in ("cnn", "cnn_flat", "cnn_trigram")
        weight_count = sum(map(math.prod, zip((width, *self.filters), self.filters, self.kernels, strict=False)))
        weight_count += is_recurrent * 4 * units * (input_width + units)
        seconds_per_token = (6e-6 if is_recurrent else 8e-7) + weight_count * 3e-11
        row_count = self._count_training_rows(size)
        example_count = row_count * self.get_epoch_count(row_count)
        token_count = (example_count + size.predicted_row_count / 2) * min(size.words_per_row, self.max_length)
        seconds = token_count * seconds_per_token
        if self.embedding == "tuned" and not self.learns_embedding:
            seconds += example_count / self.get_batch_size(row_count) * MAX_TUNED_WORD_COUNT * width * 6e-9
        # The square root reflects that hardware affects these networks' speed less than an encoder's.
        time_ratio = math.sqrt(size.hardware.get_time_ratio(self.get_backend()))
        return 7 + seconds * time_ratio

    def get_epoch_count(self, row_count: int) -> int:
        if self.epochs or self.patience:
            return self.epochs or 30
        if self.learns_embedding:
            return 2 if row_count > 10_000 else 4
        return 3 if row_count > 500_000 else 4 if row_count > 5000 else 8

    def get_batch_size(self, row_count: int) -> int:
        minimum, maximum = 16 if row_count < 4000 else 32, 512 if row_count > 500_000 else 256
        return self.batch_size or int(np.clip(row_count // 400, minimum, maximum))

    def infer_shape(self, rows: Sequences) -> State:
        if self.body != "cnn_flat":
            return {"length": None}
        length = int(np.quantile(rows.lengths, 0.99))
        flatten_scale = 1 / math.ceil(length / self.pool)
        return {"length": length, "flatten_scale": flatten_scale, "normalizes": not self.learns_embedding}

    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        from foldwise.models.deep.keras_backend import keras
        from foldwise.models.networks import architectures
        from foldwise.models.networks.layers import Embedding

        vocabulary_size, width = rows.table.shape
        tuned_word_count = min(vocabulary_size, MAX_TUNED_WORD_COUNT) if width and self.embedding == "tuned" else 0
        embedding = Embedding(
            vocabulary_size, width or self.width, is_learned=not width, tuned_word_count=tuned_word_count
        )
        ids = keras.Input((shape["length"],), dtype="int32")
        x = embedding(ids)
        if width:
            embedding.table.assign(rows.table)
        dropout = compute_default_dropout(len(rows), x.shape[-1]) if self.dropout is None else self.dropout
        if self.body == "cnn_flat":  # runs of formats 1 and 2 have neither key
            x = architectures.build_cnn_flat(x, self, shape.get("flatten_scale", 1.0), shape.get("normalizes", False))
        elif isinstance(self.body, str):
            x = getattr(architectures, f"build_{self.body}")(x, replace(self, dropout=dropout))
        else:
            x = self.body(x)
        return keras.Model([ids], keras.layers.Dense(output_count, dtype="float32")(x))

    def split_training_batches(self, rows: Sequences, rng: np.random.Generator) -> list[Array]:
        # Length bucketing with noise: exact sorting would make each batch unrepresentative.
        order = np.argsort(rows.lengths * np.exp(rng.normal(0, self.length_noise, len(rows))))
        batch_count = math.ceil(len(rows) / self.get_batch_size(len(rows)))
        batches = _split_length_outliers(np.array_split(order, batch_count), rows.lengths)
        return [batches[i] for i in rng.permutation(len(batches))]

    def split_prediction_batches(self, rows: Sequences, shape: State) -> list[Array]:
        order = np.argsort(rows.lengths, kind="stable")
        lengths = np.maximum(rows.lengths[order], shape["length"] or 0)
        split_points = np.flatnonzero(np.diff(np.cumsum(lengths) // PREDICTION_BATCH_TOKEN_COUNT)) + 1
        return _split_length_outliers(np.split(order, split_points), rows.lengths)

    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        length = shape["length"] or int(batch.lengths.max())
        return (batch.truncate_rows(length).pad_rows(length),)


def compute_default_dropout(row_count: int, width: int) -> float:
    """Return a dropout rate that rises with `width / row_count`, as the risk of overfitting does."""
    return float(np.clip(2.6 * math.sqrt(width / row_count), 0.1, 0.4))


def _split_length_outliers(batches: list[Array], lengths: Array) -> list[Array]:
    """Move rows much longer than their batch's mean into separate batches, to bound the memory used by padding."""
    split_batches = []
    for batch in batches:
        while len(batch) * (batch_lengths := lengths[batch]).max() > 3 * max(
            batch_lengths.sum(), PREDICTION_BATCH_TOKEN_COUNT
        ):
            split_batches.append(batch[3 * batch_lengths > batch_lengths.max()])
            batch = batch[3 * batch_lengths <= batch_lengths.max()]
        split_batches.append(batch)
    return split_batches
