"""The base class of option models, their softmax over each row's instances, and its linear solver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Instances
from foldwise.core.state import State
from foldwise.features.options import Layout
from foldwise.models.base import Model, TrainingSet
from foldwise.tasks.activations import Sigmoid
from foldwise.tasks.base import Task
from foldwise.tasks.choice.options import MAX_TIE_COUNT
from foldwise.tasks.choice.task import INSTANCE_COUNT_FIELD, OPTION_FIELD, TIE_FIELD, OptionScoring

MAX_CONTEXT_COUNT = 3
MAX_LOGIT = 700  # exp(MAX_LOGIT) is finite in float64
SOLVER_OPTIONS = {"maxiter": 40, "maxcor": 4, "ftol": 2e-4}


@dataclass(frozen=True)
class RowSoftmax(Sigmoid):
    """A softmax over each row's instances. It has the diagonal of the Hessian that a sigmoid has."""

    instances: Instances

    def apply(self, logits: Array) -> Array:
        rows, exponentials = self._row_indices, np.exp(logits.ravel().clip(-MAX_LOGIT, MAX_LOGIT), dtype=np.float64)
        return np.asarray(exponentials / np.bincount(rows, exponentials)[rows]).reshape(logits.shape)

    @cached_property
    def _row_indices(self) -> Array:
        return self.instances.row_indices


@dataclass(kw_only=True)
class OptionModel(Model):
    """A model with `OptionLayout` among its inputs. Fitting and prediction require whole rows."""

    def supports_task(self, task: Task) -> bool:
        return isinstance(task, OptionScoring)

    def validate_settings(self, task: Task) -> None:
        super().validate_settings(task)
        if (self.resample, self.class_weight) != ("none", "none"):
            raise UsageError("resample and class_weight do not apply to a softmax over a row's options.")
        if self.fields and not {OPTION_FIELD, INSTANCE_COUNT_FIELD, TIE_FIELD} <= set(self.fields):
            raise UsageError(f"`fields` must include {OPTION_FIELD}, {INSTANCE_COUNT_FIELD} and {TIE_FIELD}.")

    @property
    def contexts(self) -> tuple[str, ...]:
        """The texts that options are compared with. `new` lists the longest texts last."""
        return tuple(name for name in self.schema.texts if name != OPTION_FIELD)[-MAX_CONTEXT_COUNT:]

    def _to_scores(self, logits: Array, layout: Layout) -> Array:
        return self.task.convert_external_scores(RowSoftmax(layout.instances).apply(logits.reshape(-1, 1)))


def get_labels_and_weights(training: TrainingSet, layout: Layout) -> tuple[Array, Array]:
    """A row whose answer is an empty option has no positive instance, and gets the weight 0."""
    y_true = training.target.to_matrix()[:, 1]
    return y_true, training.weights * layout.instances.broadcast_row_totals(np.add, y_true)


def fit_conditional_logit(
    forward: Callable[[Array], Array],
    backward: Callable[[Array], Array],
    size: int,
    training: TrainingSet,
    C: float,
    penalize: Callable[[Array], Array] = lambda coefficients: coefficients,
) -> State:
    """Minimize the L2-regularized cross-entropy over each row's instances. Return "coefficients" and "tie_offsets".

    Args:
        forward: maps `size` coefficients to a logit per instance.
        backward: the transpose of `forward`.
        penalize: multiplies coefficients by the symmetric matrix of the penalty.
    """
    from scipy.optimize import minimize

    layout = Layout.from_feature(training.inputs[0])
    softmax, (y_true, weights) = RowSoftmax(layout.instances), get_labels_and_weights(training, layout)
    offset_count = max(MAX_TIE_COUNT, int(layout.tie_classes.max())) + 1
    offset_scale = 2 / np.sqrt(
        min(C, 1) * len(layout.instances)
    )  # gives the offsets a curvature like that of a coefficient

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        coefficients, offsets = parameters[:size], offset_scale * parameters[size:]
        scores = softmax.apply(forward(coefficients) + offsets[layout.tie_classes])
        residuals = weights * (scores - y_true)
        penalty_gradient = penalize(coefficients) / C
        loss = -(weights * y_true) @ np.log(scores + 1e-30) + coefficients @ penalty_gradient / 2
        offset_gradient = offset_scale * np.bincount(layout.tie_classes, residuals, offset_count)
        return float(loss), np.concatenate([backward(residuals) + penalty_gradient, offset_gradient])

    initial = np.zeros(size + offset_count)
    solution = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B", options=SOLVER_OPTIONS).x
    return {"coefficients": solution[:size].astype(np.float32), "tie_offsets": offset_scale * solution[size:]}


def fit_dense_logit(table: Array, training: TrainingSet, C: float, multipliers: Array) -> State:
    """Fit on `table`, standardized within rows and scaled by `multipliers`. See `compute_dense_logits`.

    The solver works on whitened coefficients, and so converges in a few steps although the columns are correlated.
    """
    layout = Layout.from_feature(training.inputs[0])
    centered = table - layout.average_rows(table, np.ones(len(table)))
    deviations = np.sqrt(np.einsum("ij,ij->j", centered, centered) / len(table))
    columns = np.flatnonzero(deviations > 1e-4)
    scale = (multipliers[columns] / deviations[columns]).astype(np.float32)
    scaled = centered if len(columns) == len(deviations) else centered.take(columns, axis=1)
    scaled *= scale
    hessian = (scaled.T @ scaled).astype(np.float64) * len(layout.instances) / len(table)  # under uniform scores
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    lengths = 1 / np.sqrt(np.maximum(eigenvalues, 0) + 1 / C)
    basis = eigenvectors * lengths
    state = fit_conditional_logit(
        lambda coefficients: scaled @ (basis @ coefficients).astype(np.float32),
        lambda residuals: (residuals.astype(np.float32) @ scaled) @ basis,
        len(columns),
        training,
        1,
        lambda coefficients: coefficients * lengths**2 / C,
    )
    coefficients = np.zeros(table.shape[1])
    coefficients[columns] = basis @ state["coefficients"] * scale
    return state | {"coefficients": coefficients}


def compute_dense_logits(state: State, table: Array, layout: Layout) -> Array:
    return np.asarray(table @ state["coefficients"] + state["tie_offsets"][layout.tie_classes])
