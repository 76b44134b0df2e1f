"""A stored run parses and counts the columns of new rows as training did."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import roc_auc_score

import foldwise
from foldwise.data.dataset import load_dataset

DECLARED = {"id": "id", "text": "text", "target": "label", "metric": "auc"}


def make_user_rows(user_count, prefix, seed):
    """The label depends only on how many rows the row's user has."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=user_count)
    users = np.repeat(np.arange(user_count), np.where(labels, 6, 2) + rng.integers(2, size=user_count))
    return toys.make_frame(row_count=len(users), seed=seed).assign(
        label=labels[users], user=[f"{prefix}{u}" for u in users]
    )


@pytest.mark.slow
def test_new_categories_are_counted_over_the_predicted_table(monkeypatch):
    train, hidden = make_user_rows(120, "a", 0), make_user_rows(150, "b", 1)
    placeholder = hidden[hidden.label == 1].drop_duplicates("user").head(4).drop(columns="label")
    declared = DECLARED | {"categories": "user", "group": "user", "match_test": False}
    competition = foldwise.from_frames(train, placeholder, **declared)
    run = foldwise.cv(competition, models="booster", settings={"booster.column_share": 1}, folds=2)
    monkeypatch.setattr("foldwise.workflows.steps.predictor.BLOCK_BYTES", 20_000)
    predicted = foldwise.predict(competition, hidden).label.astype(float)
    assert run.score > 0.99
    assert predicted[hidden.label == 1].min() > predicted[hidden.label == 0].max()

    changed = foldwise.from_frames(train, hidden.drop(columns="label"), **declared)
    reused = foldwise.submit(changed, models="booster", settings={"booster.column_share": 1}, folds=2)
    assert reused.manifest.models["booster"].fits == run.manifest.models["booster"].fits
    assert roc_auc_score(hidden.label, toys.read_csv(reused.submission).label) == 1


def make_priced_rows(row_count, seed):
    frame = toys.make_frame(row_count=row_count, seed=seed)
    prices, dates = np.array(["1,234", "9,876"]), np.array(["01/02/2023", "03/04/2023"])
    return frame.assign(price=prices[frame.label], sold=dates[frame.label])


@pytest.mark.slow
@pytest.mark.parametrize(("column", "outlier"), [("price", "12,50"), ("sold", "25/03/2023"), ("price", "2 kg")])
def test_outlier_cell_changes_only_its_own_row(column, outlier):
    declared = DECLARED | {"numbers": "price", "dates": "sold"}
    train, test = make_priced_rows(100, 0), make_priced_rows(20, 1).drop(columns="label")
    competition = foldwise.from_frames(train, test, **declared)
    odd_train, odd_test = (frame.assign(**{column: [outlier, *frame[column][1:]]}) for frame in (train, test))
    foldwise.cv(competition, models="logreg", folds=2)
    pd.testing.assert_frame_equal(foldwise.predict(competition, odd_test)[1:], foldwise.predict(competition, test)[1:])

    clean, odd = (
        load_dataset(source, Path()).records.frame.to_pandas().drop([0, len(train)])
        for source in (competition, foldwise.from_frames(odd_train, odd_test, **declared))
    )
    pd.testing.assert_frame_equal(odd, clean)


def test_single_row_uses_the_formats_of_the_training_rows():
    train = toys.make_frame().assign(
        price=["1,5", "2,25", "1,234"] * 100,
        sold=["25/12/2023", "01/02/2024", "14/03/2024"] * 100,
        mass=["500 g", "1 kg", "20 g"] * 100,
        shop=["North", "SOUTH", "north"] * 100,
    )
    competition = foldwise.from_frames(train, numbers=["price", "mass"], dates="sold", categories="shop", **DECLARED)
    foldwise.cv(competition, models={"spy": foldwise.Estimator(RowChecker(), raw_rows=True)}, folds=2)
    row = {"text": "red", "price": "1,234", "sold": "01/02/2024", "mass": "2 kg", "shop": " North"}
    assert float(foldwise.predict(competition, row).label[0]) > 0.5


class RowChecker(ClassifierMixin, BaseEstimator):
    """Predicts the positive class only for the expected values of one row."""

    def fit(self, rows, labels):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, rows):
        is_expected = (rows.price == 1.234) & (rows.sold == "2024-02-01") & (rows.mass == 2000) & (rows.shop == "North")
        return np.column_stack([~is_expected, is_expected]) * 0.8 + 0.1


@pytest.mark.slow
@pytest.mark.usefixtures("no_chart_rendering")
def test_column_of_vectors_is_a_field():
    vectors = np.random.default_rng(0).normal(size=(300, 8)).astype(np.float32)
    frame = toys.make_frame().assign(embedding=list(vectors), label=(vectors[:, 5] > 0).astype(int))
    competition = foldwise.from_frames(frame, numbers="embedding", **DECLARED)
    run = foldwise.cv(competition, models="logreg,booster", folds=2)
    assert run.table().score.min() > 0.9
    rows = [{"text": "red", "embedding": sign * np.eye(8)[5] * 2} for sign in (1, -1)]
    assert (foldwise.predict(competition, rows).label.astype(float) > 0.5).tolist() == [True, False]
    assert foldwise.make_report(competition).run.id == run.id


@pytest.mark.parametrize("name", ["^p.*$", "*"])
@pytest.mark.parametrize("kind", ["text", "numbers", "categories"])
def test_column_name_is_not_parsed_as_regex(name, kind):
    frame = toys.make_frame(row_count=100).assign(text=[f"row{index}" for index in range(100)])
    frame[name] = frame.text + " " + frame.label.map({0: "low", 1: "high"}) if kind == "text" else frame.label
    competition = foldwise.Competition(name="toy", read=lambda _: {"train": frame}, test=None, **DECLARED)
    competition = replace(competition, **{kind: [name]})
    assert foldwise.cv(competition, models="logreg,booster", folds=2).score == 1
    assert (
        float(foldwise.predict(competition, {"text": "some words", name: "high" if kind == "text" else 1}).label[0])
        > 0.5
    )
