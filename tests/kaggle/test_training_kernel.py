import base64
import bz2
import io
import json
import os
import shutil
import time
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
import toys
from kernel_runs import read_kernel_summary, run_kernel_script
from toys import run_cli, run_cli_json

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.kaggle.mounts import link_encoders
from foldwise.kaggle.script import MAX_SCRIPT_BYTES
from foldwise.kaggle.training_kernel import select_kernel_models
from foldwise.kaggle.weights import compute_encoder_checksums
from foldwise.pretrained.checkpoints import SEARCH_PATH_VARIABLE, get_directory_name
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import build_model_specs
from foldwise.workflows.train import run_competition


@pytest.mark.slow
def test_quora_kernel_reads_zipped_embeddings_under_competitions_mount():
    mount = Path("input/competitions/quora-insincere-questions-classification")
    toys.write_files(mount, sample={"prediction": 0})
    for file in mount.iterdir():
        file.write_text(
            file.read_text().replace("id,", "qid,", 1).replace(",text", ",question_text").replace(",label", ",target")
        )
    with zipfile.ZipFile(mount / "embeddings.zip", "w") as archive:
        archive.writestr("glove.840B.300d/glove.840B.300d.txt", "red 1 0\ncrimson 1 0\ngreen 0 1\nolive 0 1\n")
    before = sorted(mount.iterdir())
    kernel = foldwise.build_kernel("quora", models="nbsvm,wide=bigru", settings={"wide.epochs": 1}, folds=2, jobs=1)
    assert "glove.840B.300d.txt covers" in run_kernel_script(kernel).stdout
    assert toys.read_csv("working/submission.csv").columns.tolist() == ["qid", "prediction"]
    assert read_kernel_summary()["failed"] == {}
    assert sorted(mount.iterdir()) == before


@pytest.mark.slow
def test_attached_weights_are_identified_by_checksum(toy, tiny_encoder, monkeypatch):
    plan = {
        "models": "nb,encoder",
        "settings": {"encoder.name": tiny_encoder, "encoder.epochs": 1},
        "folds": 2,
        "jobs": 1,
    }
    directory = foldwise.build_kernel("toy", attach=["me/weights"], **plan)
    assert tiny_encoder not in (directory / "kernel.py").read_text()
    shutil.copytree("files", "input/toy")
    other = Path(shutil.copytree(tiny_encoder, "input/old/tiny"))
    with (other / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, os.SEEK_END)
        weights.write(b"\x01\x02\x03\x04")
    monkeypatch.setenv("KAGGLE_INPUT_DIR", "input")
    monkeypatch.setenv(SEARCH_PATH_VARIABLE, "")
    with pytest.raises(foldwise.FoldwiseError, match="contains other weights"):
        link_encoders(compute_encoder_checksums([tiny_encoder]), Path("links"))

    def export_encoder(encoder):
        foldwise.export_weights("toy", out="input/weights", models="encoder", settings={"encoder.name": encoder})
        return json.loads(Path("input/weights/dataset-metadata.json").read_text())["id"]

    user_copy = Path(shutil.copytree(other, "input/weights/mine-20240101"))
    assert export_encoder(str(other)) != export_encoder(tiny_encoder)
    user_copy.rename("input/mine")
    (copied,) = Path("input/weights").glob("*/")
    copied.rename("input/weights/any-name")
    run_kernel_script(directory)
    assert list(read_kernel_summary()["models"]) == ["nb", "encoder"]


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_kernel_is_small_private_offline_and_contains_no_local_data(toy, tmp_path):
    directory = Path(
        run_cli_json("kernel", "toy", "--preset", "fast", "--data", tmp_path / "files", KAGGLE_KEY="s3cret")["folder"]
    )
    metadata, script = (
        json.loads((directory / "kernel-metadata.json").read_text()),
        (directory / "kernel.py").read_text(),
    )
    assert (metadata["is_private"], metadata["enable_internet"]) == (True, False)
    assert not {"enable_gpu", "machine_shape"} & set(metadata)
    assert len(script) < MAX_SCRIPT_BYTES * 0.9
    package = base64.b64decode(script.split('PACKAGE = """')[1].split('"""')[0])
    with zipfile.ZipFile(io.BytesIO(bz2.decompress(package))) as archive:
        all_text = script + "".join(archive.read(name).decode() for name in archive.namelist())
    assert not any(private in all_text for private in ("s3cret", str(tmp_path), str(Path(foldwise.__file__).parent)))


@pytest.mark.slow
def test_kernel_without_data_exits_with_one_message(toy):
    stderr = run_kernel_script(foldwise.build_kernel("toy", preset="fast"), code=1).stderr
    assert stderr.startswith("error: The data is in neither")
    assert not Path("working/submission.csv").exists()


BROKEN_MODEL = """
from dataclasses import replace
from sklearn.linear_model import LogisticRegression

competition = replace(competition, models={"broken": LogisticRegression(C=-1)})
"""


@pytest.mark.parametrize(("models", "expected_models"), [("broken,logreg", ["logreg"]), ("broken", ["prior"])])
@pytest.mark.slow
def test_kernel_writes_submission_when_models_fail(toy, models, expected_models):
    with Path("competitions/toy/competition.py").open("a") as adapter:
        adapter.write(BROKEN_MODEL)
    shutil.copytree("files", "input/toy")
    assert "Left out broken" in run_kernel_script(foldwise.build_kernel("toy", models=models, folds=2, jobs=1)).stdout
    summary = read_kernel_summary()
    assert (list(summary["models"]), list(summary["failed"])) == (expected_models, ["broken"])
    assert len(toys.read_csv("working/submission.csv")) == len(toy)


def test_only_kernel_writes_constant_submission_when_budget_is_exhausted(toy):
    options = Options(models={"nb": {}}, budget=5, out="out.csv")
    start_time = time.monotonic() - 60
    with pytest.raises(foldwise.FoldwiseError, match="No model finished within"):
        run_competition(find_competition("toy"), options, submit=True, started=start_time)
    assert not Path("out.csv").exists()
    run_competition(find_competition("toy"), replace(options, in_kernel=True), submit=True, started=start_time)
    assert toys.read_csv("out.csv").label.nunique() == 1


@pytest.mark.slow
def test_kernel_with_budget_runs_planner(toy):
    shutil.copytree("files", "input/toy")
    run_kernel_script(foldwise.build_kernel("toy", preset="fast", budget="10m", folds=2))
    assert [step["model"] for step in read_kernel_summary()["plan"]][:2] == [
        "logreg",
        "nbsvm",
    ]


@pytest.mark.parametrize(("options", "is_fixed"), [({}, False), ({"preset": "standard"}, True)])
def test_kernel_only_competition_uses_planner_by_default(options, is_fixed):
    script = (foldwise.build_kernel("quora", **options) / "kernel.py").read_text()
    assert ("wide=bigru" in script) == is_fixed


def test_planner_kernel_keeps_preset_learning_rate(toy, tiny_encoder, monkeypatch):
    plans = []
    monkeypatch.setattr("foldwise.kaggle.script.build_script", lambda competition, plan: plans.append(plan) or "")
    preset = {"encoder": {"name": tiny_encoder, "learning_rate": 0.003}}
    competition = replace(find_competition("toy"), presets={"standard": preset})
    foldwise.build_kernel(competition, budget="1h", attach=["me/weights"])
    (encoder,) = build_model_specs(competition, Options(**plans[0]["options"]), preset, DataProfile())
    assert encoder.model.name != tiny_encoder
    assert encoder.model.learning_rate == 0.003


@pytest.mark.slow
def test_kernel_for_frames_trains_on_mounted_files_with_python_metric():
    toys.write_files(toys.FILES, row_count=50)
    metric = foldwise.Metric("agreement", lambda y_true, y_pred: (y_true == y_pred).mean())
    competition = foldwise.from_frames("files/train.csv", "files/test.csv", metric=metric, slug="real")
    test = toys.write_files(Path("input/real"))
    run_kernel_script(foldwise.build_kernel(competition, models="nb", folds=2, jobs=1))
    assert list(toys.read_csv("working/submission.csv").label) == list(test.label)
    assert read_kernel_summary()["metric"] == "agreement"


def test_directory_name_is_parsed_from_windows_and_hub_paths():
    assert [get_directory_name(name) for name in ("C:\\models\\tiny\\", "owner/tiny@abc", "a/tiny/")] == ["tiny"] * 3


def test_regression_metric_excludes_classifiers_without_data():
    numeric = foldwise.Competition(name="grades", text="text", target="grade", metric="rmse")
    assert list(select_kernel_models(numeric, Options(preset="fast"))[0]) == ["logreg", "booster"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quora", "--allow-external"], "forbid"),
        (["quora", "--models", "encoder"], "forbid"),
        (["quora", "--budget", "7h"], "safely use"),
        (["movie"], "foldwise weights"),
        (["movie", "--attach", "weights"], "OWNER/DATASET"),
        (["airline"], "no test file"),
        (["demo", "--set", "bigru.epoch=2"], "Did you mean"),
    ],
)
@pytest.mark.usefixtures("in_process_commands")
def test_builder_rejects_plan_that_cannot_run(arguments, message):
    assert message in run_cli("kernel", *arguments, code=2).stderr
    assert not Path("kernels").exists()
