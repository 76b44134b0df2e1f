"""Synthetic tables for the train-test shift tests. One keyword per text matches the label in 85% of the rows."""

import numpy as np
import pandas as pd

import foldwise
from foldwise.core.options import Options
from foldwise.workflows.steps.workspace import Workspace

TRAIN_ROW_COUNT, TEST_ROW_COUNT = 600, 400
ROW_COUNT = TRAIN_ROW_COUNT + TEST_ROW_COUNT
IS_TEST = np.arange(ROW_COUNT) >= TRAIN_ROW_COUNT
WORDS = np.array([f"{a}{b}{c}" for a in "bcdfghklmnpr" for b in ("ai", "ea", "io", "ou", "ue") for c in "lmnrstvz"])
KEYWORDS = np.array(["dreadful", "splendid", "middling"])


def draw_integers(value_count, seed, size=ROW_COUNT):
    return np.random.default_rng(seed).integers(value_count, size=size)


def draw_groups(group_count, seed):
    """Return a group id per row. Training and test rows have disjoint sets of `group_count` ids."""
    return draw_integers(group_count, seed) + group_count * IS_TEST


def generate_rows(labels=None, seed=0, **columns):
    """Return the training rows followed by the test rows, all with labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=ROW_COUNT) if labels is None else np.asarray(labels, dtype=int)
    keywords = KEYWORDS[np.where(rng.random(ROW_COUNT) < 0.85, labels, (labels + 1) % (labels.max() + 1))]
    texts = [" ".join([keyword, *rng.choice(WORDS, 11)]) for keyword in keywords]
    return pd.DataFrame({"id": [f"r{row}" for row in range(ROW_COUNT)], "text": texts, "label": labels, **columns})


def split_rows(rows, test_row_count=TEST_ROW_COUNT):
    return rows[~IS_TEST], rows[IS_TEST][:test_row_count].drop(columns="label")


def build_competition(rows, test_row_count=TEST_ROW_COUNT, metric="auc", **declared):
    return foldwise.from_frames(*split_rows(rows, test_row_count), metric=metric, **declared)


def open_workspace(rows, test_row_count=TEST_ROW_COUNT, **declared):
    return Workspace.open(build_competition(rows, test_row_count, **declared), Options())


def compute_leaked_fraction(folds, values):
    """Return the fraction of the validation rows whose entry in `values` occurs among their fold's training rows."""
    values = np.asarray(values)
    leaked = [
        np.isin(values[folds.get_validation_indices(fold)], values[folds.get_training_indices(fold)])
        for fold in range(folds.fold_count)
    ]
    return np.concatenate(leaked).mean()
