"""The entry point that a kernel's script calls after unpacking the package."""

import logging
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.core.files import write_json
from foldwise.core.options import Options
from foldwise.core.renames import unpickle
from foldwise.data.adapters import load_adapter
from foldwise.data.competition import Competition
from foldwise.kaggle.attachments import install_wheels, link_attached_weights
from foldwise.kaggle.bundle import ENCODERS_DIRECTORY, WHEELS_DIRECTORY
from foldwise.kaggle.hidden_test import build_submission_template, read_hidden_test
from foldwise.kaggle.mounts import find_bundle, find_data_directory, find_vectors, get_input_directory, link_encoders
from foldwise.kaggle.script import ADAPTER_DIRECTORY, OVERRIDES_DIRECTORY
from foldwise.pretrained.checkpoints import SEARCH_PATH_VARIABLE
from foldwise.store.runs import Run
from foldwise.workflows.predict import predict_rows
from foldwise.workflows.steps.postprocess import Postprocessor
from foldwise.workflows.steps.predictor import Predictor
from foldwise.workflows.train import run_competition

log = logging.getLogger("foldwise")
Plan = dict[str, Any]


def run_kernel(plan: Plan, unpacked_directory: str, start_time: float) -> None:
    """Write submission.csv and summary.json to the working directory. A model that fails to train is only logged."""
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.setLevel(logging.INFO)
    os.environ["HF_HUB_OFFLINE"] = "1"
    directory = Path(unpacked_directory)
    competition = _load_competition(plan["competition"], directory)
    if "run" in plan:
        summary = _run_inference(plan, competition, directory)
    else:
        summary = _run_training(plan, competition, directory, start_time)
    write_json(Path("summary.json"), summary)


def _load_competition(name: str, directory: Path) -> Competition:
    overrides = {file.name: unpickle(file.read_bytes()) for file in directory.glob(f"{OVERRIDES_DIRECTORY}/*")}
    if not (directory / ADAPTER_DIRECTORY).is_dir():
        return Competition(**overrides)
    (competition,) = (entry for entry in load_adapter(directory / ADAPTER_DIRECTORY) if entry.name == name)
    return replace(competition, **overrides)


def _run_inference(plan: Plan, competition: Competition, temporary_directory: Path) -> dict[str, Any]:
    bundle_directory = find_bundle(plan["run"], plan["key"])
    search_path = (temporary_directory / ENCODERS_DIRECTORY, bundle_directory / ENCODERS_DIRECTORY)
    link_attached_weights(search_path[1], get_input_directory(), link_directory=search_path[0])
    os.environ[SEARCH_PATH_VARIABLE] = os.pathsep.join(map(str, search_path))
    install_wheels(bundle_directory / WHEELS_DIRECTORY, temporary_directory / WHEELS_DIRECTORY)
    run = Run.open(bundle_directory / plan["run"], competition)
    directory = find_data_directory(competition, temporary_directory)
    run, tables = read_hidden_test(run, directory, plan["needs_training_file"])
    test = tables.main
    template = build_submission_template(run, test, tables.sample)
    log.info("Predicting %s rows with %s.", f"{len(test):,}", ", ".join(run.manifest.models))
    postprocessor, y_pred = Postprocessor.from_run(run), predict_rows(Predictor(run), tables)[1]
    template.write_csv(y_pred, Path("submission.csv"), postprocessor.apply if postprocessor else None)
    log.info("Wrote submission.csv from run %s, whose CV %s is %.4f.", run.id, run.manifest.metric, run.score)
    shift = summary.describe_shift(test) if (summary := run.manifest.data.training_summary) else []
    for message in shift:
        log.warning("Shift in the hidden test: %s", message)
    return run.summary() | {"shift": shift}


def _run_training(plan: Plan, competition: Competition, temporary_directory: Path, start_time: float) -> dict[str, Any]:
    link_encoders(plan["encoders"], temporary_directory / "encoders")
    options = Options(
        data=find_data_directory(competition, temporary_directory),
        vectors=list(map(find_vectors, plan["vectors"])),
        runs=temporary_directory / "runs",
        out="submission.csv",
        in_kernel=True,
        **plan["options"],
    )
    run = run_competition(competition, options, submit=True, started=start_time)
    for name, scores in run.manifest.results.by_model.items():
        log.info("%s: %.4f", name, scores.score)
    for name, reason in (run.manifest.remarks.left_out | run.failed).items():
        log.warning("Left out %s: %s.", name, reason)
    log.info("CV %s of the %s blend: %.4f", run.manifest.metric, run.manifest.results.blend, run.score)
    return run.summary()
