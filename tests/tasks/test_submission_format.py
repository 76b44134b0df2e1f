"""A submission has the sample's format, or the run is rejected before training."""

import numpy as np
import pandas as pd
import pytest
import toys

import foldwise

pytestmark = pytest.mark.usefixtures("no_workers")


def build_competition(train, cells, **adapter_fields):
    test = toys.make_frame("multiclass", 20, seed=1)[["id", "text"]]
    sample = test[["id"]].assign(**cells)
    frames = {"train": train, "test": test, "sample": sample}
    return foldwise.Competition(
        name="toy", id="id", text="text", read=lambda _: frames, **{"target": "label", **adapter_fields}
    )


def submit_logreg(competition):
    run = foldwise.submit(competition, models="logreg", folds=2, jobs=1)
    return run, toys.read_csv(run.submission)


SOLUTION = toys.make_frame("multiclass", 20, seed=1)


@pytest.mark.parametrize(
    ("task", "metric", "cell"),
    [
        ("multiclass", "accuracy", "red green blue"),
        ("multiclass", "accuracy", "red:NA"),
        ("multiclass", "accuracy", "__label__red"),
        ("multiclass", "accuracy", "['red']"),
        ("multiclass", "accuracy", [0, 1, 2, 1] * 5),
        ("multiclass", "map@3", "red:a green:b blue:c"),
        ("ordinal", "accuracy", [0, 1] * 10),
        ("binary", "auc", "0.5 0.5"),
        ("regression", "rmse", "1 2"),
    ],
)
def test_sample_of_another_format_is_rejected(task, metric, cell):
    with pytest.raises(foldwise.UsageError, match="holds cells like"):
        submit_logreg(build_competition(toys.make_frame(task), {"label": cell}, metric=metric))
    assert not toys.list_fits()


def test_adapter_write_hook_sets_the_format():
    def write(frame):
        return frame.assign(label="__label__" + frame.label)

    competition = build_competition(
        toys.make_frame("multiclass"), {"label": "__label__red"}, metric="accuracy", write=write
    )
    assert submit_logreg(competition)[1].label.tolist() == ("__label__" + SOLUTION.label).tolist()


@pytest.mark.parametrize("separator", [" ", "|"])
def test_joined_label_columns_are_submitted_as_ranking(separator):
    train = toys.make_frame("multiclass").assign(shade=lambda frame: np.where(frame.label == "red", "warm", "NA"))
    cells = {"label:shade": separator.join(["red:warm", "blue:NA"])}
    competition = build_competition(train, cells, target=["label", "shade"], label_joiner=":", metric="map@2")
    run, submission = submit_logreg(competition)
    expected = SOLUTION.label + np.where(SOLUTION.label == "red", ":warm", ":NA")
    rankings = [cell.split(separator) for cell in submission["label:shade"]]
    assert [(row[0], len(set(row))) for row in rankings] == [(label, 2) for label in expected]
    assert foldwise.score(competition, run.submission, SOLUTION[["id"]].assign(**{"label:shade": expected})) == 1


def test_multitarget_submission_follows_sample_column_order():
    solution = toys.make_frame("multitarget", 20, seed=1).drop(columns="text")
    cells = {"tone": "warm", "label": "red"}
    competition = build_competition(toys.make_frame("multitarget"), cells, target=["label", "tone"], metric="macro_f1")
    run, submission = submit_logreg(competition)
    pd.testing.assert_frame_equal(submission, solution[["id", "tone", "label"]], check_dtype=False)
    assert foldwise.score(competition, submission.assign(tone="warm"), solution) < 0.8 < run.score


@pytest.mark.parametrize(("cell", "expected"), [('["red"]', '["blue"]'), ("['red']", "['blue']"), ("red blue", "blue")])
def test_label_lists_follow_the_sample_list_style(cell, expected):
    train = toys.make_frame("multiclass").assign(label=lambda frame: [repr([label]) for label in frame.label])
    submission = submit_logreg(build_competition(train, {"label": cell}, metric="samples_f1"))[1]
    assert set(submission.label[SOLUTION.label == "blue"]) == {expected}


@pytest.mark.slow
def test_models_fit_soft_labels():
    train = toys.make_frame("multiclass").assign(
        label=lambda frame: frame.label.map({"red": 0.1, "green": 0.4, "blue": 0.9})
    )
    for model in ("logreg", "lightgbm", "xgboost"):
        competition = build_competition(train, {"label": 0.5}, metric="log_loss")
        predicted = toys.read_csv(foldwise.submit(competition, models=model).submission).label
        np.testing.assert_allclose(predicted.groupby(SOLUTION.label).mean(), [0.9, 0.4, 0.1], atol=0.08)


def test_rmsle_is_fitted_on_logarithms():
    train = toys.make_frame().assign(label=[9, 999] * 150)
    predicted = toys.read_csv(
        foldwise.submit(build_competition(train, {"label": 1}, metric="rmsle"), models="prior").submission
    )
    np.testing.assert_allclose(predicted.label, 99, rtol=0.05)


def test_ordinal_task_has_one_output():
    run, submission = submit_logreg(build_competition(toys.make_frame("ordinal"), {"label": 2}, metric="qwk"))
    assert run.task.output_count == 1
    assert submission.label.tolist() == toys.make_frame("ordinal", 20, seed=1).label.tolist()


def test_unlabelled_rows_are_dropped_and_counted():
    train = toys.make_frame().astype({"label": str})
    train.loc[[3, 7], "label"] = ["", "NaN"]
    run, _ = submit_logreg(build_competition(train, {"label": 0}, metric="f1"))
    assert run.manifest.data.train_rows == 298
    assert "Training rows left out for lack of a label: 2." in run.summary()["findings"]


def test_all_empty_texts_are_rejected():
    with pytest.raises(foldwise.UsageError, match="every text in text is empty"):
        submit_logreg(build_competition(toys.make_frame().assign(text=" "), {"label": 0}, metric="f1"))


def test_boolean_labels_keep_their_names_without_a_test_file():
    train = toys.make_frame().assign(label=lambda frame: frame.label.map({0: "no", 1: "yes"}))
    competition = foldwise.from_frames(train, metric="accuracy")
    foldwise.cv(competition, models="logreg", folds=2)
    assert foldwise.predict(competition, ["a red cup", "a green cup"]).label.tolist() == ["no", "yes"]


def test_boolean_labels_follow_the_sample_names():
    both = build_competition(toys.make_frame(), {"label": ["Negative", "Positive"] * 10}, metric="f1")
    assert set(submit_logreg(both)[1].label) == {"Negative", "Positive"}
    with pytest.raises(foldwise.UsageError, match="does not show the name of the other class"):
        submit_logreg(build_competition(toys.make_frame(), {"label": "no"}, metric="f1"))


def test_ranking_metric_rejects_a_sample_with_several_columns():
    competition = build_competition(
        toys.make_frame("multiclass"), dict.fromkeys(toys.COLOURS.tolist(), 0), metric="map@3"
    )
    with pytest.raises(foldwise.UsageError, match="3 columns for predictions, and a ranking fills one"):
        submit_logreg(competition)


def test_one_hot_columns_are_ranked_in_one_column():
    train = toys.make_frame().assign(red=lambda frame: 1 - frame.label).rename(columns={"label": "green"})
    competition = foldwise.from_frames(train, train[["id", "text"]][:5], target=["red", "green"], metric="map@2")
    _, submission = submit_logreg(competition)
    assert submission.columns.tolist() == ["id", "red"]
    assert submission.red.tolist() == ["green red" if green else "red green" for green in train.green[:5]]


@pytest.mark.parametrize("metric", ["mcrmse", "auc"])
def test_sample_column_without_a_target_is_rejected(metric):
    train, test = toys.make_frame("multilabel"), toys.make_frame(row_count=20, seed=1)[["id", "text"]]
    sample = test[["id"]].assign(red=0, green=0, azure=0)
    with pytest.raises(foldwise.UsageError, match="asks for 'azure'"):
        foldwise.submit(
            foldwise.from_frames(train, test, sample, target=["red", "green"], metric=metric), models="prior"
        )


def test_ranked_labels_may_contain_spaces():
    names = {"red": "red wine", "green": "red", "blue": "dark beer"}
    train, test = (toys.make_frame("multiclass", seed=seed).replace({"label": names}) for seed in (0, 1))
    competition = foldwise.from_frames(train, test[["id", "text"]], metric="map@3")
    run = foldwise.submit(competition, models="nb")
    assert foldwise.score(competition, run.submission, test[["id", "label"]]) == 1
