"""The report's comparison of the test rows with the training rows."""

import numpy as np

from foldwise.data.validation.analysis import ShiftAnalysis
from foldwise.data.validation.column_shift import ColumnShift
from foldwise.data.validation.matching import describe_analysis, list_column_differences
from foldwise.report import charts
from foldwise.report.blocks import Block, Chart, Section
from foldwise.report.data_statistics import DataStatistics
from foldwise.store.runs import Run

MIN_SHIFT_AUC = 0.6
MAX_CHART_COUNT = 12


def describe_shift(analysis: ShiftAnalysis, statistics: DataStatistics, run: Run | None) -> list[str]:
    """Return messages on the train-test shift and the validation plan, and a note if `run` used another plan."""
    messages = describe_analysis(analysis)
    if (auc := statistics.compute_adversarial_auc()) is not None:
        conclusion = "they differ, so the leaderboard may deviate from CV" if auc > MIN_SHIFT_AUC else "they are alike"
        messages.append(f"A linear model separates test from training texts with ROC AUC {auc:.2f}: {conclusion}.")
    if run and not run.manifest.data.validation_plan.is_equivalent(analysis.plan):
        messages.append(
            f"Run {run.id} keeps the folds and columns that it was trained with. Train again to apply the above."
        )
    return messages


def build_shift_section(analysis: ShiftAnalysis) -> Section:
    """Return a chart of training against test values for each shifted column."""
    differences = {} if analysis.has_placeholder else list_column_differences(analysis)
    for column in () if analysis.has_placeholder else analysis.group_finder.new_columns:
        differences.setdefault(column.name, "its test values are mostly new")
    blocks: list[Block] = [
        Chart(f"Train against test: {name}", _plot_shift(analysis.columns[name].shift), f"{name}: {difference}.")
        for name, difference in list(differences.items())[:MAX_CHART_COUNT]
        if name in analysis.columns
    ]
    return Section("Shift", blocks, "The columns whose test values differ from their training values.")


def _plot_shift(shift: ColumnShift) -> str:
    percentages = 100 * np.array([shift.summary.bin_fractions, shift.bin_fractions])
    bins = np.flatnonzero(percentages.max(axis=0) > 1e-6)
    labels = [shift.summary.bin_labels[index] for index in bins]
    x_label = "% of rows, by length in characters" if shift.summary.kind == "text" else "% of rows"
    return charts.plot_grouped_bars(labels, {"train": percentages[0, bins], "test": percentages[1, bins]}, x_label)
