import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import toys
from kernel_runs import read_kernel_summary, run_kernel_script
from toys import run_cli, run_cli_json

import foldwise


@pytest.mark.slow
def test_demo_submission_matches_its_training_kernel():
    submit = ("submit", "demo", "--folds", 2, "--jobs", 1)
    result = run_cli_json(*submit)
    assert result["metric"] == "f1"
    assert result["models"]["bigru"]["score"] > 0.9
    assert all({"score", "seconds"} <= set(model) for model in result["models"].values())
    assert {file.stem for file in Path("submissions/demo/models").iterdir()} == set(result["models"])
    public_score = run_cli_json("score", "demo", result["submission"], "--solution", "data/demo/solution.csv")["score"]
    assert public_score == pytest.approx(result["score"], abs=0.04)
    assert run_cli_json("predict", "demo", "The lamp is not at all noisy.")["predictions"][0]["liked"] == "1"
    assert result["run"] in run_cli("runs", "demo").stdout

    rerun = subprocess.run(
        [sys.executable, "-X", "importtime", *toys.build_command(*submit)[1:]], capture_output=True, text=True
    )
    assert result["run"] in rerun.stdout
    assert "tensorflow" not in rerun.stderr

    shutil.copytree("data/demo", "input/demo")
    models = ["logreg", "nbsvm", "lightgbm"]  # tests/kaggle trains networks in a kernel
    run_kernel_script(Path(run_cli_json("kernel", "demo", "--folds", 2, "--models", ",".join(models))["folder"]))
    kernel_scores = {name: model["score"] for name, model in read_kernel_summary()["models"].items()}
    assert kernel_scores == pytest.approx({name: result["models"][name]["score"] for name in models}, abs=0.01)
    assert list(toys.read_csv("working/submission.csv").id) == list(toys.read_csv(result["submission"]).id)


@pytest.mark.slow
def test_list_imports_no_heavy_library():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", *toys.build_command("list")[1:]], capture_output=True, text=True
    )
    assert "quora-insincere" in process.stdout
    assert not {"keras", "sklearn", "pandas", "matplotlib"} & {
        line.split("|")[-1].strip() for line in process.stderr.splitlines()
    }


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_auxiliary_commands_succeed_on_a_new_adapter():
    toys.write_files(Path("files"))
    assert "Assumed that pretrained" in run_cli("new", "toy", "--data", "files").stdout
    assert "--set nb.alpha=" in run_cli("tune", "toy", "nb").stdout
    run_cli("folds", "toy", "--out", "folds.csv")
    toys.read_csv("folds.csv").assign(p=0.5).to_csv("oof.csv", index=False)
    added = run_cli_json("add", "toy", "coin", "--oof", "oof.csv", "--test", "files/sample_submission.csv")["run"]
    assert set(run_cli_json("blend", "toy", added, run_cli_json("cv", "toy", "--models", "nb")["run"])["models"]) == {
        "coin",
        "nb",
    }
    assert run_cli_json("prune", "toy")["bytes"]["rows"] == 0
    assert run_cli_json("settings", "bilstm_pool")["units"] == 60
    Path("v.txt").write_text("a 1 0\nb 2 0\n")
    assert run_cli_json("vectors", "v.txt", "a", "b") == {"similarity": {"b": 1}}


def edit_table(name, transform):
    transform(toys.read_csv(f"files/{name}.csv")).to_csv(f"files/{name}.csv", index=False)


@pytest.mark.parametrize(
    ("corrupt_inputs", "arguments", "message"),
    [
        (lambda: Path("files/test.csv").unlink(), [], "lacks test.csv"),
        (lambda: edit_table("train", lambda f: f.drop(columns="label")), [], "no column 'label'"),
        (lambda: edit_table("train", lambda f: f.assign(label=1)), [], "same label"),
        (lambda: edit_table("train", lambda f: f.T.assign(end=["Total", "", 150]).T), [], "is a total"),
        (lambda: edit_table("test", lambda f: f.assign(id="7")), [], "'7' is repeated"),
        (lambda: edit_table("sample_submission", lambda f: f[1:]), [], "lacks 1 of the ids"),
        (lambda: Path("competitions/toy/competition.py").write_text("\n1 / 0"), [], "line 2: ZeroDivisionError"),
        (None, ["--models", "logregg"], "Did you mean 'logreg'"),
        (None, ["--preset", "quick"], "Unknown preset"),
        (None, ["--models", "nb", "--set", "nb.nope=1"], "Unknown nb setting"),
        (None, ["--models", "nb", "--set", "svm.C=1"], "this run's models"),
        (None, ["--models", "bigru", "--vectors", "none.txt"], "no such file"),
        (None, ["--folds", "1"], "between 2 and 100"),
        (None, ["--budget", "soon"], "not a duration"),
        (None, ["--out", "files/train.csv"], "overwrite"),
    ],
)
@pytest.mark.usefixtures("in_process_commands")
def test_invalid_input_prints_one_error_and_keeps_previous_submission(toy, corrupt_inputs, arguments, message):
    previous = foldwise.submit("toy", models="prior", folds=2).submission
    content = previous.read_bytes()
    if corrupt_inputs:
        corrupt_inputs()
    process = run_cli("submit", "toy", *arguments, code=2)
    assert message in process.stderr.splitlines()[-1]
    assert process.stderr.count("error:") == 1
    assert previous.read_bytes() == content


@pytest.mark.usefixtures("in_process_commands")
def test_missing_data_does_not_fall_back_to_demo():
    assert "data/quora-insincere lacks train, test, sample_submission" in run_cli("submit", "quora", code=2).stderr
    assert not Path("submissions").exists()
