"""Stores trained models as a run, with its blend, CV scores and submission files."""

import json
import time
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from foldwise import __version__
from foldwise.blending.blends import BlendInputs
from foldwise.blending.cross_validation import (
    MAX_FIT_ROW_COUNT,
    CvResult,
    compute_row_limit,
    cross_validate_blend,
    fit_blend,
    select_blend,
)
from foldwise.blending.repeats import apply_repeats, find_repeats, fit_repeats
from foldwise.core.arrays import Array
from foldwise.core.checksums import compute_checksums
from foldwise.core.files import write_atomically
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.state import save_state
from foldwise.data.competition import READER_FIELDS
from foldwise.data.records import compute_column_digest
from foldwise.data.validation.summary import TrainingSummary
from foldwise.selection.model_specs import DEFAULT_PRESET
from foldwise.store.adapters import save_adapter
from foldwise.store.history import list_runs, mark_latest
from foldwise.store.manifest import DataRecord, Diagnostics, Manifest, Results, Scores
from foldwise.store.names import assign_name
from foldwise.store.predictions import serialize_columns, serialize_model_scores, serialize_target, serialize_values
from foldwise.store.runs import Run
from foldwise.tasks.base import LARGE_OUTPUT_COUNT
from foldwise.tasks.catalogue import serialize_task
from foldwise.workflows.steps.context import add_context, serialize_context
from foldwise.workflows.steps.postprocess import STATE_NAME, Postprocessor
from foldwise.workflows.steps.stable_folds import compute_split_key
from foldwise.workflows.steps.trained_models import TrainedModel
from foldwise.workflows.steps.workspace import Workspace


def estimate_save_seconds(workspace: Workspace, model_count: int) -> float:
    """Return an upper estimate of the duration of `save_run`, which a time budget must reserve."""
    dataset, fold_count = workspace.dataset, workspace.folds.fold_count
    output_count = dataset.task.estimate_scores_per_row(dataset.words_per_row)
    fit_row_count = min(dataset.train_row_count, compute_row_limit(MAX_FIT_ROW_COUNT, output_count))
    blend_seconds = (fit_row_count * fold_count * 3e-7 + len(dataset.records) * 4e-7) * output_count * (3 + model_count)
    # Fewer blend methods are compared above `LARGE_OUTPUT_COUNT`.
    blend_seconds *= 0.5 if output_count > LARGE_OUTPUT_COUNT else 3
    # The exponent 0.6 is fitted to a 2 GHz Xeon with a `cpu_time_ratio` of 6, on which blending is 3 times slower.
    time_ratio: float = workspace.workload.hardware.cpu_time_ratio**0.6
    context_seconds = (
        2 + dataset.train_row_count * fold_count * output_count * 6e-6 if workspace.competition.context else 0
    )
    cpu_seconds = 1.5 + time_ratio * (blend_seconds + context_seconds)
    return 1 + workspace.cpu_contention * cpu_seconds + 0.01 * (workspace.options.budget_seconds or 0)


def save_run(
    workspace: Workspace,
    models: list[TrainedModel],
    diagnostics: Diagnostics,
    start_time: float,
    is_planned: bool = False,
) -> Run:
    """Return the stored run with the same models, options and code, or else create a new run.

    `is_planned` is true if the options selected `models`, and false for blends and external predictions.
    """
    competition, key = workspace.competition, _compute_run_key(workspace, models, diagnostics, is_planned)
    if source := competition.source:
        save_adapter(workspace.store, source)
    stored_runs = list_runs(competition, workspace.options.runs)
    run = next((run for run in stored_runs if run.manifest.key == key and run.is_intact()), None)
    if run is None:
        warnings = [f"{model.name}: {warning}" for model in models for warning in model.record.warnings]
        run = _create_run(
            workspace, models, replace(diagnostics, notes=diagnostics.notes + warnings), key, start_time, is_planned
        )
    mark_latest(run)
    if workspace.options.name:
        assign_name(run.directory, workspace.options.name)
    return run


def _compute_run_key(
    workspace: Workspace, models: list[TrainedModel], diagnostics: Diagnostics, is_planned: bool
) -> str:
    competition, dataset, options = workspace.competition, workspace.dataset, workspace.options
    template, data = dataset.template, _build_data_record(workspace, is_planned)
    reader = [getattr(competition, name) for name in READER_FIELDS] if data.adapter else None
    return compute_fingerprint(
        save_run,
        (replace(data, adapter=None), dataset.groups, dataset.metric, workspace.folds.assignment),
        (compute_column_digest(dataset.train_ids), compute_column_digest(dataset.test_ids)),
        template and (template.sample.write_csv(), template.test_rows, template.write_hook),
        template and template.final_sample is not None and template.final_sample.write_csv(),
        [(model.name, model.record.predicting_fits, model.predictions) for model in models],
        (reader, [(model.record.input_source, model.record.data) for model in models]),
        (is_planned, list(map(str, options.extra_paths))),  # --replay reads `extra_paths`
        (
            options.blend,
            competition.repeats and options.repeats,
            competition.context,
            Postprocessor.from_dataset(dataset),
        ),
        (
            diagnostics.left_out,
            diagnostics.failed,
            diagnostics.outside_rules,
            [step.title for step in diagnostics.plan],
        ),
    )


def _create_run(
    workspace: Workspace,
    models: list[TrainedModel],
    diagnostics: Diagnostics,
    key: str,
    start_time: float,
    is_planned: bool,
) -> Run:
    competition, dataset, options, now = workspace.competition, workspace.dataset, workspace.options, datetime.now(UTC)
    directory = workspace.store.root / f"{now:%Y%m%d-%H%M%S}-{key[:4]}"
    while directory.exists():
        directory = directory.with_name(f"{directory.name}0")
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        results = _write_results(temporary_directory, workspace, models)
        manifest = Manifest(
            version=__version__,
            key=key,
            created=now.isoformat(),
            seconds=time.monotonic() - start_time,
            competition=competition.name,
            metric=dataset.metric.name,
            metric_takes=dataset.metric.takes,
            data=_build_data_record(workspace, is_planned),
            folds=workspace.folds.fold_count,
            folds_key=compute_fingerprint(workspace.folds.assignment),
            preset=options.preset or DEFAULT_PRESET if is_planned and options.is_preset else None,
            choices=options.get_training_choices() if is_planned else None,
            budget=options.budget_seconds,
            models={model.name: model.record for model in models},
            results=results,
            remarks=diagnostics,
            files=compute_checksums(temporary_directory),
        )
        (temporary_directory / "run.json").write_text(json.dumps(asdict(manifest), indent=1), encoding="utf-8")
    return Run.open(directory, competition)


def _build_data_record(workspace: Workspace, is_planned: bool) -> DataRecord:
    dataset = workspace.dataset
    competition, source = dataset.competition, workspace.competition.source
    return DataRecord(
        train_key=dataset.train_key,
        test_key=dataset.test_key,
        train_rows=dataset.train_row_count,
        test_rows=dataset.test_row_count,
        task=serialize_task(dataset.task),
        targets=competition.target_columns,
        optional_fields=dataset.optional_fields,
        id=competition.id,
        group=competition.group or None,
        weight=competition.weight,
        replacements=dict(competition.replacements),
        header=dataset.template.sample.columns if dataset.template else None,
        answer=dataset.answer,
        fields=dataset.records.fields,
        adapter=source.key if source else None,
        has_read=competition.read is not None,
        reshapes_rows=dataset.template is not None and dataset.template.reshapes_rows,
        split_key=compute_split_key(dataset, workspace.options) if is_planned else None,
        validation=dataset.validation.plan,
        shift=list(dataset.validation.messages),
        corpus_columns=list(dataset.tables["train"].corpus_columns),
        training_summary=TrainingSummary.from_dataset(dataset),
    )


def _write_results(directory: Path, workspace: Workspace, models: list[TrainedModel]) -> Results:
    competition, dataset, scored = workspace.competition, workspace.dataset, workspace.folds.scored_indices
    target, metric, folds = dataset.target[scored], dataset.metric, workspace.folds.assignment[scored]
    test_rows = np.arange(dataset.train_row_count, len(dataset.records))

    def add_row_context(inputs: BlendInputs, rows: Array) -> BlendInputs:
        groups = None if dataset.groups is None else dataset.groups[rows]
        return add_context(competition.context, inputs, dataset.texts.gather(rows), groups)

    out_of_fold = add_row_context(BlendInputs.from_models([model.predictions.out_of_fold for model in models]), scored)
    test = add_row_context(BlendInputs.from_models([model.predictions.test for model in models]), test_rows)
    selection = select_blend(workspace.options.blend, out_of_fold, target, folds, metric)
    blend, state = selection.blend, selection.blend.to_state()
    if competition.context and blend.uses_context:
        state |= serialize_context(competition.context)
    save_state(directory / "blend", state)

    repeats = None
    if competition.repeats and workspace.options.repeats:
        training_labels = fit_repeats(dataset.texts[: dataset.train_row_count], dataset.target)
        save_state(directory / "repeats", training_labels)
        repeats = find_repeats(training_labels, dataset.texts.gather(test_rows))

    if postprocessor := Postprocessor.from_dataset(dataset):
        save_state(directory / STATE_NAME, postprocessor.to_state())

    def postprocess(result: CvResult) -> CvResult:
        return postprocessor.rescore(result, dataset, scored, folds) if postprocessor else result

    cv_result = postprocess(selection.cv_result)

    def write_submission(y_pred: Array, name: str) -> int:
        """Write `y_pred` to the submission file `name`, and return the count of rows that `repeats` changed."""
        final = apply_repeats(y_pred, repeats, target.task, metric.takes) if repeats else y_pred
        if dataset.template:
            dataset.template.write_csv(final, directory / name, postprocessor.apply if postprocessor else None)
        return len(np.unique(np.nonzero(final != y_pred)[0]))

    changed_count = write_submission(blend.decode_scores(blend.combine_scores(test)), "submission.csv")
    by_model = {}
    for model in models:
        single_model = BlendInputs.from_models([model.predictions.out_of_fold])
        result = selection.by_method.get("mean") if len(models) == 1 else None
        result = result or cross_validate_blend("mean", single_model, target, folds, metric)
        by_model[model.name] = _summarize_cv_scores(postprocess(result))
        single_blend = fit_blend("mean", single_model, target, metric, np.arange(len(target)))
        write_submission(single_blend.decode_scores(model.predictions.test), f"models/{model.name}.csv")

    stored = {
        "out_of_fold": serialize_model_scores(out_of_fold),
        "test": serialize_model_scores(test),
        "folds": workspace.folds.assignment,
        **serialize_target(dataset.target),
        "train_ids": serialize_columns(dataset.train_ids),
        "labels": serialize_columns(*(dataset.tables["train"][name] for name in competition.target_columns)),
        "test_ids": serialize_columns(dataset.test_ids),
        "blend_scores": cv_result.scores,
        "blend_decided": serialize_values(cv_result.y_pred),
    }
    pickles = {f"model_{i}": model.pickled for i, model in enumerate(models) if model.pickled}
    save_state(directory / "predictions", stored | pickles)
    y_pred = blend.decode_scores(blend.combine_scores(out_of_fold))
    in_sample = replace(cv_result, y_pred=y_pred, score=target.compute_metric(metric, y_pred))
    return Results(
        held_out=_summarize_cv_scores(cv_result),
        optimistic_score=postprocess(in_sample).score,
        rates=target.task.compute_diagnostic_rates(target, cv_result.y_pred),
        blend=blend.method,
        by_blend={method: _summarize_cv_scores(postprocess(result)) for method, result in selection.by_method.items()},
        by_model=by_model,
        repeats=len(repeats[0]) if repeats else None,
        repeats_changed=changed_count,
        postprocess=postprocessor.description if postprocessor else None,
    )


def _summarize_cv_scores(result: CvResult) -> Scores:
    return Scores(result.score, float(np.std(result.fold_scores, ddof=1)), result.fold_scores)
