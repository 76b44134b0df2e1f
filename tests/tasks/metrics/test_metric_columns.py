from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import toys

import foldwise
from foldwise.data.dataset import build_dataset
from foldwise.data.tables import to_table


def compute_worst_accuracy(y_true, y_pred, rows):
    return pd.Series(y_true == y_pred)[rows.rated >= 0.5].groupby(rows.site).mean().min()


METRIC = foldwise.Metric("worst_accuracy", compute_worst_accuracy, columns=["site", "rated"])


def add_columns(frame):
    """Labels are flipped on the rows that the metric excludes, and on a sixth of the rows of site b."""
    frame = frame.assign(site=np.resize(["a", "b"], len(frame)), rated=np.resize([np.nan, 0.5, *[1] * 8], len(frame)))
    is_flipped = frame.rated.isna() | (frame.index % 12 == 1)
    return frame.assign(label=frame.label.where(~is_flipped, 1 - frame.label))


@pytest.fixture
def competition():
    test = toys.make_frame(row_count=60, seed=1)[["id", "text"]]
    return foldwise.from_frames(add_columns(toys.make_frame()), test, text="text", target="label", metric=METRIC)


@pytest.mark.slow
def test_cv_and_compare_use_the_scored_rows_columns(competition):
    baseline, run = (foldwise.cv(competition, models=name, folds=2) for name in ("prior", "nb"))
    train, y_pred = add_columns(toys.make_frame()), run.load_state("predictions")["blend_decided"]
    assert run.score == compute_worst_accuracy(train.label.to_numpy(), y_pred, train)
    assert 0.65 < run.score < 0.9
    assert foldwise.compare(competition, baseline, run).margin > 0


@pytest.mark.slow
def test_extra_rows_may_lack_the_columns(competition):
    toys.make_frame(row_count=20, seed=7).to_csv("more.csv", index=False)
    assert foldwise.cv(competition, models="nb", folds=2, extra="more.csv").score > 0.65


def test_score_reads_columns_from_solution_or_test_table(competition):
    submission = toys.make_frame(row_count=60, seed=1)
    solution = add_columns(submission)
    expected = pytest.approx(5 / 6)
    assert foldwise.score(competition, submission[["id", "label"]][::-1], solution.drop(columns="text")) == expected
    with pytest.raises(foldwise.UsageError, match="worst_accuracy needs the columns site, rated"):
        foldwise.score(competition, submission[["id", "label"]], solution[["id", "label"]])
    with_test = foldwise.from_frames(
        add_columns(toys.make_frame()), solution.drop(columns="label"), text="text", target="label", metric=METRIC
    )
    assert foldwise.score(with_test, submission[["id", "label"]], solution[["id", "label"]][::-1]) == expected


def test_missing_column_is_reported_before_training(competition):
    with pytest.raises(foldwise.UsageError, match="no column 'country'"):
        foldwise.cv(replace(competition, metric=replace(METRIC, columns=["country"])), models="nb")


def test_multitarget_decision_rule_receives_the_columns():
    train = toys.make_frame("multitarget", 30).assign(site="a", rated=1)
    competition = foldwise.from_frames(train, text="text", target=["label", "tone"], metric=METRIC)
    target = build_dataset(competition, {"train": to_table(train, "train")}).target
    assert target.compute_tuned_metric(METRIC, target.to_scores()) == 1
