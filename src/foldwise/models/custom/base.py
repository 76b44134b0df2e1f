"""The public base class of custom models."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class CustomModel(ABC):
    """A model written with any library. Decorate the subclass with `@dataclass`; its fields are its settings.

    Each fold fits and saves a copy of the instance. Predictions always come from another copy, after `load`.
    docs/custom-models.md has complete examples.

    Attributes that a subclass may override:
        validation_fraction: The fraction of the training rows that `fit` receives as `validation`; 0 passes None.
        framework: "torch", "tensorflow", "jax" or None: the library whose GPUs the model uses. By default, it is
            detected from the model's code.

    Attributes that foldwise sets before `fit` and `load`:
        fold: The index of the fold, or the fold count for the fit of `--all-rows`.
        seed: A seed that depends on `--seed` and on the fold.
        device: "cuda" if `framework` can use a GPU, and otherwise "cpu".
        target_columns: The names of the target columns in `train` and `validation`.
        labels: The name of each output: the classes, the target columns, the tags, or the span types.
    """

    validation_fraction: float = 0.1
    framework: str | None = "auto"

    fold: int
    seed: int
    device: str
    target_columns: list[str]
    labels: list[Any]

    @abstractmethod
    def fit(self, train: "pd.DataFrame", validation: "pd.DataFrame | None") -> object:
        """Train on `train`, which has the id, the fields and the target columns. The return value is ignored.

        `validation` has the same columns. It is split from the training folds, for early stopping or tuning, and is
        never the scored fold. Both have a column `sample_weight` if the rows are weighted.
        """

    @abstractmethod
    def predict(self, rows: "pd.DataFrame") -> Any:
        """Return probabilities or regression values of shape (len(rows), len(labels)).

        The columns of a DataFrame are matched to `labels` by name. With two classes, the probability of `labels[1]`
        is sufficient. For token labels or multiple spans, return a list with an array per row, of shape
        (token_count, len(labels)) or (character_count, len(labels)).
        """

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write everything that `predict` needs to `directory`, which exists and is empty."""

    @abstractmethod
    def load(self, directory: Path) -> object:
        """Restore this instance from the files that `save` wrote. The return value is ignored."""
