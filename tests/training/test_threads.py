import pytest

from foldwise.estimation.wall_clock import Footprint
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.spec import ModelSpec
from foldwise.training.schedule import ModelSteps, Step
from foldwise.training.threads import allocate_cores


def build_steps(name, fit_seconds, fit_count=5, **footprint):
    folds = [Step(None, False, fit_seconds) for _ in range(fit_count)]
    return ModelSteps(ModelSpec(name, name, CATALOGUE[name], name), [], folds, [], footprint=Footprint(**footprint))


@pytest.mark.parametrize(("fit_count", "core_count", "expected"), [(5, 2, 1), (4, 2, 4), (5, 4, 2), (5, 16, 5)])
def test_encoder_gets_threads_if_its_last_fits_would_leave_cores_idle(fit_count, core_count, expected):
    assert allocate_cores([build_steps("encoder", 100, fit_count)], fit_count, core_count) == expected


def test_threads_shorten_the_estimate_of_a_fit():
    encoder = build_steps("encoder", 100)
    allocate_cores([encoder], 5, 2)
    assert 50 < encoder.folds[0].estimate_remaining_seconds(time_ratio=1) < 60


def test_other_models_fill_the_idle_cores_instead():
    assert allocate_cores([build_steps("encoder", 100), build_steps("logreg", 20)], 5, 2) == 5


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (build_steps("bigru", 100), 5),
        (build_steps("encoder", 100, gpu_fraction=1), 5),
        (build_steps("bigru", 100, memory_fraction=0.4), 2),
        (build_steps("nb", 100, memory_fraction=0.4), 5),
    ],
)
def test_other_models_get_fewer_workers_only_if_deep_and_memory_bound(steps, expected):
    assert allocate_cores([steps], 5, 2) == expected
