"""Cross-validates blends: for each fold, the method, weights and thresholds are selected on the other folds."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from foldwise.blending.blends import MIN_GROUP_COUNT, Blend, BlendInputs
from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.machine import map_in_threads
from foldwise.core.options import BLENDS
from foldwise.core.ragged import Scores, concatenate_rows, get_values
from foldwise.core.time_limit import TimeLimitError, check_time_limit
from foldwise.tasks.base import LARGE_OUTPUT_COUNT
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.target import Target

MAX_FIT_ROW_COUNT = 300_000
MAX_SELECTION_ROW_COUNT = 100_000
MIN_SAMPLE_ROW_COUNT = 3000


@dataclass(frozen=True)
class CvResult:
    """A blend's out-of-fold predictions, with the metric on all folds pooled and on each fold."""

    scores: Scores
    y_pred: Array
    score: float
    fold_scores: list[float]

    @classmethod
    def from_folds(
        cls, predictions: Sequence[tuple[Scores, Array]], target: Target, folds: Array, metric: Metric
    ) -> "CvResult":
        """`predictions` holds the scores and `y_pred` of each fold, in ascending order of fold."""
        scores = restore_row_order([fold_scores for fold_scores, _ in predictions], folds)
        y_pred = get_values(restore_row_order([fold_y_pred for _, fold_y_pred in predictions], folds))
        by_fold = [target[folds == fold].compute_metric(metric, y_pred[folds == fold]) for fold in np.unique(folds)]
        return cls(scores, y_pred, target.compute_metric(metric, y_pred), by_fold)


@dataclass(frozen=True)
class BlendSelection:
    blend: Blend  # fitted on all folds, for the test rows
    cv_result: CvResult
    by_method: dict[str, CvResult]


def compute_row_limit(max_row_count: int, scores_per_row: int) -> int:
    """Return `max_row_count`, reduced if `scores_per_row` exceeds `LARGE_OUTPUT_COUNT`."""
    if scores_per_row <= LARGE_OUTPUT_COUNT:
        return max_row_count
    return max(MIN_SAMPLE_ROW_COUNT, 2 * max_row_count // scores_per_row)


def _subsample_rows(rows: Array, max_row_count: int, inputs: BlendInputs) -> Array:
    return rows[sample_row_indices(len(rows), compute_row_limit(max_row_count, inputs.scores_per_row))]


def fit_blend(method: str, inputs: BlendInputs, target: Target, metric: Metric, rows: Array) -> Blend:
    """Fit a blend on the row indices `rows`, subsampled to at most `MAX_FIT_ROW_COUNT` rows."""
    rows = _subsample_rows(rows, MAX_FIT_ROW_COUNT, inputs)
    return Blend.fit(method, inputs[rows], target[rows], metric)


def cross_validate_blend(method: str, inputs: BlendInputs, target: Target, folds: Array, metric: Metric) -> CvResult:
    """Predict each fold with a blend fitted on the other folds. `folds` holds each row's fold."""

    def predict_fold(fold: int) -> tuple[Scores, Array]:
        blend = fit_blend(method, inputs, target, metric, np.flatnonzero(folds != fold))
        scores = blend.combine_scores(inputs[folds == fold])
        return scores, blend.decode_scores(scores)

    # Folds run in threads only if the blend fits trees. Each fold uses one LightGBM thread, as extra ones busy-wait.
    has_trees = method == "stack" and inputs.context is not None
    results = map_in_threads(predict_fold, np.unique(folds)) if has_trees else list(map(predict_fold, np.unique(folds)))
    return CvResult.from_folds(results, target, folds, metric)


def select_blend(
    method: str | None, inputs: BlendInputs, target: Target, folds: Array, metric: Metric
) -> BlendSelection:
    """Fit the final blend. If `method` is None, select the best one, and estimate its score by nested validation.

    After a `TimeLimitError`, the comparison stops and the `fallback` method is used, regardless of its score.
    """
    methods = _list_candidate_methods(method or "mean", inputs)
    inputs = replace(inputs, has_few_groups=len(np.unique(target.groups)) < MIN_GROUP_COUNT)
    if method is None and inputs.has_few_groups and "weighted" in methods:
        method = "weighted"  # too few groups to compare methods; "weighted" can reduce to the best single model
    fallback = method or next(name for name in ("weighted", "stack", "mean") if name in methods)
    by_method = {fallback: cross_validate_blend(fallback, inputs, target, folds, metric)}
    best_method, result = fallback, by_method[fallback]
    with suppress(TimeLimitError):
        for name in (name for name in methods if name != fallback):
            check_time_limit()
            by_method[name] = cross_validate_blend(name, inputs, target, folds, metric)
        if method is None and len(methods) > 1:
            predictions = []
            for fold in np.unique(folds):
                check_time_limit()
                selected = by_method[_select_method(methods, inputs, target, metric, np.flatnonzero(folds != fold))]
                predictions.append((selected.scores[folds == fold], selected.y_pred[folds == fold]))
            result = CvResult.from_folds(predictions, target, folds, metric)
            best_method = max(methods, key=lambda name: metric.sign * by_method[name].score)
    blend = fit_blend(best_method, inputs, target, metric, np.arange(len(target)))
    return BlendSelection(blend, result, {name: by_method[name] for name in methods if name in by_method})


def _list_candidate_methods(requested: str, inputs: BlendInputs) -> list[str]:
    if len(inputs.scores) == 1:  # only the context can improve a single model
        others = [] if inputs.context is None else ["stack"]
    elif inputs.scores_per_row > LARGE_OUTPUT_COUNT:  # ranks and votes of rare classes are noisy and slow
        others = ["mean", "stack"]
    else:
        return list(BLENDS)
    return [requested, *(method for method in others if method != requested)]


def _select_method(methods: list[str], inputs: BlendInputs, target: Target, metric: Metric, rows: Array) -> str:
    """Return the best of `methods` by 2-fold cross-validation within `rows`."""
    rows = _subsample_rows(rows, MAX_SELECTION_ROW_COUNT, inputs)
    groups = np.unique(target.groups[rows], return_inverse=True)[1]
    halves = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2
    if not halves.any():
        return methods[0]
    inputs, target = inputs[rows], target[rows]
    return max(methods, key=lambda name: metric.sign * cross_validate_blend(name, inputs, target, halves, metric).score)


def restore_row_order(by_fold: Sequence[Scores], folds: Array) -> Scores:
    """Interleave the rows of each fold, given in ascending order of fold. `folds` holds each row's fold."""
    order = np.empty(len(folds), dtype=np.int64)
    order[np.argsort(folds, kind="stable")] = np.arange(len(folds))
    return concatenate_rows(by_fold)[order]
