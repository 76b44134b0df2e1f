"""Commands that use stored runs without training."""

import os
import re
import sys
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import foldwise
from foldwise.cli.display import show_json, show_table
from foldwise.cli.flags import DATA_OPTIONS, CompetitionName, Json, RunId, add_shared_options, parse_key_values
from foldwise.core.errors import UsageError

MAX_SHOWN_CHANGE_COUNT = 4
Run = Annotated[str, Argument(metavar="RUN")]
app = Typer()


@app.command("runs")
@add_shared_options("runs")
def list_runs(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """List earlier runs, their scores, what changed in each, and the store's size."""
    history = foldwise.history(comp, **options)
    changes = [[], *(foldwise.changes(*pair) for pair in pairwise(history))]
    summaries = [run.summary() | {"changes": changed} for run, changed in zip(history, changes, strict=False)]
    kernels = [upload for upload in foldwise.uploads(comp, **options) if upload.kernel]
    sizes = foldwise.store_sizes(comp, **options)
    if as_json:
        return show_json({"runs": summaries, "kernels": list(map(asdict, kernels)), "bytes": sizes})
    training_kernels = [kernel for kernel in kernels if kernel.run not in {run.id for run in history}]
    rows = [
        *map(_build_run_row, summaries),
        *([kernel.run, "", kernel.cv, kernel.score, "", "", ""] for kernel in training_kernels),
    ]
    show_table(["run", "name", "CV score", "leaderboard", "blend", "models", "changed"], rows)
    print(f"\n{_format_sizes(sizes)}")


def _build_run_row(run: dict[str, Any]) -> list[Any]:
    public = run["leaderboard"][-1] if run["leaderboard"] else None
    models = ", ".join(run["models"]) + (" (outside the rules)" if run["outside_rules"] else "")
    changed, more = run["changes"][:MAX_SHOWN_CHANGE_COUNT], run["changes"][MAX_SHOWN_CHANGE_COUNT:]
    changed += [f"{len(more)} more"] if more else []
    return [run["run"], run["name"], run["score"], public, run["blend"], models, "; ".join(changed)]


@app.command("compare")
@add_shared_options("runs")
def compare_runs(comp: CompetitionName, first: Run, second: Run, as_json: Json = False, **options: Any) -> None:
    """Show what differs between two runs, and whether their scores differ beyond noise."""
    result = foldwise.compare(comp, first, second, **options)
    if as_json:
        return show_json(asdict(result) | {"is_beyond_noise": result.is_beyond_noise})
    rows = [
        [difference.part, difference.what, difference.before, difference.after] for difference in result.differences
    ]
    show_table(["", "", *result.runs], [*rows, ["score", result.metric, *result.scores]])
    if result.gain is None or result.margin is None:
        return print("\nThe runs were scored with different metrics or labels, so their scores are not comparable.")
    verdict = "more than noise" if result.is_beyond_noise else "within the noise"
    direction = "better" if result.gain >= 0 else "worse"
    rows_scored = "the same rows" if result.is_paired else "different rows"
    print(f"\nThe second is {direction} by {abs(result.gain):.4f}: {verdict}.")
    print(f"The 95% margin is {result.margin:.4f}, from a bootstrap over {rows_scored}.")


@app.command("prune")
@add_shared_options("runs")
def prune_store(
    comp: CompetitionName,
    drop: Annotated[list[str] | None, Option(metavar="RUN", help="Delete this run too; repeatable.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Delete caches and the fits that no run uses."""
    foldwise.prune(comp, drop or (), **options)
    sizes = foldwise.store_sizes(comp, **options)
    show_json({"bytes": sizes}) if as_json else print(_format_sizes(sizes))


def _format_sizes(sizes: dict[str, int]) -> str:
    return (
        f"The store takes {sum(sizes.values()) / 1e6:,.1f} MB: "
        + ", ".join(f"{name} {size / 1e6:,.1f}" for name, size in sizes.items())
        + "."
    )


@app.command("score")
@add_shared_options("data", "runs")
def score_submission(
    comp: CompetitionName,
    file: Path,
    solution: Annotated[Path, Option(help="The true labels.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a submission on the ids that a solution lists."""
    metric, value = foldwise.metric_name(comp), foldwise.score(comp, file, solution, **options)
    if as_json:
        return show_json({"metric": metric, "score": value, "models": {}})
    print(f"{metric}: {value:.4f}")


@app.command("predict")
@add_shared_options("data", "runs", "out")
def predict_rows(
    comp: CompetitionName,
    source: Annotated[
        str | None, Argument(metavar="FILE_OR_TEXT", help="A table, a .txt file holding one text, or a text.")
    ] = None,
    field: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Instead, one row's fields; repeatable.")
    ] = None,
    run: Annotated[str | None, Option(help="A run's name or id; by default the submitted one.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Predict new rows with a run's saved models and blend."""
    if (source is None) == (not field):
        raise UsageError("Pass a file, a text, or one row as --field NAME=VALUE.")
    inputs = parse_key_values("--field", field) if source is None else _parse_file_or_text(source)
    is_table = isinstance(inputs, Path) and inputs.suffix.lower() != ".txt"
    frame = foldwise.predict(comp, inputs, run=run, probabilities=not is_table, **options)
    _show_frame(frame, "predictions", options.get("out"), as_json)


def _parse_file_or_text(source: str) -> Path | str:
    """Return `source` as a `Path` if `source` exists or is one word with a data file's suffix, and else as a text.

    A directory path needs a separator, as in `test/`, because a bare directory name may also be a text to predict.
    """
    if os.path.isfile(source) or (os.sep in source.lstrip(os.sep) and os.path.isdir(source)):
        return Path(source)
    if re.fullmatch(r"\S+\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx|zip|gz)", source.lower()):
        return Path(source)
    return source


@app.command("folds")
@add_shared_options(*DATA_OPTIONS, "out")
def export_folds(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """Write each training row's fold, for training external models."""
    _show_frame(foldwise.export_folds(comp, **options), "folds", options.get("out"), as_json)


def _show_frame(frame: Any, name: str, out: Path | None, as_json: bool) -> None:
    if as_json:
        show_json(frame.attrs | ({"out": out, "rows": len(frame)} if out else {name: frame.to_dict("records")}))
    elif out:
        print(f"Wrote {out}")
    else:
        import polars as pl

        sys.stdout.write(pl.from_pandas(frame).write_csv())  # pandas would not quote an id that contains \r


@app.command("report")
@add_shared_options("data", "runs", "out")
def write_report(comp: CompetitionName, run: RunId = None, as_json: Json = False, **options: Any) -> None:
    """Write one HTML page on the data and the latest run."""
    page = foldwise.make_report(comp, run, **options)
    path = page.path or page.save()
    if as_json:
        return show_json((page.run.summary() if page.run else {}) | {"report": path})
    print(f"Wrote {path}")
