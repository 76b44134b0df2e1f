from pathlib import Path

import pytest

from foldwise.core.hardware import GpuProfile
from foldwise.estimation import calibration
from foldwise.estimation.calibration import get_calibration_path, load_hardware


@pytest.fixture
def time_ratios(monkeypatch):
    """The results of the next CPU measurements."""
    time_ratios = [3.0, 5.0]
    monkeypatch.delenv("FOLDWISE_CALIBRATION")
    monkeypatch.setenv("XDG_CACHE_HOME", "cache")
    monkeypatch.setattr(calibration, "_measure_cpu", lambda: {"cpu_time_ratio": time_ratios.pop(0)})
    return time_ratios


def test_cpu_is_measured_once(time_ratios):
    assert [load_hardware().cpu_time_ratio for _ in range(2)] == [3, 3]


def test_different_core_count_is_measured_again(time_ratios, monkeypatch):
    load_hardware()
    monkeypatch.setattr("joblib.cpu_count", lambda: 99)
    assert load_hardware().cpu_time_ratio == 5


@pytest.mark.parametrize("content", ["{", "[]", '{"cpu": {"speed": 1}}'])
def test_corrupt_calibration_is_measured_again(time_ratios, content):
    load_hardware()
    get_calibration_path().write_text(content)
    assert [load_hardware().cpu_time_ratio for _ in range(2)] == [5, 5]


def test_unwritable_cache_does_not_raise(time_ratios):
    Path("cache").touch()
    assert load_hardware().cpu_time_ratio == 3


def test_measurement_is_stored_in_the_named_file(monkeypatch):
    monkeypatch.setenv("FOLDWISE_CALIBRATION", "machine.json")
    assert str(load_hardware().cpu_time_ratio) in Path("machine.json").read_text()


def test_gpu_is_measured_once_per_model_and_not_stored_after_an_error(time_ratios, monkeypatch):
    def measure_gpu():
        if isinstance(result := results.pop(0), Exception):
            raise result
        return result

    slow, fast = GpuProfile("slow", 10, 1.0, False), GpuProfile("fast", 20, 2.0, True)
    results = [RuntimeError("out of memory"), slow, fast]
    monkeypatch.setattr(calibration, "measure_gpu", measure_gpu)
    monkeypatch.setattr(calibration, "is_torch_gpu_available", lambda: True)
    monkeypatch.setattr(calibration, "list_usable_gpus", lambda backend: ("0",))
    monkeypatch.setattr(calibration, "describe_gpu", lambda gpu_id: "first model")
    assert [load_hardware().find_gpu("torch") for _ in range(3)] == [None, slow, slow]
    monkeypatch.setattr(calibration, "describe_gpu", lambda gpu_id: "second model")
    assert load_hardware().find_gpu("torch") == fast
