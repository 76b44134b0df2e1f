"""Estimates a run's inference time on the hidden test set, and selects models to drop to meet the time limit."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldwise.core.options import format_duration
from foldwise.core.ragged import Instances
from foldwise.data.identity import compute_group_ids
from foldwise.workflows.predict import read_records
from foldwise.workflows.steps.predictor import Predictor
from foldwise.workflows.steps.stored_readers import InputTables

SAMPLE_ROW_COUNT = 4096
WARMUP_ROW_COUNT = 8  # enough rows for a model to load the backend that it uses for a full test file
MIN_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class ModelCost:
    seconds: float  # to load the model and predict the hidden test set
    loss_without: float | None  # how much the blend's CV score worsens without the model; None if unknown
    stacks: bool

    def describe_contribution(self) -> str:
        if self.loss_without is None:
            return ""
        if round(self.loss_without, 4) == 0:
            return "; the blend's CV score is the same without it"
        direction = "worse" if self.loss_without > 0 else "better"
        return f"; the blend's CV score is {abs(self.loss_without):.4f} {direction} without it"


@dataclass(frozen=True)
class InferenceEstimate:
    """A run's estimated inference time. The field names here and in `ModelCost` are the keys of estimate.json."""

    test_rows: int
    limit: float
    models: dict[str, ModelCost]

    @property
    def seconds(self) -> float:
        return sum(cost.seconds for cost in self.models.values())

    def select_models_to_drop(self) -> list[str]:
        """Return the models to drop, by lowest `loss_without` per second, so that the rest take at most `limit`.

        If `seconds` is already within `limit`, return at most one model, whose `loss_without` is zero or negative.
        """
        order = sorted(self.models, key=lambda name: (self.models[name].loss_without or 0) / self.models[name].seconds)
        bases = [name for name in order if not self.models[name].stacks]
        within_limit = [name for name in bases if self.models[name].seconds <= self.limit]
        order.remove((within_limit or bases)[-1])  # at least one base model must remain
        if self.seconds <= self.limit:
            return [name for name in order[:1] if (loss := self.models[name].loss_without) is not None and loss <= 0]
        dropped, seconds = [], self.seconds
        for name in order:
            if seconds > self.limit:
                dropped.append(name)
                seconds -= self.models[name].seconds
        for name in reversed(dropped[:]):  # dropping a slower model later may have freed enough time for `name`
            if seconds + self.models[name].seconds <= self.limit:
                dropped.remove(name)
                seconds += self.models[name].seconds
        return dropped

    def format_lines(self) -> list[str]:
        verdict = "within" if self.seconds <= self.limit else "over"
        lines = [
            f"{self.test_rows:,} test rows would take about {format_duration(self.seconds)} on this machine, "
            f"{verdict} the {format_duration(self.limit)} that the kernel can safely use."
        ]
        for name, cost in self.models.items():
            lines.append(f"  {name}: {format_duration(cost.seconds)}{cost.describe_contribution()}")
        if dropped := self.select_models_to_drop():
            remaining_seconds = self.seconds - sum(self.models[name].seconds for name in dropped)
            lines.append(f"For a kernel of about {format_duration(remaining_seconds)}, add: --drop {','.join(dropped)}")
        return lines


def measure_inference_seconds(predictor: Predictor, sample: InputTables, test_row_count: int) -> dict[str, float]:
    """Return each model's estimated seconds for `test_row_count` rows.

    Prefixes of `sample` grow until a prediction takes `MIN_TIMING_SECONDS`, which bounds the time spent on a slow
    model.
    """
    run, seconds = predictor.run, {}
    records, group = read_records(run, sample), run.manifest.data.group
    groups = compute_group_ids(sample.main, group) if group else None

    def predict_prefix(name: str, row_count: int) -> None:
        uniform = np.full((row_count, run.task.output_count), 1 / run.task.output_count)
        scores = run.task.collect_scores(uniform, Instances.from_lengths(np.ones(row_count)))
        base_scores = dict.fromkeys(run.manifest.models[name].stacks_on, scores)
        rows = {name: records[name][:row_count]}
        predictor.predict_scores([name], rows, None if groups is None else groups[:row_count], base_scores)

    for name in run.manifest.models:
        row_count, elapsed = min(WARMUP_ROW_COUNT, len(sample.main)), 0.0
        load_seconds, call_seconds = (_measure_seconds(partial(predict_prefix, name, row_count)) for _ in range(2))
        while not elapsed or (row_count < len(sample.main) and elapsed < MIN_TIMING_SECONDS):
            row_count = min(row_count * 4, len(sample.main))
            elapsed = _measure_seconds(partial(predict_prefix, name, row_count))
        seconds[name] = (
            load_seconds
            + max(elapsed - call_seconds, elapsed / 2) / max(row_count - WARMUP_ROW_COUNT, 1) * test_row_count
        )
    return seconds


def _measure_seconds(action: Callable[[], None]) -> float:
    start_time = time.perf_counter()
    action()
    return time.perf_counter() - start_time
