"""The scheduler's order, time estimates and deadline."""

import re
import time
from dataclasses import replace

import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.estimation.wall_clock import Footprint
from foldwise.estimation.workload import Workload
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.spec import ModelSpec
from foldwise.training import scheduler
from foldwise.training.inline import select_inline_work
from foldwise.training.limits import OVER_BUDGET_REASON, PRUNED_REASON, TimeLimits
from foldwise.training.schedule import ModelSteps, Schedule, Step, compute_time_ratio
from foldwise.training.scheduler import Scheduler
from foldwise.workflows.budget.gain_tracker import GainTracker
from foldwise.workflows.steps.workspace import Workspace


def build_steps(model_type, features=(), folds=(), **fields):
    spec = ModelSpec(model_type, model_type, CATALOGUE[model_type], model_type)
    return ModelSteps(spec, list(features), list(folds), [], **fields)


def build_pending_steps(estimated_seconds, count):
    return [Step(None, is_done=False, estimated_seconds=estimated_seconds) for _ in range(count)]


def open_workspace(**options):
    return Workspace.open(find_competition("toy"), Options(folds=3, jobs=1, **options))


@pytest.mark.usefixtures("no_workers")
def test_budget_skips_a_model_that_cannot_finish(toy):
    run = foldwise.submit("toy", models="bigru,logreg", settings={"bigru.epochs": 100_000}, budget="5m")
    assert (list(run.manifest.models), list(run.manifest.remarks.left_out)) == (["logreg"], ["bigru"])


@pytest.mark.slow
def test_budget_stops_an_overrunning_model_and_keeps_the_earlier_submission(toy):
    class HangingClassifier(RidgeClassifier):
        def fit(self, rows, labels):
            import time

            time.sleep(3600)

    submission = foldwise.submit("toy", models="nb").submission
    earlier_content = submission.read_bytes()
    with pytest.raises(foldwise.FoldwiseError, match="No model finished within --budget 5s"):
        foldwise.submit("toy", models={"hanging": HangingClassifier()}, budget="5s")
    assert submission.read_bytes() == earlier_content


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_fit_stops_early_when_projected_time_exceeds_limit(toy, monkeypatch):
    monkeypatch.setattr("foldwise.core.time_limit.MEASURED_SECONDS", 0)
    workspace = open_workspace(models="cnn_trigram", settings={"cnn_trigram.epochs": 1_000_000})
    limits = TimeLimits(time.monotonic() + 900, requires_one_model=False, time_ratios={"cnn_trigram": 1e-6})
    outcome = workspace.train_base_models(workspace.build_plan(workspace.options).models, limits)
    assert outcome.unfinished == {"cnn_trigram": OVER_BUDGET_REASON}
    assert outcome.steps[0].folds[0].measured_seconds > 250


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(("min_row_count", "fit_count"), [(50, 1), (400, 3)])
def test_model_without_gain_is_pruned_if_its_first_fold_is_large_enough(toy, monkeypatch, min_row_count, fit_count):
    monkeypatch.setattr("foldwise.workflows.budget.gain_tracker.MIN_PRUNING_ROW_COUNT", min_row_count)
    monkeypatch.setattr(scheduler, "MIN_PRUNING_SECONDS", 0)
    workspace = open_workspace(models={"nb": {}, "constant": DummyClassifier()})
    nb, constant = workspace.build_plan(workspace.options).models
    tracker = GainTracker(workspace)
    limits = TimeLimits(time.monotonic() + 900, should_prune=tracker.should_prune)
    tracker.add_predictions("nb", workspace.train_base_models([nb], limits).finished[0].predictions.out_of_fold)
    outcome = workspace.train_base_models([constant], limits)
    assert outcome.unfinished == ({"constant": PRUNED_REASON} if fit_count == 1 else {})
    assert sum(step.is_done for step in outcome.steps[0].folds) == fit_count


@pytest.mark.parametrize(
    ("model_type", "fit_seconds", "jobs", "remaining_seconds", "expected"),
    [
        ("logreg", 1, None, None, (True, True)),
        ("logreg", 1, 2, None, (True, False)),
        ("logreg", 3, None, None, (True, False)),
        ("logreg", 3, 1, None, (True, True)),
        ("logreg", 1, None, 60, (True, True)),
        ("logreg", 1, None, 10, (False, False)),
        ("bigru", 0.1, 1, None, (False, False)),
    ],
)
def test_only_short_shallow_work_runs_inline(model_type, fit_seconds, jobs, remaining_seconds, expected, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    steps = build_steps(model_type, build_pending_steps(5, 1), build_pending_steps(fit_seconds, 5))
    limits = remaining_seconds and TimeLimits(time.monotonic() + remaining_seconds)
    assert select_inline_work([steps], jobs, limits) == expected


def test_deadline_selects_models_in_order():
    estimates = {"logreg": 10, "nb": 100, "svm": 1}
    schedule = Schedule([build_steps(name, folds=build_pending_steps(estimates[name], 5)) for name in estimates])
    assert [model.name for model in schedule.select_models_within(60, worker_count=1)] == ["logreg", "svm"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_shallow_models_finish_before_an_encoder_starts(toy, tiny_encoder, monkeypatch):
    def record_collection(self, future):
        names.append(self.running[future][0].name)
        collect_result(self, future)

    names, collect_result = [], Scheduler._collect_result
    monkeypatch.setattr(Scheduler, "_collect_result", record_collection)
    monkeypatch.setattr("foldwise.models.transformer.encodings.is_small_batch", lambda rows: True)  # avoids TensorFlow
    foldwise.cv("toy", models={"frozen": {"name": tiny_encoder}, "nb": {}}, folds=2, jobs=1)
    assert re.fullmatch("(nb )+(frozen )+", " ".join(names) + " ")


def test_running_feature_counts_only_its_remaining_time():
    feature = Step(None, is_done=False, estimated_seconds=200, core_count=2, start_time=time.monotonic() - 80)
    steps = build_steps("nb", [feature], build_pending_steps(1, 1))
    assert Schedule([steps]).estimate_remaining_seconds([steps], worker_count=2) == pytest.approx(21, abs=10)


def test_shallow_time_ratio_does_not_apply_to_frozen_encoding():
    slow = build_steps("nb", folds=[Step(None, True, 10, measured_seconds=100)])
    frozen = build_steps("frozen", [Step(None, is_done=False, estimated_seconds=200, core_count=2)])
    assert Schedule([slow, frozen]).estimate_remaining_seconds([frozen], worker_count=2) == 100


@pytest.mark.parametrize(("is_cold", "seconds"), [(True, 0.4), (False, 20)])
def test_fit_time_estimate_excludes_warm_up(is_cold, seconds):
    first = Step(None, True, estimated_seconds=0.1, measured_seconds=5, is_cold=is_cold)
    steps = build_steps("logreg", folds=[first, *build_pending_steps(0.1, 4)])
    assert Schedule([steps]).estimate_remaining_seconds([steps], worker_count=1) == pytest.approx(seconds)


def test_time_ratio_reflects_a_slow_first_fit_but_not_an_interrupted_one():
    step = Step(None, True, estimated_seconds=100, measured_seconds=300, is_cold=True)
    assert compute_time_ratio([step]) > 2.5
    assert compute_time_ratio([replace(step, is_done=False, measured_seconds=1)]) == 1


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(("memory_fraction", "concurrency"), [(0.1, 3), (0.4, 2), (3, 1)])
def test_memory_limits_the_concurrent_fits(toy, monkeypatch, memory_fraction, concurrency):
    def record_dispatch(self):
        dispatch_steps(self)
        running_counts.append(len(self.running))

    running_counts, dispatch_steps = [], Scheduler._dispatch_steps
    monkeypatch.setattr(Workload, "estimate_footprint", lambda *_: Footprint(memory_fraction))
    monkeypatch.setattr(Scheduler, "_dispatch_steps", record_dispatch)
    assert foldwise.cv("toy", models="nb", jobs=3, folds=3).score > 0.9
    assert max(running_counts) == concurrency
