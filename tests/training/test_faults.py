"""After kills, full disks and corrupt files, a run gives the same submission and loses no finished fit."""

import os
import resource
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
import toys
from faults import MODELS, SUBMISSION, SUBMIT_ARGUMENTS, inject_faults, wait_until
from in_process_cli import run_in_process

import foldwise


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize("stop_signal", [signal.SIGKILL, signal.SIGINT])
def test_stopped_run_resumes_and_leaves_no_worker(reference_submission, stop_signal):
    inject_faults("slow")
    run = psutil.Popen(
        toys.build_command(*SUBMIT_ARGUMENTS, "--jobs", 2),
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until(toys.list_fits)
    workers = run.children(recursive=True)
    run.send_signal(stop_signal)
    assert run.wait() != 0
    wait_until(lambda: all(map(has_exited, workers)))
    finished_fits = toys.list_fits()
    assert not SUBMISSION.exists()
    Path("faults/slow").unlink()
    assert foldwise.submit("toy", models=MODELS).submission.read_bytes() == reference_submission
    assert finished_fits.items() <= toys.list_fits().items()


@pytest.mark.slow
def test_fit_is_retried_after_a_worker_crash(reference_submission, caplog):
    inject_faults("crash")
    assert foldwise.submit("toy", models=MODELS, jobs=2).submission.read_bytes() == reference_submission
    assert "A worker crashed" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "job_count", "message"),
    [
        (["raise"], 1, "injected error"),
        pytest.param([f"crash{index}" for index in range(20)], 2, "memory", marks=pytest.mark.slow),
    ],
)
def test_failed_model_is_reported_and_the_others_are_kept(
    reference_submission, monkeypatch, faults, job_count, message
):
    monkeypatch.setattr(toys, "run_command", run_in_process)
    inject_faults(*faults)
    result = toys.run_cli_json(*SUBMIT_ARGUMENTS, "--jobs", job_count, code=1)
    assert message in result["failed"]["faulty"]
    assert list(result["models"]) == ["logreg"]
    assert len(toys.read_csv(SUBMISSION)) == 80


@pytest.mark.slow
def test_concurrent_runs_share_a_store(reference_submission):
    runs = [subprocess.Popen(toys.build_command(*SUBMIT_ARGUMENTS), stderr=subprocess.DEVNULL) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert SUBMISSION.read_bytes() == reference_submission


@pytest.mark.slow
@pytest.mark.parametrize(
    "pattern",
    ["fits/*/test.npy", "fits/*/state.json", "features/*/*.npy", "rows/*/*.npy", "2*/submission.csv", "2*/run.json"],
)
def test_truncated_store_file_is_rebuilt(reference_submission, pattern):
    paths = list(Path("reference/toy").glob(pattern))
    assert paths
    for path in paths:
        os.truncate(path, path.stat().st_size // 2)
    assert foldwise.submit("toy", models=MODELS, runs="reference").submission.read_bytes() == reference_submission
    assert len(foldwise.predict("toy", "red box", runs="reference")) == 1
    assert foldwise.cv("toy", models="nb", runs="reference").score > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("max_file_size", [100, 12_000])
def test_full_disk_keeps_the_earlier_submission(reference_submission, max_file_size):
    earlier_content = foldwise.submit("toy", models="prior").submission.read_bytes()
    result = subprocess.run(
        toys.build_command(*SUBMIT_ARGUMENTS),
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # the limit would leave truncated bytecode files
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size)),
    )
    assert (result.returncode, SUBMISSION.read_bytes()) == (1, earlier_content)
    assert "disk" in result.stderr.splitlines()[-1]
    assert foldwise.submit("toy", models=MODELS).submission.read_bytes() == reference_submission
