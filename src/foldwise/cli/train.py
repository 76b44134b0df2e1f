"""Commands that create runs."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import foldwise
from foldwise.cli.display import show_json, show_run, show_table
from foldwise.cli.flags import (
    DATA_OPTIONS,
    TRAINING_OPTIONS,
    CompetitionName,
    Drop,
    Json,
    add_shared_options,
    parse_key_values,
)
from foldwise.core.errors import FoldwiseError
from foldwise.core.options import format_duration

app = Typer()


@app.command("submit")
@add_shared_options(*TRAINING_OPTIONS, "out")
def write_submission(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """Train the models that are not cached, blend them, and write a submission."""
    show_run(foldwise.submit(comp, **options), as_json)


@app.command("cv")
@add_shared_options(*TRAINING_OPTIONS)
def cross_validate(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """Train and cross-validate like `submit`, without writing a submission."""
    show_run(foldwise.cv(comp, **options), as_json)


@app.command("blend")
@add_shared_options("data", "blend", "repeats", "name", "runs", "out")
def blend_runs(
    comp: CompetitionName,
    sources: Annotated[list[str], Argument(metavar="RUN...")],
    drop: Drop = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Create a run that blends the stored predictions of earlier runs."""
    show_run(foldwise.blend(comp, sources, drop=drop or (), **options), as_json)


@app.command("add")
@add_shared_options(*DATA_OPTIONS)
def add_predictions(
    comp: CompetitionName,
    name: Annotated[str, Argument(help="A name for the external model.")],
    oof: Annotated[Path, Option(help="Its out-of-fold predictions, made on `foldwise folds`.")],
    test: Annotated[Path | None, Option(help="Its test predictions.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Store external predictions as a run, which `blend` accepts."""
    show_run(foldwise.add_predictions(comp, name, oof, test, **options), as_json)


@app.command("tune")
@add_shared_options(*DATA_OPTIONS, "preset", "settings", "vectors", "seed", "jobs", "scheduler", "allow_external")
def tune_model(
    comp: CompetitionName,
    model: str,
    search: Annotated[
        list[str] | None, Option(metavar="KEY=A,B|KEY=LOW..HIGH", help="Values to try; repeatable.")
    ] = None,
    trials: Annotated[int | None, Option(help="Try this many at random instead of the whole grid.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Search one model's hyperparameters on the stored folds."""
    result = foldwise.tune(comp, model, parse_key_values("--search", search), trials, **options)
    if as_json:
        best = result.trials[0]
        show_json(
            asdict(result)
            | {"best": result.best, "models": {result.model: {key: best[key] for key in ("score", "seconds")}}}
        )
    else:
        rows = [
            [*map(_format_setting, trial["settings"].values()), trial["score"], format_duration(trial["seconds"])]
            for trial in result.trials
        ]
        show_table([*result.trials[0]["settings"], result.metric, "worker time"], rows)
        print("\nThe top score is optimistic, because it was selected on these folds.")
        print(f"Held out, the search scores {result.score:.4f}: each fold uses the best trial on the other folds.")
        print("Use:", *(f"--set {key}={_format_setting(value)}" for key, value in result.best.items()))
        print(f"or, in the adapter: settings={result.best}")
    if result.failed:
        raise FoldwiseError(f"Some trials failed: {result.failed}")


def _format_setting(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
