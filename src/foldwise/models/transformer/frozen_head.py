"""Heads on frozen encodings: layer selection, followed by a linear or an RBF kernel model."""

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.state import State
from foldwise.data.validation.folds import assign_folds
from foldwise.models.base import TrainingSet
from foldwise.models.linear.nystroem import RBF_GAMMA, compute_kernel_logits, fit_kernel_model
from foldwise.models.linear.solver import fit_linear
from foldwise.models.transformer.encodings import LENGTH_COLUMN_COUNT
from foldwise.tasks.target import Target

LAYER_SELECTION_ROW_COUNT = 2000
MAX_LANDMARK_COUNT = 2000
PREDICTION_BLOCK_ROW_COUNT = 10_000


def fit_head(training: TrainingSet, layer_count: int, inverse_penalty: float, uses_kernel: bool) -> State:
    """Fit on encodings of shape (row_count, layer_count * hidden_size + LENGTH_COLUMN_COUNT)."""
    (encodings,), target = training.inputs, training.target
    sample_indices = sample_row_indices(len(encodings), LAYER_SELECTION_ROW_COUNT)
    rows = encodings.astype(np.float32)
    mean = rows.mean(axis=0)
    rows -= mean
    deviation = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows))
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-4)
    layers = select_layers(rows[sample_indices] * scale, target[sample_indices], layer_count, inverse_penalty)
    scale *= _compute_column_weights(len(scale), layer_count, layers)
    rows *= scale
    used_columns = np.flatnonzero(scale)
    rows = rows if len(used_columns) == len(scale) else rows[:, used_columns]

    if uses_kernel:
        kernel_model = fit_kernel_model(rows, training, inverse_penalty / RBF_GAMMA, MAX_LANDMARK_COUNT)
        return {"chosen_layers": layers, "mean": mean, "scale": scale} | kernel_model
    scaled_coefficients, intercept = fit_linear(
        rows, target.to_matrix(), training.weights, target.task, inverse_penalty
    )
    coefficients = np.zeros((len(scale), scaled_coefficients.shape[1]), dtype=np.float32)
    coefficients[used_columns] = scaled_coefficients * scale[used_columns, None]
    return {"chosen_layers": layers, "coefficients": coefficients, "intercept": intercept - mean @ coefficients}


def compute_head_logits(state: State, encodings: Array) -> Array:
    def compute_block_logits(start: int) -> Array:
        rows = encodings[start : start + PREDICTION_BLOCK_ROW_COUNT].astype(np.float32)
        if "landmarks" in state:
            scaled_rows = ((rows - state["mean"]) * state["scale"])[:, state["scale"] != 0]
            return compute_kernel_logits(state, scaled_rows)
        return np.asarray(rows @ state["coefficients"] + state["intercept"])

    return np.concatenate(list(map(compute_block_logits, range(0, len(encodings), PREDICTION_BLOCK_ROW_COUNT))))


def select_layers(rows: Array, target: Target, layer_count: int, inverse_penalty: float) -> list[int]:
    """Rank the layers by an inner cross-validation of ridge regression, and return the best prefix of that ranking."""
    fold_count = min(3, len(np.unique(target.groups)))
    if layer_count == 1 or fold_count < 2:
        return list(range(layer_count))
    folds, y_true = assign_folds(target, fold_count, 0), target.to_matrix()
    states, lengths = rows[:, :-LENGTH_COLUMN_COUNT], rows[:, -LENGTH_COLUMN_COUNT:]
    length_gram = lengths @ lengths.T / LENGTH_COLUMN_COUNT
    layer_grams = [layer @ layer.T / layer.shape[1] for layer in np.split(states, layer_count, axis=1)]

    def compute_error(layers: list[int]) -> float:
        gram = length_gram + sum(layer_grams[layer] for layer in layers) / len(layers)
        return sum(_compute_ridge_error(gram, y_true, folds == fold, 4 / inverse_penalty) for fold in np.unique(folds))

    ranking = sorted(range(layer_count), key=lambda layer: compute_error([layer]))
    return sorted(min((ranking[:count] for count in range(1, layer_count + 1)), key=compute_error))


def _compute_ridge_error(gram: Array, y_true: Array, is_validation: Array, penalty: float) -> float:
    """Return the sum of squared errors on the validation rows, of a dual ridge regression on the others."""
    from scipy.linalg import solve

    is_train = ~is_validation
    centered = y_true - y_true[is_train].mean(axis=0)
    regularized_gram = gram[is_train][:, is_train] + penalty * np.eye(is_train.sum())
    y_pred = gram[is_validation][:, is_train] @ solve(regularized_gram, centered[is_train], assume_a="pos")
    return float(((y_pred - centered[is_validation]) ** 2).sum())


def _compute_column_weights(column_count: int, layer_count: int, layers: list[int]) -> Array:
    """Return weights that give `layers` and the length columns a total variance of 1 each, and other layers 0."""
    hidden_size = (column_count - LENGTH_COLUMN_COUNT) // layer_count
    state_weights = np.repeat(np.isin(np.arange(layer_count), layers), hidden_size) / np.sqrt(hidden_size * len(layers))
    return np.concatenate([state_weights, np.full(LENGTH_COLUMN_COUNT, LENGTH_COLUMN_COUNT**-0.5)], dtype=np.float32)
