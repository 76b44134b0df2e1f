from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toys
from sklearn.naive_bayes import MultinomialNB

import foldwise
from foldwise.blending.repeats import find_repeats, fit_repeats
from foldwise.tasks.binary import Binary
from foldwise.tasks.target import Target


class Unweighted(MultinomialNB):
    def fit(self, rows, labels):
        return super().fit(rows, labels)


def build_noisy_frame(wrong_weight):
    """Two thirds of the rows have a flipped label and the weight `wrong_weight`."""
    train = toys.make_frame(row_count=450)
    is_wrong = np.arange(450) % 3 > 0
    return train.assign(
        label=np.where(is_wrong, 1 - train.label, train.label), trust=np.where(is_wrong, str(wrong_weight), "1")
    )


def build_competition(train):
    return foldwise.from_frames(
        train, toys.make_frame(row_count=80, seed=1)[["id", "text"]], metric="auc", weight="Trust"
    )


@pytest.mark.slow
@pytest.mark.parametrize("wrong_weight", [0, 0.01])
def test_models_respect_sample_weights(wrong_weight):
    competition = build_competition(build_noisy_frame(wrong_weight))
    assert competition.fields.names == ("text",)
    models = {
        "logreg": {},
        "nb": {"class_weight": "balanced"},
        "svm": {"resample": "smote"},
        "custom": Unweighted(),
    }
    predictions = foldwise.cv(competition, models=models, folds=2).test_predictions()
    for name in models:
        assert ((predictions[f"{name}:1"] > 0.5) == toys.make_frame(row_count=80, seed=1).label).mean() > 0.75, name


def test_extra_file_weights_are_applied():
    toys.make_frame(row_count=900, seed=2).eval("label = 1 - label").assign(trust=0.001).to_csv(
        "wrong.csv", index=False
    )
    assert (
        foldwise.cv(build_competition(toys.make_frame().assign(trust=2)), models="nb", extra="wrong.csv").score > 0.99
    )


@pytest.mark.parametrize(("weight", "message"), [(-1, "negative weight"), ("much", "not a plain number")])
def test_invalid_weight_raises_usage_error(weight, message):
    with pytest.raises(foldwise.UsageError, match=message):
        foldwise.cv(build_competition(build_noisy_frame(weight)), models="nb")


def test_repeated_text_means_respect_sample_weights():
    texts, labels = ["a", "b", "b", "b", "c"], np.array([1, 0, 0, 1, 0])
    target = replace(Target.from_values(Binary(), labels), weights=np.array([0, 1, 1, 6, 2.0]))
    rows, means = find_repeats(fit_repeats(pl.Series(texts), target), pl.Series(["a", "b", "c"]))
    assert (rows.tolist(), means.tolist()) == ([1, 2], [[0.25, 0.75], [1, 0]])


@pytest.mark.slow
def test_booster_and_prior_respect_sample_weights():
    train = toys.make_frame().assign(trust=1.0)
    wrong = toys.make_frame(seed=1).assign(label=1, trust=1e-6, id=lambda frame: frame.id + "x")
    competition = build_competition(pd.concat([train, wrong], ignore_index=True))
    out_of_fold = foldwise.cv(competition, models="logreg,prior,booster").out_of_fold()[: len(train)]
    for name in ("prior", "booster"):
        assert out_of_fold.filter(like=name).iloc[:, -1].mean() == pytest.approx(train.label.mean(), abs=0.03)
