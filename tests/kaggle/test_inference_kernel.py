import json
import re
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from kernel_runs import read_kernel_summary, run_kernel_script
from sklearn.linear_model import RidgeClassifier
from torch_helpers import write_backbone
from toys import run_cli_json

import foldwise
from foldwise.core.portable_pickle import PYTHON_VERSION
from foldwise.core.torch_process import call_in_torch_process
from foldwise.kaggle.bundle import BundleMetadata
from foldwise.kaggle.estimate import InferenceEstimate, ModelCost
from foldwise.kaggle.mounts import find_bundle
from foldwise.kaggle.versions import KAGGLE_VERSIONS

USER_CODE = """
from dataclasses import replace
from foldwise import Network


def pool_words(words):
    from keras import layers

    return layers.GlobalAveragePooling1D()(words)


def compute_lengths(texts, groups, scores):
    return [[len(text)] for text in texts]


models = {"pooled": Network(pool_words, epochs=1)}
competition = replace(competition, models=models, context=compute_lengths, repeats=True)
"""


def mount_inputs(directory, slug, row_count, has_sample=True):
    """Mount the kernel's dataset under another name, and a new test file without the training file."""
    shutil.copytree(directory / "dataset", "input/datasets/me/any-name")
    test = toys.make_frame(row_count=row_count, seed=5)[["id", "text"]]
    Path("input", slug).mkdir()
    test.to_csv(f"input/{slug}/test.csv", index=False)
    if has_sample:
        test[["id"]][::-1].assign(label=0).to_csv(f"input/{slug}/sample_submission.csv", index=False)
    return test


def assert_submission_matches(expected):
    submission = toys.read_csv("working/submission.csv")
    assert sorted(submission.id) == sorted(expected.id)
    np.testing.assert_allclose(submission.set_index("id").label[expected.id], expected.label, atol=0.01)


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_every_model_type_predicts_hidden_test_as_it_does_locally(tiny_encoder, tmp_path):
    toys.write_files(toys.FILES, sample={"label": 0.5}, row_count=2100)
    foldwise.new("toy", toys.FILES, metric="auc", slug="toy-on-kaggle")
    adapter = Path("competitions/toy/competition.py")
    adapter.write_text(adapter.read_text() + USER_CODE)
    Path("vectors.txt").write_text("red 1 0\ncrimson 1 0\ngreen 0 1\nolive 0 1\n")
    encoder = shutil.copytree(tiny_encoder, tmp_path / "my-encoder")
    models = "logreg,nb,svm,rbf=svm,lda,knn,forest,xgboost,lightgbm,pooled,frozen,encoder,booster"
    settings = {"rbf.kernel": "rbf", "forest.trees": 5, "xgboost.trees": 5, "lightgbm.trees": 5, "encoder.epochs": 1}
    settings |= {"frozen.name": str(encoder), "encoder.name": str(encoder)}
    settings |= {f"{name}.max_rows": 200 for name in ("encoder", "pooled", "rbf", "knn", "lda")}
    run = foldwise.cv("toy", models=models, settings=settings, vectors="vectors.txt", folds=2, blend="stack", jobs=1)

    # The kernel must use the run's code, and not the edited adapter's.
    adapter.write_text(adapter.read_text().replace("len(text)", "1 / 0").replace("GlobalAverage", "Missing"))
    directory = foldwise.build_kernel("toy", run=run.id)

    files = [file for file in directory.rglob("*") if file.is_file()]
    assert not [file for file in files if file.suffix in (".pickle", ".csv") or file.stem in ("truth", "held_out")]
    assert not [file for file in files if str(tmp_path).encode() in file.read_bytes()]
    test = mount_inputs(directory, "toy-on-kaggle", 333)
    expected = foldwise.predict("toy", test)
    for local_directory in (encoder, "runs", "files"):
        shutil.rmtree(local_directory)
    run_kernel_script(directory)
    assert list(toys.read_csv("working/submission.csv").id) == list(test.id[::-1])
    assert_submission_matches(expected)
    assert read_kernel_summary()["score"] == run.score


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_torch_models_predict_hidden_test_with_attached_base_weights(tiny_encoder, tmp_path):
    if not all(map(find_spec, ("torch", "transformers", "peft"))):
        pytest.skip("needs the transformers extra")
    toys.write_files(toys.FILES, sample={"label": 0.5}, row_count=200)
    foldwise.new("toy", toys.FILES, metric="auc", slug="toy")
    decoder, model_source = (
        call_in_torch_process(write_backbone, tmp_path / "decoder", "llama"),
        "me/llama/pytorch/tiny/1",
    )
    encoder = {"name": tiny_encoder, "engine": "torch"}
    models = {"frozen": encoder, "encoder": encoder | {"epochs": 1}, "llm": {"name": decoder, "learning_rate": 0.005}}
    run = foldwise.cv("toy", models=models, folds=2, blend="mean")
    assert run.failed == {}
    directory = foldwise.build_kernel("toy", [model_source], run=run)
    assert json.loads((directory / "kernel-metadata.json").read_text())["model_sources"] == [model_source]
    assert [file.parent.name.partition("-")[0] for file in directory.rglob("*.safetensors")] == ["tiny"]
    expected = foldwise.predict("toy", mount_inputs(directory, "toy", 100))
    mirror = Path(shutil.move(decoder, "input/llama"))
    (mirror / "config.json").write_text("{}")  # only the weight files have to match
    run_kernel_script(directory)
    assert expected.label.std() > 0.05
    assert_submission_matches(expected)


@pytest.mark.slow
def test_kernel_accepts_only_the_dataset_built_with_it(toy, monkeypatch):
    first, second = (foldwise.cv("toy", models=name, folds=2) for name in ("prior", "nb"))
    directory = foldwise.build_kernel("toy", run=first)
    shutil.copytree(directory / "dataset", "input/run")
    foldwise.build_kernel("toy", run=second)
    assert {fit.name for fit in directory.glob("dataset/*/fits/*")} == set(second.manifest.models["nb"].fits)
    monkeypatch.setenv("KAGGLE_INPUT_DIR", "input")
    with pytest.raises(foldwise.FoldwiseError, match=f"another build, of run {first.id}"):
        find_bundle(second.id, BundleMetadata.from_directory(directory / "dataset/store").key)


@pytest.mark.slow
def test_frames_with_declared_join_use_the_hidden_side_table():
    def write_tables(directory, role, row_count, prompts):
        frame = toys.make_frame(row_count=row_count, seed=len(prompts)).drop(columns=["label"] * (role == "test"))
        frame = frame.assign(prompt_id=np.resize(prompts, row_count), stars=range(row_count))
        questions = [f"Which colour has the box number {prompt}?" for prompt in prompts]
        side_table = pd.DataFrame({"prompt_id": prompts, "question": questions})
        frame.to_csv(directory / f"{role}.csv", index=False)
        side_table.to_csv(directory / f"prompts_{role}.csv", index=False)
        return frame.merge(side_table)

    toys.FILES.mkdir()
    frames = write_tables(toys.FILES, "train", 300, list("abcdef")), write_tables(toys.FILES, "test", 20, ["g"])
    competition = foldwise.from_frames(*frames, metric="rmse", text="text,question", numbers="stars", target="label")
    run = foldwise.cv(competition, models="logreg,booster", folds=2)
    with pytest.raises(foldwise.UsageError, match=r"no column 'question'.*joins="):
        foldwise.build_kernel(competition, run=run, slug="toy", data=toys.FILES)

    competition = replace(competition, joins=dict.fromkeys(("prompts_train", "prompts_test"), "prompt_id"))
    directory = foldwise.build_kernel(competition, run=run, slug="toy", data=toys.FILES)
    shutil.copytree(directory / "dataset", "input/run")
    (hidden_directory := Path("input/competitions/toy")).mkdir(parents=True)
    hidden_test = write_tables(hidden_directory, "test", 70, ["x", "y"])
    run_kernel_script(directory)
    assert_submission_matches(foldwise.predict(competition, hidden_test))

    (hidden_directory / "prompts_test.csv").rename(hidden_directory / "prompts_train.csv")
    assert "lacks prompts_test" in run_kernel_script(directory, code=1).stderr


@pytest.mark.slow
def test_spans_are_extracted_from_hidden_passages():
    def add_answers(frame):
        return frame[["id", "text"]].assign(answer=frame.text.str.extract("(red|crimson|green|olive)")[0])

    train = add_answers(toys.make_frame())
    Path("data/real").mkdir(parents=True)
    train.to_csv("data/real/train.csv", index=False)
    train[["id", "text"]][:3].to_csv("data/real/test.csv", index=False)
    competition = foldwise.from_frames(train, target="answer", id="id", task="spans", slug="real")
    run = foldwise.cv(competition, models="span_trees,other=span_trees", settings={"other.seed": 1}, folds=2)
    assert foldwise.compare(competition, run, run).is_paired
    directory = foldwise.build_kernel(competition, run=run)
    test = mount_inputs(directory, "real", 40, has_sample=False)
    run_kernel_script(directory)
    assert toys.read_csv("working/submission.csv").equals(add_answers(test)[["id", "answer"]])


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_builder_estimates_time_and_applies_suggested_drop(toy):
    foldwise.cv("toy", models="logreg,prior", folds=2, name="pair")
    estimate = run_cli_json("kernel", "toy", "--run", "pair", "--test-rows", 10**15)["estimate"]
    assert estimate["seconds"] > estimate["limit"]
    assert estimate["drop"] == ["prior"]
    directory = foldwise.build_kernel("toy", run="pair", drop=estimate["drop"])
    assert list(json.loads((directory / "estimate.json").read_text())["models"]) == ["logreg"]
    assert not Path("submissions").exists()


@pytest.mark.parametrize(("limit", "expected"), [(200, ["idle"]), (50, ["slow"]), (21, ["idle", "slow"])])
def test_suggested_drop_keeps_highest_gain_per_second(limit, expected):
    models = {"idle": ModelCost(1, 0.0, False), "slow": ModelCost(90, 0.01, False), "good": ModelCost(20, 0.05, False)}
    models["stacker"] = ModelCost(1, 0.2, True)
    assert InferenceEstimate(1, limit, models).select_models_to_drop() == expected


@pytest.mark.parametrize(
    ("loss", "expected"), [(0.0035, "0.0035 worse"), (-0.0035, "0.0035 better"), (-1e-6, "the same")]
)
def test_estimate_states_direction_of_score_change(loss, expected):
    line = InferenceEstimate(1, 10, {"nb": ModelCost(1, loss, False)}).format_lines()[1]
    assert line.endswith(f"; the blend's CV score is {expected} without it")


@pytest.mark.slow
def test_builder_rejects_runs_that_cannot_work_on_kaggle(toy, monkeypatch):
    def assert_rejected(competition, message, **options):
        with pytest.raises(foldwise.UsageError, match=message):
            foldwise.build_kernel(competition, run="latest", **options)

    monkeypatch.setitem(KAGGLE_VERSIONS, "scikit-learn", "0.1")
    competition = foldwise.cv("toy", models={"logreg": {}, "ridge": RidgeClassifier()}, folds=2).competition
    assert_rejected("toy", "scikit-learn 0.1.*--drop ridge")
    assert_rejected("toy", "training options", preset="fast")
    assert_rejected(replace(competition, rules=foldwise.Rules(pretrained=False)), "must train")
    assert_rejected(replace(competition, slug=None), "no slug")
    Path("mine/dataset").mkdir(parents=True)
    Path("mine/dataset/private.csv").touch()
    assert_rejected("toy", "private.csv", out="mine")
    foldwise.add_predictions("toy", "external", [0.5] * 300, [0.5] * 80, folds=2)
    assert_rejected("toy", "outside foldwise")
    assert not Path("kernels").exists()


@pytest.mark.slow
def test_bytecode_is_rejected_by_builder_and_by_kernel_in_other_python(toy, monkeypatch):
    run = foldwise.cv("toy", models="prior", folds=2)
    competition = replace(run.competition, write=eval("lambda frame: frame"))  # its source is not retrievable
    monkeypatch.setitem(KAGGLE_VERSIONS, "Python", "3.99")
    with pytest.raises(foldwise.UsageError, match=f"only with Python {PYTHON_VERSION}, and Kaggle has Python 3.99"):
        foldwise.build_kernel(competition, run=run)

    # Simulates a Kaggle image whose versions differ from KAGGLE_VERSIONS.
    monkeypatch.setitem(KAGGLE_VERSIONS, "Python", "3.1")
    monkeypatch.setattr("foldwise.core.portable_pickle.PYTHON_VERSION", "3.1")
    stderr = run_kernel_script(foldwise.build_kernel(competition, run=run), code=1).stderr
    assert re.fullmatch(r"error: This runtime cannot load .* requires Python 3\.1 \(installed: 3\.\d\d\)\..*\n", stderr)


@pytest.mark.slow
def test_kernel_reports_version_differences_if_import_fails(toy, monkeypatch):
    monkeypatch.setattr("foldwise.kaggle.launcher.get_installed_version", lambda name: "0.1")
    directory = foldwise.build_kernel("toy", preset="fast")
    Path("working").mkdir()
    Path("working/numpy.py").write_text("raise ImportError('incompatible build')")
    message = run_kernel_script(directory, code=1).stderr.splitlines()[-1]
    assert "ImportError: incompatible build" in message
    assert "numpy 0.1 (installed: 2." in message


def test_assumed_kaggle_versions_match_ci_image():
    image = (Path(__file__).parents[2] / ".ci/kaggle-image.txt").read_text()
    assert f"Python {KAGGLE_VERSIONS['Python']}" in image
    assert f"scikit-learn=={KAGGLE_VERSIONS['scikit-learn']}\n" in image
