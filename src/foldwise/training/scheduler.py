"""Dispatches a schedule's steps to workers until all are done or the deadline passes."""

import logging
import math
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from dataclasses import replace
from typing import cast

import joblib

from foldwise.core.errors import FoldwiseError, UsageError, is_disk_full
from foldwise.core.options import Options, format_duration
from foldwise.core.time_limit import TimeLimitError, call_with_time_limit
from foldwise.data.dataset import Dataset
from foldwise.features.base import Feature
from foldwise.store.store import Store
from foldwise.training.inline import select_inline_work
from foldwise.training.jobs import CrossValidation, FoldJob, build_feature
from foldwise.training.limits import OVER_BUDGET_REASON, PRUNED_REASON, TimeLimits
from foldwise.training.processes import ReusableProcess
from foldwise.training.schedule import ModelSteps, Schedule, Step
from foldwise.training.threads import allocate_cores
from foldwise.training.workers import WORKER_CRASH_ERRORS, LocalWorkers, Workers, build_feature_environment

log = logging.getLogger("foldwise")
DEADLINE_FRACTION = 0.96  # the fraction of the remaining time that fits may use, as a margin before the deadline
MIN_PRUNING_SECONDS = 20  # a model whose estimated remaining time is at most this value is never pruned


def run_schedule(
    schedule: Schedule,
    dataset: Dataset,
    validation: CrossValidation,
    store: Store,
    options: Options,
    limits: TimeLimits | None = None,
) -> None:
    """Build the features and train the fits that the store lacks."""
    models = schedule.pending_models
    if not models:
        return
    inline = select_inline_work(models, options.jobs, limits)
    # The planner's estimates assume the default worker count, and --jobs or a cluster determines it otherwise.
    fold_count, has_fixed_workers = validation.folds.fold_count, limits or options.jobs or options.scheduler
    fit_count = None if has_fixed_workers else allocate_cores(models, fold_count, joblib.cpu_count())
    workers = open_workers(store, validation, options, inline.fits, fit_count)
    builder = ReusableProcess(None if inline.features else build_feature_environment())
    with closing(workers), closing(builder):
        workers.start_processes(sum(len(model.folds) for model in models if not model.is_deep))
        continue_on_error = options.in_kernel or bool(limits and limits.continue_on_error)
        Scheduler(schedule, dataset, store, workers, builder, limits, continue_on_error).run_steps()


def open_workers(
    store: Store, validation: CrossValidation, options: Options, inline: bool = False, fit_count: int | None = None
) -> Workers:
    if options.scheduler:
        from foldwise.training.cluster import DaskWorkers

        return DaskWorkers(store, validation, options.scheduler)
    return LocalWorkers(store, validation, options.jobs, inline, fit_count or validation.folds.fold_count)


class Scheduler:
    def __init__(
        self,
        schedule: Schedule,
        dataset: Dataset,
        store: Store,
        workers: Workers,
        builder: ReusableProcess,
        limits: TimeLimits | None,
        continue_on_error: bool,
    ) -> None:
        """`builder` builds the features. With `continue_on_error`, a usage error fails only its own model."""
        self.schedule, self.dataset, self.store = schedule, dataset, store
        self.workers, self.builder = workers, builder
        self.continue_on_error = continue_on_error
        self.deadline = limits.deadline if limits else None
        self.requires_one_model = limits.requires_one_model if limits else True
        self.should_prune = limits.should_prune if limits else None
        self.running: dict[Future[None], tuple[ModelSteps, Step]] = {}
        self.fit_count = sum(step in model.folds for model in schedule.models for step in model.pending)
        self.finished_count = 0

    def run_steps(self) -> None:
        estimate = format_duration(self._estimate_remaining_seconds())
        log.info("%d fits to make, %d at a time: about %s.", self.fit_count, self.workers.worker_count, estimate)
        while self.deadline is None or time.monotonic() < self.deadline:
            self._dispatch_steps()
            if not self.running or not (
                self._select_models() or any(map(self._should_await_model, self._running_models))
            ):
                break
            timeout = 1.0 if self.deadline is None else min(1.0, self.deadline - time.monotonic())
            done = wait(self.running, timeout=max(timeout, 0), return_when=FIRST_COMPLETED).done
            for future in done:
                self._collect_result(future)
            if not done:
                self.workers.check_alive()
                self._log_progress(logging.DEBUG, ", ".join(sorted(model.name for model in self._running_models)))
        for model, step in self.running.values():
            if not model.drop_reason:  # the deadline interrupted `step`, so `measured_seconds` is a lower bound
                step.measured_seconds = time.monotonic() - (step.start_time or 0)

    @property
    def _running_models(self) -> set[ModelSteps]:
        return {model for model, _ in self.running.values()}

    def _select_models(self) -> list[ModelSteps]:
        """Return the models to work on, in order.

        Without a deadline, shallow models come first, so that an interrupted run has their results. The others follow
        with the longest fits first, so that short fits fill the idle workers at the end.
        """
        if self.deadline is not None:
            seconds = self.deadline - time.monotonic()
            return self.schedule.select_models_within(seconds, self.workers.worker_count, self.requires_one_model)
        return sorted(
            self.schedule.pending_models,
            key=lambda model: (
                model.model_spec.model.category != "shallow",
                -max(step.estimated_seconds for step in model.folds),
            ),
        )

    def _should_await_model(self, model: ModelSteps) -> bool:
        """Return whether to wait for a running model that is no longer selected.

        With `requires_one_model`, every finished fit is stored for the next run to reuse. A running feature enforces
        its own `time_limit`.
        """
        is_building = any(step.start_time for step in model.features)
        is_fully_started = all(step.start_time for step in model.pending)
        return not model.drop_reason and (self.requires_one_model or is_building or is_fully_started)

    def _estimate_remaining_seconds(self) -> float:
        return self.schedule.estimate_remaining_seconds(self._select_models(), self.workers.worker_count)

    def _are_all_workers_busy(self) -> bool:
        return self.workers.is_local and len(self.running) >= self.workers.worker_count

    def _dispatch_steps(self) -> None:
        models = self._select_models()
        if all(isinstance(step.work, FoldJob) for _, step in self.running.values()):
            self._start_next_feature(models)
        for model in (model for model in models if all(step.is_done for step in model.features)):
            for step in self._list_unstarted_fits(model):
                if self._must_defer_fit(step):
                    return
                start_time = time.monotonic()
                if not (self._has_enough_memory(model) and (future := self._submit_fit(model, step))):
                    break
                step.is_cold = sum(fit.is_cold for fit in model.folds) < self.workers.worker_count
                step.start_time, self.running[future] = start_time, (model, step)

    def _list_unstarted_fits(self, model: ModelSteps) -> list[Step]:
        """Return the unstarted fits of `model`, longest first.

        Under a `deadline`, the fold order is kept, because the first fits all get the same `time_limit`.
        """
        steps = [step for step in model.pending if step.start_time is None]
        return steps if self.deadline is not None else sorted(steps, key=lambda step: -step.estimated_seconds)

    def _start_next_feature(self, models: list[ModelSteps]) -> None:
        """Start the first unbuilt feature of `models`, if a worker is idle.

        A frozen encoder's feature uses every core, so that feature waits until all fits of the preceding shallow models
        have started.
        """
        unbuilt = [(model, step) for model in models for step in model.features if not step.is_done]
        if not unbuilt:
            self.builder.close()  # frees the builder process's memory for the fits
            return
        model, step = unbuilt[0]
        must_wait = model.model_spec.model.category == "frozen" and any(
            other.model_spec.model.category == "shallow" and self._list_unstarted_fits(other)
            for other in models[: models.index(model)]
        )
        if not (must_wait or self._are_all_workers_busy()):
            step.start_time, step.is_cold = time.monotonic(), not self.builder.is_started
            self.running[self._submit_feature(step)] = model, step

    def _must_defer_fit(self, step: Step) -> bool:
        """Return whether `step` must wait for running steps.

        A fit that is retried after a worker crash runs alone, because the likely cause is lack of memory.
        """
        is_retry = step.crash_count or any(running.crash_count for _, running in self.running.values())
        return self._are_all_workers_busy() or bool(is_retry and self.running)

    def _has_enough_memory(self, model: ModelSteps) -> bool:
        used = sum(other.footprint.memory_fraction for other, step in self.running.values() if step in other.folds)
        return not used or used + model.footprint.memory_fraction <= 1

    def _submit_fit(self, model: ModelSteps, step: Step) -> Future[None] | None:
        """Submit the fit `step`, or return None if no worker is idle.

        Under a `deadline`, each fit gets a `time_limit` until one fit of `model` has been timed.
        """
        job = cast(FoldJob, step.work)
        if self.deadline is not None and all(fit.measured_seconds is None for fit in model.folds):
            seconds = self.deadline - time.monotonic()
            if not self.requires_one_model:  # with `requires_one_model`, a single fit may use all remaining time
                concurrency = model.footprint.get_concurrency(self.workers.worker_count)
                seconds *= DEADLINE_FRACTION / math.ceil(len(model.pending) / concurrency)
            job = replace(job, time_limit=step.training_fraction * seconds)
        step.time_limit = job.time_limit
        return self.workers.try_submit(job)

    def _submit_feature(self, step: Step) -> Future[None]:
        feature = cast(Feature, step.work)
        step.time_limit = None if self.deadline is None else self.deadline - time.monotonic()
        records = self.dataset.records.select(feature.get_field_names())  # serializing the other fields takes time
        arguments = (self.store, feature, self.schedule.keys, records)
        return self.builder.submit(call_with_time_limit, step.time_limit, build_feature, *arguments)

    def _collect_result(self, future: Future[None]) -> None:
        model, step = self.running.pop(future)
        error, seconds = future.exception(), time.monotonic() - (step.start_time or 0)
        step.start_time = None
        if error is None:
            step.is_done, step.measured_seconds = True, seconds
            if isinstance(step.work, FoldJob):
                self.finished_count += 1
                fit_name = "on all rows" if step.work.on_all_rows else f"fold {step.work.fold + 1}"
                self._log_progress(logging.INFO, f"{model.name} {fit_name} took {format_duration(seconds)}")
                self._prune_if_no_gain(model, step.work)
        elif isinstance(error, TimeLimitError):
            step.measured_seconds = ((step.time_limit or 0) + error.excess_seconds) / step.training_fraction
            model.drop_reason = OVER_BUDGET_REASON
        elif not self.continue_on_error and (isinstance(error, UsageError) or is_disk_full(error)):
            raise error
        elif isinstance(error, WORKER_CRASH_ERRORS) and not step.crash_count:
            step.crash_count += 1
            log.warning("A worker crashed while training %s. Retrying once.", model.name)
        else:
            model.failure = _format_error(error)
            log.error("%s failed: %s", model.name, model.failure)

    def _prune_if_no_gain(self, model: ModelSteps, job: FoldJob) -> None:
        is_first_fit = sum(step.is_done and step.measured_seconds is not None for step in model.folds) == 1
        is_slow = self.schedule.estimate_remaining_seconds([model], self.workers.worker_count) > MIN_PRUNING_SECONDS
        if self.should_prune and is_first_fit and is_slow and self.should_prune(job):
            model.drop_reason = PRUNED_REASON

    def _log_progress(self, level: int, event: str) -> None:
        seconds = self._estimate_remaining_seconds()
        progress = {"finished": self.finished_count, "total": self.fit_count, "seconds_left": seconds}
        message = f"[{self.finished_count}/{self.fit_count}] {event}; about {format_duration(seconds)} left"
        log.log(level, "%s", message, extra=progress)


def _format_error(error: BaseException) -> str:
    if isinstance(error, WORKER_CRASH_ERRORS):
        return "its worker crashed twice, most likely from lack of memory; lower --jobs or set its max_rows"
    return str(error).rstrip(".") if isinstance(error, FoldwiseError) else f"{type(error).__name__}: {str(error)[:500]}"
