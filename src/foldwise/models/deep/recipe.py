"""The hyperparameters and hooks through which a deep model configures the training loop."""

from abc import abstractmethod
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.machine import Precision, get_keras_backend
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.balance import SYNTHETIC_RESAMPLING
from foldwise.models.base import Model, ModelCategory, declare_fraction, declare_minimum
from foldwise.models.deep.learner import Learner
from foldwise.tasks.base import Task

if TYPE_CHECKING:
    import keras

DEFAULT_LEARNING_RATE = 4e-3


@dataclass(kw_only=True)
class TrainingRecipe(Model):
    """Subclasses define the network and its batches. `rows` are token sequences, one per data row."""

    category: ClassVar[ModelCategory] = "network"
    is_deep: ClassVar[bool] = True
    libraries: ClassVar[tuple[str, ...]] = ("keras", "tensorflow")
    storage_dtype: ClassVar[type] = np.float32
    inference_precision: ClassVar[Precision] = "float32"

    epochs: int | None = declare_minimum(1, None)
    batch_size: int | None = declare_minimum(1, None)
    learning_rate: float | None = declare_minimum(0, DEFAULT_LEARNING_RATE)
    weight_decay: float = declare_minimum(0, 0.0)
    schedule: Literal["one_cycle", "constant"] = "one_cycle"
    patience: int | None = declare_minimum(1, None)
    validation: float = declare_fraction(0.0)
    ema: bool = False
    average_last: int = declare_minimum(1, 1)
    precision: Precision = "auto"
    tensorboard: str | None = None

    @abstractmethod
    def infer_shape(self, rows: Sequences) -> State:
        """Return the network sizes that depend on the training `rows`.

        The result is stored and reused for prediction.
        """

    @abstractmethod
    def build_network(self, rows: Sequences, shape: State, output_count: int) -> "keras.Model":
        """Return a Keras network from `build_inputs`'s arrays to logits of shape (instance_count, output_count)."""

    @abstractmethod
    def build_learner(self, rows: Sequences, shape: State, output_count: int, precision: Precision) -> Learner: ...

    @abstractmethod
    def split_training_batches(self, rows: Sequences, rng: np.random.Generator) -> list[Array]:
        """Return the row indices of each batch of one epoch."""

    @abstractmethod
    def split_prediction_batches(self, rows: Sequences, shape: State) -> list[Array]: ...

    @abstractmethod
    def build_inputs(self, batch: Sequences, shape: State) -> tuple[Array, ...]:
        """Return the Keras network's inputs."""

    @abstractmethod
    def get_epoch_count(self, row_count: int) -> int: ...

    def get_graph_settings(self) -> object:
        """Return a value that determines `build_network`'s graph together with `shape`, or None if `rows` also do."""
        return None

    def build_instances(self, rows: Sequences) -> Instances | None:
        """Return the instances that the network outputs logits for, or None if it outputs one row of logits per row."""
        return None

    def count_instances(self, rows: Sequences) -> Array:
        instances = self.build_instances(rows)
        return np.ones(len(rows), dtype=np.int64) if instances is None else instances.lengths

    def get_learning_rate(self) -> float:
        """Return the schedule's peak learning rate."""
        return DEFAULT_LEARNING_RATE if self.learning_rate is None else self.learning_rate

    def get_backend(self) -> str:
        return get_keras_backend()

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        if self.tensorboard and not find_spec("tensorboard"):
            raise UsageError(
                'tensorboard logs need TensorBoard. In the foldwise checkout, run: pip install ".[tensorboard]"'
            )
        if self.resample in SYNTHETIC_RESAMPLING:
            raise UsageError(f"resample={self.resample} interpolates vectors, not token sequences. Use over or under.")
