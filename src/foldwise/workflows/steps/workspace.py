"""A competition with its loaded data, its folds and its store."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from foldwise.core.errors import FoldwiseError
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.machine import measure_cpu_contention
from foldwise.core.options import Options
from foldwise.core.ragged import concatenate_rows, scatter_rows
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.dataset import Dataset, load_dataset
from foldwise.data.expanded_dataset import expand_dataset
from foldwise.data.instances import RowMapping
from foldwise.data.validation.apply import apply_plan
from foldwise.data.validation.extra_rows import append_extra_rows
from foldwise.data.validation.folds import Folds
from foldwise.data.validation.matching import match_test_rows
from foldwise.data.validation.plan import ValidationPlan
from foldwise.estimation.estimator import CostEstimator
from foldwise.estimation.wall_clock import estimate_wall_seconds
from foldwise.estimation.workload import Workload
from foldwise.features.base import Feature, OutOfFold
from foldwise.models.spec import ModelSpec
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import get_requested_models
from foldwise.selection.plan import Plan, build_plan
from foldwise.selection.settings import SettingsByModel
from foldwise.store.history import get_store_root, list_runs
from foldwise.store.store import Store
from foldwise.tasks.target import Target
from foldwise.training.jobs import CrossValidation
from foldwise.training.keys import compute_recipe_keys
from foldwise.training.limits import OVER_BUDGET_REASON, TimeLimits
from foldwise.training.schedule import ModelSteps, Schedule
from foldwise.training.scheduler import run_schedule
from foldwise.workflows.steps.pseudo_labels import build_pseudo_label_spec, compute_pseudo_labels
from foldwise.workflows.steps.reuse import ReusableModel
from foldwise.workflows.steps.stable_folds import select_folds
from foldwise.workflows.steps.trained_models import TrainedModel

MAX_STACKING_FRACTION = 0.25  # the maximum fraction of the time that is reserved for stackers without priority


@dataclass(frozen=True)
class TrainingOutcome:
    """The result of training some models."""

    finished: list[TrainedModel] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)  # the error, by model name
    unfinished: dict[str, str] = field(default_factory=dict)  # the reason, for models cancelled without an error
    reused: list[str] = field(default_factory=list)  # finished models that were trained with other test rows
    steps: list[ModelSteps] = field(default_factory=list)  # each scheduled model's steps, with measured times

    def __add__(self, other: "TrainingOutcome") -> "TrainingOutcome":
        return TrainingOutcome(
            self.finished + other.finished,
            self.failed | other.failed,
            self.unfinished | other.unfinished,
            self.reused + other.reused,
            self.steps + other.steps,
        )


@dataclass(frozen=True)
class Workspace:
    competition: Competition
    options: Options
    data_directory: Path
    dataset: Dataset
    folds: Folds
    pseudo_labels: tuple[Target, ...] = ()

    @classmethod
    def open(
        cls,
        competition: Competition,
        options: Options,
        needs_test: bool = False,
        validation_plan: ValidationPlan | None = None,
    ) -> "Workspace":
        """Load the data and build its folds, by `validation_plan` or else by comparing the test and training rows."""
        data_directory = resolve_data_directory(competition, options.data)
        dataset = load_dataset(competition, data_directory, needs_test)
        dataset = apply_plan(dataset, validation_plan) if validation_plan else match_test_rows(dataset)
        return cls(competition, options, data_directory, dataset, select_folds(dataset, options))

    @property
    def store(self) -> Store:
        return Store(get_store_root(self.competition, self.options.runs))

    @cached_property
    def _expansion(self) -> tuple[Dataset, RowMapping]:
        return expand_dataset(self.dataset)

    @property
    def model_dataset(self) -> Dataset:
        """The dataset that features and models read: `dataset`, or its expansion to several records per row."""
        return self._expansion[0]

    @cached_property
    def validation(self) -> CrossValidation:
        dataset, mapping = self.dataset, self._expansion[1]
        return CrossValidation(
            dataset.target, dataset.metric, self.folds, dataset.test_row_count, self.pseudo_labels, mapping
        )

    @cached_property
    def profile(self) -> DataProfile:
        # The pseudo-label round always makes a fit per fold, so a first round with fewer fits would save little.
        return DataProfile.from_dataset(self.model_dataset).with_folds(
            self.folds, allows_fewer_fits=not self.options.pseudo
        )

    @cached_property
    def workload(self) -> Workload:
        workload = Workload.from_dataset(
            self.model_dataset, self.folds.fold_count, on_cluster=bool(self.options.scheduler)
        )
        return workload.with_pseudo_labels() if self.pseudo_labels else workload

    @cached_property
    def cpu_contention(self) -> float:
        """The factor by which other processes slow this process, which multiplies the budget's time reserves."""
        return measure_cpu_contention()

    def with_extra_rows(self) -> "Workspace":
        """Return a copy with the --extra rows, for training only.

        A run is saved without the --extra rows, so that the run can be blended with other runs.
        """
        if not self.options.extra_paths:
            return self
        dataset, folds = append_extra_rows(self.dataset, self.folds, self.options.extra_paths)
        return replace(self, dataset=dataset, folds=folds)

    def build_plan(self, options: Options, models: SettingsByModel | None = None) -> Plan:
        """Return the plan for `models`, by default the models that `options` requests."""
        models = models or get_requested_models(self.competition, options, self.profile)
        return build_plan(self.competition, options, models, self.profile, self.data_directory)

    def train_models(self, model_specs: list[ModelSpec], limits: TimeLimits | None = None) -> TrainingOutcome:
        """Train the fits that are not stored: the base models, then the pseudo-label round, then the stackers."""
        base_specs = [spec for spec in model_specs if not spec.model.is_stacker]
        outcome = self.train_base_models(base_specs, self._reserve_stacking_time(limits, model_specs))
        if self.options.pseudo and outcome.finished:
            labels = compute_pseudo_labels(outcome.finished, self.dataset.task, self.folds.fold_count, self.store)
            pseudo_specs = [build_pseudo_label_spec(spec) for spec in base_specs if spec.has_second_round]
            pseudo_limits = self._reserve_stacking_time(limits, model_specs)
            outcome += replace(self, pseudo_labels=labels).train_base_models(pseudo_specs, pseudo_limits)
        stackers = [spec for spec in model_specs if spec.model.is_stacker]
        return outcome + self.train_stackers(stackers, outcome.finished, limits)

    def train_base_models(self, model_specs: list[ModelSpec], limits: TimeLimits | None) -> TrainingOutcome:
        return self._train_stage(model_specs, limits, [])

    def train_stackers(
        self, stackers: list[ModelSpec], bases: list[TrainedModel], limits: TimeLimits | None = None
    ) -> TrainingOutcome:
        if not stackers:
            return TrainingOutcome()
        return self._train_stage(stackers, limits, bases, {OutOfFold(): self._store_predictions(bases)})

    def count_stored_fits(self, model_specs: list[ModelSpec]) -> list[int]:
        """Return how many fits of each model need no training. Fits reusable for other test rows are included."""
        schedule = Schedule.from_models(model_specs, self.model_dataset, self.validation, self.store)
        reusable = self._find_reusable_models(compute_recipe_keys(model_specs, self.model_dataset, self.validation, []))
        return [sum(step.is_done or steps.name in reusable for step in steps.folds) for steps in schedule.models]

    def _train_stage(
        self,
        model_specs: list[ModelSpec],
        limits: TimeLimits | None,
        bases: list[TrainedModel],
        stored_keys: dict[Feature, str] | None = None,
    ) -> TrainingOutcome:
        schedule = Schedule.from_models(model_specs, self.model_dataset, self.validation, self.store, stored_keys)
        requested = schedule.models
        base_fits = [base.record.fits or [compute_fingerprint(base.predictions)] for base in bases]
        recipes = compute_recipe_keys(model_specs, self.model_dataset, self.validation, base_fits)
        reusable = self._find_reusable_models(
            {steps.name: recipes[steps.name] for steps in requested if not steps.is_done}
        )
        reused = {name: model.predict_test_rows(self.dataset, bases) for name, model in reusable.items()}
        for steps in requested:
            steps.base_model_names = [base.name for base in bases]
        schedule.models = [steps for steps in requested if steps.name not in reused]
        schedule.estimate_step_seconds(self.workload, limits.time_ratios if limits else {})
        try:
            run_schedule(schedule, self.model_dataset, self.validation, self.store, self.options, limits)
        except FoldwiseError as error:  # not specific to a model: a lost cluster, for example
            if not (limits and limits.continue_on_error):
                raise
            for steps in schedule.pending_models:
                steps.failure = str(error).rstrip(".")

        row_fields = None if self.model_dataset is self.dataset else self.dataset.records.fields
        outcome = TrainingOutcome(reused=list(reused), steps=schedule.models)
        for steps in requested:
            if steps.name in reused:
                outcome.finished.append(replace(reused[steps.name], name=steps.name))
            elif steps.is_done:
                outcome.finished.append(
                    TrainedModel.from_store(steps, self.store, self.validation, recipes[steps.name], row_fields)
                )
            elif steps.failure:
                outcome.failed[steps.name] = steps.failure
            else:
                outcome.unfinished[steps.name] = steps.drop_reason or OVER_BUDGET_REASON
        return outcome

    def _find_reusable_models(self, recipes: dict[str, str]) -> dict[str, ReusableModel]:
        can_reuse = not (self.options.refit or self.options.pseudo)  # pseudo-labels need each fold's test scores
        runs = list_runs(self.competition, self.options.runs) if recipes and can_reuse else []
        return {
            name: model
            for name, recipe in recipes.items()
            if (model := ReusableModel.find_by_recipe(recipe, runs, self.store))
        }

    def _reserve_stacking_time(self, limits: TimeLimits | None, model_specs: list[ModelSpec]) -> TimeLimits | None:
        """Return `limits` with a deadline that leaves time for the stackers in `model_specs`, on one worker."""
        if limits is None:
            return None
        estimator, stackers = CostEstimator(self.workload, 1), (spec for spec in model_specs if spec.model.is_stacker)
        costs = (estimator.estimate_cost(spec, base_model_count=len(model_specs)) for spec in stackers)
        reserve = min(estimate_wall_seconds(costs), MAX_STACKING_FRACTION * (limits.deadline - time.monotonic()))
        return replace(limits, deadline=limits.deadline - reserve)

    def _store_predictions(self, models: list[TrainedModel]) -> str:
        """Store the rows of the `OutOfFold` feature, and return their key."""
        row_count, record_count = len(self.dataset.records), len(self.model_dataset.records)
        key = compute_fingerprint(OutOfFold(), record_count, [model.predictions for model in models])
        if not self.store.has_rows(key):
            predicted = np.append(self.folds.scored_indices, np.arange(self.dataset.train_row_count, row_count))
            base_scores = [
                scatter_rows(
                    concatenate_rows([model.predictions.out_of_fold, model.predictions.test]), predicted, row_count
                )
                for model in models
            ]
            rows = self.validation.mapping.build_stacker_input(base_scores, self.dataset.task, record_count)
            self.store.save_feature(key, {"seconds": 0.0}, rows)
        return key
