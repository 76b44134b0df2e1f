"""The features and fits that a run still needs, with their estimated and measured times."""

import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self, cast

from foldwise.core.state import is_state_intact
from foldwise.data.dataset import Dataset
from foldwise.estimation.wall_clock import Cost, Footprint, estimate_wall_seconds
from foldwise.estimation.workload import Workload
from foldwise.features.base import Feature
from foldwise.models.spec import ModelSpec
from foldwise.store.store import Store, compute_feature_key
from foldwise.training.jobs import CrossValidation, FoldJob
from foldwise.training.keys import build_fold_jobs, compute_labels_key

PRIOR_SECONDS = 10  # added to both terms of a time ratio, so that one short step cannot dominate the ratio
MAX_WARM_UP_SECONDS = 6  # the maximum time to start a process and import a model's libraries


@dataclass(eq=False)
class Step:
    """One feature or one fit."""

    work: Feature | FoldJob
    is_done: bool
    estimated_seconds: float = 0.0  # on one core
    core_count: float = 1  # the number of cores that the step uses
    training_fraction: float = 1.0  # the fraction of `estimated_seconds` for training; the rest is prediction
    time_limit: float | None = None
    start_time: float | None = None  # None unless the step is running
    measured_seconds: float | None = None  # wall-clock time; extrapolated if the step stopped at `time_limit`
    is_cold: bool = False  # whether `measured_seconds` may include starting a process and importing libraries
    crash_count: int = 0

    @property
    def steady_seconds(self) -> float:
        """The measured core-seconds without warm-up; at least `estimated_seconds` for an interrupted step."""
        seconds, estimate = self.measured_seconds or 0, self.estimated_seconds / self.core_count
        if self.is_cold:
            seconds = max(seconds - MAX_WARM_UP_SECONDS, min(seconds, estimate))
        return self.core_count * (seconds if self.is_done else max(seconds, estimate))

    def estimate_remaining_seconds(self, time_ratio: float) -> float:
        """Return the remaining wall-clock seconds, with the estimate multiplied by `time_ratio`."""
        expected = time_ratio * self.estimated_seconds / self.core_count
        elapsed = time.monotonic() - self.start_time if self.start_time else 0
        return max(expected - elapsed, 0.05 * expected)


def compute_time_ratio(steps: Iterable[Step]) -> float:
    """Return measured / estimated time of the timed `steps`, shrunk towards 1 by `PRIOR_SECONDS`."""
    timed = [step for step in steps if step.measured_seconds is not None]
    measured, estimated = sum(step.steady_seconds for step in timed), sum(step.estimated_seconds for step in timed)
    return (PRIOR_SECONDS + measured) / (PRIOR_SECONDS + estimated)


@dataclass(eq=False)
class ModelSteps:
    """One model's features, in dependency order, and its fits."""

    model_spec: ModelSpec
    features: list[Step]
    folds: list[Step]
    feature_keys: list[str]
    base_model_names: list[str] = field(default_factory=list)
    footprint: Footprint = field(default_factory=Footprint)
    failure: str | None = None
    drop_reason: str | None = None  # the reason, if the model was cancelled without an error

    @property
    def name(self) -> str:
        return self.model_spec.name

    @property
    def is_deep(self) -> bool:
        return self.model_spec.model.is_deep

    @property
    def steps(self) -> list[Step]:
        return [*self.features, *self.folds]

    @property
    def is_done(self) -> bool:
        return all(step.is_done for step in self.steps)

    @property
    def pending(self) -> list[Step]:
        return [] if self.failure or self.drop_reason else [step for step in self.steps if not step.is_done]

    @property
    def jobs(self) -> list[FoldJob]:
        return [cast(FoldJob, step.work) for step in self.folds]

    def compute_fit_time_ratio(self, default: float) -> float:
        """Return the mean measured / estimated time of the timed fits that are not `is_cold`, or else `default`."""
        warm = [step for step in self.folds if step.measured_seconds is not None and not step.is_cold]
        return sum(step.steady_seconds / step.estimated_seconds for step in warm) / len(warm) if warm else default

    def compute_worker_seconds(self) -> float:
        """Return the sum of `measured_seconds` times `core_count` over all steps."""
        return sum(step.core_count * (step.measured_seconds or 0) for step in self.steps)


@dataclass
class Schedule:
    models: list[ModelSteps] = field(default_factory=list)
    keys: dict[Feature, str] = field(default_factory=dict)

    @classmethod
    def from_models(
        cls,
        model_specs: list[ModelSpec],
        dataset: Dataset,
        validation: CrossValidation,
        store: Store,
        stored_keys: dict[Feature, str] | None = None,
    ) -> Self:
        """Build the steps of `model_specs`. `stored_keys` has the keys of features that the caller has stored."""
        schedule, labels_key = cls(keys=dict(stored_keys or {})), compute_labels_key(validation)
        feature_steps: dict[Feature, Step] = {}
        for spec in model_specs:
            lineage = spec.model.get_lineage()
            for feature in (feature for feature in lineage if feature not in schedule.keys):
                schedule.keys[feature] = compute_feature_key(feature, dataset.records)
            feature_keys = [schedule.keys[feature] for feature in lineage]
            input_keys = tuple(schedule.keys[feature] for feature in spec.model.get_input_features())
            jobs = build_fold_jobs(spec, labels_key, input_keys, validation)
            folds = [Step(job, is_state_intact(store.get_fit_directory(job.key))) for job in jobs]
            # Finished fits need no feature rows, but prediction needs the fitted features.
            feature_directories = map(store.get_feature_directory, feature_keys)
            if all(step.is_done for step in folds) and all(map(is_state_intact, feature_directories)):
                lineage = []
            for feature in (feature for feature in lineage if feature not in feature_steps):
                feature_steps[feature] = Step(feature, store.has_rows(schedule.keys[feature]))
            schedule.models.append(
                ModelSteps(spec, [feature_steps[feature] for feature in lineage], folds, feature_keys)
            )
        return schedule

    @property
    def pending_models(self) -> list[ModelSteps]:
        return [model for model in self.models if model.pending]

    def estimate_step_seconds(self, workload: Workload, time_ratios: Mapping[str, float]) -> None:
        """Set each pending step's estimate. `time_ratios` holds measured / estimated time by model name."""
        for steps in self.pending_models:
            model, time_ratio = steps.model_spec.model, time_ratios.get(steps.name, 1.0)
            average_size = workload.get_fold_size(model, len(steps.base_model_names))
            steps.footprint = workload.estimate_footprint(model, average_size)
            for step in steps.pending:
                if isinstance(step.work, FoldJob):
                    size = workload.compute_fit_size(
                        average_size, model, None if step.work.on_all_rows else step.work.fold
                    )
                    seconds = model.estimate_seconds(size)
                    step.training_fraction = model.estimate_seconds(replace(size, predicted_row_count=0)) / seconds
                else:
                    seconds = workload.estimate_feature_seconds(step.work)
                    step.core_count = workload.count_feature_cores(step.work)
                step.estimated_seconds = time_ratio * seconds

    def estimate_remaining_seconds(self, models: list[ModelSteps], worker_count: int) -> float:
        """Return the wall-clock time to finish `models`, corrected by the steps that have been timed."""
        return estimate_wall_seconds(self._estimate_remaining_cost(model, worker_count) for model in models)

    def select_models_within(self, seconds: float, worker_count: int, requires_one: bool = True) -> list[ModelSteps]:
        """Return the pending models that fit in `seconds`, taken in order.

        With `requires_one`, return the fastest model if no model fits in `seconds` and no model is done.
        """
        costs = {model: self._estimate_remaining_cost(model, worker_count) for model in self.pending_models}
        selected: list[ModelSteps] = []
        for model in costs:
            if estimate_wall_seconds(costs[member] for member in (*selected, model)) <= seconds:
                selected.append(model)
        if requires_one and costs and not selected and not any(model.is_done for model in self.models):
            return [min(costs, key=lambda model: costs[model].wall_seconds)]
        return selected

    def _estimate_remaining_cost(self, model: ModelSteps, worker_count: int) -> Cost:
        pending, fit_ratio = model.pending, model.compute_fit_time_ratio(self._compute_time_ratio(model.is_deep))
        feature_ratio = self._compute_time_ratio(is_deep=model.model_spec.model.category != "shallow")
        feature_seconds: dict[Hashable, float] = {
            step: step.estimate_remaining_seconds(feature_ratio) for step in model.features if step in pending
        }
        fit_seconds = tuple(step.estimate_remaining_seconds(fit_ratio) for step in model.folds if step in pending)
        return Cost(fit_seconds, worker_count, model.footprint, feature_seconds)

    def _compute_time_ratio(self, is_deep: bool) -> float:
        return compute_time_ratio(step for model in self.models if model.is_deep == is_deep for step in model.folds)
