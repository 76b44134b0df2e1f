"""Runs keep their adapter's code, so `predict`, `blend` and `kernel` work after the adapter is edited."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from kernel_runs import run_kernel_script

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.workflows.steps.workspace import Workspace

ADAPTER = """
from pathlib import Path

import pandas as pd

import cleaning
from foldwise import Competition


def read(directory):
    frames = {{role: pd.read_csv(directory / f"{{role}}.csv", dtype={{"id": str}}) for role in ("train", "test")}}
    return {{role: cleaning.clean(frame) for role, frame in frames.items()}}


competition = Competition(name="toy", slug="toy", id="id", text="text", target="label", metric="log_loss", {fields})
"""
TEST_FILE = Path("data/toy/test.csv")
SWAP_COLOURS = (
    'frame.assign(text=frame.text.str.replace("red", "X").str.replace("green", "red").str.replace("X", "green"))'
)
OPTIONS = {"models": "logreg", "folds": 2}


def write_adapter(expression=None, fields=""):
    """`expression` cleans a pandas `frame`. Without it, the adapter has no `read`."""
    directory = Path("competitions/toy")
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "cleaning.py").write_text(f"from pathlib import Path\ndef clean(frame): return {expression}\n")
    fields += "read=read" if expression else "sample=None"
    (directory / "competition.py").write_text(ADAPTER.format(fields=fields))


def write_test_file(path, row_count, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    toys.make_frame(row_count=row_count, seed=seed)[["id", "text"]].to_csv(path, index=False)


@pytest.fixture(autouse=True)
def _write_data_files():
    write_test_file(TEST_FILE, 30, 1)
    toys.make_frame(row_count=120).to_csv("data/toy/train.csv", index=False)


def predict_labels(run, source=TEST_FILE, **options):
    return foldwise.predict("toy", source, run=run.id, **options).label.astype(float).to_numpy()


def assert_predicts_submission(run, source=TEST_FILE):
    np.testing.assert_allclose(
        predict_labels(run, source), toys.read_csv(run.directory / "submission.csv").label, atol=1e-5
    )


@pytest.mark.parametrize("edit", ['frame.assign(size=100 * frame.text.str.count("green|olive"))', None])
def test_predictions_are_unchanged_after_read_is_edited(edit):
    write_adapter('frame.assign(size=frame.text.str.count("green|olive"))', 'numbers=["size"], ')
    run = foldwise.submit("toy", **OPTIONS)
    write_adapter(edit, 'numbers=["size"], ' if edit else "")
    foldwise.prune("toy")
    assert_predicts_submission(run)
    assert_predicts_submission(run, toys.read_csv(TEST_FILE))  # these rows lack `size`, so they go through `read`


def test_run_without_read_ignores_a_later_read():
    write_adapter()
    run = foldwise.submit("toy", **OPTIONS)
    write_adapter(SWAP_COLOURS)
    assert_predicts_submission(run)
    assert foldwise.predict("toy", TEST_FILE, data="data/toy").attrs["run"] == run.id
    foldwise.prune("toy", drop=run.id)
    assert not list(Path("runs/toy").glob("adapters/*"))


def test_changed_file_dependency_of_read_is_rejected():
    Path("word.txt").write_text("box")
    write_adapter('frame.assign(text=frame.text.str.replace(Path("word.txt").read_text(), ""))')
    run = foldwise.submit("toy", **OPTIONS)
    with pytest.raises(foldwise.UsageError, match=r"all that a kernel has: FileNotFoundError.*word.txt"):
        foldwise.build_kernel("toy", run=run.id)
    Path("word.txt").write_text("red")
    with pytest.raises(foldwise.UsageError, match="no longer returns the inputs of run"):
        predict_labels(run)


def test_read_defined_in_memory_is_applied_and_verified():
    write_adapter(SWAP_COLOURS)
    competition = replace(find_competition("toy"), home=None, origin=None)
    run = foldwise.submit(competition, **OPTIONS)
    predicted = foldwise.predict(competition, TEST_FILE, run=run.id).label.astype(float)
    np.testing.assert_allclose(predicted, toys.read_csv(run.submission).label, atol=1e-5)
    write_adapter("frame")
    with pytest.raises(foldwise.UsageError, match="no longer returns the inputs of run"):
        predict_labels(run)


def train_three_versions():
    write_adapter()
    runs = [foldwise.cv("toy", **OPTIONS)]
    write_adapter(SWAP_COLOURS + '.assign(size=frame.text.str.count("olive"))', 'numbers=["size"], ')
    runs.append(foldwise.cv("toy", models="nb,lda,booster", folds=2))
    write_adapter(fields='replacements={"crimson": "olive", "olive": "crimson"}, ')
    runs.append(foldwise.cv("toy", models="nbsvm", folds=2))
    write_adapter("frame.assign(text=frame.text.str[::-1])")
    return runs


@pytest.mark.slow
@pytest.mark.usefixtures("no_chart_rendering")
def test_blend_across_versions_gives_each_model_its_own_inputs():
    runs = train_three_versions()
    blended = foldwise.blend("toy", runs, blend="mean")
    assert_predicts_submission(blended)
    assert_predicts_submission(blended, toys.read_csv(TEST_FILE).text.tolist())

    for run in (blended, runs[1]):
        assert foldwise.make_report("toy", run.id).run.id == run.id

    write_test_file(TEST_FILE, 20, 2)
    reblended = foldwise.blend("toy", [blended], blend="mean", drop="lda")
    assert_predicts_submission(reblended)
    scores, expected = reblended.test_predictions(), toys.make_frame(row_count=20, seed=2).label
    for name in ("logreg", "nb", "booster", "nbsvm"):
        assert ((scores[f"{name}:1"] > 0.5) == expected).mean() >= 0.9, name


@pytest.mark.slow
def test_kernel_of_blend_across_versions_runs_without_training_file():
    blended = foldwise.blend("toy", train_three_versions(), blend="mean")
    directory = foldwise.build_kernel("toy", run=blended.id)
    shutil.copytree(directory / "dataset", "input/run")
    write_test_file(Path("input/toy/test.csv"), 50, 3)
    run_kernel_script(directory)
    expected = predict_labels(blended, Path("input/toy/test.csv"))
    np.testing.assert_allclose(toys.read_csv("working/submission.csv").label, expected, atol=1e-5)


@pytest.mark.slow
def test_builder_reports_that_read_needs_the_training_file(caplog, monkeypatch):
    write_adapter("frame")
    adapter = Path("competitions/toy/competition.py")
    adapter.write_text(adapter.read_text().replace("clean(frame)", 'clean(frame).assign(n=len(frames["train"]))'))
    run = foldwise.cv("toy", **OPTIONS)
    monkeypatch.setattr(logging.getLogger("foldwise"), "propagate", True)
    directory = foldwise.build_kernel("toy", run=run.id)
    assert "needs the training file" in caplog.text
    shutil.copytree(directory / "dataset", "input/run")
    write_test_file(Path("input/toy/test.csv"), 5, 3)
    assert "needs the training file" in run_kernel_script(directory, code=1).stderr


@pytest.mark.slow
def test_cleaning_that_creates_duplicates_keeps_the_folds_and_leaks_no_label():
    train = toys.make_random_label_frame(row_count=120).drop(columns="author")
    copies = train.head(12).assign(id=lambda frame: "9" + frame.id, text=lambda frame: frame.text + " http://t.co/x")
    pd.concat([train, copies]).to_csv("data/toy/train.csv", index=False)
    write_adapter(fields="match_test=False, ")
    raw = foldwise.cv("toy", models="knn", folds=2)
    write_adapter('frame.assign(text=frame.text.str.replace(" http.*", "", regex=True))', "match_test=False, ")
    cleaned = foldwise.cv("toy", **OPTIONS).out_of_fold()
    assert cleaned.fold.equals(raw.out_of_fold().fold)
    folds = Workspace.open(find_competition("toy"), Options(folds=2)).folds
    split_pairs = [(row, 120 + row) for row in range(12) if cleaned.fold[row] != cleaned.fold[120 + row]]
    assert split_pairs and all(copy not in folds.get_training_indices(cleaned.fold[row]) for row, copy in split_pairs)
    assert list(foldwise.blend("toy", [raw, "latest"]).manifest.models) == ["knn", "logreg"]
    assert not foldwise.cv("toy", refit=True, **OPTIONS).out_of_fold().fold.equals(cleaned.fold)


@pytest.mark.slow
@pytest.mark.usefixtures("no_chart_rendering")
def test_blend_needs_only_the_fields_that_its_models_require():
    for file in (TEST_FILE, Path("data/toy/train.csv")):
        toys.read_csv(file).assign(region=lambda frame: frame.id.where(frame.index % 2 == 0)).to_csv(file, index=False)
    write_adapter("frame", 'categories=["region"], match_test=False, ')
    first = foldwise.cv("toy", **OPTIONS)
    write_adapter(SWAP_COLOURS + ".assign(size=frame.text.str.len())", 'numbers=["size"], ')
    blended = foldwise.blend("toy", [first, foldwise.cv("toy", models="nb", folds=2)], blend="mean")
    assert predict_labels(blended, "green olive") > 0.5 > predict_labels(blended, "red crimson")
    assert foldwise.make_report("toy").run.id == blended.id


def test_runs_on_other_labels_do_not_blend():
    write_adapter()
    run = foldwise.cv("toy", **OPTIONS)
    write_adapter('frame.assign(label=1 - frame.label) if "label" in frame else frame')
    with pytest.raises(foldwise.UsageError, match="training ids or labels differ"):
        foldwise.blend("toy", [run])


@pytest.mark.slow
def test_frames_blend_after_cleaning_but_cannot_predict():
    train, test = toys.make_frame(row_count=120), toys.read_csv(TEST_FILE)
    original = foldwise.cv(foldwise.from_frames(train, test, metric="auc"), **OPTIONS)
    extended = foldwise.from_frames(train.assign(n=train.index % 7), test.assign(n=1), metric="auc", numbers="n")
    blended = foldwise.blend(extended, [original, foldwise.cv(extended, models="nb", folds=2)])
    predicted = foldwise.predict(extended, test.assign(n=1), run=blended).label.astype(float)
    np.testing.assert_allclose(predicted, toys.read_csv(blended.submission).label, atol=1e-5)

    cleaned = foldwise.from_frames(*(f.assign(text=f.text.str[::-1]) for f in (train, test)), metric="auc")
    blended = foldwise.blend(cleaned, [original, foldwise.cv(cleaned, models="nb", folds=2)])
    assert blended.test_predictions()["logreg:1"].equals(original.test_predictions()["logreg:1"])
    with pytest.raises(foldwise.UsageError, match="--drop logreg"):
        foldwise.predict(cleaned, "red", run=blended)


def write_side_table(directory, texts):
    Path(directory).mkdir(exist_ok=True)
    pd.DataFrame({"key": range(len(texts)), "text": texts}).to_csv(f"{directory}/texts.csv", index=False)


@pytest.mark.slow
def test_side_tables_are_joined_to_every_kind_of_input():
    frame = toys.make_frame(row_count=120).assign(key=range(120))
    frame[["id", "key", "label"]].to_csv("data/toy/train.csv", index=False)
    pd.DataFrame({"id": ["a"], "key": [120]}).to_csv(TEST_FILE, index=False)
    write_side_table("data/toy", [*frame.text, "green olive box", "a zebra", "the zebra", "one zebra"])
    write_side_table("other", [*frame.text, "red crimson box"])
    shutil.copy(TEST_FILE, "other")
    pd.DataFrame({"key": [121, 122, 123], "label": 1}).to_csv("extra.csv", index=False)
    write_adapter(fields='joins={"texts.csv": "key"}, ')
    run = foldwise.cv("toy", extra="extra.csv", **OPTIONS)
    assert predict_labels(run, "zebra") > predict_labels(run, "unknown")

    write_adapter()
    for source in (TEST_FILE, {"key": 120}, pd.DataFrame({"key": [120]})):
        assert predict_labels(run, source, data="other") < 0.5 < predict_labels(run, source)
    assert predict_labels(run, Path("other/test.csv")) < 0.5


RESHAPING_ADAPTER = """
import pandas as pd

from foldwise import Competition


def read(directory):
    tables = {role: pd.read_csv(directory / f"{role}.csv", dtype=str) for role in ("train", "test", "sample")}
    train = tables["train"].melt(["id", "text"], var_name="colour", value_name="label")
    test = tables["test"].merge(pd.DataFrame({"colour": ["red", "green", "blue"]}), how="cross")
    melted = {role: frame.assign(text=[" ".join(colour + word for word in text.split()) for text, colour in
              zip(frame.text, frame.colour)]) for role, frame in (("train", train), ("test", test))}
    return tables | melted


def write(rows):
    return rows.pivot(index="id", columns="colour", values="label").reset_index()


competition = Competition(
    name="toy", slug="toy", id="id", group="id", text="text", target="label", metric="auc", read=read, write=write
)
"""


def write_reshaping_project(adapter=RESHAPING_ADAPTER):
    test = toys.make_frame("multilabel", 30, seed=1)[::-1]
    toys.make_frame("multilabel", 120).to_csv("data/toy/train.csv", index=False)
    test[["id", "text"]].to_csv(TEST_FILE, index=False)
    test[["id"]].assign(red=0, green=0, blue=0).to_csv("data/toy/sample.csv", index=False)
    write_adapter()
    Path("competitions/toy/competition.py").write_text(adapter)
    return test.drop(columns="text").reset_index(drop=True)


@pytest.mark.slow
def test_read_melts_and_write_pivots_back():
    expected = write_reshaping_project()
    run = foldwise.submit("toy", **OPTIONS)
    submission = toys.read_csv(run.submission)
    assert list(submission) == list(expected) and submission.id.equals(expected.id)
    for name in toys.COLOURS:
        assert submission[name][expected[name] == 1].min() > submission[name][expected[name] == 0].max()

    directory = foldwise.build_kernel("toy", run=run.id)
    shutil.copytree(directory / "dataset", "input/run")
    shutil.copytree("data/toy", "input/toy")
    run_kernel_script(directory)
    pd.testing.assert_frame_equal(toys.read_csv("working/submission.csv"), submission, atol=1e-5)


@pytest.mark.parametrize(
    ("edit", "message"),
    [(".head(3)", "returns 3 rows"), ('.assign(id=lambda frame: "x" + frame.id)', "other values of id")],
)
def test_write_output_mismatching_sample_is_rejected_before_training(edit, message):
    write_reshaping_project(RESHAPING_ADAPTER.replace(".reset_index()", f".reset_index(){edit}"))
    with pytest.raises(foldwise.UsageError, match=message):
        foldwise.submit("toy", **OPTIONS)
    assert not Path("runs/toy/fits").exists()
