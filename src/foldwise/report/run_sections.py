"""The report's sections on a run: its models, its errors and its networks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.core.arrays import Array, sample_row_indices
from foldwise.core.options import format_duration
from foldwise.report import charts
from foldwise.report.blocks import Block, Chart, Section, TableBlock
from foldwise.report.data_statistics import MAX_PLOTTED_LABEL_COUNT
from foldwise.report.error_analysis import (
    build_category_score_tables,
    build_largest_errors_table,
    build_task_tables,
)
from foldwise.report.permutation_importance import build_importance_blocks
from foldwise.report.run_statistics import RunStatistics
from foldwise.store.manifest import ModelRecord
from foldwise.tasks.decision_rules import compute_threshold_curve
from foldwise.tasks.metrics.confusion import (
    compute_class_f_score,
    compute_confusion_matrix,
    compute_precision,
    compute_recall,
)
from foldwise.tasks.metrics.probability import compute_roc_auc

CURVE_POINT_COUNT = 200
MAX_DISPLAYED_CLASS_COUNT = 20


def build_run_sections(statistics: RunStatistics) -> list[Section]:
    """Return the sections on the run's models, errors and networks."""
    sample_note = ""
    if len(statistics.sampled_rows) < len(statistics.target):
        sample_note = (
            "Curves, intervals and refitted blends use a random "
            f"{len(statistics.sampled_rows):,} of the {len(statistics.target):,} rows."
        )
    error_blocks = [block for name in statistics.reporter.analyses for block in ANALYSES[name](statistics)]
    error_blocks += build_task_tables(statistics)
    by_length = Chart(
        "Score by text length",
        charts.plot_lines({"": statistics.compute_scores_by_length()}, "words", statistics.metric.name),
    )
    return [
        Section("Models", [*_build_model_blocks(statistics), *build_importance_blocks(statistics)], sample_note),
        Section(
            "Errors",
            [
                *error_blocks,
                by_length,
                *build_category_score_tables(statistics),
                build_largest_errors_table(statistics),
            ],
            "Computed from the blend's out-of-fold predictions.",
        ),
        Section("Networks", _build_network_blocks(statistics.run.manifest.models)),
    ]


def _build_model_blocks(statistics: RunStatistics) -> list[Block]:
    manifest, metric, weights = statistics.run.manifest, statistics.metric.name, statistics.compute_blend_weights()
    models, scores = list(manifest.models.values()), list(manifest.results.by_model.values())
    rows = [
        [
            statistics.model_names[index],
            scores[index].score,
            scores[index].spread,
            format_duration(models[index].seconds),
            f"{weights[index]:.0%}",
            statistics.ablation_losses[statistics.model_names[index]],
        ]
        for index in statistics.ranking
    ]
    gains = [
        [f"{name} over {baseline}", gain, margin, "yes" if gain > margin else "no"]
        for name, baseline, gain, margin in statistics.compare_top_models()
    ]
    blends = [
        [f"{kind} (used)" if kind == manifest.results.blend else kind, result.score, result.spread]
        for kind, result in manifest.results.by_blend.items()
    ]
    points = {name: (models[index].seconds, scores[index].score) for index, name in enumerate(statistics.model_names)}
    blocks: list[Block] = [
        TableBlock(
            "Models",
            ["model", metric, "spread", "time", "weight", "ablation loss"],
            rows,
            "Spread is the standard deviation over folds. The ablation loss is how much worse the blend scores "
            "without the model; if it is negative, the blend scores better.",
            is_wide=True,
        ),
        Chart("Score against time", charts.plot_score_against_time(points, metric, statistics.run.score)),
        TableBlock(
            "Blends",
            ["blend", metric, "spread"],
            blends,
            "The run's CV score includes the selection among these.",
        ),
        TableBlock(
            "Significance of gains",
            ["comparison", "gain", "95% margin", "significant"],
            gains,
            "Paired bootstrap over groups of rows.",
            is_wide=True,
        ),
    ]
    if len(models) > 1:
        correlations = statistics.compute_correlations()
        chart = charts.plot_heatmap(correlations, statistics.model_names, np.clip(2 * correlations - 1, 0, 1), ".2f")
        blocks.insert(2, Chart("Correlation between models", chart, "Accurate models with low correlation blend best."))
    return blocks


def _build_label_table(statistics: RunStatistics) -> list[Block]:
    target, task, labels = statistics.target, statistics.task, statistics.evaluation.predicted_values
    y_true = task.encode_values(target.values).astype(np.int8)
    displayed = sorted(np.argsort(-y_true.sum(axis=0))[:MAX_DISPLAYED_CLASS_COUNT])
    y_pred = task.encode_values(labels).astype(np.int8)
    counts = np.stack([compute_confusion_matrix(*pair, 2) for pair in zip(y_true.T, y_pred.T, strict=True)])
    aucs = [compute_roc_auc(*pair) for pair in zip(y_true.T, statistics.scores.T, strict=True)]
    measures = np.column_stack(
        [
            compute_precision(counts)[:, 1],
            compute_recall(counts)[:, 1],
            compute_recall(counts)[:, 0],
            compute_class_f_score(counts)[:, 1],
            aucs,
        ]
    )
    support = y_true.sum(axis=0)
    rows = [[task.labels[index], *measures[index].tolist(), f"{support[index]:,}"] for index in displayed]
    rows.append(["weighted mean", *np.average(measures, axis=0, weights=support).tolist(), f"{support.sum():,}"])
    header = ["label", "precision", "recall (sensitivity)", "specificity", "F1", "ROC AUC", "rows"]
    return [TableBlock("By label", header, rows, is_wide=True)]


def _plot_confusion_matrix(statistics: RunStatistics) -> list[Block]:
    target = statistics.target
    displayed = sorted(np.argsort(-target.count_labels())[:MAX_DISPLAYED_CLASS_COUNT])
    matrix = compute_confusion_matrix(target.values, statistics.evaluation.predicted_values, target.output_count)
    matrix, names = matrix[np.ix_(displayed, displayed)], [target.task.labels[index] for index in displayed]
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    chart = charts.plot_heatmap(matrix, names, fractions, ",.0f", "predicted", "true")
    return [Chart("Confusion matrix", chart, "Colors are fractions of each true label.")]


def _plot_threshold_curve(statistics: RunStatistics) -> list[Block]:
    if statistics.metric.takes not in ("labels", "grades"):
        return []
    rows = statistics.sampled_rows
    thresholds, values = compute_threshold_curve(
        statistics.metric, statistics.target.values[rows], statistics.scores[rows, 1]
    )
    indices = np.unique(np.searchsorted(thresholds, np.linspace(thresholds[0], thresholds[-1], CURVE_POINT_COUNT)))
    rule_parameters = statistics.blend.rule.parameters or (0.5,)
    chart = charts.plot_lines(
        {"": (thresholds[indices], values[indices])}, "threshold", statistics.metric.name, marked_x=rule_parameters[0]
    )
    caption = "The line marks the threshold used. The peak itself is optimistic."
    return [Chart("Metric against threshold", chart, caption)]


def _plot_label_curves(statistics: RunStatistics, outputs: list[int] | None = None) -> list[Block]:
    """Plot the precision-recall, ROC and calibration curves of `outputs`, by default the most frequent labels."""
    outputs = outputs or sorted(np.argsort(-statistics.target.count_labels())[:MAX_PLOTTED_LABEL_COUNT])
    y_true = statistics.task.encode_values(statistics.target.values[statistics.sampled_rows]).astype(np.int8)
    columns = {
        statistics.task.labels[index]: (y_true[:, index], statistics.scores[statistics.sampled_rows, index])
        for index in outputs
    }
    return _plot_probability_curves({name: column for name, column in columns.items() if 0 < column[0].mean() < 1})


def _plot_probability_curves(columns: dict[str, tuple[Array, Array]]) -> list[Block]:
    from sklearn.calibration import calibration_curve
    from sklearn.metrics import precision_recall_curve, roc_curve

    def downsample_curve(x: Array, y: Array) -> tuple[Array, Array]:
        distances = np.cumsum(np.abs(np.diff(x, prepend=x[0])) + np.abs(np.diff(y, prepend=y[0])))
        indices = np.unique(np.searchsorted(distances, np.linspace(0, distances[-1], CURVE_POINT_COUNT)))
        return x[indices], y[indices]

    roc = {name: downsample_curve(*roc_curve(*column)[:2]) for name, column in columns.items()}
    precision_recall = {
        name: downsample_curve(*precision_recall_curve(*column)[1::-1]) for name, column in columns.items()
    }
    calibration = {
        name: calibration_curve(y_true, scores.clip(0, 1), n_bins=10)[::-1]
        for name, (y_true, scores) in columns.items()
    }
    return [
        Chart("Precision and recall", charts.plot_lines(precision_recall, "recall", "precision")),
        Chart("ROC curve", charts.plot_lines(roc, "1 - specificity", "sensitivity", diagonal=True)),
        Chart(
            "Calibration", charts.plot_lines(calibration, "predicted probability", "observed frequency", diagonal=True)
        ),
    ]


def _plot_predicted_against_true(statistics: RunStatistics) -> list[Block]:
    rows = sample_row_indices(len(statistics.target), 3000)
    y_true, subtasks = statistics.target.to_matrix(), statistics.task.get_subtasks()[:MAX_PLOTTED_LABEL_COUNT]
    series = {
        subtask.labels[0]: (y_true[rows, index], statistics.scores[rows, index])
        for index, subtask in enumerate(subtasks)
    }
    return [
        Chart(
            "Predicted against true",
            charts.plot_scatter(series, "true", "predicted"),
            "On the scale of the training target.",
        )
    ]


def _build_network_blocks(models: dict[str, ModelRecord]) -> list[Block]:
    curves: list[Block] = []
    tables: list[Block] = []
    for name, model in models.items():
        if history := model.history:
            epochs = np.arange(min(map(len, history)))
            keys = [key for key in history[0][0] if key not in ("train_loss", "seconds")]
            series = {
                key.replace("_", " "): (
                    epochs + 1,
                    [np.mean([fold[epoch][key] for fold in history]) for epoch in epochs],
                )
                for key in keys
            }
            curves.append(Chart(f"Training of {name}", charts.plot_lines(series, "epoch", ""), "Mean over folds."))
            layers = [[kind, f"{count:,}"] for _, kind, count in model.layers if kind != "InputLayer"]
            tables.append(TableBlock(f"Layers of {name}", ["layer", "parameters"], layers, is_collapsed=True))
    for coverage in {coverage.file: coverage for model in models.values() for coverage in model.coverage}.values():
        curves.append(
            TableBlock(f"Missing from {coverage.file}", ["word", "count"], coverage.missing[:10], str(coverage))
        )
    return curves + tables


# The analyses that a task's `Reporter` can list.
ANALYSES: dict[str, Callable[[RunStatistics], list[Block]]] = {
    "by_label": _build_label_table,
    "confusion_matrix": _plot_confusion_matrix,
    "threshold_curve": _plot_threshold_curve,
    "label_curves": _plot_label_curves,
    "positive_class_curves": partial(_plot_label_curves, outputs=[1]),
    "predicted_against_true": _plot_predicted_against_true,
}
