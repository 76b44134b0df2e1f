"""Fits decision rules: the thresholds or calibration that convert scores to the predictions that a metric takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.core.arrays import Array
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.confusion import ConfusionMetric

STANDARD_ERROR_FRACTION = 0.35  # the softmax temperature over thresholds, relative to the metric's standard error
GRID_THRESHOLD_COUNT = 15
BISECTION_COUNT = 7
TEMPERATURE_FACTORS = (2.0, 1.5, 1.25, 1.12, 1.06, 1.03)
ORDINAL_STEPS = (0.15, 0.15, 0.05)  # in standard deviations of the scores


@dataclass(frozen=True)
class DecisionRule:
    """A fitted rule as plain values. The task that fitted it interprets `name` and `parameters`."""

    name: str
    parameters: tuple[float, ...] = ()


Objective = Callable[[DecisionRule], float]  # the metric under a rule, signed so that greater is better


def compute_threshold_curve(metric: Metric, y_true: Array, scores: Array) -> tuple[Array, Array]:
    """Return thresholds for one 0/1 column, and the metric at each. A `ConfusionMetric` gets every threshold."""
    order = np.argsort(scores)
    sorted_scores = scores[order].astype(np.float64)
    counts_below = np.flatnonzero(np.diff(sorted_scores, prepend=-np.inf, append=np.inf))
    padded = np.concatenate([sorted_scores[:1] - 1e-6, sorted_scores, sorted_scores[-1:] + 1e-6])
    thresholds = (padded[counts_below] + padded[counts_below + 1]) / 2
    if not isinstance(metric.function, ConfusionMetric):
        return _sample_threshold_curve(metric, y_true, scores, thresholds)
    false_negatives = np.concatenate([[0], np.cumsum(y_true[order])])[counts_below]
    true_negatives = counts_below - false_negatives
    positive_count = false_negatives[-1]
    negative_count = len(scores) - positive_count
    counts = [[true_negatives, negative_count - true_negatives], [false_negatives, positive_count - false_negatives]]
    return thresholds, metric.function.score_counts(np.array(counts, dtype=float).transpose(2, 0, 1))


def _sample_threshold_curve(metric: Metric, y_true: Array, scores: Array, thresholds: Array) -> tuple[Array, Array]:
    """Evaluate a custom metric, which may be slow, on a coarse grid and then by bisection around the best threshold."""
    values: dict[int, float] = {}  # the metric times `metric.sign`, by threshold index
    last = len(thresholds) - 1
    indices, step = np.linspace(0, last, GRID_THRESHOLD_COUNT).astype(int).tolist(), last // GRID_THRESHOLD_COUNT
    for _ in range(BISECTION_COUNT + 1):
        for index in set(indices) - values.keys():
            values[index] = metric.sign * metric.function(y_true, (scores > thresholds[index]).astype(np.int64))
        best, step = max(sorted(values), key=values.__getitem__), (step + 1) // 2
        indices = [max(best - step, 0), min(best + step, last)]
    evaluated = sorted(values)
    return thresholds[evaluated], metric.sign * np.array([values[index] for index in evaluated])


def fit_threshold(metric: Metric, y_true: Array, scores: Array) -> float:
    """Return the median threshold, weighted by a softmax of the metric values. The argmax alone would overfit."""
    thresholds, values = compute_threshold_curve(metric, y_true, scores)
    values = metric.sign * values
    variance = values.max() * (1 - values.max()) if isinstance(metric.function, ConfusionMetric) else 0
    minority_count = max(min(y_true.sum(), len(y_true) - y_true.sum()), 1)
    noise = max(STANDARD_ERROR_FRACTION * (max(variance, 0) / minority_count) ** 0.5, 1e-12)
    cumulative_weights = np.cumsum(np.exp((values - values.max()) / noise))
    return float(thresholds[np.searchsorted(cumulative_weights, cumulative_weights[-1] / 2)])


def fit_temperature(objective: Objective) -> DecisionRule:
    """Fit the factor by which logits are multiplied."""
    initial = DecisionRule("temperature", (1.0,))
    return _run_coordinate_search(initial, objective, TEMPERATURE_FACTORS, lambda value, by: (value * by, value / by))


def fit_ordinal_thresholds(scores: Array, label_counts: Array, objective: Objective) -> DecisionRule:
    """Fit the thresholds between ordinal labels, starting from the quantiles that reproduce `label_counts`.

    Steps are additive, so that a threshold near 0 moves as far as any other.
    """
    initial = DecisionRule(
        "cuts", tuple(np.quantile(scores, np.cumsum(label_counts)[:-1] / label_counts.sum()).tolist())
    )
    steps = [step * float(scores.std()) for step in ORDINAL_STEPS]
    return _run_coordinate_search(initial, objective, steps, lambda value, by: (value + by, value - by))


def _run_coordinate_search(
    rule: DecisionRule,
    objective: Objective,
    steps: Sequence[float],
    get_neighbors: Callable[[float, float], tuple[float, float]],
) -> DecisionRule:
    """For each step size, move one parameter at a time to the first of its neighbors that improves `objective`."""
    best_value = objective(rule)
    for step in steps:
        for index in range(len(rule.parameters)):
            for neighbor in get_neighbors(rule.parameters[index], step):
                parameters = (*rule.parameters[:index], neighbor, *rule.parameters[index + 1 :])
                candidate = replace(rule, parameters=tuple(sorted(parameters)))
                if (value := objective(candidate)) > best_value:
                    rule, best_value = candidate, value
                    break
    return rule


def select_top_k(scores: Array, k: int) -> Array:
    """Return the indices of each row's `k` highest scores, in descending order of score."""
    k = min(k, scores.shape[1])
    best = np.argpartition(-scores, k - 1, axis=1)[:, :k]
    order = np.argsort(-np.take_along_axis(scores, best, axis=1), axis=1, kind="stable")
    return np.take_along_axis(best, order, axis=1)
