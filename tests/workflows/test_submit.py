"""Submissions for each task and sample format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from toys import FILES, submit_toy

import foldwise
from foldwise import UsageError


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "sample", "metric", "expected_metric", "signed_bound"),
    [
        ("binary", {"label": 0}, None, "accuracy", 0.95),
        ("binary", {"prediction": 0.5}, None, "auc", 0.95),
        ("binary", {"label": 0.5}, "log_loss", "log_loss", -0.2),
        ("binary", {"label": 0}, "mcc", "mcc", 0.9),
        ("multiclass", {"label": "red"}, "macro_f1", "macro_f1", 0.95),
        ("multiclass", {"label": "red"}, "qwk", "qwk", 0.9),
        ("multiclass", {"red": 0.3, "blue": 0.3, "green": 0.3}, None, "log_loss", -0.2),
        ("multiclass", {"p_green": 0.3, "p_red": 0.3, "p_blue": 0.3}, "auc", "auc", 0.95),
        ("multilabel", {"blue": 0.5, "red": 0.5, "green": 0.5}, None, "auc", 0.95),
        ("multilabel", {"red": 0, "green": 0, "blue": 0}, "weighted_f1", "weighted_f1", 0.9),
        ("regression", {"label": 0.0}, None, "rmse", -4),
    ],
)
def test_submission_matches_sample_format_for_each_task(task, sample, metric, expected_metric, signed_bound):
    solution = toys.write_files(FILES, task, sample).drop(columns="text")
    detected, run, submission = submit_toy(metric=metric, classes="red,green,blue" if metric == "qwk" else None)
    assert (detected["task"], detected["metric"], detected["id"], detected["text"]) == (
        "ordinal" if metric == "qwk" else task,
        expected_metric,
        "id",
        "text",
    )
    assert list(submission.columns) == ["id", *sample]
    assert submission.id.tolist() == solution.id.tolist()
    assert np.sign(signed_bound) * foldwise.score("toy", run.submission, solution[::2]) > signed_bound
    assert np.sign(signed_bound) * run.score > signed_bound
    pd.testing.assert_frame_equal(
        foldwise.predict("toy", FILES / "test.csv").astype(submission.dtypes), submission, atol=1e-5
    )


@pytest.mark.slow
def test_row_order_follows_sample():
    solution = toys.write_files(FILES)[::-1]
    solution[["id", "label"]].assign(label=0).to_csv(FILES / "sample_submission.csv", index=False)
    assert submit_toy()[2].to_numpy().tolist() == solution[["id", "label"]].to_numpy().tolist()


@pytest.mark.slow
def test_one_hot_labels_are_classes():
    toys.write_files(FILES, "multiclass", dict.fromkeys(toys.COLOURS.tolist(), 0.3))
    pd.get_dummies(toys.make_frame("multiclass"), columns=["label"], prefix="", prefix_sep="", dtype=int).to_csv(
        FILES / "train.csv", index=False
    )
    detected, _, submission = submit_toy()
    assert detected["task"] == "multiclass"
    np.testing.assert_allclose(submission[toys.COLOURS].sum(axis=1), 1, atol=1e-5)


@pytest.mark.slow
def test_multilabel_lists_are_submitted_in_one_column():
    def join_labels(frame):
        return ["|".join(sorted(toys.COLOURS[row == 1])) for row in frame[toys.COLOURS].to_numpy()]

    test, train = toys.write_files(FILES, "multilabel", {"tags": "red"}), toys.make_frame("multilabel")
    train[["id", "text"]].assign(tags=join_labels(train)).to_csv(FILES / "train.csv", index=False)
    assert (submit_toy()[2].tags.fillna("") == join_labels(test)).mean() > 0.9


def test_data_warnings_count_duplicates_and_empty_texts():
    train = pd.DataFrame({"text": ["a b", "A b", "c", "", "d"] * 4, "label": [0, 1, 0, 1, 1] * 4})
    competition = foldwise.from_frames(train, pd.DataFrame({"text": ["c", "e"]}), text="text")
    assert foldwise.cv(competition, models="prior", folds=2).manifest.remarks.findings[:3] == [
        "Repeated training texts (equal in text, ignoring case): 13. Texts with conflicting labels: 1.",
        "Test texts that also occur in training: 1 (50.0%).",
        "Empty texts: 4 in training, 0 in the test set.",
    ]


@pytest.mark.slow
def test_custom_metric_is_used_and_groups_stay_in_one_fold():
    train = toys.make_frame().assign(author=np.arange(300) // 10)
    competition = foldwise.from_frames(train, group="author", metric=balanced_accuracy_score)
    assert foldwise.cv(competition, preset="fast").summary()["metric"] == "balanced_accuracy_score"
    assert foldwise.export_folds(competition).groupby(train.author).fold.nunique().max() == 1


def test_write_function_cannot_reorder_rows():
    competition = foldwise.from_frames(
        toys.make_frame(), toys.make_frame(seed=1)[["id", "text"]], write=lambda frame: frame[::-1]
    )
    with pytest.raises(UsageError, match="rows differ"):
        foldwise.submit(competition, models="prior")
    assert not Path("submissions").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"label": [f"c{i // 2}" for i in range(10_200)]}, "limit is 5,000"),
        ({"text": ["x" * 1_000_001] + ["a"] * 10_199}, "limit of 1,000,000"),
    ],
)
def test_excessive_class_count_or_text_length_is_rejected(change, message):
    with pytest.raises(UsageError, match=message):
        foldwise.cv(
            foldwise.from_frames(toys.make_frame(row_count=10_200).assign(**change), text="text", target="label")
        )


def test_boolean_labels_are_submitted_as_sample_digits():
    solution = toys.write_files(FILES)
    toys.make_frame().astype({"label": bool}).to_csv(FILES / "train.csv", index=False)
    _, run, submission = submit_toy()
    assert submission.label.astype(str).tolist() == solution.label.astype(str).tolist()
    assert foldwise.score("toy", run.submission, solution) == 1


@pytest.mark.slow
def test_column_named_after_class_gets_its_probability():
    solution, train = toys.write_files(FILES, sample={"ai": 0.5}), toys.make_frame()
    train = pd.concat([train, train[train.label == 1]])
    train.assign(label=train.label.map({1: "ai", 0: "human"})).to_csv(FILES / "train.csv", index=False)
    assert ((submit_toy()[2].ai > 0.5) == solution.label).all()


@pytest.mark.slow
def test_auc_accepts_soft_labels_and_rmse_predictions_are_clipped():
    train = toys.make_frame().assign(label=lambda frame: frame.label * 0.7 + np.resize([0, 0.1, 0.3], 300))
    assert foldwise.cv(foldwise.from_frames(train, metric="auc"), models="logreg").score == 1
    numeric = foldwise.from_frames(train, metric="rmse")
    foldwise.cv(numeric, models="logreg", settings={"logreg.C": 100})
    assert foldwise.predict(numeric, ["green olive", "red crimson"]).label.tolist() == [1, 0]


def test_unwrapped_auc_function_receives_probabilities():
    competition = foldwise.from_frames(toys.make_frame(), toys.make_frame(seed=1)[["id", "text"]], metric=roc_auc_score)
    assert toys.read_csv(foldwise.submit(competition, models="logreg").submission).label.nunique() > 2


def test_changed_header_invalidates_cached_run():
    for header in (["id", "label"], ["Key", "label"]):
        competition = foldwise.from_frames(toys.make_frame(), toys.make_frame(seed=1)[["id", "text"]], header=header)
        assert toys.read_csv(foldwise.submit(competition, models="prior").submission).columns.tolist() == header
