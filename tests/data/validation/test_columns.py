"""Models read a column only if its meaning is the same in the test rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from shifted import IS_TEST, ROW_COUNT, draw_integers, generate_rows, open_workspace

from foldwise.data.validation.column_shift import ColumnSummary
from foldwise.data.validation.plan import ValidationPlan

ROWS = generate_rows()
SCORES = 10 * ROWS.label + draw_integers(8, seed=1) + 1
INDICES = np.arange(ROW_COUNT)
SHIFTED = {
    **{f"constant {value}": SCORES.mask(IS_TEST, value) for value in (0, -1, -999, 9999, 5, 50)},
    **{f"partly {value}": SCORES.mask(IS_TEST & (INDICES % 3 == 0), value) for value in (0, -1, None)},
    "partly the median": (SCORES + INDICES % 9 / 10).mask(IS_TEST & (INDICES % 3 == 0), 9.5),
    "rescaled": SCORES.mask(IS_TEST, SCORES / 20),
    "permuted": SCORES.mask(IS_TEST, np.roll(SCORES, 1)),
    "unknown category": ROWS.label.map({0: "closed", 1: "open"}).mask(IS_TEST, "unknown"),
    "new category": ROWS.label.map({0: "closed", 1: "open"}).mask(IS_TEST, "pending"),
    "constant category": ROWS.label.map({0: "closed", 1: "open"}).mask(IS_TEST, "open"),
    "masked author": pd.Series([f"user_{author}" for author in draw_integers(40, seed=2)]).mask(IS_TEST, "someone"),
    "masked text": ("the reviewer finds that this one is " + ROWS.text.str[:20]).mask(IS_TEST, "[removed]"),
    "counter": pd.Series(INDICES // 3 / 2),
}
UNSHIFTED = {
    "number": SCORES,
    "mostly zero": SCORES.where(INDICES % 10 == 0, 0),
    "slightly higher": SCORES + IS_TEST,
    "often missing": SCORES.where(INDICES % 3 == 0),
    "flag with another rate": pd.Series(draw_integers(10, seed=3) < np.where(IS_TEST, 3, 6)).astype(int),
    "category with a new value": pd.Series(np.array(["web", "shop", "mail"])[INDICES % np.where(IS_TEST, 3, 2)]),
    "date in a narrower range": pd.Timestamp("2024-01-01")
    + pd.to_timedelta(pd.Series(draw_integers(300, seed=5) % np.where(IS_TEST, 20, 300) + 50 * IS_TEST), "D"),
    "date": pd.Timestamp("2024-01-01") + pd.to_timedelta(pd.Series(draw_integers(300, seed=4)), "D"),
}


@pytest.fixture(scope="module")
def workspace():
    columns = {f"{case} column": values for case, values in (SHIFTED | UNSHIFTED).items()}
    return open_workspace(ROWS.assign(**columns))


@pytest.mark.parametrize("case", SHIFTED)
def test_shifted_column_is_ignored(workspace, case):
    assert f"{case} column" in workspace.competition.ignore
    assert f"{case} column" not in workspace.profile.fields.names


@pytest.mark.parametrize("case", UNSHIFTED)
def test_unshifted_column_remains_an_input(workspace, case):
    assert f"{case} column" in workspace.profile.fields.names


def test_masked_columns_do_not_change_validation_plan(workspace):
    assert workspace.dataset.validation.plan == ValidationPlan()


def test_declared_shifted_column_remains_an_input_with_warning():
    workspace = open_workspace(ROWS.assign(feature=SHIFTED["constant -1"]), numbers="feature")
    assert workspace.profile.fields.numbers == ("feature",)
    assert workspace.dataset.validation.messages == (
        "feature: '-1' in 100% of the test rows and 0% of the training rows. "
        "The models read it as the adapter declares, so the CV score may be optimistic.",
    )


@pytest.mark.slow
def test_placeholder_test_table_excludes_no_column():
    assert open_workspace(ROWS.assign(feature=SHIFTED["constant 0"]), 10).profile.fields.numbers == ("feature",)


def test_adversarial_auc_equals_optimal_classifier_auc():
    summary = ColumnSummary.from_values("side", pl.Series(["left"] * 80 + ["right"] * 20), "category")
    assert summary.compare(pl.Series(["left"] * 30 + ["right"] * 70)).adversarial_auc == pytest.approx(0.75)


def test_sketch_has_bounded_size_and_estimates_unseen_fraction():
    summary = ColumnSummary.from_values("user", pl.Series(map(str, range(20_000))), "category").to_sketch()
    assert len(summary.value_hashes) < 300
    assert summary.compare(pl.Series(map(str, range(6000, 26_000)))).bin_fractions[-1] == pytest.approx(0.3, abs=0.1)
