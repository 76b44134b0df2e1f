"""Grid and random search over one model's hyperparameters, on the run's folds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.blending.blends import BlendInputs
from foldwise.blending.cross_validation import cross_validate_blend
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.options import Options
from foldwise.core.ragged import Scores
from foldwise.data.competition import Competition
from foldwise.models.base import Model
from foldwise.models.deep.recipe import TrainingRecipe
from foldwise.models.settings import configure_model, get_settings
from foldwise.models.spec import ModelSpec
from foldwise.selection.model_specs import DEFAULT_PRESET, resolve_model_name
from foldwise.workflows.steps.workspace import Workspace

# The default search takes the first of these settings that a model has, and multiplies the model's value by
# `SEARCH_MULTIPLIERS`. If the setting is unset, the value below is used.
DEFAULT_SEARCH_CENTERS = {
    "C": 2.0,
    "alpha": 1.0,
    "neighbours": 30,
    "shrinkage": 0.01,
    "min_leaf": 3,
    "learning_rate": 1e-4,
}
SEARCH_MULTIPLIERS = (0.25, 0.5, 1, 2, 4)


@dataclass(frozen=True)
class Tuning:
    """The result of a search."""

    model: str
    metric: str
    trials: list[dict[str, Any]]  # settings, score and seconds, best first
    score: float  # the nested CV score: each fold is predicted by the trial that scored best on the other folds
    failed: dict[str, str]

    @property
    def best(self) -> dict[str, Any]:
        """The best trial's settings, keyed as `MODEL.KEY` for the `settings` argument or adapter field."""
        return {f"{self.model}.{key}": value for key, value in self.trials[0]["settings"].items()}


def tune_model(
    competition: Competition, model: str, search: Mapping[str, Any], trials: int | None, options: Options
) -> Tuning:
    """Cross-validate `model` for each setting in `search`. The other settings come from `options.preset`."""
    workspace = Workspace.open(competition, options)
    preset = (options.preset or DEFAULT_PRESET).lower()
    preset_model = resolve_model_name(competition, model.strip().lower(), workspace.profile, preset=preset)

    def build_spec(settings: Mapping[str, Any]) -> ModelSpec:
        trial_options = replace(options, models=[model], preset=None, settings={**options.settings, **settings})
        return workspace.build_plan(trial_options, preset_model).models[0]

    base = build_spec({})
    sampled = _sample_trials(search or _build_default_search(base.model), trials, options.seed)
    settings_by_name = {f"{base.name}-{index}": settings for index, settings in enumerate(sampled, 1)}
    specs = [
        replace(build_spec({f"{base.name}.{key}": value for key, value in settings.items()}), name=name)
        for name, settings in settings_by_name.items()
    ]
    if base.model.is_stacker:
        preset_specs = workspace.build_plan(replace(options, settings={})).models
        specs = [spec for spec in preset_specs if not spec.model.is_stacker] + specs
    with workspace.store.lock_shared():
        outcome = workspace.train_models(specs)
    finished = [(settings_by_name[model.name], model) for model in outcome.finished if model.name in settings_by_name]
    failed = {name: error for name, error in outcome.failed.items() if name in settings_by_name}
    if not finished:
        raise FoldwiseError(f"Every trial failed: {next(iter(failed.values()))}.")

    scores, nested_score = _score_trials(workspace, [trained.predictions.out_of_fold for _, trained in finished])
    table: list[dict[str, Any]] = [
        {
            "settings": {key: get_settings(configure_model(base.name, base.model, settings))[key] for key in settings},
            "score": score,
            "seconds": trained.record.seconds,
        }
        for (settings, trained), score in zip(finished, scores, strict=True)
    ]
    metric = workspace.dataset.metric
    table.sort(key=lambda trial: -metric.sign * trial["score"])
    return Tuning(base.name, metric.name, table, nested_score, failed)


def _score_trials(workspace: Workspace, predictions: list[Scores]) -> tuple[list[float], float]:
    """Return each trial's CV score, and the score of selecting each fold's trial on the other folds."""
    scored, metric = workspace.folds.scored_indices, workspace.dataset.metric
    target, folds = workspace.dataset.target[scored], workspace.folds.assignment[scored]
    results = [
        cross_validate_blend("mean", BlendInputs.from_models([scores]), target, folds, metric) for scores in predictions
    ]
    y_pred = np.empty_like(results[0].y_pred)
    for fold in np.unique(folds):
        is_other_fold = folds != fold
        objectives = [
            metric.sign * target[is_other_fold].compute_tuned_metric(metric, scores[is_other_fold])
            for scores in predictions
        ]
        y_pred[~is_other_fold] = results[int(np.argmax(objectives))].y_pred[~is_other_fold]
    return [result.score for result in results], target.compute_metric(metric, y_pred)


def _build_default_search(model: Model) -> dict[str, Any]:
    settings = get_settings(model)
    key = next((key for key in DEFAULT_SEARCH_CENTERS if key in settings), None)
    if key is None:
        raise UsageError("This model has no default search space. Give one with --search KEY=A,B.")
    if key == "learning_rate" and isinstance(model, TrainingRecipe):  # the default depends on the backbone
        settings[key] = model.get_learning_rate()
    center = settings[key] or DEFAULT_SEARCH_CENTERS[key]
    values = [center * multiplier for multiplier in SEARCH_MULTIPLIERS]
    return {key: sorted({max(1, round(value)) for value in values}) if isinstance(center, int) else values}


def _sample_trials(search: Mapping[str, Any], trials: int | None, seed: int) -> list[dict[str, Any]]:
    from sklearn.model_selection import ParameterGrid, ParameterSampler

    space = {key: _parse_search_values(key, values) for key, values in search.items()}
    is_grid = not any(hasattr(values, "rvs") for values in space.values())
    if trials is not None and trials < 1:
        raise UsageError(f"--trials is {trials}; it must be at least 1.")
    if is_grid and (trials is None or trials >= len(ParameterGrid(space))):
        return list(ParameterGrid(space))
    sampled = ParameterSampler(space, trials or 10, random_state=seed)
    return [
        {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in settings.items()}
        for settings in sampled
    ]


def _parse_search_values(key: str, value: Any) -> Any:
    """Parse `a,b,c` as a list, and `low..high` as a distribution: of integers, or log-uniform if positive."""
    from scipy import stats

    if hasattr(value, "rvs"):  # a SciPy distribution
        return value
    if not isinstance(value, str):
        return list(value) if isinstance(value, Iterable) else [value]
    low, is_range, high = value.partition("..")
    if not is_range or "/" in value:
        return value.split(",")
    if not _is_increasing_range(low, high):
        raise UsageError(f"--search {key}={value}: a range is two increasing numbers, such as 0.1..10.")
    if low.isdigit() and high.isdigit():
        return stats.randint(int(low), int(high) + 1)
    if float(low) > 0:
        return stats.loguniform(float(low), float(high))
    return stats.uniform(loc=float(low), scale=float(high) - float(low))


def _is_increasing_range(low: str, high: str) -> bool:
    try:
        return float(low) < float(high)
    except ValueError:
        return False
