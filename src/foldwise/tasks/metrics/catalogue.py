"""The built-in metrics by name, and the conversion of a name or a function to a `Metric`."""

import inspect
import re
from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError, build_unknown_name_error
from foldwise.tasks.metrics import confusion, ranking, regression
from foldwise.tasks.metrics.base import Metric, MetricLike
from foldwise.tasks.metrics.confusion import Average, ConfusionMetric
from foldwise.tasks.metrics.overlap import compute_jaccard
from foldwise.tasks.metrics.probability import compute_log_loss, compute_roc_auc
from foldwise.tasks.metrics.spans import SpanFScore

CLASSIFICATION_TASKS = frozenset({"binary", "multiclass", "multilabel", "multitarget"})
ORDINAL_TASKS = frozenset({"binary", "multiclass", "multitarget", "ordinal"})
MULTILABEL_TASKS = frozenset({"multilabel"})
RANKING_TASKS = frozenset({"binary", "multiclass", "multilabel"})
RANKING_FUNCTIONS = {
    "map": ranking.compute_average_precision,
    "recall": ranking.compute_top_k_recall,
    "mrr": ranking.compute_reciprocal_rank,
    "ndcg": ranking.compute_ndcg,
}
F_SCORE_AVERAGES: dict[str, Average] = {
    "micro": "micro",
    "macro": "macro",
    "weighted": "weighted",
    "samples": "samples",
}
_AVERAGE = f"({'|'.join(F_SCORE_AVERAGES)})?"
# Matched against a lower-case name that keeps its decimal point, such as `macrof0.5` or `f2micro`.
F_SCORE_NAME = re.compile(rf"(mean)?{_AVERAGE}f(?:beta)?(\d*\.?\d+)(?:score)?{_AVERAGE}(?:score)?")


def _build_f_score(beta: float, average: Average | None = None) -> Metric:
    """Without `average`, multi-label tasks get Kaggle's convention: micro for F1, and the mean over rows otherwise."""
    name = f"{average}_f{beta:g}" if average else f"f{beta:g}"
    tasks, score_label = CLASSIFICATION_TASKS, partial(confusion.compute_binary_f_score, beta=beta)
    score_counts: Callable[[Array], Array] = score_label
    match average:
        case "macro":
            score_counts = partial(confusion.compute_macro_f_score, beta=beta)
        case "weighted":
            score_counts = partial(confusion.compute_weighted_f_score, beta=beta)
        case "micro":  # with one label per row, micro precision and recall both equal accuracy
            score_counts = confusion.compute_accuracy
        case "samples":
            tasks = MULTILABEL_TASKS
        case None:
            tasks = MULTILABEL_TASKS | {"binary"}
    function = ConfusionMetric(score_counts, average or ("micro" if beta == 1 else "samples"), score_label)
    return Metric(name, function, tasks=tasks, beta=beta)


def _build_ranking_metric(name: str, k: int) -> Metric:
    function = ranking.RankingMetric(RANKING_FUNCTIONS[name])
    return Metric(f"{name}@{k}", function, takes="ranking", tasks=RANKING_TASKS, top_k=k)


_build_regression_metric = partial(Metric, takes="scores", tasks=frozenset({"regression"}), loss="squared")

METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", ConfusionMetric(confusion.compute_accuracy, "subset"), tasks=CLASSIFICATION_TASKS),
        _build_f_score(1),
        *(_build_f_score(1, average) for average in F_SCORE_AVERAGES.values()),
        _build_f_score(2),
        Metric("jaccard", compute_jaccard, tasks=MULTILABEL_TASKS | {"spans"}),
        Metric("character_f1", SpanFScore("position"), tasks=frozenset({"multispans"})),
        Metric("entity_f1", SpanFScore("entity"), tasks=frozenset({"multispans", "tokens"})),
        Metric("mcc", ConfusionMetric(confusion.compute_mcc), tasks=CLASSIFICATION_TASKS),
        Metric("qwk", ConfusionMetric(confusion.compute_qwk), takes="grades", tasks=ORDINAL_TASKS),
        _build_ranking_metric("map", 3),
        _build_ranking_metric("recall", 10),
        Metric("log_loss", compute_log_loss, False, "probabilities", CLASSIFICATION_TASKS, accepts_soft_labels=True),
        Metric("auc", compute_roc_auc, takes="scores", tasks=CLASSIFICATION_TASKS),
        _build_regression_metric("rmse", regression.compute_rmse, greater_is_better=False),
        _build_regression_metric("mcrmse", regression.compute_rmse, greater_is_better=False),
        _build_regression_metric("rmsle", regression.compute_rmsle, greater_is_better=False, loss="logarithmic"),
        _build_regression_metric("mae", regression.compute_mae, greater_is_better=False, loss="absolute"),
        _build_regression_metric("r2", regression.compute_r2),
        _build_regression_metric("pearson", regression.compute_pearson),
        _build_regression_metric("spearman", regression.compute_spearman),
    )
}
# Matched against a lower-case name without its spaces, its punctuation and a trailing "score".
ALIASES = {
    "accuracy": "(categorization|classification)?acc(uracy)?",
    "f1": "f|binaryf1",
    "micro_f1": "micro(averaged?)?f1?",
    "macro_f1": "macro(averaged?)?f1?",
    "samples_f1": "samplef1|meanf",
    "character_f1": "char(acter)?(level)?f1?",
    "entity_f1": "(entity|span)(level)?f1?|seqeval",
    "jaccard": "jaccardindex",
    "mcc": "matthews(corrcoef|correlation(coefficient)?)?",
    "qwk": "quadratic(weighted)?kappa",
    "log_loss": "(multiclass|multi|m)logloss|crossentropy",
    "auc": "rocauc|aucroc|auroc|areaunder(the)?(roc)?curve",
    "rmse": "rootmeansquared?error",
    "mcrmse": "meancolumnwise(rmse|rootmeansquared?error)",
    "rmsle": "rootmeansquared?log(arithmic)?error",
    "mae": "meanabsoluteerror",
    "r2": "rsquared?",
    "pearson": "pearsons?(r|corr|correlation(coefficient)?)?",
    "spearman": "spearmans?(r|rho|corr|(rank)?correlation(coefficient)?)?",
}


def resolve_metric(metric: MetricLike) -> Metric:
    """Convert a name, an alias or a function of `(y_true, y_pred)` to a `Metric`."""
    if isinstance(metric, Metric):
        return metric
    return _find_metric(metric) if isinstance(metric, str) else _wrap_function(metric)


def _find_metric(name: str) -> Metric:
    # `f0_5` and `f05` both mean `f0.5`.
    decimal_key = re.sub(r"[^a-z0-9.]", "", re.sub(r"(?<=\d)[_,](?=\d)|(?<=[fa]0)(?=\d)", ".", name.lower()))
    if (match := F_SCORE_NAME.fullmatch(decimal_key)) and float(match[3]) > 0:
        average = match[2] or match[4] or ("samples" if match[1] else "")
        return _build_f_score(float(match[3]), F_SCORE_AVERAGES.get(average))
    key = re.sub(r"[^a-z0-9]", "", name.lower()).removesuffix("score")
    for metric in METRICS.values():
        if key == metric.name.replace("_", "") or re.fullmatch(ALIASES.get(metric.name, metric.name), key):
            return metric
    if match := re.fullmatch(r"(map|meanaverageprecision|recall|mrr|ndcg)(?:at)?([1-9]\d*)", key):
        return _build_ranking_metric(match[1] if match[1] in RANKING_FUNCTIONS else "map", int(match[2]))
    raise build_unknown_name_error("metric", name, METRICS)


def _wrap_function(function: Callable[[Array, Array], float]) -> Metric:
    # Comparing a perfect prediction with a wrong one shows whether the function is a score or a loss.
    y_true = np.array([0, 1, 0, 1, 1])
    try:
        greater_is_better = bool(function(y_true, y_true) >= function(y_true, np.array([1, 0, 0, 0, 1])))
    except Exception as error:
        raise UsageError(
            f"Cannot infer greater_is_better for the metric function ({error}). "
            "Wrap it: foldwise.Metric(name, function, greater_is_better=..., takes=...)."
        ) from error
    name = getattr(function, "__name__", "custom")
    parameters = list(inspect.signature(function).parameters)
    second_parameter = parameters[1] if len(parameters) > 1 else ""
    if re.search("auc|log_?loss|brier", name) or re.search("prob|score", second_parameter):
        return Metric(name, function, greater_is_better, "probabilities")
    return Metric(name, function, greater_is_better, loss="squared" if _is_regression_metric(function) else None)


def _is_regression_metric(function: Callable[[Array, Array], float]) -> bool:
    """Whether `function` distinguishes two fractional predictions that round to the same labels."""
    y_true = np.array([1, 2, 2, 3, 4, 4])
    try:
        constant_error = function(y_true, y_true + 0.1)
        varying_error = function(y_true, y_true + np.array([0.3, 0.1, 0.4, 0.2, 0.4, 0.1]))
    except Exception:  # classification metrics reject fractions, with various exception types
        return False
    return bool(abs(constant_error - varying_error) > 1e-9)
