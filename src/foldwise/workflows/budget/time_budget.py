"""Computes the time left for base models, after a reserve for the pseudo-label round, the stackers and saving."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import Cost, estimate_wall_seconds
from foldwise.models.spec import ModelSpec
from foldwise.workflows.budget.candidate_pool import CandidatePool
from foldwise.workflows.steps.pseudo_labels import build_pseudo_label_spec
from foldwise.workflows.steps.save_run import estimate_save_seconds
from foldwise.workflows.steps.workspace import MAX_STACKING_FRACTION, Workspace

STARTUP_SECONDS = 2  # the time to start a round's worker processes
SAFETY_FACTOR = 1.3
PSEUDO_SAFETY_FACTOR = 1.15  # below SAFETY_FACTOR, since the first round has been timed
MAX_DOWNLOAD_FRACTION = 0.4
MAX_INITIAL_RESERVE_FRACTION = 0.2  # the maximum fraction of the budget that is reserved while `blend` is empty
MAX_OVERESTIMATE_FACTOR = 2  # a stacker is attempted if it fits once its estimate is divided by this factor
MODELS_PER_ROUND = 3  # the expected model count of the next round, for `estimate_reserve`


class TimeBudget:
    """A run's time budget. Each `blend` parameter lists the base models that have been trained so far."""

    def __init__(self, workspace: Workspace, estimator: CostEstimator, pool: CandidatePool, start_time: float) -> None:
        self.workspace, self.estimator = workspace, estimator
        self.stackers, self.fast_keys = pool.stackers, pool.fast_keys
        self.pseudo_estimator = replace(estimator, workload=estimator.workload.with_pseudo_labels())
        self.start_time, self.seconds = start_time, workspace.options.budget_seconds or 0
        self.download_seconds = MAX_DOWNLOAD_FRACTION * self.seconds

    def get_remaining_seconds(self, blend: list[ModelSpec]) -> float:
        """Return the seconds that are left for base models."""
        reserve = self.estimate_reserve(blend)
        reserve = reserve if blend else min(reserve, MAX_INITIAL_RESERVE_FRACTION * self.seconds)
        return self._get_seconds_to_deadline() - reserve

    def estimate_reserve(self, blend: list[ModelSpec]) -> float:
        """Return the estimated seconds of the pseudo-label round, the stackers, and saving the run.

        A stacker of the `fast` preset, which is often the best model, has priority over base models if it can finish.
        Any other stacker gets a reserve only if it is estimated within `MAX_STACKING_FRACTION` of the budget.
        """
        model_count = (len(blend) + MODELS_PER_ROUND) * self.workspace.options.round_count
        reserve = estimate_save_seconds(self.workspace, model_count)
        for stacker in self.stackers:
            seconds = self.estimator.estimate_cost(stacker, base_model_count=model_count).wall_seconds
            has_priority = stacker.key in self.fast_keys and seconds <= self._get_seconds_to_deadline()
            if has_priority or seconds <= MAX_STACKING_FRACTION * self.seconds:
                startup_seconds = STARTUP_SECONDS * (1 + self.workspace.cpu_contention)  # includes the LightGBM import
                reserve += startup_seconds + SAFETY_FACTOR * seconds
        if self.workspace.options.pseudo:
            reserve += PSEUDO_SAFETY_FACTOR * estimate_wall_seconds(map(self._estimate_pseudo_round_cost, blend))
        return reserve

    def list_affordable_stackers(self, blend: list[ModelSpec]) -> list[ModelSpec]:
        """Return the stackers that may finish in the rest of the budget."""
        seconds = MAX_OVERESTIMATE_FACTOR * self._get_seconds_to_deadline()
        costs = (self.estimator.estimate_cost(spec, base_model_count=len(blend)) for spec in self.stackers)
        return [spec for spec, cost in zip(self.stackers, costs, strict=True) if cost.wall_seconds <= seconds]

    def add_pseudo_round_cost(self, model_spec: ModelSpec, cost: Cost) -> Cost:
        """Return `cost`. Under --pseudo, add the time of one pseudo-label fit to each entry of `cost.fit_seconds`."""
        if not self.workspace.options.pseudo:
            return cost
        extra_seconds = PSEUDO_SAFETY_FACTOR * max(self._estimate_pseudo_round_cost(model_spec).fit_seconds)
        return replace(cost, fit_seconds=tuple(seconds + extra_seconds for seconds in cost.fit_seconds))

    @contextmanager
    def limit_download_time(self, blend: list[ModelSpec]) -> Iterator[float]:
        """Yield a download's timeout in seconds. All downloads of a run share `download_seconds`."""
        start_time = time.monotonic()
        yield min(self.download_seconds, MAX_DOWNLOAD_FRACTION * self.get_remaining_seconds(blend))
        self.download_seconds -= time.monotonic() - start_time

    def _get_seconds_to_deadline(self) -> float:
        return self.start_time + self.seconds - time.monotonic()

    def _estimate_pseudo_round_cost(self, model_spec: ModelSpec) -> Cost:
        return self.pseudo_estimator.estimate_cost(replace(build_pseudo_label_spec(model_spec), name=model_spec.name))
