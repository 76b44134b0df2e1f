"""Recommended next steps, as commands that can be pasted into a shell."""

import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from foldwise.core.options import Options, format_duration
from foldwise.data.competition import Competition
from foldwise.report.run_statistics import RunStatistics
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import get_preset_models
from foldwise.store.runs import Run
from foldwise.workflows.tune import DEFAULT_SEARCH_CENTERS

NEXT_PRESET = {"fast": "standard", "standard": "best"}
TUNE_OPTION_NAMES = ("vectors", "folds", "fold_seed", "seed", "allow_external")


@dataclass(frozen=True)
class Advice:
    text: str
    commands: tuple[str, ...]  # in execution order


@dataclass(frozen=True)
class CommandFormatter:
    """Formats shell commands with `options.data` and `options.runs`, or Python calls if there is no adapter file."""

    competition: Competition
    options: Options

    def format_command(self, command: str, *arguments: str | list[str], **keywords: Any) -> str:
        if self.options.data is not None and command != "compare":
            keywords["data"] = str(self.options.data)
        if str(self.options.runs) != "runs":
            keywords["runs"] = str(self.options.runs)
        keywords = {name: value for name, value in keywords.items() if value not in (None, {})}
        if self.competition.home is None:
            parts = ["competition", *map(repr, arguments), *(f"{name}={value!r}" for name, value in keywords.items())]
            return f"foldwise.{command}({', '.join(parts)})"
        positionals = [
            word for argument in arguments for word in ([argument] if isinstance(argument, str) else argument)
        ]
        flags = [word for name, value in keywords.items() for word in _format_flags(name, value)]
        return shlex.join(["foldwise", command, self.competition.name, *positionals, *flags])


def _format_flags(name: str, value: Any) -> list[str]:
    flag = name.replace("_", "-")
    if isinstance(value, bool):
        return [f"--{flag}" if value else f"--no-{flag}"]
    if isinstance(value, Mapping):
        return [word for key, item in value.items() for word in ("--set", f"{key}={_format_value(item)}")]
    if isinstance(value, list) and name != "models":
        return [word for item in value for word in (f"--{flag}", str(item))]
    return [f"--{flag}", f"{value}s" if name == "budget" and not isinstance(value, str) else _format_value(value)]


def _format_value(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def recommend_first_step(formatter: CommandFormatter) -> list[Advice]:
    return [
        Advice(
            "Nothing is trained on this data yet. Start with the fast models:",
            (formatter.format_command("cv", preset="fast"),),
        )
    ]


def recommend_next_steps(
    statistics: RunStatistics, earlier_runs: list[Run], formatter: CommandFormatter
) -> list[Advice]:
    """Return the advice for a run. Training advice needs `manifest.choices`, which is None for a blend of runs."""
    run, advice = statistics.run, list[Advice]()
    if (choices := run.manifest.choices) is not None and run.manifest.remarks.plan:
        advice += _recommend_larger_budget(run, choices, formatter)
    elif choices is not None and "replay" not in choices:
        advice += [
            *_recommend_larger_preset(statistics, choices, formatter),
            *_recommend_tuning(statistics, choices, formatter),
        ]
    advice += _recommend_dropping_model(statistics, formatter)
    if earlier_runs:
        command = formatter.format_command("compare", earlier_runs[-1].id, run.id)
        advice.append(
            Advice("Compare with the previous run, and test whether the difference is significant:", (command,))
        )
    return advice


def _recommend_larger_budget(run: Run, choices: dict[str, Any], formatter: CommandFormatter) -> Iterator[Advice]:
    budget_choices = choices | {"budget": f"{math.ceil(4 * (run.manifest.budget or 0) / 60)}m"}
    commands = (formatter.format_command("cv", **budget_choices), formatter.format_command("compare", run.id, "latest"))
    yield Advice("Increase the time budget. The stored fits are reused:", commands)


def _recommend_larger_preset(
    statistics: RunStatistics, choices: dict[str, Any], formatter: CommandFormatter
) -> Iterator[Advice]:
    run = statistics.run
    if (preset := NEXT_PRESET.get(str(run.manifest.preset).lower())) is None:
        return
    names = [
        spec.partition("=")[0]
        for spec in get_preset_models(run.competition, preset, DataProfile.from_dataset(statistics.dataset))
    ]
    if set(names) - set(statistics.model_names) - set(run.manifest.remarks.left_out):
        preset_choices = choices | {"preset": preset, "budget": None, "settings": _filter_settings(names, choices)}
        commands = (
            formatter.format_command("cv", **preset_choices),
            formatter.format_command("compare", run.id, "latest"),
        )
        yield Advice(f"Try the {preset} preset, and compare the scores:", commands)


def _recommend_tuning(
    statistics: RunStatistics, choices: dict[str, Any], formatter: CommandFormatter
) -> Iterator[Advice]:
    if choices.keys() & {
        "extra",
        "pseudo",
        "seeds",
    }:  # `tune` and `--set` cannot address the models that these options create
        return
    run, models = statistics.run, statistics.run.manifest.models
    name, reason = _select_main_model(statistics)
    settings = models[name].settings
    if DEFAULT_SEARCH_CENTERS.keys() & settings.keys():
        specs = _format_value(choices.get("models", "")).replace(" ", "").split(",")
        spec = next((spec for spec in specs if spec.lower().startswith(f"{name}=")), name)
        tune_choices = {key: choices[key] for key in TUNE_OPTION_NAMES if key in choices}
        command = formatter.format_command(
            "tune", spec, preset=run.manifest.preset, settings=_filter_settings([name], choices), **tune_choices
        )
        yield Advice(f"Tune the hyperparameters of {name}, {reason}:", (command,))
    if models[name].is_random and "seed" in settings:
        seed_choices = choices | {"settings": choices.get("settings", {}) | {f"{name}.seed": settings["seed"] + 1}}
        commands = (
            formatter.format_command("cv", **seed_choices),
            formatter.format_command("blend", [run.id, "latest"], **_get_repeats_option(run)),
        )
        yield Advice(f"Train {name} with another seed, and blend both:", commands)


def _select_main_model(statistics: RunStatistics) -> tuple[str, str]:
    """Return the name of the base model with the largest blend weight, and a clause that explains the selection."""
    models, weights = statistics.run.manifest.models, statistics.compute_blend_weights()
    bases = [index for index in statistics.ranking if not models[statistics.model_names[index]].stacks_on]
    index = max(bases, key=lambda index: round(float(weights[index]), 2))  # the CV score breaks ties
    name = statistics.model_names[index]
    if weights[index] >= 0.005:
        return name, f"which has {weights[index]:.0%} of the blend's weight"
    stackers = ", ".join(other for other, model in models.items() if name in model.stacks_on)
    return name, f"the best of the models that {stackers} stacks on" if stackers else "the best base model"


def _recommend_dropping_model(statistics: RunStatistics, formatter: CommandFormatter) -> Iterator[Advice]:
    run, models, losses = statistics.run, statistics.run.manifest.models, statistics.ablation_losses
    bases = {base for model in models.values() for base in model.stacks_on}  # these models contribute through a stacker
    if redundant_names := [name for name in models if losses[name] <= 0 and name not in bases]:
        name = min(redundant_names, key=lambda name: (losses[name], -models[name].seconds))
        command = formatter.format_command("blend", [run.id], drop=name, **_get_repeats_option(run))
        message = f"The blend is no worse without {name}, which took {format_duration(models[name].seconds)}."
        yield Advice(f"{message} Write a submission without it:", (command,))


def _filter_settings(names: list[str], choices: dict[str, Any]) -> dict[str, Any]:
    lowercase_names = {name.lower() for name in names}
    return {
        key: value
        for key, value in choices.get("settings", {}).items()
        if key.partition(".")[0].lower() in lowercase_names
    }


def _get_repeats_option(run: Run) -> dict[str, bool]:
    """Return `{"repeats": False}` if `run` was trained with `repeats` disabled, and otherwise an empty dict."""
    return {"repeats": False} if run.competition.repeats and run.manifest.results.repeats is None else {}
