"""The planner, which selects and trains models in rounds until the time budget is exhausted."""

import logging
import time
from collections import Counter
from contextlib import closing
from dataclasses import replace

from foldwise.core.errors import FoldwiseError
from foldwise.core.options import format_duration
from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import Cost, estimate_wall_seconds
from foldwise.models.spec import ModelSpec
from foldwise.selection.candidates import Candidate
from foldwise.selection.plan import Plan, prepare_model
from foldwise.selection.selector import ScoredCandidate, select_candidates
from foldwise.store.manifest import Diagnostics, PlanStep
from foldwise.training.limits import OVER_BUDGET_REASON, TimeLimits
from foldwise.training.processes import has_idle_pool
from foldwise.training.schedule import compute_time_ratio
from foldwise.training.scheduler import open_workers
from foldwise.workflows.budget.candidate_pool import CandidatePool
from foldwise.workflows.budget.gain_tracker import GainTracker
from foldwise.workflows.budget.time_budget import SAFETY_FACTOR, STARTUP_SECONDS, TimeBudget
from foldwise.workflows.steps.pseudo_labels import PSEUDO_SUFFIX
from foldwise.workflows.steps.workspace import TrainingOutcome, Workspace

log = logging.getLogger("foldwise")

PLANNED_FRACTION = 0.92  # the fraction of the remaining time to plan; a model that misses the deadline is discarded
MIN_ROUND_SECONDS = 4
MIN_EARLY_START_SECONDS = 20  # the minimum budget for which workers start before the first round is selected
MAX_IDLE_CONTENTION = 1.5  # from this `cpu_contention`, an early start would slow the main process
MAX_DEEP_MODELS_PER_ROUND = 2
MAX_SHALLOW_MODELS_PER_TYPE = 2  # per round; the measured gain determines whether more of the type are trained
NO_TIME_REASON = "no further model fits in the remaining time"
MEMORY_NOTE = "The planner skipped models that do not fit in memory."


class Planner:
    """Trains the selected candidates in rounds, and updates its time and gain estimates after each result."""

    def __init__(self, workspace: Workspace, diagnostics: Diagnostics, start_time: float) -> None:
        self.workspace, self.diagnostics = workspace, diagnostics
        self.pool, self.gain_tracker = CandidatePool(workspace, diagnostics), GainTracker(workspace)
        with closing(open_workers(workspace.store, workspace.validation, workspace.options)) as workers:
            self.estimator = CostEstimator(workspace.workload, workers.worker_count)
            # `cpu_contention` is cached, so it is read before the starting workers compete for the cores.
            has_idle_core = workspace.cpu_contention < MAX_IDLE_CONTENTION and workers.worker_count > 1
            if has_idle_core and has_idle_pool() and (workspace.options.budget_seconds or 0) >= MIN_EARLY_START_SECONDS:
                workers.start_processes(workers.worker_count)  # they stay in the idle pool for the first round
        self.budget = TimeBudget(workspace, self.estimator, self.pool, start_time)
        self.blend: list[Candidate] = []

    def run_rounds(self) -> Plan:
        """Return the final plan, whose base models are in the store and whose stackers still need training."""
        self._train_round(self.pool.find_stored_candidates(), requires_one_model=True)
        while not self.blend and self._get_remaining_seconds() > 0 and (initial := self.pool.list_initial_candidates()):
            self._train_initial_round(initial)
        if self.blend:
            self._train_static_round()
            reason = self._train_further_rounds()
            elapsed, budget = map(format_duration, (time.monotonic() - self.budget.start_time, self.budget.seconds))
            self.diagnostics.notes.append(f"The planner stopped after {elapsed} of {budget}: {reason}.")
        stackers = self.budget.list_affordable_stackers(self._blend_specs)
        self.diagnostics.left_out |= {
            spec.name: OVER_BUDGET_REASON for spec in self.pool.stackers if spec not in stackers
        }
        return self.pool.build_plan(self.blend, stackers)

    def get_time_ratios(self) -> dict[str, float]:
        """Return the time ratios, by name, of the models that are trained after `run_rounds`."""
        stackers = {spec.name: self.estimator.get_time_ratio(spec) for spec in self.pool.stackers}
        return stackers | {spec.name + PSEUDO_SUFFIX: self.estimator.get_time_ratio(spec) for spec in self._blend_specs}

    @property
    def _blend_specs(self) -> list[ModelSpec]:
        return [member.model_spec for member in self.blend]

    def _get_remaining_seconds(self) -> float:
        return self.budget.get_remaining_seconds(self._blend_specs)

    def _train_initial_round(self, initial: list[Candidate]) -> None:
        """Train the first round. Use the minimal size of `initial[0]` if the full size exceeds the budget."""
        candidates, minimal = self._trim_initial_round(initial), self.pool.find_minimal_candidate(initial[0])
        if not minimal:
            self._train_round(candidates, requires_one_model=True)
            return
        if SAFETY_FACTOR * self._estimate_seconds(candidates[:1]) <= self._get_remaining_seconds():
            self._train_round(candidates)
        if not self.blend and initial[0].family not in self.pool.closed_families:
            self._train_round([minimal], requires_one_model=True)
        if not self.blend:
            self.pool.closed_families.add(initial[0].family)

    def _trim_initial_round(self, initial: list[Candidate]) -> list[Candidate]:
        """Return the longest non-empty prefix of `initial` whose estimate, times SAFETY_FACTOR, is within budget."""
        candidates, elapsed_seconds = list(initial), time.monotonic() - self.budget.start_time
        seconds = self.budget.seconds - elapsed_seconds - self.budget.estimate_reserve([])
        safety_factor = SAFETY_FACTOR * self.workspace.cpu_contention
        while len(candidates) > 1 and safety_factor * self._estimate_seconds(candidates) > seconds:
            candidates.pop()
        return candidates

    def _train_static_round(self) -> None:
        candidates = self.pool.list_static_candidates(self.blend)
        costs = (self.budget.add_pseudo_round_cost(each.model_spec, self._estimate_cost(each)) for each in candidates)
        if SAFETY_FACTOR * estimate_wall_seconds(costs) <= self._get_remaining_seconds():
            self._train_round(candidates)

    def _train_further_rounds(self) -> str:
        """Train the rounds after the initial one, and return the reason for stopping."""
        if self._get_remaining_seconds() > MIN_ROUND_SECONDS:
            with self.budget.limit_download_time(self._blend_specs) as timeout:
                self.pool.download_configs(timeout)
        while self._get_remaining_seconds() > MIN_ROUND_SECONDS:
            untried = self._score_untried_candidates()
            if not untried:
                return "no candidate is left"
            promising = [scored for scored in untried if scored.gain.value > 0]
            if not promising:
                return "further models did not improve the blend"
            seconds = PLANNED_FRACTION * self._get_remaining_seconds() - STARTUP_SECONDS
            gains = [member.gain for member in self.blend for _ in range(member.model_spec.seed_count)]
            candidates = select_round_candidates(
                [scored.candidate for scored in select_candidates(promising, gains, seconds)]
            )
            if not candidates:
                has_time = any(scored.cost.wall_seconds <= seconds for scored in untried)
                return "the model types that still fit did not improve the blend" if has_time else NO_TIME_REASON
            encoders = {name for candidate in candidates for name in candidate.model_spec.model.get_encoder_names()}
            if missing_encoders := encoders - self.pool.cached_encoders:  # the next iteration selects again
                with self.budget.limit_download_time(self._blend_specs) as timeout:
                    self.pool.download_next_encoder(missing_encoders, timeout)
            else:
                self._train_round(candidates)
        return NO_TIME_REASON

    def _score_untried_candidates(self) -> list[ScoredCandidate]:
        """Return the untried candidates that fit in memory, with their corrected gains."""
        untried = []
        for candidate in self.pool.list_untried(self.blend):
            cost = self.budget.add_pseudo_round_cost(candidate.model_spec, self._estimate_cost(candidate))
            gain = candidate.gain if candidate.has_improved_blend else self.gain_tracker.correct_gain(candidate.gain)
            if not cost.footprint.exceeds_memory:
                untried.append(ScoredCandidate(candidate, gain, cost))
            elif MEMORY_NOTE not in self.diagnostics.notes:
                self.diagnostics.notes.append(MEMORY_NOTE)
        return untried

    def _estimate_cost(self, candidate: Candidate) -> Cost:
        return self.estimator.estimate_cost(candidate.model_spec, candidate.stored_fit_count)

    def _estimate_seconds(self, candidates: list[Candidate]) -> float:
        return estimate_wall_seconds(map(self._estimate_cost, candidates))

    def _train_round(self, candidates: list[Candidate], requires_one_model: bool = False) -> None:
        if not candidates:
            return
        candidates = list(map(self.pool.take_candidate, candidates))
        specs, costs = [candidate.model_spec for candidate in candidates], list(map(self._estimate_cost, candidates))
        log.info(
            "Next: %s, in about %s.",
            ", ".join(spec.name for spec in specs),
            format_duration(estimate_wall_seconds(costs)),
        )
        limits = TimeLimits(
            deadline=time.monotonic() + self._get_remaining_seconds(),
            requires_one_model=requires_one_model,
            time_ratios={spec.name: self.estimator.get_time_ratio(spec) for spec in specs},
            should_prune=self.gain_tracker.should_prune,
            continue_on_error=bool(self.blend),
        )
        outcome = self._train_models(specs, limits)
        for steps in outcome.steps:
            spec = next(spec for spec in specs if spec.name == steps.name)
            if any(step.measured_seconds is not None for step in steps.steps):
                self.estimator.record_time_ratio(spec, limits.time_ratios[spec.name] * compute_time_ratio(steps.steps))
            if steps.is_done:
                self.estimator.built_features.update(spec.model.get_lineage())
        for candidate, cost in zip(candidates, costs, strict=True):
            self._record_result(candidate, cost, outcome)

    def _train_models(self, model_specs: list[ModelSpec], limits: TimeLimits) -> TrainingOutcome:
        prepared, errors = [], {}
        for spec in model_specs:
            try:
                prepared.append(prepare_model(spec, self.workspace.profile.task))
            except FoldwiseError as error:
                errors[spec.name] = str(error).rstrip(".")
        return self.workspace.train_base_models(prepared, limits) + TrainingOutcome(failed=errors)

    def _record_result(self, candidate: Candidate, cost: Cost, outcome: TrainingOutcome) -> None:
        name, gain = candidate.model_spec.name, None
        if trained := next((model for model in outcome.finished if model.name == name), None):
            gain = self.gain_tracker.add_predictions(name, trained.predictions.out_of_fold)
            self._add_to_blend(candidate, self.gain_tracker.is_significant(gain), was_stored=not cost.fit_seconds)
        else:
            self._drop_candidate(candidate, outcome)
        seconds = sum(steps.compute_worker_seconds() for steps in outcome.steps if steps.name == name)
        drop_reason = outcome.unfinished.get(name) or outcome.failed.get(name)
        self.diagnostics.plan.append(PlanStep(name, candidate.title, cost.worker_seconds, seconds, gain, drop_reason))

    def _add_to_blend(self, candidate: Candidate, has_gain: bool, was_stored: bool) -> None:
        """Add `candidate` to `blend`, and record `has_gain`.

        An extra seed, extra epochs or a stored model does not increment the no-gain count of the model type.
        """
        if candidate.is_extra_seed and not has_gain:
            self.pool.fully_seeded_families.add(candidate.family)
        if not candidate.is_extra_seed and (has_gain or not (candidate.has_extra_epochs or was_stored)):
            self.gain_tracker.record_result(candidate.gain, has_gain)
        others = [member for member in self.blend if member.model_spec.name != candidate.model_spec.name]
        self.blend = [*others, replace(candidate, has_improved_blend=has_gain)]

    def _drop_candidate(self, candidate: Candidate, outcome: TrainingOutcome) -> None:
        name = candidate.model_spec.name
        if candidate.is_extra_seed:  # the model's earlier seeds stay in `blend`
            self.pool.fully_seeded_families.add(candidate.family)
            return
        if name in outcome.failed:
            self.diagnostics.failed[name] = outcome.failed[name]
        else:
            self.diagnostics.left_out[name] = outcome.unfinished[name]
        # After `OVER_BUDGET_REASON` or extra epochs, the family is not closed: a smaller size may still succeed.
        if outcome.unfinished.get(name) != OVER_BUDGET_REASON and not candidate.has_extra_epochs:
            self.pool.closed_families.add(candidate.family)
            self.gain_tracker.record_result(candidate.gain, has_gain=False)


def select_round_candidates(selection: list[Candidate]) -> list[Candidate]:
    """Return the part of `selection`, which is sorted best first, to train in parallel before selecting again.

    A frozen encoder uses every core, so it gets its own round: concurrent fits would inflate its measured time. Shallow
    models are trained first, since a frozen encoder that exceeds the deadline would leave no time for them.
    """
    shallow, counts = [], Counter[str]()
    for candidate in (candidate for candidate in selection if candidate.model_spec.model.category == "shallow"):
        counts[candidate.gain.model_type] += 1
        if counts[candidate.gain.model_type] <= MAX_SHALLOW_MODELS_PER_TYPE:
            shallow.append(candidate)
    if selection and selection[0].model_spec.model.category == "frozen":
        return shallow or selection[:1]
    deep = [candidate for candidate in selection if candidate.model_spec.model.category in ("network", "fine_tuned")]
    return deep[:MAX_DEEP_MODELS_PER_ROUND] + shallow
