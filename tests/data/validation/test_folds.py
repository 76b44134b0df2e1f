from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import toys
from hypothesis import given
from hypothesis import strategies as st
from simulation import MULTICLASS, SEEDS, simulate_scores

import foldwise
from foldwise.data.validation.folds import assign_folds
from foldwise.tasks.target import Target


@given(SEEDS, st.integers(2, 6))
def test_folds_are_non_empty_and_split_no_group(seed, fold_count):
    target, _ = simulate_scores(MULTICLASS, 120, seed)
    target = replace(target, groups=np.random.default_rng(seed).integers(40, size=120))
    folds = assign_folds(target, fold_count, seed)
    assert set(folds) == set(range(fold_count))
    assert all(len(set(folds[target.groups == group])) == 1 for group in target.groups)


def test_folds_are_stratified():
    target = Target(MULTICLASS, np.repeat([0, 1, 2], [1000, 50, 2]), np.arange(1052))
    folds = assign_folds(target, 5, 0)
    assert [np.ptp(np.bincount(folds[target.values == label], minlength=5)) for label in range(3)] == [0, 0, 1]


def export_folds(train, **declared):
    return foldwise.export_folds(foldwise.from_frames(train, text="text", target="label", **declared))


@pytest.mark.parametrize("columns", [["id", "text", "label"], ["text", "label"]])
def test_text_normalization_preserves_fold_assignment(columns):
    train = toys.make_frame(row_count=600)[columns].assign(text=lambda frame: frame.text + frame.index.astype(str))
    cleaned = train.assign(text=["aaa " + train.text[0], *train.text[1:].str.replace("the ", "")])
    assert export_folds(train).fold.equals(export_folds(cleaned).fold)


@pytest.mark.parametrize(
    "edit",
    [
        lambda train: train.drop(index=3),
        lambda train: train.assign(text=[train.text[1], *train.text[1:]]),
        lambda train: train.assign(label=[1 - train.label[0], *train.label[1:]]),
        lambda train: train[::-1],
    ],
    ids=["deleted", "made a duplicate", "relabelled", "reordered"],
)
def test_data_edit_changes_few_fold_assignments(edit):
    train = toys.make_frame(row_count=600)
    merged = export_folds(train).merge(export_folds(edit(train)), on="id")
    assert (merged.fold_x != merged.fold_y).sum() <= 10


def generate_unique_texts(row_count=400):
    """Return random labels with unique texts, which a model can only memorize."""
    train = toys.make_frame(row_count=row_count)
    names = [f"name{row}x word{row}y" for row in range(row_count)]
    return train.assign(text=names, label=np.random.default_rng(0).permutation(train.label))


@pytest.mark.parametrize("link", ["text", "group"])
def test_fold_column_does_not_leak_through_duplicates_or_groups(link):
    first = generate_unique_texts().assign(fold=np.arange(400) % 5, author=np.arange(400))
    second = first.assign(
        id="b" + first.id, fold=(first.fold + 1) % 5, text=first.text + ("" if link == "text" else " too")
    )
    declared = {"group": "author"} if link == "group" else {}
    competition = foldwise.from_frames(
        pd.concat([first, second]), text="text", target="label", metric="auc", fold_column="fold", **declared
    )
    assert 0.4 < foldwise.cv(competition, models="logreg").score < 0.6


def test_fold_column_without_training_rows_is_rejected():
    train = pd.concat([generate_unique_texts().assign(fold=fold) for fold in (0, 1)])
    with pytest.raises(foldwise.UsageError, match="split identical texts or groups"):
        export_folds(train, fold_column="fold")


@pytest.mark.slow
@pytest.mark.usefixtures("no_chart_rendering")
def test_rows_without_fold_are_train_only():
    # The scored rows' words occur only in the train-only rows. Scoring the last three rows would lower the AUC.
    scored = generate_unique_texts(100).assign(fold=[0, 1] * 50)
    extra = scored.assign(id="x" + scored.id, text=scored.text + " again", fold=["-1", ""] * 50)
    noise_rows = toys.make_frame(row_count=3, seed=2).assign(text="noise", label=[0, 1, 0], fold=-1)
    competition = foldwise.from_frames(
        pd.concat([scored, extra, noise_rows]), text="text", target="label", metric="auc", fold_column="fold"
    )
    run = foldwise.cv(competition, models="logreg")
    assert (run.summary()["folds"], run.score) == (2, 1)
    assert foldwise.export_folds(competition, folds=3).fold.tolist()[100:] == [-1] * 103
    assert foldwise.make_report(competition).run.id == run.id


def test_texts_shared_between_declared_groups_do_not_leak():
    first = generate_unique_texts().assign(prompt=np.arange(400) % 4)
    train = pd.concat([first, first.assign(id="b" + first.id, prompt=(first.prompt + 1) % 4)], ignore_index=True)
    folds = export_folds(train, group="prompt")
    assert sorted(folds.groupby(train.prompt).fold.unique().map(list)) == [[0], [1], [2], [3]]
    assert folds.withheld_from[0] == str(folds.fold[400])
    competition = foldwise.from_frames(train, text="text", target="label", metric="auc", group="prompt")
    assert 0.4 < foldwise.cv(competition, models="logreg").score < 0.6
