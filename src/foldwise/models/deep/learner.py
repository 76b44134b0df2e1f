"""The interface between the training loop and a network in Keras or PyTorch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from foldwise.core.arrays import Array, concatenate_ranges
from foldwise.features.tokenized.sequences import Sequences
from foldwise.tasks.base import Task


class Loss(NamedTuple):
    """Names a loss that each backend implements in its own framework."""

    name: str
    blocks: tuple[slice, ...] = ()  # the outputs of each softmax of `block_cross_entropy`

    @classmethod
    def from_task(cls, task: Task) -> Self:
        return cls(task.loss_name, tuple(getattr(task.activation, "blocks", ())))


@dataclass(frozen=True)
class Labels:
    """The training targets of some rows, each of which has one or more consecutive instances."""

    y_true: Array  # (instance_count, output_count)
    instance_counts: Array  # (row_count,)
    weights: Array  # (row_count,)

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, row_indices: Array) -> "Labels":
        instance_counts = self.instance_counts[row_indices]
        instance_indices = concatenate_ranges(self._row_offsets[row_indices], instance_counts)
        return Labels(self.y_true[instance_indices], instance_counts, self.weights[row_indices])

    @cached_property
    def _row_offsets(self) -> Array:
        return np.cumsum(self.instance_counts) - self.instance_counts

    @property
    def row_ids(self) -> Array:
        """Each instance's row, numbered from 1 because 0 marks padding."""
        return np.repeat(np.arange(1, len(self) + 1), self.instance_counts)

    @property
    def instance_weights(self) -> Array:
        return np.repeat(self.weights, self.instance_counts).astype(np.float32)


def restore_row_order(logits: list[Array], batches: list[Array], instance_counts: Array) -> Array:
    """Concatenate the instances' `logits` of each batch, in the order of the rows that `batches` partition."""
    order = np.concatenate(batches)
    offsets = np.cumsum(instance_counts) - instance_counts
    return np.concatenate(logits)[np.argsort(concatenate_ranges(offsets[order], instance_counts[order]))]


class Learner(ABC):
    """The operations that differ between Keras and PyTorch. Methods take and return no framework tensors."""

    @abstractmethod
    def start_training(self, loss: Loss, base_logits: Array) -> None:
        """Create the optimizer, and set the output bias to `base_logits` so that rare labels start at their prior."""

    @abstractmethod
    def train_batch(self, rows: Sequences, labels: Labels, learning_rate: float) -> None:
        """Take one optimizer step. The call may return before the device has finished the step."""

    @abstractmethod
    def get_epoch_loss(self) -> float:
        """Return the mean training loss of the current epoch so far. The call synchronizes with the device."""

    @abstractmethod
    def end_epoch(self) -> None:
        """Reset the epoch's loss and, with `ema`, replace the weights by their moving average."""

    @abstractmethod
    def predict_logits(self, rows: Sequences) -> Array:
        """Return one batch's logits, of shape (instance_count, output_count)."""

    @abstractmethod
    def compute_loss(self, logits: Array, labels: Labels) -> float:
        """Return the unweighted mean loss per row, on the scale of the training loss."""

    @abstractmethod
    def get_weights(self) -> list[Array]:
        """Return copies of the weights that a fit stores. Frozen weights are shared by all folds."""

    @abstractmethod
    def set_weights(self, weights: list[Array]) -> None:
        """Load `weights`, which are in the order of `get_weights`."""

    @abstractmethod
    def describe_layers(self) -> list[list[Any]]:
        """Return each layer's name, class name and parameter count."""
