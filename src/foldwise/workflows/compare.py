"""Lists the differences between two runs, and tests whether their CV scores differ significantly."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.core.errors import UsageError
from foldwise.data.competition import Competition
from foldwise.store.manifest import Manifest, ModelRecord
from foldwise.store.runs import Run
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.workflows.steps.run_evaluation import RunEvaluation


@dataclass(frozen=True)
class Difference:
    """One value that differs between two runs. The fields are keys of `compare --json`."""

    part: str  # "data", "plan" or "settings"
    what: str
    before: Any = None  # `before` and `after` are None if the values cannot be shown, as for edited texts
    after: Any = None

    def __str__(self) -> str:
        if self.what == "model":
            return f"-{self.before}" if self.before else f"+{self.after}"
        if self.before is self.after is None:
            return self.what
        if self.after is None:
            return f"{self.what} not set (was {self.before})"
        if self.before is None:
            return f"{self.what} {self.after} (was not set)"
        return f"{self.what} {self.before} -> {self.after}"


@dataclass(frozen=True)
class Comparison:
    """The result of comparing two runs."""

    runs: tuple[str, str]
    metric: str
    scores: tuple[float, float]
    differences: list[Difference]
    gain: float | None = None  # the second run's gain over the first; None if the metrics or labels differ
    margin: float | None = None  # the half-width of the gain's 95% confidence interval
    is_paired: bool = False  # whether both runs scored the same rows, which narrows `margin`

    @property
    def is_beyond_noise(self) -> bool:
        return self.gain is not None and self.margin is not None and abs(self.gain) > self.margin


def compare_runs(competition: Competition, first: Run, second: Run) -> Comparison:
    before, after = first.manifest, second.manifest
    basics = ((first.id, second.id), after.metric, (first.score, second.score), list_differences(before, after))
    metric = find_run_metric(competition, second)
    if metric is None or before.metric != after.metric or first.task.labels != second.task.labels:
        return Comparison(*basics)
    one, other = (RunEvaluation.from_stored_target(run, metric) for run in (first, second))
    is_paired = _have_same_rows(one, other)
    if is_paired:
        margin = other.compute_margin_of_error(np.diff(other.compute_bootstrap_scores([one.y_pred, other.y_pred])))
    else:
        margin = math.hypot(
            *(
                result.compute_margin_of_error(result.compute_bootstrap_scores([result.y_pred]))
                for result in (one, other)
            )
        )
    return Comparison(*basics, metric.sign * (second.score - first.score), margin, is_paired)


def find_run_metric(competition: Competition, run: Run) -> Metric | None:
    """Return the metric of `run`, or None for a custom metric that the adapter no longer defines."""
    if (metric := resolve_metric(competition.metric)).name == run.manifest.metric:
        return metric
    try:
        return resolve_metric(run.manifest.metric)
    except UsageError:
        return None


def _have_same_rows(one: RunEvaluation, other: RunEvaluation) -> bool:
    """Return whether both runs scored the same rows and labels. Texts are compared only if the labels are spans."""
    pairs: list[Any] = [(result.scored_rows, result.labels.values, result.labels.texts) for result in (one, other)]
    return all(map(np.array_equal, *pairs))


def list_differences(before: Manifest, after: Manifest) -> list[Difference]:
    differences = [
        *_list_data_differences(before, after),
        *_list_changed_values("plan", _get_plan_properties(before), _get_plan_properties(after)),
    ]
    if before.folds == after.folds and before.folds_key != after.folds_key:
        differences.append(Difference("plan", "other folds"))
    differences += [Difference("plan", "model", before=name) for name in before.models if name not in after.models]
    differences += [Difference("plan", "model", after=name) for name in after.models if name not in before.models]
    is_explained = any(
        item.part == "data" or "folds" in item.what or item.what == "on all rows" for item in differences
    )
    for name in (name for name in after.models if name in before.models):
        old, new = before.models[name], after.models[name]
        changed = _list_changed_values(
            "settings", _get_qualified_settings(name, old), _get_qualified_settings(name, new)
        )
        if not (changed or is_explained) and old.fits != new.fits and old.stacks_on == new.stacks_on:
            changed = [Difference("settings", f"{name} refitted (code, libraries or files)")]
        differences += changed
    return differences


def _list_data_differences(before: Manifest, after: Manifest) -> list[Difference]:
    old, new = before.data, after.data
    differences = _list_changed_values("data", _get_data_properties(before), _get_data_properties(after))
    if old.test_key and new.test_key:  # the keys of format 1 are not comparable
        if old.train_rows == new.train_rows and old.train_key != new.train_key:
            differences.append(Difference("data", "training rows edited"))
        if old.test_rows == new.test_rows and old.test_key != new.test_key:
            differences.append(Difference("data", "test rows edited"))
    return differences


def _get_data_properties(manifest: Manifest) -> dict[str, Any]:
    data = manifest.data
    fields = sorted({name for model in manifest.models.values() for name in model.fields.names})
    sizes = {"training rows": data.train_rows, "test rows": data.test_rows}
    columns = {"task": data.task["name"], "metric": manifest.metric, "group": data.group, "weight": data.weight}
    if manifest.choices is not None:
        sizes["extra files"] = len(manifest.choices.get("extra", ()))
    return sizes | columns | ({"fields": ",".join(fields)} if fields else {})


def _get_plan_properties(manifest: Manifest) -> dict[str, Any]:
    return {
        "preset": manifest.preset,
        "folds": manifest.folds,
        "budget": manifest.budget,
        "blend": manifest.results.blend,
        "on all rows": any(model.all_rows_fits for model in manifest.models.values()),
        "repeats": manifest.results.repeats is not None,
        "postprocess": manifest.results.postprocess,
        "outside the rules": manifest.remarks.outside_rules,
    }


def _get_qualified_settings(name: str, model: ModelRecord) -> dict[str, Any]:
    settings = {"kind": model.kind, "seeds": model.seed_count, **model.settings}
    return {f"{name}.{key}": value for key, value in settings.items()}


def _list_changed_values(part: str, before: dict[str, Any], after: dict[str, Any]) -> list[Difference]:
    return [Difference(part, key, before[key], new) for key, new in after.items() if before.get(key, new) != new]
