import gc
import os
import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import toys
from faults import MODELS, install_faulty_adapter
from hypothesis import settings
from in_process_cli import run_in_process
from tiny_encoders import write_encoder

import foldwise
from foldwise.core.processes import WorkerProcess
from foldwise.training.workers import build_thread_environment

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
os.environ.update(build_thread_environment(1))
# Tests already run in parallel, and each further worker imports TensorFlow again. A test can request two workers.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"
# Estimates and presets must not depend on the speed of this machine.
_cache_directory = TemporaryDirectory()  # a copy, since a GPU's profile would be added to the file
os.environ["FOLDWISE_CALIBRATION"] = shutil.copy(
    Path(__file__).parent / "support/calibration.json", _cache_directory.name
)


@pytest.fixture(autouse=True)
def _isolated_environment(tmp_path, monkeypatch):
    """Give each test its own working directory, no Kaggle credentials, no model hub, and no CPU contention."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("KAGGLE")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "KAGGLE_CONFIG_DIR", "XDG_CONFIG_HOME", "HF_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("foldwise.workflows.steps.workspace.measure_cpu_contention", lambda: 1.0)


@cache
def _freeze_garbage_collector():
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _frozen_keras_objects():
    """Exclude Keras's objects from the garbage collection that each deep fit runs, as a worker does."""
    if "keras" in sys.modules:
        _freeze_garbage_collector()


@pytest.fixture
def no_workers(monkeypatch):
    """Run fits in the test process, since each worker would take seconds to import TensorFlow."""
    monkeypatch.setattr("foldwise.training.processes.WorkerProcess", lambda environment: WorkerProcess(None))


@pytest.fixture
def in_process_commands(no_workers, monkeypatch):
    """Run both fits and CLI commands in the test process."""
    monkeypatch.setattr(toys, "run_command", run_in_process)


@pytest.fixture
def no_chart_rendering(monkeypatch):
    """Build a report's charts without rendering, which takes most of the time. tests/report renders them."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *arguments, **options: None)


@pytest.fixture
def toy():
    """The competition `toy`, with an adapter; returns its test rows with their labels."""
    test = toys.write_files(Path("files"))
    foldwise.new("toy", "files", metric="f1", slug="toy")
    return test


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    return str(write_encoder(tmp_path_factory.mktemp("encoders") / "tiny"))


@pytest.fixture
def real_data():
    if "FOLDWISE_DATA" not in os.environ:
        pytest.skip("set FOLDWISE_DATA to the directory that holds the competitions' directories")
    return Path(os.environ["FOLDWISE_DATA"])


@pytest.fixture
def reference_submission(toy):
    """Installs the faulty adapter, and returns the submission of a run without faults, from another store."""
    install_faulty_adapter()
    return foldwise.submit("toy", models=MODELS, runs="reference", out="reference.csv").submission.read_bytes()
