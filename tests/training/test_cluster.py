import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import toys
from faults import MODELS, SUBMISSION, SUBMIT_ARGUMENTS, inject_faults, wait_until

import foldwise
from foldwise.pretrained.config import has_transformers

pytestmark = pytest.mark.slow


class LoopbackCluster:
    """A Dask scheduler and its workers, in a directory without the adapter and without a model cache."""

    def __init__(self, directory):
        self.directory, self.workers = directory, []
        self.scheduler = self.start_process("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")

    def start_process(self, *arguments):
        shared = ["--host", "127.0.0.1", "--no-dashboard", "--scheduler-file", "address.json"]
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(self.directory)}
        command = [sys.executable, "-m", "dask", *arguments, *shared]
        return subprocess.Popen(command, cwd=self.directory, env=environment, stderr=subprocess.DEVNULL)

    def ensure_workers(self, worker_count):
        """Replace the workers that a test has killed, and return the scheduler's address."""
        from distributed import Client

        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < worker_count:
            self.workers.append(self.start_process("worker", "--nthreads", "1", "--no-nanny"))
        with Client(scheduler_file=str(self.directory / "address.json"), timeout=90, set_as_default=False) as client:
            wait_until(lambda: len(client.nthreads()) == len(self.workers))
        return json.loads((self.directory / "address.json").read_text())["address"]

    def kill_workers(self):
        for worker in self.workers:
            worker.kill()
            worker.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    cluster = LoopbackCluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.kill_workers()
    cluster.scheduler.kill()
    cluster.scheduler.wait()


def test_cluster_submission_matches_local_after_worker_crash(reference_submission, cluster):
    inject_faults("crash-parent")
    run = foldwise.submit("toy", models=MODELS, scheduler=cluster.ensure_workers(2))
    assert not Path("faults/crash-parent").exists()
    assert run.submission.read_bytes() == reference_submission


def test_worker_crash_during_a_transfer_does_not_hang_the_run(reference_submission, cluster):
    from distributed import Client

    scheduler = cluster.ensure_workers(2)
    with Client(scheduler, set_as_default=False) as client:
        address, process_id = min(client.run(os.getpid).items())
        os.kill(process_id, signal.SIGSTOP)
        run = subprocess.Popen(toys.build_command(*SUBMIT_ARGUMENTS, "--scheduler", scheduler))
        try:
            wait_until(lambda: client.processing()[address] or run.poll() is not None)
            os.kill(process_id, signal.SIGKILL)
            assert run.wait(timeout=90) == 0
        finally:
            run.kill()
    assert SUBMISSION.read_bytes() == reference_submission


@pytest.mark.parametrize("engine", ["keras", "torch"])
def test_cluster_workers_receive_the_encoder_files(engine, toy, cluster, tiny_encoder, monkeypatch):
    if engine == "torch" and not has_transformers():
        pytest.skip("needs the transformers extra")
    scheduler = cluster.ensure_workers(1)
    monkeypatch.setenv("FOLDWISE_ENCODERS", str(Path(tiny_encoder).parent))  # the workers started without it
    options = {"models": {"encoder": {"name": "someone/tiny", "engine": engine, "epochs": 1}}, "folds": 2}
    expected = foldwise.submit("toy", runs="local", jobs=1, **options).submission.read_bytes()
    assert foldwise.submit("toy", scheduler=scheduler, **options).submission.read_bytes() == expected


def test_budget_does_not_wait_for_a_busy_cluster(reference_submission, cluster):
    inject_faults("hang")
    with pytest.raises(foldwise.FoldwiseError, match="No model finished within"):
        foldwise.submit("toy", models="faulty", budget="6s", scheduler=cluster.ensure_workers(1))
    cluster.kill_workers()


def test_unreachable_scheduler_is_a_usage_error(toy, monkeypatch):
    monkeypatch.setattr("foldwise.training.cluster.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unconnectable:
        unconnectable.bind(("127.0.0.1", 0))
        with pytest.raises(foldwise.UsageError, match="No Dask scheduler answers"):
            foldwise.cv("toy", models="nb", scheduler=f"tcp://127.0.0.1:{unconnectable.getsockname()[1]}")


def test_cluster_workers_receive_the_source_of_a_custom_model(toy, cluster):
    assert foldwise.cv("toy", models={"colour": ColourRule()}, folds=2, scheduler=cluster.ensure_workers(1)).score == 1


class ColourRule(foldwise.CustomModel):
    """Defined in a module that the workers cannot import."""

    def fit(self, train, validation):
        self.pattern = "green|olive"

    def predict(self, rows):
        return rows.text.str.contains(self.pattern)

    def save(self, directory):
        (directory / "pattern").write_text(self.pattern)

    def load(self, directory):
        self.pattern = (directory / "pattern").read_text()
