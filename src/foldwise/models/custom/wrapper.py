"""Adapts a `CustomModel` to the `Model` interface."""

import copy
import io
import random
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.machine import list_usable_gpus
from foldwise.core.ragged import Scores
from foldwise.core.state import State
from foldwise.core.torch_process import call_in_torch_process
from foldwise.core.user_code import locate_user_errors
from foldwise.data.validation.folds import split_inner_validation
from foldwise.features.tabular.columns import RawRows
from foldwise.models.balance import SYNTHETIC_RESAMPLING
from foldwise.models.base import FoldSize, Inputs, Model, TrainingSet, declare_fraction
from foldwise.models.custom.base import CustomModel
from foldwise.tasks.base import Task
from foldwise.tasks.external import to_row_array
from foldwise.tasks.tokens.documents import split_items

WEIGHT_COLUMN = "sample_weight"
RESULT_DESCRIPTION = "The values that `predict` returned"


@dataclass(kw_only=True)
class CustomModelWrapper(Model):
    """`state["saved"]` is a zip archive of the directory that `custom.save` wrote."""

    libraries: ClassVar[tuple[str, ...]] = ()  # the fingerprint of `custom` covers the user's libraries
    task_families: ClassVar[tuple[str, ...]] = (*Model.task_families, "tokens")
    seconds_per_word: ClassVar[float] = 4e-6

    custom: CustomModel
    target_columns: tuple[str, ...]
    framework: str | None = None
    fold: int = 0
    validation_fraction: float | None = declare_fraction(None)  # None uses `custom.validation_fraction`

    def get_input_features(self) -> tuple[RawRows]:
        return (RawRows(self.schema, with_id=True),)

    def get_backend(self) -> str | None:
        return self.framework

    def bind_fold(self, fold: int) -> Self:
        return replace(super().bind_fold(fold), fold=fold)

    def estimate_seconds(self, size: FoldSize) -> float:
        return 0.5 + self._count_training_rows(size) * size.words_per_row * self.seconds_per_word

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        if self.resample in SYNTHETIC_RESAMPLING:
            raise UsageError(f"resample={self.resample} needs feature vectors. Use resample=over or resample=under.")
        if not 0 <= self._get_validation_fraction() <= 0.5:
            raise UsageError(f"validation_fraction is {self._get_validation_fraction()}; it must be from 0 to 0.5.")

    def _get_validation_fraction(self) -> float:
        return self.custom.validation_fraction if self.validation_fraction is None else self.validation_fraction

    def _fit(self, training: TrainingSet) -> State:
        labels = self.task.external_format.format_labels(training.target, self.target_columns)
        frame = self._build_frame(training.inputs).assign(**labels)
        if (training.weights != 1).any():
            frame[WEIGHT_COLUMN] = training.weights
        frames = [frame, None]
        if fraction := self._get_validation_fraction():
            splits = split_inner_validation(training.target, fraction, self.seed)
            frames = [frame.iloc[indices].reset_index(drop=True) for indices in splits]
        attributes = {"fold": self.fold, "seed": self.seed, "target_columns": list(labels)}
        return {"attributes": attributes, "saved": self._call_with_model_copy(_fit_and_save, attributes, *frames)}

    def predict(self, inputs: Inputs) -> Scores:
        """Skip the inverse standardization of `Model.predict`, because `custom` predicts in the target's units."""
        return self._predict(inputs)

    def _predict(self, inputs: Inputs) -> Scores:
        frame, external_format = self._build_frame(inputs), self.task.external_format
        texts = [pl.Series(name, inputs[0][:, list(frame).index(name)], pl.String) for name in self.task.source_fields]
        rows, names = self._call_with_model_copy(
            _load_and_predict, self.state["attributes"], self.state["saved"], frame
        )
        if len(rows) != len(frame):
            raise FoldwiseError(f"`predict` returned {len(rows):,} rows for {len(frame):,}.")
        try:
            return external_format.import_rows(rows, texts, RESULT_DESCRIPTION, names)
        except UsageError as error:  # a UsageError would stop the other models too
            raise FoldwiseError(f"{error} The labels are {external_format.labels[:10]}.") from error

    def _build_frame(self, inputs: Inputs) -> Any:
        frame = self.get_input_features()[0].frame(inputs[0])
        if self.schema.is_pretokenized:
            frame[self.schema.passage] = list(map(split_items, frame[self.schema.passage]))
        return frame

    def _call_with_model_copy(self, function: Callable[..., Any], attributes: dict[str, Any], *arguments: Any) -> Any:
        """Call `function` with a copy of `custom` that has `attributes`. PyTorch runs in a separate process."""
        custom = copy.deepcopy(self.custom)
        vars(custom).update(attributes, labels=self.task.external_format.labels)
        if self.framework == "torch":
            return call_in_torch_process(_call_user_code, function, custom, self.framework, *arguments)
        return _call_user_code(function, custom, self.framework, *arguments)


@dataclass(kw_only=True)
class DeepCustomModelWrapper(CustomModelWrapper):
    """Wraps a `custom` that uses `framework`. `is_deep` assigns a worker's threads and GPU, and enables `--seeds`."""

    is_deep: ClassVar[bool] = True
    seconds_per_word: ClassVar[float] = 1e-4


def _call_user_code(function: Callable[..., Any], custom: CustomModel, framework: str | None, *arguments: Any) -> Any:
    if not hasattr(custom, "device"):  # an existing `device` is a setting of `custom`
        custom.device = "cuda" if framework and list_usable_gpus(framework) else "cpu"
    with TemporaryDirectory() as directory, locate_user_errors():
        return function(custom, framework, Path(directory), *arguments)


def _fit_and_save(custom: CustomModel, framework: str | None, directory: Path, train: Any, validation: Any) -> bytes:
    random.seed(custom.seed)
    np.random.seed(custom.seed)
    if framework == "torch":
        import torch

        torch.manual_seed(custom.seed)
    custom.fit(train, validation)
    custom.save(directory)
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", strict_timestamps=False) as archive:
        for path in sorted(directory.rglob("*")):
            archive.write(path, path.relative_to(directory))
    return buffer.getvalue()


def _load_and_predict(
    custom: CustomModel, framework: str | None, directory: Path, saved: bytes, frame: Any
) -> tuple[Array, list[str]]:
    """Return an array with an entry per row, and the column names if `custom.predict` returns a DataFrame."""
    with zipfile.ZipFile(io.BytesIO(saved)) as archive:
        archive.extractall(directory)
    custom.load(directory)
    predictions = custom.predict(frame)
    columns = getattr(predictions, "columns", ())
    names = [] if type(columns).__name__ == "RangeIndex" else list(map(str, columns))
    try:
        return to_row_array(predictions, RESULT_DESCRIPTION), names
    except UsageError as error:
        raise FoldwiseError(str(error)) from error
