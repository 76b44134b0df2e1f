"""Soft labels are recognized even when they have few unique values."""

import numpy as np
import pandas as pd
import pytest
import toys

import foldwise

pytestmark = pytest.mark.usefixtures("no_workers")


def cross_validate(train, target, metric="log_loss"):
    competition = foldwise.from_frames(train, text="text", target=target, metric=metric)
    return foldwise.cv(competition, models="logreg", folds=2, jobs=1)


def test_smoothed_one_hot_columns_form_one_multiclass_task():
    train = toys.make_frame("multiclass")
    soft_labels = {colour: np.where(train.label == colour, 0.8, 0.1) for colour in toys.COLOURS.tolist()}
    run = cross_validate(train.drop(columns="label").assign(**soft_labels), list(soft_labels))
    entropy = -(0.8 * np.log(0.8) + 0.2 * np.log(0.1))
    assert run.task.name == "multiclass"
    assert entropy <= run.score < entropy + 0.05


def test_log_loss_scores_soft_labels_below_one_half():
    train = toys.make_frame().assign(label=lambda frame: np.where(frame.label, 0.4, 0.1))
    entropy = -(train.label * np.log(train.label) + (1 - train.label) * np.log(1 - train.label)).mean()
    assert entropy <= cross_validate(train, "label").score < entropy + 0.02


def test_two_fractions_are_class_names_under_accuracy():
    train = toys.make_frame().assign(label=lambda frame: np.where(frame.label, 0.4, 0.1))
    assert cross_validate(train, "label", "accuracy").task.labels == ("0.1", "0.4")


def test_solution_may_have_a_single_soft_label():
    train = toys.make_frame().assign(label=np.linspace(0, 1, 300))
    competition = foldwise.from_frames(train, text="text", target="label", metric="log_loss")
    solution = pd.DataFrame({"id": ["1"], "label": [0.5]})
    assert foldwise.score(competition, solution, solution) == pytest.approx(np.log(2))
