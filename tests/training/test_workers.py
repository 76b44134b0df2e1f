import gc
import json
import os
import subprocess
import time
import weakref
from concurrent.futures import Future
from contextlib import closing
from types import SimpleNamespace

import pytest
from fake_gpus import clear_gpu_caches, install_fake_gpus
from tiny_encoders import write_encoder

from foldwise.core.machine import list_usable_gpus, pause_garbage_collector
from foldwise.core.processes import WorkerProcess
from foldwise.estimation.calibration import load_hardware
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.transformer.encoder import Encoder
from foldwise.selection.data_profile import DataProfile
from foldwise.training.processes import ReusableProcess, keep_processes_alive
from foldwise.training.workers import LocalWorkers


@pytest.fixture(autouse=True)
def _empty_gpu_caches():
    clear_gpu_caches()
    yield
    clear_gpu_caches()


def list_started_devices(monkeypatch, models, jobs=3):
    """Submit a fit of each model, none of which finishes, and return the devices of those that start."""
    devices = []

    def submit_pending(process, *_):
        devices.append(process.environment["CUDA_VISIBLE_DEVICES"])
        process.latest_future = Future()
        return process.latest_future

    monkeypatch.setattr(WorkerProcess, "submit", submit_pending)
    workers = LocalWorkers(None, None, jobs=jobs, inline=False, fit_count=5)
    for model in models:
        workers.try_submit(SimpleNamespace(model=model))
    return devices


def count_concurrent_networks(monkeypatch):
    return len(list_started_devices(monkeypatch, [CATALOGUE["bigru"]] * 5))


@pytest.mark.parametrize(
    ("fits_per_gpu", "expected_devices"), [([3] * 8, "010101"), ([1, 2, 2, 2], "011"), ([2, 1, 1, 2, 2], "010")]
)
def test_fits_share_a_gpu_up_to_its_capacity(tmp_path, monkeypatch, fits_per_gpu, expected_devices):
    install_fake_gpus(tmp_path / "driver", monkeypatch, 2, torch=True)
    models = [Encoder(engine="torch", fits_per_gpu=count) for count in fits_per_gpu]
    assert list_started_devices(monkeypatch, models, jobs=8) == list(expected_devices)


def test_usable_gpu_runs_one_network_at_a_time(tmp_path, monkeypatch, caplog):
    install_fake_gpus(tmp_path / "driver", monkeypatch, 1, tensorflow=True)
    assert count_concurrent_networks(monkeypatch) == 1
    assert not caplog.records


def test_cpu_fit_does_not_take_the_process_that_gpu_fits_need(tmp_path, monkeypatch):
    install_fake_gpus(tmp_path / "driver", monkeypatch, 1, tensorflow=False, torch=True)
    assert len(list_started_devices(monkeypatch, [CATALOGUE["bigru"], Encoder(engine="torch")])) == 2


def test_gpu_that_the_backend_cannot_use_is_ignored(tmp_path, monkeypatch, caplog):
    install_fake_gpus(tmp_path / "driver", monkeypatch, 1, tensorflow=False, torch=True)
    assert count_concurrent_networks(monkeypatch) == 3
    assert caplog.text.count('pip install "tensorflow[and-cuda]"') == 1
    assert load_hardware().get_time_ratio("tensorflow") >= 1
    assert list_usable_gpus("torch") == ("0",)


def estimate_footprint(model):
    data = DataProfile(100)
    model = model.bind_fields(data.fields)
    return data.workload.estimate_footprint(model, data.workload.get_fold_size(model))


def test_encoder_occupies_a_torch_gpu_before_it_is_downloaded(tmp_path, monkeypatch):
    install_fake_gpus(tmp_path / "driver", monkeypatch, 2, tensorflow=False, torch=True)
    monkeypatch.setattr("foldwise.models.transformer.engines.has_transformers", lambda: True)
    monkeypatch.setattr("foldwise.estimation.calibration._find_gpu", lambda path, backend: None)
    assert estimate_footprint(Encoder()).get_concurrency(8) == 2
    assert estimate_footprint(Encoder(fits_per_gpu=3)).get_concurrency(8) == 6
    assert estimate_footprint(CATALOGUE["bigru"]).get_concurrency(8) == 8


def test_footprint_is_estimated_for_unsupported_encoder(tmp_path, monkeypatch):
    install_fake_gpus(tmp_path / "driver", monkeypatch, 1, tensorflow=True, torch=False)
    directory = write_encoder(tmp_path / "relu")
    config = json.loads((directory / "config.json").read_text())
    (directory / "config.json").write_text(json.dumps(config | {"hidden_act": "relu"}))
    assert estimate_footprint(Encoder(name=str(directory), engine="keras")).gpu_fraction == 1


def test_no_backend_is_queried_without_a_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(subprocess, "run", pytest.fail)
    assert list_usable_gpus() == ()


@pytest.mark.parametrize(("fit_count", "thread_counts"), [(5, ["1"] * 8), (2, ["4"] * 2)])
def test_thread_count_per_worker_increases_with_fewer_fits(monkeypatch, fit_count, thread_counts):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    workers = LocalWorkers(None, None, jobs=None, inline=False, fit_count=fit_count)
    assert [process.environment["TF_NUM_INTRAOP_THREADS"] for process in workers.processes] == thread_counts


@pytest.mark.slow
def test_idle_process_is_reused_and_a_busy_one_is_killed():
    def get_process_id(is_left_busy=False):
        with closing(ReusableProcess({})) as process:
            process_id = process.submit(os.getpid).result()
            if is_left_busy:
                process.submit(time.sleep, 3600)
            return process_id

    with keep_processes_alive():
        process_ids = [get_process_id(), get_process_id(is_left_busy=True), get_process_id()]
    assert process_ids[0] == process_ids[1] != process_ids[2]
    for process_id in process_ids:
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


@pytest.mark.slow
def test_worker_freezes_imported_objects_for_the_garbage_collector():
    def count_frozen_objects():
        with pause_garbage_collector():
            cycle = [Future()]
            cycle.append(cycle)
            reference = weakref.ref(cycle[0])
            del cycle
        gc.collect()
        assert reference() is None, "garbage was frozen"
        return gc.get_freeze_count()

    initial_count = gc.get_freeze_count()
    with closing(WorkerProcess({})) as worker:
        assert worker.submit(count_frozen_objects).result() > 0
    assert count_frozen_objects() <= initial_count
