"""Creates a run from the stored predictions of earlier runs, whose inputs may differ."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise.core.errors import FoldwiseError, UsageError, require_known
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.checks import check_data
from foldwise.data.competition import Competition
from foldwise.data.dataset import Dataset, load_dataset
from foldwise.data.validation.apply import apply_plan
from foldwise.data.validation.folds import Folds
from foldwise.models.spec import ModelSpec
from foldwise.store.manifest import Diagnostics
from foldwise.store.predictions import load_fold_assignment
from foldwise.store.runs import Run
from foldwise.workflows.steps.input_versions import InputVersion, resolve_input_version
from foldwise.workflows.steps.outputs import publish_submission, resolve_submission_file
from foldwise.workflows.steps.reuse import ReusableModel
from foldwise.workflows.steps.save_run import save_run
from foldwise.workflows.steps.stored_readers import require_same_rows
from foldwise.workflows.steps.trained_models import TrainedModel, build_model_from_record, load_trained_models
from foldwise.workflows.steps.workspace import Workspace

VersionedModel = tuple[TrainedModel, InputVersion]


def blend_runs(competition: Competition, runs: list[Run], options: Options, drop: Sequence[str] = ()) -> Run:
    """Blend the models of `runs` that are not in `drop`, and write the new run's submission."""
    resolve_submission_file(competition, options)
    blended = build_blended_run(competition, runs, options, drop)
    return publish_submission(blended, options) if blended.manifest.data.test_rows else blended


def build_blended_run(competition: Competition, runs: list[Run], options: Options, drop: Sequence[str]) -> Run:
    start_time, directory = time.monotonic(), resolve_data_directory(competition, options.data)
    dataset = _match_dataset_to_runs(runs, load_dataset(competition, directory), directory)
    dataset = apply_plan(dataset, runs[0].manifest.data.validation_plan)
    folds = Folds.from_assignment(load_fold_assignment(runs[0].directory), dataset.fold_links)
    workspace = Workspace(competition, options, directory, dataset, folds)
    origin = f"Blended from {', '.join(run.id for run in runs)}" + (f", without {', '.join(drop)}." if drop else ".")
    diagnostics = Diagnostics(findings=check_data(dataset), notes=[origin])
    if any(run.manifest.remarks.outside_rules for run in runs):
        diagnostics.outside_rules = True
        diagnostics.notes.append(f"This result is outside the rules of {competition.name}.")
    with workspace.store.lock_shared():
        loaded = [_load_models(run, dataset, directory) for run in runs]
        models = _drop_models(workspace, _collect_distinct_models(runs, loaded), drop)
        diagnostics.notes += _describe_input_sources(models)
        return save_run(workspace, models, diagnostics, start_time)


def _match_dataset_to_runs(runs: list[Run], dataset: Dataset, directory: Path) -> Dataset:
    """Return `dataset` with the task of `runs`.

    All `runs` must have the ids and labels of `dataset`, and equal folds.
    """
    first = runs[0]
    for run in runs:
        if (matched := run.match_labels(dataset)) is None:
            raise UsageError(
                f"Run {run.id} was made from other data than {directory}: its training ids or labels differ. "
                "Name its data with --data."
            )
        if run.task != first.task or not run.task.supports_metric(dataset.metric):
            raise UsageError(f"Run {run.id} has another task, {run.task.name}, so its predictions cannot be blended.")
        if run.manifest.folds_key != first.manifest.folds_key:
            raise UsageError(
                f"Runs {first.id} and {run.id} have different folds, so the CV score of their blend would leak. "
                "Vary --seed, and keep --folds and --fold-seed."
            )
        dataset = matched
    return dataset


def _load_models(run: Run, dataset: Dataset, directory: Path) -> list[VersionedModel]:
    """Return the run's models, with predictions for the current test rows."""
    versions: dict[tuple[str, str | None], InputVersion] = {}
    models: dict[str, VersionedModel] = {}
    for model in load_trained_models(run):
        data = model.record.data or run.manifest.data
        if (key := (data.train_key, data.adapter)) not in versions:
            versions[key] = resolve_input_version(run, data, dataset, directory)
        version = versions[key]
        if version.source == "stored_adapter" and version.dataset and dataset.test_row_count:
            model_test = version.dataset.tables.get("test", replace(dataset.tables["test"], frame=pl.DataFrame()))
            require_same_rows(model.name, model_test, dataset.tables["test"], dataset.competition.id)
        if not version.is_same_test:
            if not (version.dataset and model.record.fits):
                remedy = f"Train {model.name} again" if model.record.fits else f"Add {model.name}'s predictions again"
                raise UsageError(f"The test file has changed since run {run.id}. {remedy}.")
            bases = [models[base][0] for base in model.record.stacks_on]
            model = ReusableModel(run, model.name).predict_test_rows(version.dataset, bases)
        models[model.name] = (_assign_input_version(model, version, dataset), version)
    return list(models.values())


def _assign_input_version(model: TrainedModel, version: InputVersion, dataset: Dataset) -> TrainedModel:
    is_current = version.source == "run" and version.data.fields == dataset.records.fields
    is_current = is_current and version.data.replacements == dataset.competition.replacements
    data = None if is_current else replace(version.data, training_summary=None, shift=[])
    return replace(model, record=replace(model.record, data=data, input_source=version.source))


def _collect_distinct_models(runs: list[Run], loaded: list[list[VersionedModel]]) -> list[VersionedModel]:
    """Deduplicate the models by their predictions. A repeated name gets the last 4 characters of its run's id."""
    by_predictions: dict[str, VersionedModel] = {}
    for run, models in zip(runs, loaded, strict=True):
        new_names: dict[str, str] = {}
        for model, version in models:
            key = compute_fingerprint(model.predictions)
            if key not in by_predictions:
                name = model.name
                while any(name == other.name for other, _ in by_predictions.values()):
                    name = f"{name}-{run.id[-4:]}"
                record = replace(model.record, stacks_on=[new_names[base] for base in model.record.stacks_on])
                by_predictions[key] = (replace(model, name=name, record=record), version)
            new_names[model.name] = by_predictions[key][0].name
    return list(by_predictions.values())


def _drop_models(workspace: Workspace, models: list[VersionedModel], drop: Sequence[str]) -> list[TrainedModel]:
    """Remove the models in `drop`. A stacker with a dropped base model is refitted on its remaining base models."""
    for name in drop:
        require_known("model", name, [model.name for model, _ in models])
    kept = {model.name: model for model, _ in models if model.name not in drop}
    if all(model.record.stacks_on for model in kept.values()):
        raise UsageError(f"Dropping {', '.join(drop)} leaves no model that can predict by itself.")
    for model, version in models:
        if model.name in kept and set(model.record.stacks_on) & set(drop):
            bases = [kept[base] for base in model.record.stacks_on if base in kept]
            kept[model.name] = _refit_stacker(workspace, model, version, bases)
    return list(kept.values())


def _refit_stacker(
    workspace: Workspace, model: TrainedModel, version: InputVersion, bases: list[TrainedModel]
) -> TrainedModel:
    name, record = model.name, model.record
    if version.dataset is None:
        raise UsageError(f"{name} cannot be refitted, because its inputs have changed. Drop it too.")
    unfitted = build_model_from_record(name, record, model.pickled)
    spec = ModelSpec(name, record.kind, unfitted, name, all_rows=bool(record.all_rows_fits))
    stacker_workspace = replace(workspace, dataset=replace(workspace.dataset, records=version.dataset.records))
    outcome = stacker_workspace.train_stackers([spec], bases)
    if outcome.failed:
        raise FoldwiseError(f"{name} could not be refitted: {outcome.failed[name]}. Drop it too.")
    return _assign_input_version(outcome.finished[0], version, workspace.dataset)


def _describe_input_sources(models: list[TrainedModel]) -> list[str]:
    messages = {
        "stored_adapter": "These models keep the adapter code that they were trained with: {}.",
        "unavailable": "The inputs of {} have changed and cannot be reproduced, so this run cannot predict new rows.",
    }
    names = {
        source: [m.name for m in models if m.record.input_source == source and m.record.fits] for source in messages
    }
    return [message.format(", ".join(names[source])) for source, message in messages.items() if names[source]]
