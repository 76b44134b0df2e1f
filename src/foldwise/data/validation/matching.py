"""Applies the validation plan that reproduces the train/test shift in the folds, and describes that plan."""

from collections.abc import Iterator
from dataclasses import replace

from foldwise.data.dataset import Dataset
from foldwise.data.validation.analysis import ShiftAnalysis
from foldwise.data.validation.folds import spans_multiple_folds

WARNING = "so the CV score may be optimistic"


def match_test_rows(dataset: Dataset) -> Dataset:
    """Return a loaded `dataset` with the plan derived from its test rows. The adapter's fields take precedence."""
    analysis = ShiftAnalysis(dataset)
    matched = analysis.split_dataset
    validation = replace(matched.validation, plan=analysis.plan, messages=tuple(describe_analysis(analysis)))
    return replace(matched, validation=validation)


def describe_analysis(analysis: ShiftAnalysis) -> list[str]:
    """Return a message for each difference between the test and the training rows, with the action taken."""
    if not analysis.dataset.test_row_count:
        return []
    messages = [*_describe_columns(analysis), *_describe_groups(analysis), *_describe_time_blocks(analysis)]
    messages += _describe_duplicates(analysis)
    if analysis.plan.duplicate_similarity or len(analysis.plan.groups) + bool(analysis.plan.time_column) > 1:
        folds = analysis.split_dataset.make_folds()
        if (scored_fraction := len(folds.scored_indices) / len(folds.assignment)) < 1:
            messages.append(
                f"Linked rows cross the {folds.fold_count} folds, so {scored_fraction:.0%} of the training rows "
                "are validated, and the others are only trained on."
            )
    return messages


def list_column_differences(analysis: ShiftAnalysis) -> dict[str, str]:
    """Return how each shifted column differs. A column that no model reads counts only if it would be unusable."""
    fields, reasons = analysis.dataset.records.fields, analysis.unusable_columns | analysis.dissociated_columns
    for name in () if analysis.has_placeholder else filter(analysis.columns.get, fields.names):
        is_new_prompt = name in fields.repeated and analysis.plan.groups
        if name not in reasons and not is_new_prompt and (difference := analysis.columns[name].shift.describe()):
            reasons[name] = difference
    return reasons


def _describe_columns(analysis: ShiftAnalysis) -> Iterator[str]:
    plan, read_names = analysis.plan, analysis.dataset.records.fields.names
    for name, difference in list_column_differences(analysis).items():
        if name in plan.unused_columns or (name not in read_names and name not in plan.groups):
            yield f"{name}: {difference}. The models do not read it."
        elif name in read_names and name in analysis.unusable_columns | analysis.dissociated_columns:
            yield f"{name}: {difference}. The models read it as the adapter declares, {WARNING}."
        elif name not in plan.groups:
            yield f"{name}: {difference}. The models still read it."


def _describe_groups(analysis: ShiftAnalysis) -> Iterator[str]:
    plan, finder, declared = analysis.plan, analysis.group_finder, analysis.dataset.competition.group
    if declared and declared not in plan.groups:
        yield f"The folds are not grouped by the detected group={declared!r}, which does not match the test rows."
    new_names = [column.name for column in finder.new_columns]
    for column in finder.candidates:
        name, is_leaking = column.name, any(column is leaking for leaking in finder.leaking_columns)
        reason = f"The test's {name} values are mostly new"
        if name not in new_names:
            reason = f"The test file is a placeholder. Rows with equal {name} share their labels, and the hidden "
            reason += "test's values may be new"
        if name in plan.groups and (is_leaking or name in new_names):
            alternative = "" if name in new_names else ' If they are known to recur there, declare group="".'
            yield f"{reason}, so each fold holds out whole {name} groups.{alternative}"
        elif is_leaking and spans_multiple_folds(analysis.split_dataset.make_folds().assignment, column.group_ids):
            yield f"{reason}, but the folds are not grouped by it, {WARNING}."


def _describe_time_blocks(analysis: ShiftAnalysis) -> Iterator[str]:
    if name := analysis.plan.time_column:
        yield f"Each fold is a contiguous block of {name}."
    elif name := analysis.time_column:
        yield f"The folds mix all values of {name}, {WARNING}."


def _describe_duplicates(analysis: ShiftAnalysis) -> Iterator[str]:
    if (rates := analysis.duplicate_rates) is None:
        return
    test_rate = (
        "the test file is a placeholder" if analysis.has_placeholder else f"{rates.test_rate:.0%} of the test rows do"
    )
    reason = f"{rates.train_rate:.0%} of the training rows have a near-duplicate text in training, and {test_rate}."
    fraction = analysis.plan.duplicate_fraction
    if not fraction:
        yield f"{reason} The folds split near-duplicates, {WARNING}."
    else:
        clusters = "Each cluster stays" if fraction == 1 else f"{fraction:.0%} of the clusters stay"
        yield f"{reason} {clusters} in one fold."
