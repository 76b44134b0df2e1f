"""Stacking: a linear model on the models' logits, followed by boosting on the adapter's context."""

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.models.linear.stack import compute_stacked_logits, fit_linear_stack
from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.base import Task

MIN_CONTEXT_ROW_COUNT = 2000
TREE_COUNT = 40
LIGHTGBM_PARAMETERS = {"learning_rate": 0.1, "num_leaves": 15, "min_data_in_leaf": 200, "max_bin": 31, "num_threads": 1}


def fit_stack(scores: Array, context: Array | None, y_true: Array, task: Task) -> State:
    """Fit the stacker.

    Args:
        scores: Shape (model_count, instance_count, output_count).
        context: Shape (instance_count, feature_count), or None.
        y_true: Shape (instance_count, output_count).
    """
    offset, scale = task.compute_target_scale(y_true)
    state: State = {"centre": offset.tolist(), "unit": scale}
    logits, y_true = _compute_standardized_logits(state, scores, task), ((y_true - offset) / scale).astype(np.float32)
    state |= fit_linear_stack(logits, y_true, task.activation, np.ones(len(y_true), dtype=np.float32))
    if context is not None and (mask := _compute_context_mask(context)).sum() >= MIN_CONTEXT_ROW_COUNT:
        linear_logits = compute_stacked_logits(state, logits)[mask]
        features = np.hstack([linear_logits, context[mask]])
        state["booster_000"] = fit_corrections(
            features, linear_logits, y_true[mask], task.activation, LIGHTGBM_PARAMETERS, TREE_COUNT
        )
    return state


def apply_stack(state: State, scores: Array, context: Array | None, task: Task) -> Array:
    """Return stacked scores of shape (instance_count, output_count). The arguments are as in `fit_stack`."""
    logits = compute_stacked_logits(state, _compute_standardized_logits(state, scores, task))
    boosters = [state[name] for name in sorted(state) if name.startswith("booster_")]
    if boosters and context is not None and (mask := _compute_context_mask(context)).any():
        features = np.hstack([logits[mask], context[mask]])
        logits[mask] += np.hstack([predict_corrections(booster, features) for booster in boosters])
    if _is_standardized(state):
        logits = logits * state["unit"] + np.array(state["centre"])
    return task.activation.apply(logits)


def _is_standardized(state: State) -> bool:
    return bool(state["unit"] != 1 or np.any(state["centre"]))


def _compute_standardized_logits(state: State, scores: Array, task: Task) -> Array:
    if _is_standardized(state):
        scores = (scores - state["centre"]) / state["unit"]
    return np.asarray(task.activation.to_logits(scores), dtype=np.float32)


def _compute_context_mask(context: Array) -> Array:
    """Return a mask of the `context` rows that are not all NaN. All-NaN rows keep the linear prediction."""
    return np.asarray(~np.isnan(context).all(axis=1))
