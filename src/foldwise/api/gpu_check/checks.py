"""The checks of `check_gpu`. Each check runs in a new process and an empty directory, and raises on failure."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foldwise.api.gpu_check.device_checks import compare_graphs_with_eager, recover_from_out_of_memory, require
from foldwise.api.gpu_check.fixtures import (
    DEBERTA,
    DECODER,
    ENCODER,
    PADDED_ENCODER,
    TASKS,
    write_competition_files,
)
from foldwise.api.kaggle import build_kernel
from foldwise.api.new import new
from foldwise.api.results import predict
from foldwise.api.training import submit
from foldwise.core.torch_process import call_in_torch_process, close_torch_processes
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.transformer.encoder import Encoder
from foldwise.models.transformer.engines import is_torch_gpu_available
from foldwise.models.transformer.llm import LanguageModel
from foldwise.store.runs import Run

COMPETITION = "check"
TRAINING: dict[str, Any] = {"engine": "torch", "learning_rate": 0.003, "epochs": 4}
MAX_PROBABILITY_DIFFERENCE = 0.03
MAX_LOSSES = {"retrieval": 0.5}  # a constant prediction has a loss of 0.56 (cross-encoder) or 1.8 (bi-encoder)

WITH_DEBERTA, WITH_DECODER = TRAINING | {"name": DEBERTA}, TRAINING | {"name": DECODER}
RERANKING = {"retriever": None, "max_queries": 150}
TEXT_MODELS = {"encoder": WITH_DEBERTA, "llm": WITH_DECODER}
TASK_MODELS: dict[str, dict[str, dict[str, Any]]] = {
    "spans": {"span_encoder": WITH_DEBERTA},
    "tokens": {"token_encoder": WITH_DEBERTA},
    "multispans": {"token_encoder": WITH_DEBERTA},
    "choice": {
        "option_encoder": WITH_DEBERTA,
        "option_llm": WITH_DECODER,
        "llm": WITH_DECODER,
        "option_frozen": {"name": DEBERTA},
    },
    "retrieval": {
        "frozen_retriever": {"name": DEBERTA},
        "bi_encoder": TRAINING | RERANKING | {"name": ENCODER},
        "cross_encoder": WITH_DEBERTA | RERANKING,
        "llm": WITH_DECODER | RERANKING,
    },
}


class CheckSkippedError(Exception):
    """This machine lacks the GPU or the library that the check requires."""


def submit_task(task: str, **options: Any) -> Run:
    """Train on the synthetic competition of `task`, and require that no transformer fails."""
    new(
        COMPETITION,
        "data",
        task=task,
        metric=TASKS[task][0],
        target=write_competition_files(Path("data"), task),
        text="text",
        id="id",
        slug=COMPETITION,
    )
    run = submit(COMPETITION, folds=2, repeats=False, **options)
    for name, reason in run.failed.items():
        require(not any(word in name for word in ("encoder", "frozen", "llm")), f"{name} failed: {reason}")
    return run


def check_models(task: str, models: dict[str, dict[str, Any]]) -> Run:
    run = submit_task(task, models=models)
    metric, min_score, _ = TASKS[task]
    for name, scores in run.manifest.results.by_model.items():
        require(scores.score >= min_score, f"{name} has {metric} {scores.score:.3f}; expected at least {min_score}")
    return run


def check_task(task: str) -> None:
    """Check the models of `task`.

    An untrained retriever reaches the minimum score, so a task in `MAX_LOSSES` also has its final training loss
    checked.
    """
    for name, record in check_models(task, TASK_MODELS.get(task, TEXT_MODELS)).manifest.models.items():
        for loss in (history[-1]["loss"] for history in record.history if task in MAX_LOSSES):
            require(loss < MAX_LOSSES[task], f"{name} has a loss of {loss:.3f}; expected below {MAX_LOSSES[task]}")


def check_frozen_models() -> None:
    names = (ENCODER, DEBERTA, DECODER)
    check_models(
        "binary", {f"frozen_{index}=frozen": {"name": name, "engine": "torch"} for index, name in enumerate(names)}
    )


def check_fine_tuning_settings() -> None:
    variants: list[dict[str, Any]] = [
        {"name": PADDED_ENCODER},
        {"dropout": 0.1, "train_embeddings": True, "pooling": "attention", "layer_decay": 0.9},
        {"checkpointing": True, "name": DEBERTA, "fits_per_gpu": 2},
        {"checkpointing": True},
        {"frozen_layers": 1, "name": DEBERTA},
        {"mlm_epochs": 1, "average_folds": True},
    ]
    models = {
        f"encoder_{index}=encoder": TRAINING | {"name": ENCODER} | variant for index, variant in enumerate(variants)
    }
    check_models("binary", models | {"phrase_encoder": TRAINING | {"name": ENCODER}})


def check_quantization() -> None:
    if not find_spec("bitsandbytes"):
        raise CheckSkippedError("bitsandbytes is not installed")
    check_models("binary", {"llm": TRAINING | {"name": DECODER, "quantization": "4bit"}})


def check_cuda_graphs() -> None:
    _skip_without_gpu()
    models = (Encoder(name=ENCODER), Encoder(name=DEBERTA, precision="float16", ema=True), LanguageModel(name=DECODER))
    for model in models:
        call_in_torch_process(compare_graphs_with_eager, model)


def check_out_of_memory() -> None:
    _skip_without_gpu()
    call_in_torch_process(recover_from_out_of_memory, Encoder(name=DEBERTA))


def check_model_selection(**options: Any) -> None:
    run = submit_task("binary", **options)
    categories = [CATALOGUE[record.kind].category for record in run.manifest.models.values() if record.kind]
    require("fine_tuned" in categories or "budget" in options, f"no transformer among {', '.join(run.manifest.models)}")
    require(run.score >= TASKS["binary"][1], f"the blend has a score of {run.score:.3f}")


def check_prediction_and_kernel() -> None:
    """Train in float16, as on Kaggle's T4 GPUs, and require `predict` and the kernel to match the submission."""
    training = TRAINING | {"precision": "float16" if is_torch_gpu_available() else "auto"}
    models = {"encoder": training | {"name": DEBERTA}, "llm": training | {"name": DECODER}, "frozen": {"name": DEBERTA}}
    run = check_models("binary", models)
    expected = pl.read_csv(str(run.submission))["label"].to_numpy()
    predictions = predict(COMPETITION, pl.read_csv("data/test.csv")["text"].to_list())["label"].to_numpy()
    difference = np.abs(predictions - expected).max()
    require(difference < MAX_PROBABILITY_DIFFERENCE, f"predict differs from the submission by {difference:.3f}")

    kernel_directory = build_kernel(COMPETITION, gpu=True, run=run)
    close_torch_processes()
    shutil.copytree("data", Path("input", COMPETITION))
    shutil.copytree(kernel_directory / "dataset", Path("input", "run"))
    environment = os.environ | {"KAGGLE_INPUT_DIR": str(Path("input").resolve())}
    command = [sys.executable, str(kernel_directory / "kernel.py")]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    require(process.returncode == 0, f"the kernel failed: {process.stderr[-500:]}")
    difference = np.abs(pl.read_csv("submission.csv")["label"].to_numpy() - expected).max()
    require(difference < MAX_PROBABILITY_DIFFERENCE, f"the kernel differs from the submission by {difference:.3f}")


def _skip_without_gpu() -> None:
    if not is_torch_gpu_available():
        raise CheckSkippedError("it needs a GPU")


CHECKS: dict[str, Callable[[], None]] = {  # in descending order of duration
    "kernel": check_prediction_and_kernel,
    "budget": partial(check_model_selection, budget=60),
    "preset": check_model_selection,
    "settings": check_fine_tuning_settings,
    "frozen": check_frozen_models,
    **{task: partial(check_task, task) for task in TASKS},
    "4bit": check_quantization,
    "cuda_graphs": check_cuda_graphs,
    "out_of_memory": check_out_of_memory,
}
