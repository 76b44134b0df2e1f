"""Stores and adapters that earlier releases wrote with their own code open, predict, blend and report.

Writing the stores takes about two minutes. Set FOLDWISE_OLD_STORES to a directory to keep them between test runs.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

import foldwise
from foldwise.pretrained.config import has_transformers
from foldwise.store.manifest import RUN_FORMAT

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_chart_rendering")]

RELEASES = {1: "118d2a0", 2: "2c99432"}
TEST_DIRECTORY = Path(__file__).parent
STORE_NAMES = {
    1: "own grades multiclass multilabel regression",
    2: "custom columns multiclass multilabel multitarget ordinal regression spans offsets deep pairs torch",
}
KERAS_STORES = [(1, "multiclass"), (2, "deep"), (2, "pairs")]


def extract_commit(commit, path, output_directory):
    archive = subprocess.run(["git", "archive", commit, path], cwd=TEST_DIRECTORY.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs commit {commit} in the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(output_directory, filter="data")
    return str(output_directory / path)


@pytest.fixture(scope="module")
def get_project(tmp_path_factory, worker_id):
    """A function from a format to a project directory that its release has filled. All test workers share it."""
    session_directory = tmp_path_factory.getbasetemp() / ("" if worker_id == "master" else "..")
    root = Path(os.environ.get("FOLDWISE_OLD_STORES") or session_directory).resolve()

    def write_project(run_format, uses_torch=False):
        if uses_torch and not has_transformers():
            pytest.skip("needs the transformers extra; run make test-torch")
        project = root / f"format-{run_format}{'-torch' * uses_torch}"
        with FileLock(project.with_suffix(".lock")):
            if not (project / "summaries.json").is_file():
                code = tmp_path_factory.mktemp("release")
                paths = [extract_commit(RELEASES[run_format], "src", code), extract_commit(RELEASES[2], "tests", code)]
                python_path = os.pathsep.join([paths[0], f"{paths[1]}/support", os.environ.get("PYTHONPATH", "")])
                shutil.rmtree(project, ignore_errors=True)
                project.mkdir(parents=True)
                script = TEST_DIRECTORY / "releases" / f"write_format_{run_format}.py"
                command = [sys.executable, script, *["--torch"] * uses_torch]
                subprocess.run(command, cwd=project, env=os.environ | {"PYTHONPATH": python_path}, check=True)
        return project

    return write_project


def copy_store(project, name):
    """Copy one competition to the working directory, and return the summary that its release printed."""
    summaries = json.loads((project / "summaries.json").read_text())
    for parent in ("competitions", "data", "runs", "submissions"):
        shutil.copytree(project / parent / name, Path(parent, name))
    return summaries[name]


def assert_predictions_close(predictions, expected_file):
    expected = pd.read_csv(expected_file, dtype={"id": str}, keep_default_na=False)
    pd.testing.assert_frame_equal(predictions.astype(expected.dtypes), expected, atol=0.01, rtol=0)


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    ("run_format", "name"), [(number, name) for number, names in STORE_NAMES.items() for name in names.split()]
)
def test_old_run_predicts_blends_and_reports(get_project, run_format, name):
    project = get_project(run_format, uses_torch=name == "torch")
    summary, test_file = copy_store(project, name), Path("data", name, "test.csv")
    run = foldwise.history(name)[0]
    assert run.manifest.format == run_format
    expected = {key: value for key, value in summary.items() if key != "submission"}
    assert {key: run.summary()[key] for key in expected} == expected
    assert len(run.out_of_fold()) == run.manifest.data.train_rows
    assert len(run.test_predictions()) == run.manifest.data.test_rows

    predictions = foldwise.predict(name, test_file)
    assert predictions.attrs["run"] == run.id
    assert_predictions_close(predictions, Path("submissions", name, "submission.csv"))
    if run_format > 1:
        predictions = foldwise.predict(name, project / "unseen" / f"{name}.csv", probabilities=True)
        assert_predictions_close(predictions, project / "unseen" / f"{name}-expected.csv")

    assert foldwise.make_report(name, run.id).run.id == run.id
    blended = foldwise.blend(name, [run.id], blend=summary["blend"])
    assert blended.manifest.format == RUN_FORMAT
    assert blended.score == pytest.approx(run.score, abs=0.01)
    assert foldwise.compare(name, run, blended).gain == pytest.approx(0, abs=0.01)
    if (run_format, name) not in KERAS_STORES:  # for these, `predict` would only reload the Keras networks
        assert_predictions_close(foldwise.predict(name, test_file), blended.submission)
    assert foldwise.cv(name, models="prior", folds=2).manifest.format == RUN_FORMAT


def edit_adapter(name, old, new):
    adapter = Path("competitions", name, "competition.py")
    adapter.write_text(adapter.read_text().replace(old, new))


def test_old_run_rejects_an_edited_read(get_project):
    copy_store(get_project(2), "custom")
    edit_adapter("custom", "frame.text.str.len()", "100 * frame.text.str.len()")
    with pytest.raises(foldwise.UsageError, match="no longer returns the inputs"):
        foldwise.predict("custom", Path("data/custom/test.csv"))


@pytest.mark.parametrize("run_format", RELEASES)
def test_old_run_ignores_a_later_read(get_project, run_format):
    summary = copy_store(get_project(run_format), "regression")
    tables = '{role: read_table(directory / f"{role}.csv").frame.to_pandas() for role in ("train", "test")}.items()'
    read = f"lambda directory: {{role: frame.assign(text=frame.text.str[::-1]) for role, frame in {tables}}}"
    edit_adapter("regression", "Competition(", f"Competition(read={read},")
    edit_adapter("regression", "from foldwise import ", "from foldwise import read_table, ")
    test_file, expected_file = Path("data/regression/test.csv"), Path("submissions/regression/submission.csv")
    assert_predictions_close(foldwise.predict("regression", test_file, run=summary["run"]), expected_file)
    blended = foldwise.blend("regression", [summary["run"]], blend="mean")
    assert {model.input_source for model in blended.manifest.models.values()} == {"stored_adapter"}
    assert_predictions_close(foldwise.predict("regression", test_file, run=blended), blended.submission)


@pytest.mark.usefixtures("no_workers")
def test_old_run_receives_crlf_json_numbers_and_timedeltas_as_in_training(tmp_path):
    environment = os.environ | {"PYTHONPATH": extract_commit(RELEASES[2], "src", tmp_path / "release")}
    subprocess.run([sys.executable, TEST_DIRECTORY / "releases/write_former_cells.py"], env=environment, check=True)
    for name in ("files", "timedelta"):
        run, expected_file = foldwise.history(name)[0], Path("submissions", name, "submission.csv")
        assert run.manifest.format == 2
        # With `data`, the default run is selected by comparing the rows.
        predictions = foldwise.predict(name, Path("data", name, "test.csv"), data=Path("data", name))
        assert_predictions_close(predictions, expected_file)
        assert foldwise.make_report(name, run.id).run.id == run.id
        blended = foldwise.blend(name, [run.id], blend="mean")
        assert_predictions_close(foldwise.predict(name, Path("data", name, "test.csv"), run=blended), expected_file)
