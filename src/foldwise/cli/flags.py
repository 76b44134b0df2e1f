"""The options that commands share, declared once."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from foldwise.core.errors import UsageError

CompetitionName = Annotated[str, Argument(metavar="COMP", help="An adapter's name or alias; see `foldwise list`.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
RunId = Annotated[str | None, Option("--run", help="A run's name or id; by default the latest.")]

SHARED_OPTIONS: dict[str, tuple[Any, Any, Any]] = {
    "data": (Path | None, None, Option(help="The competition's files; by default data/NAME/.")),
    "preset": (str | None, None, Option(help="fast, standard (the default), best or all.")),
    "models": (str | None, None, Option(help="Instead of a preset: logreg,bilstm,wide=bilstm.")),
    "settings": (
        list[str] | None,
        None,
        Option("--set", metavar="MODEL.KEY=VALUE", help="A model's setting; repeatable."),
    ),
    "vectors": (list[Path] | None, None, Option(help="A word-vector file; repeatable.")),
    "blend": (str | None, None, Option(help="vote, mean, rank, weighted or stack; by default the best.")),
    "folds": (int | None, None, Option(help="The number of folds.")),
    "fold_seed": (int | None, None, Option(help="The seed of the fold assignment.")),
    "seed": (int, 0, Option(help="The models' seed; it does not change the folds.")),
    "seeds": (int, 1, Option(help="Train each deep model this many times, and average.")),
    "extra": (list[Path] | None, None, Option(help="Labelled rows added to every training fold; repeatable.")),
    "pseudo": (bool, False, Option("--pseudo", help="Add a second round with pseudo-labels for the test rows.")),
    "all_rows": (
        bool,
        False,
        Option("--all-rows", help="Predict with one fit on all rows, instead of the fold mean."),
    ),
    "jobs": (int | None, None, Option(help="Folds fitted concurrently; by default at most one per core.")),
    "scheduler": (str | None, None, Option(metavar="ADDRESS", help="Fit folds on this Dask cluster.")),
    "budget": (str | None, None, Option(metavar="TIME", help="Select models for this time budget, such as 30m.")),
    "replay": (str | None, None, Option(metavar="RUN", help="Train exactly that run's models again.")),
    "allow_external": (bool, False, Option("--allow-external", help="Use pretrained models that the rules forbid.")),
    "repeats": (bool, True, Option(help="Copy training labels to identical test texts, if the adapter enables it.")),
    "refit": (bool, False, Option("--refit", help="Train again even if only the test file has changed.")),
    "name": (str | None, None, Option(metavar="TEXT", help="A name for the run, accepted wherever its id is.")),
    "runs": (Path, Path("runs"), Option(help="The directory of the run store.")),
    "out": (Path | None, None, Option(help="Where to write the result.")),
}
TRAINING_OPTIONS = tuple(name for name in SHARED_OPTIONS if name != "out")
DATA_OPTIONS = ("data", "folds", "fold_seed", "runs")
Drop = Annotated[list[str] | None, Option(metavar="MODEL", help="Exclude this model; repeatable.")]
Command = Callable[..., None]


def add_shared_options(*names: str) -> Callable[[Command], Command]:
    """Add the `SHARED_OPTIONS` in `names` to a command, which receives the non-None values as `**options`."""

    def decorate_command(command: Command) -> Command:
        @wraps(command)
        def call_command(**arguments: Any) -> None:
            arguments = {key: value for key, value in arguments.items() if key not in names or value is not None}
            if "settings" in arguments:
                arguments["settings"] = parse_key_values("--set", arguments["settings"])
            command(**arguments)

        declared = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        shared = [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[value_type, option]
            )
            for name, (value_type, default, option) in SHARED_OPTIONS.items()
            if name in names
        ]
        vars(call_command)["__signature__"] = inspect.Signature([*declared, *shared])
        call_command.__annotations__ = {p.name: p.annotation for p in (*declared, *shared)}
        return call_command

    return decorate_command


def parse_key_values(flag: str, items: list[str] | None) -> dict[str, str]:
    for item in items or ():
        if "=" not in item:
            raise UsageError(f"{flag} {item}: write KEY=VALUE.")
    return {key.strip(): value.strip() for key, _, value in (item.partition("=") for item in items or ())}
