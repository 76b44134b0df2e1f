"""A kernel model on pretrained static token embeddings, which trains about as fast as a sparse model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature
from foldwise.features.embeddings.alignment import TokenAlignment
from foldwise.features.embeddings.static import StaticEmbeddings, StaticSimilarities
from foldwise.models.balance import SYNTHETIC_RESAMPLING
from foldwise.models.base import FoldSize, Inputs, Model, TrainingSet, declare_minimum, take_rows
from foldwise.models.linear.nystroem import compute_kernel_logits, fit_kernel_model
from foldwise.pretrained.backbones import POTION
from foldwise.tasks.base import Task

SIMILARITY_VARIANCE = 0.4  # the total variance of the cosine columns; the embedding columns total 1
ALIGNMENT_VARIANCE = 0.64  # replaces `SIMILARITY_VARIANCE` with `compare`
PREDICTION_BLOCK_ROW_COUNT = 10_000


@dataclass(kw_only=True)
class StaticModel(Model):
    """An RBF kernel model on each text's mean static token embedding, and on the cosines between the texts."""

    libraries: ClassVar[tuple[str, ...]] = ("scipy",)
    is_stochastic: ClassVar[bool] = False

    name: str = POTION
    max_rows: int | None = declare_minimum(10, 100_000)
    landmarks: int = declare_minimum(1, 1000)
    C: float = declare_minimum(1e-6, 8.0)
    compare: bool = False  # whether the tokens of two texts are aligned

    def get_encoder_names(self) -> tuple[str, ...]:
        return (self.name,)

    def get_input_features(self) -> tuple[Feature, ...]:
        texts = self.schema.texts
        if len(texts) < 2 or self.schema.joined:
            return (StaticEmbeddings(self.name, texts=texts),)
        embeddings = tuple(StaticEmbeddings(self.name, texts=(text,)) for text in texts)
        alignment = [TokenAlignment(StaticEmbeddings(self.name, texts=texts))] if self.compare else []
        return (*embeddings, StaticSimilarities(embeddings), *alignment)

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        if self.compare and (len(self.schema.texts) != 2 or self.schema.joined):
            raise UsageError("compare=true aligns exactly two separate texts. Select them with fields=A,B.")
        if self.resample in SYNTHETIC_RESAMPLING and len(self.get_input_features()) > 1:
            raise UsageError(f"resample={self.resample} supports only one text. Use over or under.")

    def estimate_seconds(self, size: FoldSize) -> float:
        row_count = self._count_training_rows(size)
        kernel_seconds = (row_count + size.predicted_row_count) * (4e-9 + 8e-9 * len(self.schema.texts))
        solver_seconds = row_count * (6e-8 + 3e-9 * size.logit_count)
        return 0.15 + (kernel_seconds + solver_seconds) * min(self.landmarks, row_count)

    def estimate_memory(self, size: FoldSize) -> float:
        return 8.0 * self._count_training_rows(size) * (self.landmarks + 256 * len(self.schema.texts))

    def _fit(self, training: TrainingSet) -> State:
        rows = np.hstack(training.inputs, dtype=np.float32)
        similarity_count = sum(values.shape[1] for values in training.inputs[len(self.schema.texts) :])
        embedding_width = rows.shape[1] - similarity_count
        variances = np.full(rows.shape[1], 1 / embedding_width, dtype=np.float32)
        similarity_variance = ALIGNMENT_VARIANCE if self.compare else SIMILARITY_VARIANCE
        variances[embedding_width:] = similarity_variance / max(similarity_count, 1)
        mean, deviation = rows.mean(axis=0), rows.std(axis=0)
        scale = np.divide(np.sqrt(variances), deviation, out=np.zeros_like(deviation), where=deviation > 1e-4)
        rows -= mean
        rows *= scale
        return {"mean": mean, "scale": scale} | fit_kernel_model(rows, training, self.C, self.landmarks)

    def _predict(self, inputs: Inputs) -> Array:
        def compute_logits(indices: Array) -> Array:
            rows = np.hstack(take_rows(inputs, indices), dtype=np.float32)
            return compute_kernel_logits(self.state, (rows - self.state["mean"]) * self.state["scale"])

        blocks = np.array_split(np.arange(len(inputs[0])), 1 + len(inputs[0]) // PREDICTION_BLOCK_ROW_COUNT)
        return self.task.compute_linear_scores(np.concatenate(list(map(compute_logits, blocks))))
