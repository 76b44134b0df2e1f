"""Wrappers that turn single-target estimators, such as scikit-learn's, into foldwise models."""

import io
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import Pickled, State
from foldwise.data.validation.folds import split_inner_validation
from foldwise.features.base import Feature
from foldwise.features.sparse.ngrams import SvdComponents
from foldwise.features.sparse.term_matrix import TermMatrix
from foldwise.models.base import Inputs, TrainingSet, declare_minimum
from foldwise.models.linear.solver import fit_linear
from foldwise.models.linear.stack import fit_linear_stack
from foldwise.models.sparse import SparseModel
from foldwise.tasks.base import LARGE_OUTPUT_COUNT, Task
from foldwise.tasks.binary import build_single_label_task
from foldwise.tasks.target import Target

Arrays = dict[str, Array]

MAX_REPEAT_COUNT = 20  # the maximum number of repeats of a row that has the mean sample weight


@dataclass(kw_only=True)
class ColumnModel(SparseModel):
    """Fits an estimator to each single-target subtask."""

    components: int | None = declare_minimum(1, None)

    @abstractmethod
    def _fit_single_target(self, matrix: Any, target: Target, weights: Array) -> Any:
        """Fit one subtask. `target` holds regression values, or class indices from 0 that all occur."""

    @abstractmethod
    def _predict_single_target(self, fitted: Any, matrix: Any, task: Task) -> Array:
        """Return regression values, or probabilities of shape (row_count, class_count)."""

    def get_input_features(self) -> tuple[Feature, ...]:
        features = super().get_input_features()
        return (SvdComponents(features, self.components),) if self.components else features

    def _fit(self, training: TrainingSet) -> State:
        state = self._select_columns(training)
        matrix = to_matrix(training.inputs, state.get("columns"))
        for index, subtarget in enumerate(self.task.split_target(training.target)):
            if subtarget.task.activation.yields_probabilities:
                classes, values = np.unique(subtarget.values, return_inverse=True)
                state[f"classes_{index}"] = classes
                if len(classes) == 1:  # a constant target needs no estimator
                    continue
                soft = subtarget.soft if len(classes) == subtarget.output_count else None
                subtarget = Target(_build_subtask(classes), values, subtarget.groups, soft)
            state[f"fitted_{index}"] = self._fit_single_target(matrix, subtarget, training.weights)
        return state

    def _predict(self, inputs: Inputs) -> Array:
        matrix = to_matrix(inputs, self.state.get("columns"))
        subtasks = enumerate(self.task.get_subtasks())
        return self.task.join_scores([self._predict_subtask(matrix, index, subtask) for index, subtask in subtasks])

    def _predict_subtask(self, matrix: Any, index: int, subtask: Task) -> Array:
        fitted = self.state.get(f"fitted_{index}")
        if (classes := self.state.get(f"classes_{index}")) is None:
            return self._predict_single_target(fitted, matrix, subtask).reshape(-1, 1)
        # Classes that are absent from the training rows get probability 0.
        scores = np.zeros((matrix.shape[0], subtask.output_count), dtype=np.float32)
        scores[:, classes] = (
            self._predict_single_target(fitted, matrix, _build_subtask(classes)) if len(classes) > 1 else 1
        )
        return scores


def _build_subtask(classes: Array) -> Task:
    return build_single_label_task(tuple(map(str, classes)))


def to_matrix(inputs: Inputs, columns: Array | None) -> Any:
    """Return n-gram inputs as one CSR matrix of the selected `columns`, and any other input unchanged."""
    if isinstance(inputs[0], TermMatrix):
        return TermMatrix.concatenate_columns(inputs).select_columns(columns).to_csr()
    return inputs[0]


@dataclass(kw_only=True)
class ScikitModel(ColumnModel):
    @abstractmethod
    def _build_estimator(self, target: Target) -> Any: ...

    def _fit_single_target(self, matrix: Any, target: Target, weights: Array) -> Pickled:
        estimator = self._build_estimator(target)
        if self._has_probabilities(estimator) or not target.task.activation.yields_probabilities:
            return Pickled((self._fit_estimator(estimator, matrix, target.values.ravel(), weights), None))
        # Platt scaling: the map from margins to probabilities is fitted on an inner validation split.
        train, validation = split_inner_validation(target, 0.2, self.seed)
        _, first_row_per_class = np.unique(target.values, return_index=True)
        train = np.union1d(train, first_row_per_class)
        inner_estimator = self._fit_estimator(
            self._build_estimator(target), matrix[train], target.values[train], weights[train]
        )
        margins = self._compute_margins(inner_estimator, matrix[validation])
        calibration = _fit_calibration(margins, target[validation], weights[validation])
        return Pickled((self._fit_estimator(estimator, matrix, target.values, weights), calibration))

    def _predict_single_target(self, fitted: Pickled, matrix: Any, task: Task) -> Array:
        estimator, calibration = fitted.value
        if calibration:
            slopes, offsets = calibration
            return _apply_calibration(self._compute_margins(estimator, matrix), slopes, offsets, task)
        return np.asarray(getattr(estimator, task.select_estimator("predict_proba", "predict"))(matrix))

    def _has_probabilities(self, estimator: Any) -> bool:
        return hasattr(estimator, "predict_proba")

    def _compute_margins(self, estimator: Any, matrix: Any) -> Array:
        return np.asarray(estimator.decision_function(matrix), dtype=np.float32).reshape(matrix.shape[0], -1)

    def _fit_estimator(self, estimator: Any, matrix: Any, values: Array, weights: Array) -> Any:
        from sklearn.utils.validation import has_fit_parameter

        if (weights == 1).all():
            return estimator.fit(matrix, values)
        if has_fit_parameter(estimator, "sample_weight"):
            return estimator.fit(matrix, values, sample_weight=weights)
        # Without `sample_weight` support, each row is repeated in proportion to its weight.
        repeat_counts = np.rint(weights / max(weights.min(), 1 / MAX_REPEAT_COUNT)).clip(min=1)
        rows = np.repeat(np.arange(len(values)), repeat_counts.astype(int))
        return estimator.fit(matrix[rows], values[rows])


@dataclass(kw_only=True)
class PortableModel(ScikitModel):
    """Stores the fitted parameters as NumPy arrays, because a pickle requires the same scikit-learn version."""

    @abstractmethod
    def _export_arrays(self, estimator: Any) -> Arrays: ...

    @abstractmethod
    def _compute_outputs(self, arrays: Arrays, matrix: Any, task: Task) -> Array:
        """Return regression values, probabilities or, if the estimator has no probabilities, margins."""

    def _fit_single_target(self, matrix: Any, target: Target, weights: Array) -> Any:
        estimator, calibration = super()._fit_single_target(matrix, target, weights).value
        arrays = self._export_arrays(estimator)
        if calibration:
            arrays["slopes"], arrays["offsets"] = calibration
        return serialize_arrays(arrays)

    def _predict_single_target(self, fitted: bytes | Pickled, matrix: Any, task: Task) -> Array:
        if isinstance(fitted, Pickled):  # a stored run may hold a pickled estimator instead of arrays
            return super()._predict_single_target(fitted, matrix, task)
        arrays = deserialize_arrays(fitted)
        outputs = self._compute_outputs(arrays, matrix, task)
        return _apply_calibration(outputs, arrays["slopes"], arrays["offsets"], task) if "slopes" in arrays else outputs


def _fit_calibration(margins: Array, target: Target, weights: Array) -> tuple[Array, Array]:
    """Return slopes and offsets. Above `LARGE_OUTPUT_COUNT` classes, one slope is shared to avoid overfitting."""
    if target.output_count <= LARGE_OUTPUT_COUNT:
        return fit_linear(margins, target.to_matrix(), weights, target.task, 10.0)
    stack = fit_linear_stack(margins[None], target.to_matrix(), target.task.activation, weights)
    return stack["weights"], stack["offsets"]


def _apply_calibration(margins: Array, slopes: Array, offsets: Array, task: Task) -> Array:
    return task.compute_linear_scores((margins @ slopes if slopes.ndim == 2 else margins * slopes) + offsets)


def serialize_arrays(arrays: Mapping[str, Any]) -> bytes:
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def deserialize_arrays(content: bytes) -> Arrays:
    return dict(np.load(io.BytesIO(content)))
