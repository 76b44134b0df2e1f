import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from kernel_runs import run_kernel_script

import foldwise

ADAPTER_CODE = """
from dataclasses import replace

def halve_cups(rows, predictions):
    return predictions.where(~rows.text.str.contains("cup"), predictions / 2)

competition = replace(competition, postprocess=halve_cups)
"""


def build_competition(task="binary", **fields):
    train = toys.make_frame(task, row_count=120)
    test = toys.make_frame(task, row_count=30, seed=1)[["id", "text"]]
    return foldwise.from_frames(train, test, task=task, target=list(train)[2:], **fields)


def submit(competition, postprocess=None):
    return foldwise.submit(replace(competition, postprocess=postprocess), models="logreg", folds=2)


def read_submission(run):
    return toys.read_csv(run.get_file("submission.csv"))


@pytest.fixture
def adapter():
    toys.write_files(toys.FILES, "regression", row_count=120)
    foldwise.new("toy", toys.FILES, metric="mae", slug="toy")
    return Path("competitions/toy/competition.py")


def test_cv_score_submission_and_predict_include_postprocess(adapter):
    baseline, source = foldwise.submit("toy", models="logreg", folds=2), adapter.read_text()
    fits = toys.list_fits()
    adapter.write_text(source + ADAPTER_CODE)
    run = foldwise.submit("toy", models="logreg", folds=2)
    assert toys.list_fits() == fits

    train, test = toys.read_csv("files/train.csv"), toys.read_csv("files/test.csv")
    expected_error = (train.label / 2).where(train.text.str.contains("cup"), 0).mean()
    assert run.score == pytest.approx(expected_error, abs=baseline.score)
    assert run.table().score["logreg"] == run.score > 100
    expected = read_submission(baseline).label / np.where(test.text.str.contains("cup"), 2, 1)
    np.testing.assert_allclose(read_submission(run).label, expected)
    comparison = foldwise.compare("toy", baseline, run)
    assert (comparison.is_beyond_noise, comparison.gain < 0) == (True, True)
    assert str(comparison.differences[0]).startswith("postprocess halve_cups")

    adapter.write_text(source)  # each run keeps the function that it was scored with
    np.testing.assert_allclose(foldwise.predict("toy", test, run=run.id).label, expected, rtol=1e-6)


@pytest.mark.slow
def test_kernel_applies_the_stored_postprocess(adapter):
    source = adapter.read_text()
    adapter.write_text(source + ADAPTER_CODE)
    run = foldwise.submit("toy", models="logreg,prior", folds=2)
    adapter.write_text(source)
    directory = foldwise.build_kernel("toy", run=run.id, drop="prior")
    shutil.copytree("files", "input/toy")
    shutil.copytree(directory / "dataset", "input/run")
    run_kernel_script(directory)
    submission = toys.read_csv("working/submission.csv")
    pd.testing.assert_frame_equal(submission, read_submission(foldwise.history("toy")[-1]), atol=1e-3)
    assert submission.label.min() < 600


@pytest.mark.parametrize(
    ("task", "metric"),
    [*zip(toys.TASKS, ("f1", "log_loss", "macro_f1", "rmse", "qwk", "accuracy"), strict=True), ("multiclass", "map@3")],
)
def test_identity_postprocess_preserves_score_and_submission(task, metric):
    competition = build_competition(task, metric=metric)
    baseline, run = submit(competition), submit(competition, lambda rows, predictions: predictions[::-1])
    assert run.score == pytest.approx(baseline.score, rel=1e-5)
    assert run.get_file("submission.csv").read_text() == baseline.get_file("submission.csv").read_text()


@pytest.mark.parametrize(
    "invert", [lambda rows, predictions: predictions.label == 0, lambda rows, predictions: 1.0 - predictions.to_numpy()]
)
def test_series_or_array_of_labels_is_accepted(invert):
    competition = build_competition(metric="accuracy")
    baseline, run = submit(competition), submit(competition, invert)
    assert run.score == pytest.approx(1 - baseline.score)
    assert read_submission(run).label.equals(1 - read_submission(baseline).label)
    assert list(foldwise.predict(competition, ["red box", "green box"], run=run).label) == ["1", "0"]


def test_postprocess_receives_one_fold_per_call_without_labels():
    def record_rows(rows, predictions):
        rows.to_pickle(f"rows-{rows.id[0]}.pickle")
        return predictions

    train = toys.make_frame(row_count=60).assign(
        stars=np.resize(["1", "2", ""], 60), code="007", leak=lambda frame: frame.label
    )
    test = train[:5].drop(columns=["label", "leak"]).assign(id=list("abcde"))
    competition = foldwise.from_frames(train, test, text="text", target="label", ignore=["stars", "code"])
    submit(competition, record_rows)
    calls = [pd.read_pickle(file) for file in sorted(Path().glob("rows-*.pickle"))]
    folds = foldwise.export_folds(competition, folds=2).query("fold >= 0").groupby("fold").id
    assert sorted(list(rows.id) for rows in calls) == sorted([*(list(ids) for _, ids in folds), list("abcde")])
    assert all(list(rows) == ["id", "text", "stars", "code"] for rows in calls)
    assert (calls[-1].stars.sum(), calls[-1].code[0]) == (6, "007")


def test_span_answers_are_edited_as_text():
    train = toys.make_frame(row_count=60)[["id", "text"]]
    train = train.assign(answer=train.text.str.extract("(red|crimson|green|olive)")[0])
    competition = foldwise.from_frames(train, train[["id", "text"]][:5], target="answer", id="id", task="spans")

    def extract_colour(rows, predictions):
        return rows.text.str.extract("(red|crimson|green|olive)")

    run = foldwise.submit(replace(competition, postprocess=extract_colour), models="prior", folds=2)
    assert run.score == 1
    assert list(read_submission(run).answer) == list(train.answer[:5])


@pytest.mark.parametrize(
    ("postprocess", "message"),
    [
        (lambda rows, predictions: None, "returned None"),
        (lambda rows, predictions: predictions[:3], r"shape \(3, 1\)"),
        (lambda rows, predictions: predictions * np.nan, "missing or infinite"),
        (lambda rows, predictions: predictions + 5, "result of `postprocess`"),
        (lambda rows, predictions: rows["label"], r"KeyError: 'label' \(.*test_postprocess.py, line \d+"),
    ],
)
def test_invalid_result_is_rejected_and_writes_nothing(postprocess, message):
    with pytest.raises(foldwise.UsageError, match=message):
        submit(build_competition(metric="f1"), postprocess)
    assert not Path("submissions").exists()
