"""Builds an inference kernel, and the Kaggle dataset that contains its run."""

import logging
import math
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from foldwise.core.errors import MissingDataError, UsageError
from foldwise.core.files import PARTIAL_PREFIX, remove_path, write_json
from foldwise.core.options import Options
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.data.dataset import load_dataset
from foldwise.data.tables import Table
from foldwise.kaggle import script
from foldwise.kaggle.bundle import METADATA_FILE, STORE_DIRECTORY, write_bundle
from foldwise.kaggle.estimate import SAMPLE_ROW_COUNT, InferenceEstimate, ModelCost, measure_inference_seconds
from foldwise.kaggle.inputs import resolve_kernel_competition
from foldwise.kaggle.read_checks import list_read_versions, needs_training_file, require_self_contained_read
from foldwise.store.runs import Run
from foldwise.store.store import Store
from foldwise.workflows.blend import build_blended_run
from foldwise.workflows.compare import find_run_metric
from foldwise.workflows.predict import require_stored_models
from foldwise.workflows.steps.postprocess import Postprocessor
from foldwise.workflows.steps.predictor import Predictor
from foldwise.workflows.steps.run_evaluation import RunEvaluation
from foldwise.workflows.steps.stored_readers import InputTables, read_input_tables, require_reproducible_inputs

log = logging.getLogger("foldwise")
FIELDS_STORED_IN_RUN = ("models", "context", "postprocess")


def build_inference_kernel(
    run: Run, options: Options, drop: Sequence[str], test_row_count: int | None, gpu: bool, attach: Sequence[str] = ()
) -> Path:
    """Write the kernel of `run` without the models in `drop`, and return its directory.

    The inference time is estimated for `test_row_count` rows, or by default for the run's test rows.
    """
    competition = run.competition
    directory = script.resolve_output_directory(competition, options, competition.name, "kernel.py")
    _validate_run(run, directory / "dataset", test_row_count)
    script.validate_attachments(attach)
    if drop:
        run = _build_run_without_models(run, options, drop)
    require_stored_models(run)
    require_reproducible_inputs(run)
    for name, record in run.manifest.models.items():
        script.reject_int8(name, record.settings if record.kind else {})
    kernel_competition = replace(resolve_kernel_competition(competition, options, run), metric=run.manifest.metric)
    sample = _read_sample_rows(run, options)
    needs_train = _check_read_functions(replace(run, competition=kernel_competition), options, sample is not None)

    with Store(run.directory.parent).lock_shared():
        estimate = _estimate_inference_time(run, sample, test_row_count or max(run.manifest.data.test_rows, 1), gpu)
        text = _write_dataset(run, kernel_competition, directory, needs_train, bool(attach))
    dataset = script.write_dataset_metadata(directory / "dataset", script.build_title(competition.name, "-run"))
    script.write_kernel(directory, competition, text, [dataset, *attach], gpu)
    if estimate:
        totals = {"seconds": estimate.seconds, "drop": estimate.select_models_to_drop()}
        write_json(directory / script.ESTIMATE_FILE, asdict(estimate) | totals)
    for line in estimate.format_lines() if estimate else ["To estimate the inference time, pass --data."]:
        log.info("%s", line)
    return directory


def _write_dataset(
    run: Run, competition: Competition, directory: Path, needs_train: bool, has_attachments: bool
) -> str:
    """Write the bundle of `run`, and return the text of kernel.py. On an error, `directory` is left unchanged."""
    parent = next(path for path in directory.absolute().parents if path.is_dir())
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=directory if directory.is_dir() else parent) as name:
        metadata = write_bundle(run, bundle := Path(name, STORE_DIRECTORY), has_attachments)
        plan: dict[str, Any] = {"run": run.id, "key": metadata.key, "required_versions": metadata.required_versions}
        plan["needs_training_file"] = needs_train
        text = script.build_script(competition, plan, FIELDS_STORED_IN_RUN)
        remove_path(destination := directory / "dataset" / STORE_DIRECTORY)
        destination.parent.mkdir(parents=True, exist_ok=True)
        bundle.replace(destination)
    return text


def _build_run_without_models(run: Run, options: Options, drop: Sequence[str]) -> Run:
    options = replace(options, repeats=run.manifest.results.repeats is not None)
    postprocessor = Postprocessor.from_run(run)
    competition = replace(run.competition, postprocess=postprocessor.function if postprocessor else None)
    reduced = build_blended_run(competition, [run], options, drop)
    log.info(
        "Run %s, without %s, has CV score %.4f, against %.4f.", reduced.id, ", ".join(drop), reduced.score, run.score
    )
    return reduced


def _validate_run(run: Run, dataset_directory: Path, test_row_count: int | None) -> None:
    competition = run.competition
    script.require_kernel_target(competition)
    if run.manifest.remarks.outside_rules:
        raise UsageError(f"Run {run.id} is outside the rules of {competition.name}, so it cannot be shipped.")
    if not competition.rules.pretrained:
        raise UsageError(
            f"The rules of {competition.name} forbid attached datasets, so its kernel must train. Remove --run."
        )
    if test_row_count is not None and test_row_count < 1:
        raise UsageError(f"--test-rows is {test_row_count}; it must be at least 1.")
    has_bundle = (dataset_directory / STORE_DIRECTORY / METADATA_FILE).is_file()
    generated = {"dataset-metadata.json", *([STORE_DIRECTORY] if has_bundle else [])}
    if others := sorted({path.name for path in dataset_directory.glob("*")} - generated):
        raise UsageError(
            f"{dataset_directory} contains {others[0]}, which would be uploaded with the run. Choose another --out."
        )


def _check_read_functions(run: Run, options: Options, has_data: bool) -> bool:
    """Return whether a `read` function needs the training file. Raise UsageError if `read` would fail on Kaggle."""
    versions, directory = list_read_versions(run), resolve_data_directory(run.competition, options.data)
    for data in versions if has_data else ():
        require_self_contained_read(run, data, directory)
        if data.adapter is None and not run.match_dataset(load_dataset(run.competition, directory), with_test=False):
            raise UsageError(
                f"The adapter's `read` no longer returns the training rows of run {run.id}, which stored no adapter "
                f"code. Restore it, or ship the run that `foldwise blend {run.competition.name} {run.id}` creates."
            )
    if needs_train := any(not has_data or needs_training_file(run, data, directory) for data in versions):
        log.warning("The adapter's `read` needs the training file, so the kernel fails if Kaggle does not provide it.")
    return needs_train


def _read_sample_rows(run: Run, options: Options) -> InputTables | None:
    """Return the first `SAMPLE_ROW_COUNT` training rows for timing, or None if the data is missing.

    Consecutive rows keep groups whole, and the public test file may be only a placeholder.
    """
    try:
        train = read_input_tables(run, resolve_data_directory(run.competition, options.data), "train")
    except MissingDataError:
        if options.data:
            raise
        return None

    def take_first_rows(table: Table) -> Table:
        return replace(table, frame=table.frame.head(SAMPLE_ROW_COUNT))

    return InputTables(take_first_rows(train.main), {name: take_first_rows(t) for name, t in train.by_model.items()})


def _estimate_inference_time(
    run: Run, sample: InputTables | None, test_row_count: int, gpu: bool
) -> InferenceEstimate | None:
    predictor = Predictor(run)
    for name in run.manifest.models:
        predictor.get_model(name)  # raises if the model's tokenizer or encoder files have changed
    if sample is None:
        return None
    metric = find_run_metric(run.competition, run)
    losses = RunEvaluation.from_stored_target(run, metric).ablation_losses if metric else {}
    losses = {name: loss for name, loss in losses.items() if not math.isnan(loss)}
    costs = {
        name: ModelCost(seconds, losses.get(name), bool(run.manifest.models[name].stacks_on))
        for name, seconds in measure_inference_seconds(predictor, sample, test_row_count).items()
    }
    return InferenceEstimate(test_row_count, script.get_time_limit(run.competition, gpu), costs)
