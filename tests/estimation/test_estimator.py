from dataclasses import replace

import pytest

from foldwise.core.hardware import Hardware
from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import Cost, Footprint, estimate_wall_seconds
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.spec import ModelSpec
from foldwise.selection.data_profile import DataProfile


def estimate_cost(model_type, worker_count, hardware=None, base_model_count=0, **settings):
    data = DataProfile(300, hardware=hardware or Hardware())
    model = replace(CATALOGUE[model_type], **settings).bind_fields(data.fields)
    spec = ModelSpec(model_type, model_type, model, model_type)
    return CostEstimator(data.workload, worker_count).estimate_cost(spec, base_model_count=base_model_count)


@pytest.mark.parametrize(
    ("memory_fraction", "gpu_fraction", "seconds"),
    [(0, 0, 10), (0.25, 0, 10), (0.4, 0, 20), (3, 0, 40), (0.1, 1 / 3, 20), (0, 1, 40)],
)
def test_memory_and_gpu_count_limit_fit_concurrency(memory_fraction, gpu_fraction, seconds):
    assert estimate_wall_seconds([Cost((10,) * 4, 4, Footprint(memory_fraction, gpu_fraction))]) == seconds


def test_cpu_and_gpu_models_overlap_and_share_a_feature():
    on_cpu = Cost((10,) * 6, 4, feature_seconds={"tokens": 5})
    on_gpu = Cost((10,) * 3, 4, Footprint(gpu_fraction=1), {"tokens": 5})
    assert estimate_wall_seconds([on_cpu, on_gpu]) == 35
    assert estimate_wall_seconds([on_gpu, on_gpu]) == 65


@pytest.mark.parametrize(("worker_count", "row_count"), [(1, 180 + 180 + 240), (2, 180 + 180), (3, 240)])
def test_unequal_fits_are_scheduled_longest_first(monkeypatch, worker_count, row_count):
    monkeypatch.setattr(type(CATALOGUE["logreg"]), "estimate_seconds", lambda self, size: size.row_count)
    assert estimate_cost("logreg", worker_count, max_fits=3).wall_seconds == pytest.approx(row_count, abs=2)


@pytest.mark.parametrize(("model_type", "core_count"), [("logreg", 2), ("frozen", 16)])
def test_feature_time_depends_on_cores_and_not_on_workers(model_type, core_count):
    cost = estimate_cost(model_type, worker_count=40, hardware=Hardware(core_count=16))
    assert cost.feature_worker_seconds / sum(cost.feature_seconds.values()) == pytest.approx(core_count, rel=0.05)


def test_gpu_limits_only_the_models_of_its_backend():
    hardware = Hardware(count_gpus=lambda backend: 2 * (backend == "torch"))
    assert estimate_cost("encoder", 8, hardware, engine="torch").footprint.get_concurrency(8) == 2
    assert estimate_cost("bigru", 8, hardware).footprint.get_concurrency(8) == 8
