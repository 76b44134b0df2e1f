"""The base class of models, and the data that a model receives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.errors import UsageError, require_known
from foldwise.core.hardware import REFERENCE_HARDWARE, Hardware
from foldwise.core.ragged import Ragged, Scores, average_rows, build_scores, get_instances, get_values
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.features.base import Feature, Lengths, OutOfFold, TextFeature
from foldwise.features.tokenized.words import Reduction, Removable, Tokenizer, Tokens
from foldwise.models.balance import Resampling, compute_sample_weights, resample_rows
from foldwise.tasks.base import Task
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.target import Target

ModelCategory = Literal["shallow", "network", "frozen", "fine_tuned"]
Inputs = tuple[Any, ...]  # the rows of each of the model's input features


def declare_minimum(minimum: float, default: Any) -> Any:
    """Return a dataclass field for a setting that `configure_model` checks against `minimum`."""
    return field(default=default, metadata={"range": (minimum, float("inf"))})


def declare_fraction(default: float | None) -> Any:
    """Return a dataclass field for a setting that must be between 0 and 0.95."""
    return field(default=default, metadata={"range": (0, 0.95)})


@dataclass(frozen=True)
class FoldSize:
    """The workload of one fold, from which time and memory are estimated."""

    row_count: int
    predicted_row_count: int
    words_per_row: float
    output_count: int
    logit_count: int = 1  # see `Task.logit_count`
    tokens_per_row: float = 0  # subword tokens that an encoder reads
    base_model_count: int = 0  # the models whose predictions a stacker reads
    hardware: Hardware = REFERENCE_HARDWARE
    corpus_size: tuple[int, int] = (0, 0)  # (document count, word count) of a retrieval task's corpus


@dataclass(frozen=True)
class TrainingSet:
    """The rows of the training folds. A model sees no other label, which prevents leakage.

    Attributes:
        inputs: the rows of each input feature, each of length row_count.
        target: the labels. Regression targets are standardized in `target.to_matrix()`.
        weights: sample weights of shape (row_count,), with mean 1.
        metric: the competition's metric.
    """

    inputs: Inputs
    target: Target
    weights: Array
    metric: Metric


@dataclass(kw_only=True)
class Model(ABC):
    """An estimator whose dataclass fields are its settings, and whose class variables declare its capabilities.

    A subclass implements `get_input_features`, `_fit`, `_predict` and `estimate_seconds`. Everything that it learns
    is in the state that `_fit` returns, so a stored state restores the model in any worker or kernel.
    """

    # The selector uses `category` to choose the model's priors and the settings that reduce its cost.
    category: ClassVar[ModelCategory] = "shallow"
    supports_sampling: ClassVar[bool] = True  # whether `max_rows` shortens training
    supports_truncation: ClassVar[bool] = True  # whether the selector may lower a backbone's `depth`
    is_deep: ClassVar[bool] = False  # whether fitting loads a deep-learning framework
    is_stochastic: ClassVar[bool] = True  # whether another seed gives another model
    task_families: ClassVar[tuple[str, ...]] = ("classification", "regression")  # the values of `Task.family`
    libraries: ClassVar[tuple[str, ...]] = ("scikit-learn",)  # packages whose versions enter a fit's cache key

    seed: int = declare_minimum(0, 0)
    class_weight: Literal["none", "balanced"] = "none"
    resample: Resampling = "none"
    max_rows: int | None = declare_minimum(10, None)
    max_fits: int | None = declare_minimum(2, None)  # if below the fold count, fits validate on several folds
    fields: tuple[str, ...] = ()  # the fields that the model may read; by default all
    schema: Fields = field(default=Fields())  # `fields` grouped by type, set by `bind_fields`
    task: Task = field(init=False, repr=False, compare=False)
    state: State = field(default_factory=dict, init=False, repr=False, compare=False)

    @abstractmethod
    def get_input_features(self) -> tuple[Feature, ...]:
        """Return the features whose rows make up `inputs`, in order. The result may depend only on the settings."""

    @abstractmethod
    def estimate_seconds(self, size: FoldSize) -> float:
        """Return the approximate seconds to fit and predict one fold on one core, excluding features."""

    def estimate_memory(self, size: FoldSize) -> float:
        """Return the approximate peak memory of one fold in bytes, or 0 if negligible."""
        return 0

    def estimate_gpu_memory(self, size: FoldSize) -> float:
        """Return the minimum GPU memory in bytes that one fold needs."""
        return 0

    def get_backend(self) -> str | None:
        """Return the name of the library through which fits use a GPU, or None if fits use no GPU."""
        return None

    def get_fits_per_gpu(self) -> int:
        """Return the number of this model's fits that may share one GPU."""
        return 1

    def get_epoch_count(self, row_count: int) -> int:
        return 1

    def get_min_epoch_count(self, row_count: int) -> int:
        """Return the minimum epoch count to which a preset or a budget may reduce training."""
        return 1

    @abstractmethod
    def _fit(self, training: TrainingSet) -> State:
        """Fit, and return the state: a dict of arrays, bytes and JSON values. `self.task` is already set."""

    @abstractmethod
    def _predict(self, inputs: Inputs) -> Scores:
        """Return scores from `self.state`, in the format of `predict` but with standardized regression values."""

    def bind_fields(self, available: Fields) -> Self:
        """Return a copy whose `schema` holds those of the `available` fields that `fields` allows."""
        for name in self.fields:
            require_known("field", name, available.names)
        return replace(self, schema=available.select(self.fields or available.names))

    def bind_fold(self, fold: int) -> Self:
        """Return a copy of this model for fitting `fold`, with a fold-specific `seed`."""
        return replace(self, seed=self.seed * 100 + fold)

    @property
    def is_stacker(self) -> bool:
        """Whether this model reads other models' out-of-fold predictions, and so must be trained after those models."""
        return OutOfFold() in self.get_input_features()

    @property
    def lacks_vectors(self) -> bool:
        """Whether the model supports pretrained word vectors and none are configured."""
        return False

    def supports_task(self, task: Task) -> bool:
        return task.family in self.task_families

    def get_lineage(self) -> list[Feature]:
        """Return the input features and all their transitive sources, in dependency order."""
        return list(dict.fromkeys(f for feature in self.get_input_features() for f in feature.get_lineage()))

    def get_encoder_names(self) -> tuple[str, ...]:
        """Return the names of the pretrained checkpoints that this model uses."""
        return ()

    def validate_settings(self, task: Task) -> None:
        """Raise `UsageError` if the settings are invalid for `task`. This check runs before any training."""
        if not self.supports_task(task):
            raise UsageError(f"the model does not support {task.name} tasks.")
        if not task.supports_class_balancing and (self.resample, self.class_weight) != ("none", "none"):
            raise UsageError(f"resample and class_weight need one class per row, and the task is {task.name}.")
        if missing := [name for name in task.source_fields if name not in self.schema.texts]:
            raise UsageError(f"the setting `fields` must include {', '.join(missing)}, which the predictions refer to.")
        if any(isinstance(feature, TextFeature) and not feature.texts for feature in self.get_lineage()):
            raise UsageError(f"the model needs a text field, and fields={','.join(self.fields)} has none.")

    def sample_training_rows(self, row_count: int) -> Array:
        """Return the indices of at most `max_rows` rows."""
        return sample_row_indices(row_count, self.max_rows or row_count, self.seed)

    def fit(self, inputs: Inputs, target: Target, metric: Metric) -> Self:
        """Subsample, resample and weight the rows, fit on them, and return this model.

        Args:
            inputs: the rows of each input feature, each of length row_count.
            target: the labels of the same rows.
            metric: the competition's metric, which may select the loss.
        """
        rows = self.sample_training_rows(len(target))
        if target.weights is not None:
            rows = rows[target.weights[rows] > 0]
        if len(rows) < len(target):
            inputs, target = take_rows(inputs, rows), target[rows]
        scaling: State = {}
        if standardization := target.task.compute_standardization(target):
            mean, scale = standardization
            target = replace(target, soft=((target.to_matrix() - mean) / scale).astype(np.float32))
            scaling = {"target_mean": mean, "target_scale": scale}
        if self.resample != "none":
            inputs, target = resample_rows(self.resample, inputs, target, self.seed)
        weights = compute_sample_weights(target, is_balanced=self.class_weight == "balanced")
        self.task = target.task
        self.state = scaling | self._fit(TrainingSet(inputs, target, weights, metric))
        return self

    def predict(self, inputs: Inputs) -> Scores:
        """Return probabilities or regression values of shape (row_count, output_count).

        A task with several instances per row gets `Ragged` scores of shape (instance_count, output_count).
        """
        scores = self._predict(inputs)
        if "target_scale" in self.state:
            values = get_values(scores) * self.state["target_scale"] + self.state["target_mean"]
            return np.asarray(values, dtype=np.float64)
        return build_scores(get_values(scores).astype(np.float32), get_instances(scores))

    def restore_fit(self, state: State, task: Task) -> Self:
        """Return a fitted copy that predicts from a stored `state`."""
        fitted = replace(self)
        fitted.state, fitted.task = state, task
        return fitted

    def restore_folds(self, states: list[State], task: Task) -> list[Self]:
        """Return a fitted copy per state. Overrides let the copies share objects that are slow to build."""
        return [self.restore_fit(state, task) for state in states]

    def _count_training_rows(self, size: FoldSize) -> int:
        return min(size.row_count, self.max_rows or size.row_count)


@dataclass(kw_only=True)
class WordModel(Model):
    """A model with settings for text normalization and word tokenization."""

    lowercase: bool = True
    remove: tuple[Removable, ...] = ()
    tokenizer: Tokenizer = "regex"
    reduce: Reduction = "none"
    min_count: int | None = declare_minimum(1, None)
    max_words: int | None = declare_minimum(1, None)

    def build_tokens_feature(self, texts: tuple[str, ...]) -> Tokens:
        return Tokens(self.lowercase, self.remove, self.tokenizer, self.reduce, texts=texts)


@dataclass(kw_only=True)
class Prior(Model):
    """Predicts the training mean for every row, as a baseline."""

    is_stochastic: ClassVar[bool] = False

    def get_input_features(self) -> tuple[Feature, ...]:
        return (Lengths(texts=self.schema.texts),)

    def supports_task(self, task: Task) -> bool:
        return True

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.01

    def _fit(self, training: TrainingSet) -> State:
        y_true = training.target.to_scores()
        if not isinstance(y_true, Ragged):
            return {"mean": np.average(y_true, axis=0, weights=training.weights)}
        mean = average_rows(y_true, np.zeros(len(y_true), dtype=np.int64), training.weights)
        assert isinstance(mean, Ragged)
        return {"mean": mean.keep_top_k(self.task.prior_instance_count)}

    def _predict(self, inputs: Inputs) -> Scores:
        mean, rows = self.state["mean"], np.zeros(len(inputs[0]), dtype=np.int64)
        return mean[rows] if isinstance(mean, Ragged) else mean[None][rows]


def take_rows(inputs: Inputs, rows: Array) -> Inputs:
    return tuple(feature_rows[rows] for feature_rows in inputs)
