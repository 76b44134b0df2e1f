"""Executes a complete run: loads the data, assigns folds, trains and blends the models, and writes the submission."""

import logging
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.options import Options, format_duration
from foldwise.core.time_limit import call_with_time_limit
from foldwise.data.checks import check_data
from foldwise.data.competition import Competition
from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import estimate_wall_seconds
from foldwise.selection.plan import Plan
from foldwise.store.history import find_run
from foldwise.store.manifest import Diagnostics
from foldwise.store.runs import Run
from foldwise.training.limits import TimeLimits
from foldwise.training.processes import keep_processes_alive
from foldwise.workflows.budget.planner import Planner
from foldwise.workflows.steps.outputs import publish_submission, resolve_submission_file
from foldwise.workflows.steps.pseudo_labels import require_classification
from foldwise.workflows.steps.replay import build_replay_options, build_replay_plan
from foldwise.workflows.steps.save_run import estimate_save_seconds, save_run
from foldwise.workflows.steps.trained_models import TrainedModel
from foldwise.workflows.steps.workspace import TrainingOutcome, Workspace

log = logging.getLogger("foldwise")
LONG_PRESET_SECONDS = 20 * 60
MAX_SAVE_FRACTION = 0.6  # the maximum fraction of a time budget that is reserved for `save_run`
WRITING_FRACTION = 0.35  # the fraction of `estimate_save_seconds` for writing the run after blend selection


def run_competition(competition: Competition, options: Options, submit: bool, started: float | None = None) -> Run:
    """Train, blend and save a run, and publish its submission if `submit` is set.

    `started` is the `time.monotonic()` value at which the budget began, by default now. A kernel uses `options.models`
    exactly as fixed at build time, and writes a constant submission if no model finishes.
    """
    started = started or time.monotonic()
    if submit:
        resolve_submission_file(competition, options)
    replayed = find_run(competition, options.runs, options.replay) if options.replay else None
    options = build_replay_options(options, replayed) if replayed else options
    workspace = Workspace.open(
        competition, options, submit, replayed.manifest.data.validation_plan if replayed else None
    )
    plan = Plan() if options.uses_planner else _build_fixed_plan(workspace, replayed)
    diagnostics = plan.diagnostics
    _record_reduced_fit_counts(plan, workspace.folds.fold_count)
    diagnostics.findings = check_data(workspace.dataset)
    _validate_pseudo_and_extra_options(workspace, diagnostics)
    _log_run_summary(workspace, diagnostics)
    with workspace.store.lock_shared():
        outcome = _train_plan(workspace.with_extra_rows(), plan, started)
        diagnostics.failed |= outcome.failed
        diagnostics.left_out |= outcome.unfinished
        if outcome.reused:
            diagnostics.notes.append(
                f"Only the test rows have changed, so the stored {', '.join(outcome.reused)} predicted them. "
                "--refit trains again, with the new rows' words in the vocabulary."
            )
        if not outcome.finished and not options.in_kernel:
            raise _build_no_model_error(diagnostics, options)
        models = outcome.finished or _train_constant_model(workspace, diagnostics)
        for coverage in dict.fromkeys(str(file) for model in models for file in model.record.coverage):
            log.info("%s", coverage)
        time_limit = _compute_blend_time_limit(workspace, len(models), started)
        run: Run = call_with_time_limit(
            time_limit, partial(save_run, workspace, models, diagnostics, started, is_planned=True)
        )
        return publish_submission(run, options) if submit else run


def _train_plan(workspace: Workspace, plan: Plan, start_time: float) -> TrainingOutcome:
    """Train the models of `plan`, or the models that the planner selects if `options.uses_planner` is true."""
    options, time_ratios = workspace.options, {}
    if options.is_preset:
        _suggest_budget(workspace, plan)
    has_several_stages = options.uses_planner or any(spec.model.is_stacker for spec in plan.models)
    with keep_processes_alive() if has_several_stages else nullcontext():
        if options.uses_planner:
            planner = Planner(workspace, plan.diagnostics, start_time)
            plan, time_ratios = planner.run_rounds(), planner.get_time_ratios()
        return workspace.train_models(plan.models, _compute_time_limits(workspace, plan, start_time, time_ratios))


def _suggest_budget(workspace: Workspace, plan: Plan) -> None:
    """Log a hint if the estimated time of the fits that are not stored exceeds LONG_PRESET_SECONDS."""
    options = workspace.options
    estimator = CostEstimator(workspace.workload, options.jobs or workspace.workload.hardware.core_count)
    if options.scheduler or estimate_wall_seconds(map(estimator.estimate_cost, plan.models)) <= LONG_PRESET_SECONDS:
        return
    base_specs = [spec for spec in plan.models if not spec.model.is_stacker]
    seconds = estimate_wall_seconds(map(estimator.estimate_cost, base_specs, workspace.count_stored_fits(base_specs)))
    if seconds > LONG_PRESET_SECONDS:
        log.info(
            "This preset is estimated at %s on this machine. To select models for a shorter time, add --budget 15m.",
            format_duration(seconds),
        )


def _build_fixed_plan(workspace: Workspace, replayed: Run | None) -> Plan:
    options = workspace.options
    if replayed:
        return build_replay_plan(workspace, replayed)
    kernel_models = dict(options.models) if options.in_kernel and isinstance(options.models, Mapping) else None
    return workspace.build_plan(options, kernel_models)


def _validate_pseudo_and_extra_options(workspace: Workspace, diagnostics: Diagnostics) -> None:
    competition, options, dataset = workspace.competition, workspace.options, workspace.dataset
    if options.pseudo and not dataset.test_row_count:
        raise UsageError(f"--pseudo trains on test rows, and {competition.name} has none.")
    if options.pseudo:
        require_classification(dataset.task)
    if options.extra_paths and not competition.rules.pretrained:
        if not options.allow_external:
            raise UsageError(
                f"The rules of {competition.name} forbid external data. Remove --extra, or see --allow-external."
            )
        diagnostics.outside_rules = True
        diagnostics.notes.append(f"This result is outside the rules of {competition.name}: it uses --extra.")


def _log_run_summary(workspace: Workspace, diagnostics: Diagnostics) -> None:
    dataset = workspace.dataset
    log.info(
        f"{workspace.competition.name}: {dataset.train_row_count:,} training and {dataset.test_row_count:,} test rows, "
        f"{dataset.task.name}, {workspace.folds.fold_count} folds."
    )
    left_out = [f"Leaving out {name}: {reason}." for name, reason in diagnostics.left_out.items()]
    for line in (*diagnostics.findings, *diagnostics.notes, *left_out):
        log.info("%s", line)


def _record_reduced_fit_counts(plan: Plan, fold_count: int) -> None:
    fit_counts = {spec.name: count for spec in plan.models if (count := spec.model.max_fits or fold_count) < fold_count}
    if fit_counts:
        listing = ", ".join(f"{name} has {count}" for name, count in fit_counts.items())
        plan.diagnostics.notes.append(
            f"To save time, some fits hold out several of the {fold_count} folds: {listing}. "
            f"For a fit per fold, give --set {next(iter(fit_counts))}.max_fits={fold_count}."
        )


def _compute_time_limits(
    workspace: Workspace, plan: Plan, start_time: float, time_ratios: dict[str, float]
) -> TimeLimits | None:
    """Return a deadline that leaves time to save the run within the budget."""
    budget = workspace.options.budget_seconds
    if budget is None:
        return None
    reserve = estimate_save_seconds(workspace, len(plan.models) * workspace.options.round_count)
    return TimeLimits(
        start_time + budget - min(reserve, MAX_SAVE_FRACTION * budget),
        time_ratios=time_ratios,
        continue_on_error=workspace.options.uses_planner,
    )


def _compute_blend_time_limit(workspace: Workspace, model_count: int, start_time: float) -> float | None:
    """Return the seconds after which blend methods are no longer compared, so that the run is written in time."""
    if (budget := workspace.options.budget_seconds) is None:
        return None
    return start_time + budget - WRITING_FRACTION * estimate_save_seconds(workspace, model_count) - time.monotonic()


def _build_no_model_error(diagnostics: Diagnostics, options: Options) -> FoldwiseError:
    if diagnostics.failed:
        return FoldwiseError(
            "No model finished. " + " ".join(f"{name}: {reason}." for name, reason in diagnostics.failed.items())
        )
    return FoldwiseError(
        f"No model finished within --budget {options.budget}, so nothing was written and any earlier submission "
        "is kept. Finished folds are kept: run again, or give more time."
    )


def _train_constant_model(workspace: Workspace, diagnostics: Diagnostics) -> list[TrainedModel]:
    diagnostics.notes.append("No model finished, so every text gets the same prediction.")
    options = replace(workspace.options, models="prior", preset=None, replay=None, settings={})
    return workspace.train_models(workspace.build_plan(options, {"prior": {}}).models).finished
