"""Base classes of the tasks that expand a row into several instances."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.activations import Activation, Sigmoid
from foldwise.tasks.base import Task
from foldwise.tasks.binary import Binary
from foldwise.tasks.reporting import Reporter
from foldwise.tasks.target import Target

MIN_ROW_TOTAL = 1e-30


@dataclass(frozen=True)
class InstanceTask(Task):
    """Scores are `Ragged`. Models of the task's own `family` read whole rows, and return each row's instances.

    By default, each output's scores sum to 1 over a row's instances. A task whose instances are independent, such
    as token labels, sets `normalizes_over_row` to False, and may override `activation`.
    """

    reporter: ClassVar[type[Reporter]] = Reporter
    normalizes_over_row: ClassVar[bool] = True

    @property
    def activation(self) -> Activation:
        return Sigmoid()

    @property
    def loss_name(self) -> str:
        return "instance_cross_entropy" if self.normalizes_over_row else super().loss_name

    @abstractmethod
    def encode_scores(self, values: Array) -> Ragged:
        """Return the scores of a perfect model. Instances whose scores are all zero may be omitted."""

    def encode_values(self, values: Array) -> Array:
        raise TypeError(f"The labels of a {self.name} task are per instance. Use `encode_scores`.")

    def compute_scores(self, logits: Array, instances: Instances | None) -> Ragged:
        instances = _require_instances(instances)
        if self.normalizes_over_row:
            return self.collect_scores(np.exp(logits - instances.broadcast_row_totals(np.maximum, logits)), instances)
        return Ragged(self.activation.apply(logits), instances)

    def collect_scores(self, values: Array, instances: Instances | None) -> Ragged:
        instances = _require_instances(instances)
        if self.normalizes_over_row:
            values = values / np.maximum(instances.broadcast_row_totals(np.add, values), MIN_ROW_TOTAL)
        return Ragged(values, instances)

    def tabulate_scores(self, scores: Ragged) -> tuple[Array, list[str]]:
        """Return `scores.to_padded()`, and the column names, each an output name followed by an instance position."""
        matrix = scores.to_padded()
        positions = range(matrix.shape[1] // self.output_count)
        return matrix, [f"{name} {position}" for name in self.output_names for position in positions]

    def import_scores(self, matrix: Array, description: str) -> Ragged:
        """`matrix` has the layout of `Ragged.to_padded`."""
        if matrix.shape[1] % self.output_count:
            raise UsageError(
                f"{description} have {matrix.shape[1]} columns; expected one block of equal width for each of "
                f"{', '.join(self.output_names)}."
            )
        return Ragged.from_padded(self.activation.validate_scores(matrix, description), self.output_count)


@dataclass(frozen=True)
class Candidates:
    """The instances of some rows, as records.

    Attributes:
        instances: The mapping from rows to their candidates.
        columns: The fields that vary within a row, with one row per instance. Strings become texts, and
            other columns become numbers.
        replaced_fields: The row's fields that `columns` were made from. Other fields are repeated per instance.
        parallel_fields: By the name of a new field, the row's field for each instance id. The source fields are
            merged if all are numbers or all are categories.
    """

    instances: Instances
    columns: pl.DataFrame
    replaced_fields: tuple[str, ...] = ()
    parallel_fields: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class CandidateTask(InstanceTask):
    """Each instance is a record, such as a (prompt, option) pair, with one output: its probability of being correct.

    Features and models receive these records as the rows of a binary task, so every classifier supports this task.
    """

    family: ClassVar[str] = "candidates"

    @abstractmethod
    def expand_rows(self, frame: pl.DataFrame) -> Candidates:
        """Return the candidates of the rows of `frame`. An override must read no label and treat rows independently."""

    @property
    def model_task(self) -> Task:
        """`Binary` by default. Return a subclass of `Binary` to select another `portfolio`."""
        return Binary()

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("score",)

    def expand_target(self, target: Target, instances: Instances) -> Target:
        """Return the binary target of the candidates. Each candidate has its row's group and sample weight."""
        y_true, rows = target.to_matrix(instances), instances.row_indices
        soft = None if np.isin(y_true, (0, 1)).all() else self.model_task.convert_external_scores(y_true)
        values, weights = (y_true[:, 0] >= 0.5).astype(np.int64), target.weights
        return Target(
            self.model_task, values, target.groups[rows], soft, weights=None if weights is None else weights[rows]
        )


def _require_instances(instances: Instances | None) -> Instances:
    if instances is None:
        raise ValueError("The scores of an InstanceTask need `instances`.")
    return instances
