import shutil
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import toys
from sklearn.linear_model import RidgeClassifier

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.estimation.estimator import CostEstimator
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.spec import ModelSpec
from foldwise.pretrained.backbones import E5_BASE, E5_SMALL, MINILM, POTION
from foldwise.selection.candidates import Candidate
from foldwise.selection.gain import ExpectedGain
from foldwise.store.manifest import Diagnostics
from foldwise.training import scheduler
from foldwise.training.limits import OVER_BUDGET_REASON, PRUNED_REASON
from foldwise.training.schedule import ModelSteps
from foldwise.workflows.budget import candidate_pool, downloads
from foldwise.workflows.budget.gain_tracker import GainTracker
from foldwise.workflows.budget.planner import Planner, select_round_candidates
from foldwise.workflows.budget.time_budget import PSEUDO_SAFETY_FACTOR, SAFETY_FACTOR
from foldwise.workflows.steps.workspace import TrainingOutcome, Workspace

pytestmark = pytest.mark.usefixtures("no_workers", "toy")


@pytest.fixture(autouse=True)
def _download_in_process(monkeypatch):
    monkeypatch.setattr(downloads, "WorkerProcess", lambda _, original=downloads.WorkerProcess: original(None))


def build_competition(preset, **declared):
    return replace(find_competition("toy"), presets={"mine": preset}, **declared)


def build_planner(competition=None, **options):
    workspace = Workspace.open(competition or find_competition("toy"), Options(**{"budget": "1h"} | options))
    return Planner(workspace, Diagnostics(), time.monotonic())


def patch_estimate(monkeypatch, model_type, estimate_seconds):
    monkeypatch.setattr(type(CATALOGUE[model_type]), "estimate_seconds", estimate_seconds)


@pytest.mark.slow
def test_planner_reports_its_stop_reason_and_its_plan_replays():
    run = foldwise.submit("toy", preset="fast", budget="1h", folds=2, jobs=2)
    diagnostics = run.manifest.remarks
    assert [step.model for step in diagnostics.plan] == list(run.manifest.models)
    assert list(run.manifest.models)[:3] == ["logreg", "nbsvm", "logreg2"]
    assert "further models did not improve the blend" in diagnostics.notes[0]

    submission = run.submission.read_bytes()
    replayed = foldwise.submit("toy", replay=run.id)
    assert replayed.submission.read_bytes() == submission
    assert [model.fits for model in replayed.manifest.models.values()] == [
        model.fits for model in run.manifest.models.values()
    ]


@pytest.mark.slow
def test_planner_without_weights_trains_other_models_and_seeds(monkeypatch):
    monkeypatch.setattr(candidate_pool, "MAX_SEED_COUNT", 2)
    monkeypatch.setattr("foldwise.selection.portfolios.text.get_vector_network_name", lambda data: "cnn_trigram")
    toys.make_frame().assign(label=np.random.default_rng(0).integers(2, size=300)).to_csv(
        "files/train.csv", index=False
    )
    options = {"budget": "1h", "folds": 2, "settings": {"cnn_trigram.epochs": 1}}
    run = foldwise.cv("toy", jobs=1, **options)
    assert "could not get the weights" in run.manifest.remarks.notes[0]
    assert "did not improve the blend" in run.manifest.remarks.notes[1]
    assert len(run.manifest.models["cnn_trigram"].fits) > 2
    assert abs(run.manifest.results.by_model["logreg"].score - run.score) < 0.1
    assert foldwise.cv("toy", replay=run.id).score == run.score

    toys.make_frame(row_count=81, seed=1)[["id", "text"]].to_csv("files/test.csv", index=False)
    toys.make_frame(row_count=81, seed=1)[["id", "label"]].to_csv("files/sample_submission.csv", index=False)
    stored = build_planner(**options).pool.find_stored_candidates()
    assert sorted(2 * candidate.model_spec.seed_count for candidate in stored) == sorted(
        len(model.fits) for model in run.manifest.models.values() if not model.stacks_on
    )


def test_model_type_is_skipped_after_two_results_without_gain_unless_clearly_better():
    tracker, prior = GainTracker(None), ExpectedGain(0.5, "encoder")
    tracker.record_result(prior, has_gain=False)
    assert 0 < tracker.correct_gain(prior).value < 0.5
    tracker.record_result(prior, has_gain=False)
    assert tracker.correct_gain(prior).value == 0
    assert tracker.correct_gain(prior._replace(value=0.9)).value == 0.9


def test_frozen_encoder_runs_alone_and_after_the_shallow_models():
    frozen, network, nb = (
        Candidate(ModelSpec(name, name, CATALOGUE[name], name), ExpectedGain(0.5, name), name)
        for name in ("frozen", "bigru", "nb")
    )
    assert select_round_candidates([frozen, network, nb]) == [nb]
    assert select_round_candidates([frozen, network]) == [frozen]
    assert select_round_candidates([network, frozen, nb]) == [network, nb]


def test_replay_rejects_models_option():
    with pytest.raises(foldwise.UsageError, match="--replay"):
        foldwise.cv("toy", replay="latest", models="nb")


def test_replay_ignores_the_adapter_settings():
    competition = build_competition(["logreg", "ridge"], settings={"logreg.C": 1}, models={"ridge": RidgeClassifier()})
    run = foldwise.cv(competition, preset="mine", settings={"logreg.C": 50}, seed=7, folds=2)
    assert foldwise.cv(competition, replay=run.id).id == run.id


def test_invalid_setting_fails_before_any_training():
    with pytest.raises(foldwise.UsageError, match="needs vectors"):
        foldwise.cv("toy", budget="1h", settings={"bigru.embedding": "frozen"})
    assert not toys.list_fits()


def test_planner_trains_remaining_model_despite_failures_and_slow_stacker():
    invalid = RidgeClassifier(alpha=-1)
    models = {"first": {}, "second": {}, "nb": {}, "booster": {"trees": 10**8}, "cnn": {"embedding": "frozen"}}
    competition = build_competition(models, models={"first": invalid, "second": invalid})
    run = foldwise.submit(competition, preset="mine", budget="1h", folds=2)
    assert list(run.manifest.models) == ["nb"]
    assert set(run.failed) == {"first", "second", "cnn"}
    assert run.manifest.remarks.left_out == {"booster": OVER_BUDGET_REASON}


def test_stacker_without_time_reserve_trains_in_unused_time(monkeypatch):
    patch_estimate(monkeypatch, "booster", lambda self, size: 600)
    run = foldwise.cv(build_competition(["nb", "booster"]), preset="mine", budget="1h", folds=2, jobs=1)
    assert list(run.manifest.models) == ["nb", "booster"]


def test_first_round_trains_the_fast_preset():
    fast = {"logreg": {}, "nb": {}, "third=logreg": {"word_ngrams": (1, 3)}}
    planner = build_planner(replace(find_competition("toy"), presets={"fast": fast}))
    candidates = planner._trim_initial_round(planner.pool.list_initial_candidates())
    assert [candidate.model_spec.name for candidate in candidates] == ["logreg", "nb", "third"]


def test_first_round_adds_no_model_to_a_fast_preset_with_one_base_model():
    competition = replace(find_competition("toy"), presets={"fast": ["logreg", "booster"]})
    candidates = build_planner(competition).pool.list_initial_candidates()
    assert [candidate.model_spec.name for candidate in candidates] == ["logreg"]


@pytest.mark.parametrize(
    ("fast", "fit_seconds", "has_reserve"),
    [(["logreg", "booster"], 500, True), (["logreg"], 500, False), (["logreg", "booster"], 1000, False)],
)
def test_slow_stacker_has_a_reserve_only_if_it_is_in_the_fast_preset(monkeypatch, fast, fit_seconds, has_reserve):
    patch_estimate(monkeypatch, "booster", lambda self, size: fit_seconds)
    planner = build_planner(replace(find_competition("toy"), presets={"fast": fast}), jobs=1)
    assert (planner.budget.estimate_reserve([]) > 5 * 500) == has_reserve


def test_static_embeddings_are_downloaded_first_and_then_form_the_second_round(monkeypatch):
    downloaded = []
    patch_downloads(monkeypatch, lambda download, names, timeout: downloaded.extend(names) or {})
    pool = build_planner().pool
    pool.download_next_encoder({E5_BASE, POTION}, timeout=60)
    assert downloaded == [POTION]
    assert [candidate.model_spec.name for candidate in pool.list_static_candidates([])] == ["static"]


@pytest.mark.slow
@pytest.mark.parametrize(("fit_seconds", "trains_full_size"), [(1e6, False), (1600, True)])
def test_first_model_is_reduced_if_estimate_with_safety_factor_exceeds_budget(
    monkeypatch, fit_seconds, trains_full_size
):
    """The full size is trained next if its estimate without SAFETY_FACTOR is within the budget."""
    monkeypatch.setattr(CostEstimator, "record_time_ratio", lambda *_: None)  # ignore this machine's speed
    patch_estimate(monkeypatch, "logreg", lambda self, size: 0.01 if self.max_rows else fit_seconds)
    run = foldwise.submit(build_competition(["logreg"]), preset="mine", budget="10000s", jobs=1)
    first, *later = (model.settings for model in run.manifest.models.values())
    assert (first["features"], first["max_rows"]) == ("words", 300)
    assert {settings["max_rows"] for settings in later} == ({None} if trains_full_size else set())
    assert run.score > 0.9


@pytest.mark.slow
def test_first_model_is_reduced_if_its_first_fit_is_too_slow(monkeypatch):
    def compute_time_ratio(self, default):
        return 1e9 if any(step.is_done for step in self.folds) and not self.model_spec.model.max_rows else default

    monkeypatch.setattr(ModelSteps, "compute_fit_time_ratio", compute_time_ratio)
    run = foldwise.submit(build_competition(["logreg"]), preset="mine", budget="1h", jobs=1)
    assert [model.settings["max_rows"] for model in run.manifest.models.values()] == [300]
    assert run.manifest.remarks.left_out["logreg"] == OVER_BUDGET_REASON


def test_extra_epochs_become_candidates_only_after_default_size():
    pool = build_planner().pool
    default = next(candidate for candidate in pool.list_untried([]) if candidate.model_spec.name == "bigru")
    assert not any(candidate.has_extra_epochs for candidate in pool.list_untried([]))
    assert {size.family for size in pool.list_untried([default]) if size.has_extra_epochs} == {default.family}


@pytest.mark.slow
def test_stored_fits_have_no_cost():
    run = foldwise.cv("toy", models="svm")
    planner = build_planner()
    for key in run.manifest.models["svm"].fits[3:]:
        shutil.rmtree(planner.workspace.store.get_fit_directory(key))
    assert planner.pool.find_stored_candidates() == []
    (svm,) = (candidate for candidate in planner.pool.candidates if candidate.model_spec.name == "svm")
    assert len(planner._estimate_cost(svm).fit_seconds) == 2


@pytest.mark.parametrize("is_finished", [True, False])
def test_extra_seeds_use_default_size_if_extra_epochs_have_no_gain(is_finished):
    planner = build_planner()
    default = next(candidate for candidate in planner.pool.list_untried([]) if candidate.model_spec.name == "bigru")
    longer = next(candidate for candidate in planner.pool.list_untried([default]) if candidate.has_extra_epochs)
    default, longer = planner.pool.take_candidate(default), planner.pool.take_candidate(longer)
    planner._add_to_blend(default, has_gain=True, was_stored=False)
    if is_finished:
        planner._add_to_blend(longer, has_gain=False, was_stored=False)
    else:
        planner._drop_candidate(longer, TrainingOutcome(unfinished={longer.model_spec.name: PRUNED_REASON}))
    (seed,) = (candidate for candidate in planner.pool.list_untried(planner.blend) if candidate.is_extra_seed)
    assert (seed.model_spec.name, seed.has_improved_blend) == ("bigru", True)
    assert len(planner._estimate_cost(seed).fit_seconds) == 5
    assert planner.gain_tracker.correct_gain(default.gain) == default.gain


def test_stored_models_without_gain_do_not_discount_their_type():
    planner = build_planner()
    for stored in [candidate for candidate in planner.pool.candidates if candidate.gain.model_type == "logreg"]:
        planner._add_to_blend(stored, has_gain=False, was_stored=True)
    assert planner.gain_tracker.correct_gain(stored.gain) == stored.gain


def test_larger_blend_reserves_more_time_for_the_booster(monkeypatch):
    patch_estimate(monkeypatch, "booster", lambda self, size: size.base_model_count)
    monkeypatch.setattr("foldwise.workflows.budget.time_budget.estimate_save_seconds", lambda *_: 0)
    planner = build_planner(jobs=1)
    small, large = (planner.budget.estimate_reserve([None] * model_count) for model_count in (2, 20))
    assert large - small == pytest.approx(SAFETY_FACTOR * 5 * 18)


@pytest.mark.parametrize(("max_rows", "row_count"), [(None, 240 + 80), (100, 100)])
def test_pseudo_label_round_is_reserved_for_its_training_rows(monkeypatch, max_rows, row_count):
    patch_estimate(monkeypatch, "logreg", lambda self, size: self._count_training_rows(size))
    planner = build_planner(pseudo=True, jobs=1, settings={"logreg.max_rows": max_rows})
    spec = planner.pool.list_initial_candidates()[0].model_spec
    extra_seconds = planner.budget.estimate_reserve([spec]) - planner.budget.estimate_reserve([])
    assert extra_seconds == pytest.approx(PSEUDO_SAFETY_FACTOR * 5 * row_count, abs=2)


def patch_downloads(monkeypatch, fake_download):
    monkeypatch.setattr(downloads, "download_uncached_checkpoints", fake_download)
    for module in (downloads, candidate_pool):
        parameter_counts = {POTION: 0.5, MINILM: 1, E5_SMALL: 2, E5_BASE: 5, "some/deberta": 8}
        monkeypatch.setattr(module, "estimate_parameter_count", parameter_counts.get)


def test_download_that_would_time_out_is_not_started(monkeypatch):
    downloaded = []
    patch_downloads(monkeypatch, lambda download, names, timeout: downloaded.extend(names) or {})
    monkeypatch.setattr(downloads, "time", SimpleNamespace(monotonic=lambda: 60 * len(downloaded)))
    planner = build_planner(budget="10m")
    for name in (E5_BASE, E5_BASE, E5_SMALL):
        planner.pool.download_next_encoder({name}, timeout=180)
    assert downloaded == [MINILM, E5_SMALL]
    assert planner.diagnostics.notes == [f"The planner could not get the weights of {E5_BASE}."]


def test_download_error_is_noted_and_removes_the_encoder(monkeypatch):
    def reject_all_downloads(download, names, timeout):
        return {name: foldwise.UsageError(f"{name} needs: pip install it") for name in names}

    patch_downloads(monkeypatch, reject_all_downloads)
    planner = build_planner(settings={"encoder.name": "some/deberta"})
    planner.pool.cached_encoders.add(MINILM)
    planner.pool.download_next_encoder({"some/deberta"}, timeout=60)
    assert planner.diagnostics.notes == ["some/deberta needs: pip install it"]
    assert not any(candidate.model_spec.name == "encoder" for candidate in planner.pool.candidates)


def test_full_size_remains_candidate_after_subsampled_preset_model():
    presets = {"fast": {"logreg": {"max_rows": 50}}, "standard": {"logreg": {}}}
    pool = build_planner(replace(find_competition("toy"), presets=presets)).pool
    sample = pool.take_candidate(pool.list_initial_candidates()[0])
    assert sample.model_spec.model.max_rows == 50
    assert "logreg" in [candidate.title for candidate in pool.list_untried([sample])]


@pytest.mark.slow
def test_invalid_vector_file_fails_only_the_model_that_reads_it():
    Path("truncated.txt").write_text("red 1 0\ngreen 0")
    competition = build_competition({"nb": {}, "svm": {}, "bigru": {}, "tree": {}})
    run = foldwise.cv(competition, preset="mine", budget="1h", folds=2, vectors="truncated.txt")
    assert all(name.startswith("bigru") for name in run.failed)
    assert "not a valid word-vector file" in run.failed["bigru"]
    assert "tree" in run.manifest.models


def test_blend_is_written_if_the_workers_are_lost_before_the_stacker(monkeypatch):
    def raise_connection_error(*arguments):
        raise foldwise.UsageError("No Dask scheduler answers.")

    def disconnect_workers(self):
        monkeypatch.setattr(scheduler, "open_workers", raise_connection_error)
        return {}

    monkeypatch.setattr(Planner, "get_time_ratios", disconnect_workers)
    run = foldwise.submit(build_competition(["nb", "booster"]), preset="mine", budget="1h", folds=2)
    assert (list(run.manifest.models), run.failed) == (["nb"], {"booster": "No Dask scheduler answers"})
    assert len(toys.read_csv(run.submission)) == 80


@pytest.mark.parametrize(
    ("fit_seconds", "reason"), [(1, "that still fit did not improve"), (1e6, "no further model fits")]
)
def test_stop_reason_distinguishes_no_gain_from_no_time(monkeypatch, fit_seconds, reason):
    patch_estimate(monkeypatch, "logreg", lambda self, size: fit_seconds)
    planner = build_planner(build_competition({"logreg": {}, "forest": {"trees": 10**9}}), preset="mine")
    planner.gain_tracker.no_gain_counts["logreg"] = 3
    assert reason in planner._train_further_rounds()
