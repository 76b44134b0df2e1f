"""The size of each fit and each feature on a data set, from which `estimate_seconds` is computed."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import joblib

from foldwise.core.hardware import Hardware
from foldwise.core.memory import get_memory_limit
from foldwise.data.dataset import Dataset
from foldwise.estimation.calibration import load_hardware
from foldwise.estimation.dataset_counter import DatasetCounter
from foldwise.estimation.wall_clock import Footprint
from foldwise.features.base import Feature, TextFeature
from foldwise.features.tokenized.subwords import SubwordFeature, SubwordTokens
from foldwise.models.base import FoldSize, Model
from foldwise.tasks.base import Task

USABLE_MEMORY_FRACTION = 0.7
USABLE_GPU_MEMORY_FRACTION = 0.9


@dataclass(frozen=True)
class Workload:
    """The data sizes and hardware of a run.

    If `counter` is None, token counts are estimated from word counts, so they do not depend on cached tokenizers.
    """

    row_count: int
    test_row_count: int
    fold_count: int
    words_per_text: Mapping[str, float]
    task: Task
    hardware: Hardware
    counter: DatasetCounter | None = None
    on_cluster: bool = False
    pseudo_row_count: int = 0
    corpus_size: tuple[int, int] = (0, 0)  # (document count, word count) of a retrieval task's corpus

    @classmethod
    def from_dataset(cls, dataset: Dataset, fold_count: int, on_cluster: bool = False) -> Self:
        """Return the workload of `dataset`. This machine's core count and memory override the calibration's."""
        hardware = replace(load_hardware(), core_count=joblib.cpu_count(), memory_bytes=get_memory_limit())
        sizes = (dataset.train_row_count, dataset.test_row_count, fold_count, dataset.words_per_text)
        return cls(*sizes, dataset.task, hardware, DatasetCounter(dataset), on_cluster, 0, dataset.corpus_size)

    def with_pseudo_labels(self) -> Self:
        """Return the workload of fits that also train on the test rows."""
        return replace(self, pseudo_row_count=self.test_row_count)

    def count_fits(self, model: Model) -> int:
        """Return the number of fits that predict every fold once."""
        return min(self.fold_count, model.max_fits or self.fold_count)

    def get_fold_size(self, model: Model, base_model_count: int = 0) -> FoldSize:
        """Return the size of the model's average fit."""
        texts = {name for feature in model.get_lineage() if isinstance(feature, TextFeature) for name in feature.texts}
        validation_row_count = self.row_count // self.count_fits(model)
        return FoldSize(
            row_count=self.row_count - validation_row_count + self.pseudo_row_count,
            predicted_row_count=validation_row_count + self.test_row_count,
            words_per_row=self.count_words_per_row(texts) or sum(self.words_per_text.values()),
            output_count=self.task.output_count,
            logit_count=self.task.logit_count,
            tokens_per_row=self.count_tokens_per_row(model.get_input_features()),
            base_model_count=base_model_count,
            hardware=self.hardware,
            corpus_size=self.corpus_size,
        )

    def compute_fit_size(self, size: FoldSize, model: Model, fold: int | None) -> FoldSize:
        """Return `size` with the row counts of one fit, or of the fit on all rows if `fold` is None.

        If `max_fits` does not divide `fold_count`, the first fits validate on one more fold than the others.
        """
        validation_fold_count = 0 if fold is None else len(range(fold, self.fold_count, self.count_fits(model)))
        validation_row_count = self.row_count * validation_fold_count // self.fold_count
        return replace(
            size,
            row_count=self.row_count - validation_row_count + self.pseudo_row_count,
            predicted_row_count=validation_row_count + self.test_row_count,
        )

    def estimate_footprint(self, model: Model, size: FoldSize) -> Footprint:
        """Return the resources of one fit, or zeros if `on_cluster`, because a cluster's resources are unknown."""
        if self.on_cluster:
            return Footprint()
        memory_fraction = model.estimate_memory(size) / (USABLE_MEMORY_FRACTION * self.hardware.memory_bytes)
        backend = model.get_backend()
        if not backend or not (gpu_count := self.hardware.count_gpus(backend)):
            return Footprint(memory_fraction)
        gpu_bytes = model.estimate_gpu_memory(size)
        gpu = self.hardware.find_gpu(backend) if gpu_bytes else None
        gpu_memory_fraction = gpu_bytes / (USABLE_GPU_MEMORY_FRACTION * gpu.memory_bytes) if gpu else 0
        fit_count = model.get_fits_per_gpu()
        return Footprint(memory_fraction, 1 / (gpu_count * fit_count), gpu_memory_fraction * fit_count)

    def estimate_feature_seconds(self, feature: Feature) -> float:
        """Return the seconds to build `feature` on one core."""
        return feature.estimate_seconds(_FeatureSize(self, feature))

    def count_feature_cores(self, feature: Feature) -> float:
        """Return the number of local cores that build `feature`, which is independent of the worker count."""
        return float(min(self.hardware.core_count, feature.get_max_cores()))

    def count_words_per_row(self, field_names: Collection[str]) -> float:
        return sum(word_count for name, word_count in self.words_per_text.items() if name in field_names)

    def count_tokens_per_row(self, features: Iterable[Feature]) -> float:
        return sum(
            (self.counter and self.counter.count_tokens_per_row(feature)) or self._estimate_tokens_per_row(feature)
            for feature in features
            if isinstance(feature, SubwordFeature)
        )

    def _estimate_tokens_per_row(self, feature: SubwordFeature) -> float:
        word_counts = {name: self.words_per_text.get(name, 0) for name in feature.get_field_names()}
        if isinstance(feature, SubwordTokens) and feature.context_tokens:
            word_counts |= {name: min(word_counts[name], feature.context_tokens) for name in feature.contexts}
        return feature.estimate_tokens_from_fields(word_counts)


@dataclass(frozen=True)
class _FeatureSize:
    """Implements `FeatureSize`, and computes only the values that the feature reads."""

    workload: Workload
    feature: Feature

    @property
    def word_count(self) -> int:
        return int(self._row_count * self.workload.count_words_per_row(self._field_names))

    @property
    def unique_row_count(self) -> int:
        counter = self.workload.counter
        return counter.count_unique_rows(self._field_names) if counter else self._row_count

    @property
    def document_count(self) -> int:
        return self.workload.corpus_size[0]

    @property
    def corpus_word_count(self) -> int:
        return self.workload.corpus_size[1]

    @property
    def tokens_per_row(self) -> float:
        return self.workload.count_tokens_per_row(self.feature.get_sources())

    @property
    def hardware(self) -> Hardware:
        return self.workload.hardware

    @property
    def _row_count(self) -> int:
        return self.workload.row_count + self.workload.test_row_count

    @property
    def _field_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for source in self.feature.get_lineage() for name in source.get_field_names()))
