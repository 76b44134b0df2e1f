"""The folds are blocks of time where the test rows are later."""

import numpy as np
import pandas as pd
import pytest
from shifted import (
    IS_TEST,
    ROW_COUNT,
    compute_leaked_fraction,
    draw_groups,
    draw_integers,
    generate_rows,
    open_workspace,
)

import foldwise

DAYS = np.arange(ROW_COUNT) // 4
DATES = pd.Series(pd.Timestamp("2023-01-01") + pd.to_timedelta(DAYS, "D"))
DRIFTING_LABELS = draw_integers(100, seed=1) < np.where(DAYS // 7 % 2, 90, 10)
TIMES = {
    "created": DATES,
    "created_utc": 1_700_000_000 + 3600 * np.arange(ROW_COUNT),
    "t": 1_700_000_000 + 3600 * np.arange(ROW_COUNT),
    "post_number": 50 + np.arange(ROW_COUNT),
    "week": DAYS // 7,
}


def has_time_blocks(folds):
    assignment = folds.assignment[folds.scored_indices]
    return folds.fold_count == 5 and (np.diff(assignment) >= 0).all()


@pytest.mark.parametrize("name", TIMES)
def test_later_test_times_select_time_blocks(name):
    workspace = open_workspace(generate_rows(DRIFTING_LABELS, **{name: TIMES[name]}))
    assert has_time_blocks(workspace.folds)
    assert workspace.profile.fields.names == ("text",)


def test_rows_with_missing_date_are_assigned_to_all_folds():
    is_missing = np.arange(ROW_COUNT) % 5 == 0
    assignment = open_workspace(generate_rows(created=DATES.mask(is_missing))).folds.assignment
    assert (np.diff(assignment[~is_missing[~IS_TEST]]) >= 0).all()
    assert set(assignment[is_missing[~IS_TEST]][:50]) == set(range(5))


@pytest.mark.parametrize(("labels", "expected"), [(DRIFTING_LABELS, True), (None, False)])
def test_placeholder_time_selects_time_blocks_on_label_drift(labels, expected):
    assert has_time_blocks(open_workspace(generate_rows(labels, created=DATES), 5).folds) == expected


@pytest.mark.parametrize(
    ("labels", "columns", "declared"),
    [
        (None, {"post_number": TIMES["post_number"]}, {}),
        (np.arange(ROW_COUNT) % 600 >= 300, {"created": DATES}, {}),
        (DRIFTING_LABELS, {"created": DATES}, {"time_column": ""}),
    ],
    ids=["counter without drift", "sorted by label", "forbidden"],
)
def test_folds_skip_time_blocks_without_usable_time_order(labels, columns, declared):
    assert not has_time_blocks(open_workspace(generate_rows(labels, **columns), **declared).folds)


@pytest.mark.parametrize("group_count", [8, 60])
def test_time_blocks_do_not_leak_groups_that_span_blocks(group_count):
    authors = draw_groups(group_count, seed=2)
    workspace = open_workspace(generate_rows(authors % 2, created=DATES, author_id=authors))
    assert has_time_blocks(workspace.folds)
    assert compute_leaked_fraction(workspace.folds, authors) == 0


@pytest.mark.parametrize("group_count", [8, 60])
def test_time_blocks_validate_all_rows_with_non_leaking_groups(group_count):
    rows = generate_rows(DRIFTING_LABELS, created=DATES, source_id=draw_groups(group_count, seed=2))
    folds = open_workspace(rows).folds
    assert has_time_blocks(folds)
    assert len(folds.scored_indices) == len(folds.assignment)


def test_inseparable_declared_groups_override_time_blocks():
    authors = draw_groups(30, seed=2)[:100]
    train = generate_rows(created=DATES)[:100].assign(author_id=authors)
    competition = foldwise.from_frames(train, target="label", time_column="created", group="author_id")
    assert foldwise.export_folds(competition).groupby(authors).fold.nunique().max() == 1


def test_declared_time_column_applies_without_test_rows():
    train = generate_rows(created=DATES)
    assert foldwise.export_folds(
        foldwise.from_frames(train, target="label", time_column="created")
    ).fold.is_monotonic_increasing
    with pytest.raises(foldwise.UsageError, match="time_column='text' needs at least two different dates"):
        foldwise.export_folds(foldwise.from_frames(train, target="label", time_column="text"))
