"""LightGBM trees that boost from given logits, under any task's loss."""

from functools import lru_cache
from typing import Any

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.models.trees.lightgbm_import import import_lightgbm
from foldwise.tasks.activations import Activation

DETERMINISTIC_PARAMETERS = {"deterministic": True, "force_col_wise": True, "verbose": -1}
BINNING_ROW_COUNT = 200_000  # LightGBM's default for `bin_construct_sample_cnt`


def fit_corrections(
    features: Array,
    logits: Array,
    y_true: Array,
    activation: Activation,
    settings: dict[str, Any],
    tree_count: int,
    weights: Array | None = None,
    is_absolute: bool = False,
) -> bytes:
    """Fit trees whose output is added to `logits`, and return the serialized booster.

    Args:
        features: of shape (row_count, feature_count).
        logits: the initial scores, of shape (row_count, output_count) like `y_true`.
        settings: LightGBM parameters.
        is_absolute: clip residuals at their median magnitude (Huber loss), for absolute-error metrics.
    """
    lightgbm = import_lightgbm()
    row_weights = 1 if weights is None else weights[:, None]
    huber_delta = np.median(np.abs(logits - y_true), axis=0)

    def compute_gradients(corrections: Array, _: Any) -> tuple[Array, Array]:
        scores = activation.apply(logits + corrections.reshape(logits.shape))
        gradient = np.clip(scores - y_true, -huber_delta, huber_delta) if is_absolute else scores - y_true
        hessian = np.maximum(activation.compute_hessian_diagonal(scores), 1e-6)
        return (row_weights * gradient).reshape(corrections.shape), (row_weights * hessian).reshape(corrections.shape)

    # With `feature_pre_filter`, LightGBM raises an error when there are too few rows to split.
    parameters = DETERMINISTIC_PARAMETERS | {"feature_pre_filter": False} | settings
    bins = None
    if settings.get("extra_trees"):
        # `extra_trees` never samples a feature's highest bin boundary, so a sentinel row adds a higher one.
        sample = features[sample_row_indices(len(features), BINNING_ROW_COUNT - 1)]
        bins = lightgbm.Dataset(np.vstack([sample, np.full_like(sample[0], 1e30)]), params=parameters)
    data = lightgbm.Dataset(features, np.zeros(len(features)), reference=bins, params=parameters)
    objective = {"objective": compute_gradients, "num_class": logits.shape[1]}
    return str(lightgbm.train(parameters | objective, data, tree_count).model_to_string()).encode()


def predict_corrections(booster: bytes, features: Array) -> Array:
    """Return the values to add to the logits, of shape (row_count, output_count)."""
    predicted = predict_booster(booster, features, raw_score=True)
    return np.reshape(predicted, (len(features), -1))


def predict_booster(booster: bytes, features: Any, raw_score: bool = False) -> Array:
    """Predict on one thread: folds already run in parallel, and more threads would oversubscribe the cores."""
    return np.asarray(_parse_booster(booster).predict(features, raw_score=raw_score, num_threads=1))


@lru_cache(maxsize=32)
def _parse_booster(booster: bytes) -> Any:
    """Return the parsed `booster`. The result is cached, because parsing is slower than predicting a small batch."""
    return import_lightgbm().Booster(model_str=booster.decode())
