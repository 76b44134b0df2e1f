"""The Kaggle commands."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import foldwise
from foldwise.cli.display import show_json
from foldwise.cli.flags import TRAINING_OPTIONS, CompetitionName, Drop, Json, RunId, add_shared_options

app = Typer()


@app.command("download")
@add_shared_options("data")
def download_data(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """Download a competition's files from Kaggle."""
    directory = foldwise.download(comp, **options)
    show_json({"data": directory}) if as_json else print(f"Downloaded to {directory}")


@app.command("kernel")
@add_shared_options(*(name for name in TRAINING_OPTIONS if name not in ("refit", "name", "extra", "replay")), "out")
def build_kernel(
    comp: CompetitionName,
    run: Annotated[str | None, Option(help="Build an inference kernel for this run.")] = None,
    test_rows: Annotated[int | None, Option(help="With --run: the hidden test's size, for the estimate.")] = None,
    drop: Drop = None,
    attach: Annotated[
        list[str] | None, Option(metavar="OWNER/NAME", help="A Kaggle dataset or model with weights.")
    ] = None,
    slug: Annotated[str | None, Option(help="The competition's name on Kaggle, if the adapter has none.")] = None,
    gpu: Annotated[bool, Option("--gpu", help="Request a GPU.")] = False,
    push: Annotated[bool, Option("--push", help="Push it, wait, and fetch its output.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Build a Kaggle kernel: for inference with --run, otherwise for training."""
    directory = foldwise.build_kernel(
        comp, attach or (), gpu, run=run, drop=drop or (), test_rows=test_rows, slug=slug, **options
    )
    pushed = foldwise.push_kernel(comp, directory, options["runs"]) if push else {}
    if as_json:
        estimate = directory / "estimate.json"
        show_json(
            {"folder": directory, **pushed}
            | ({"estimate": json.loads(estimate.read_bytes())} if estimate.is_file() else {})
        )
    elif push:
        _show_kernel(comp, pushed)
    else:
        print(
            f"Wrote {directory / 'kernel.py'} and its metadata. To run it on Kaggle, add --push to `foldwise kernel`."
        )


@app.command("weights")
@add_shared_options("data", "preset", "models", "settings", "out")
def export_weights(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """Prepare a Kaggle dataset with the encoder weights that a kernel needs."""
    directory = foldwise.export_weights(comp, **options)
    dataset = json.loads((directory / "dataset-metadata.json").read_bytes())["id"]
    if as_json:
        return show_json({"folder": directory, "dataset": dataset})
    print(f"Wrote {directory}. Check the owner in its dataset-metadata.json, then run:")
    print(f"  kaggle datasets create -p {shlex.quote(str(directory))} --dir-mode zip")
    print(f"and add to `foldwise kernel`:\n  --attach {dataset}")


@app.command("upload")
@add_shared_options("runs")
def upload_submission(
    comp: CompetitionName,
    file: Annotated[Path | None, Argument(help="By default the submission or kernel built last.")] = None,
    run: RunId = None,
    kernel: Annotated[str | None, Option(metavar="OWNER/SLUG", help="By default the last one pushed.")] = None,
    version: Annotated[int | None, Option(help="The kernel's version.")] = None,
    message: Annotated[str | None, Option(help="The submission's description.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Submit to Kaggle, and record the public score with the CV score."""
    entry = foldwise.upload(comp, file, run=run, kernel=kernel, version=version, message=message, **options)
    show_json(entry) if as_json else _show_upload(comp, entry)


@app.command("wait")
@add_shared_options("runs")
def wait_for_results(comp: CompetitionName, as_json: Json = False, **options: Any) -> None:
    """Resume waiting for the last kernel's output and the last upload's score."""
    results = foldwise.wait(comp, **options)
    if as_json:
        return show_json(results)
    if results["kernel"]:
        _show_kernel(comp, results["kernel"])
    if results["upload"]:
        _show_upload(comp, results["upload"])


def _show_kernel(comp: str, pushed: dict[str, Any]) -> None:
    print("Version {version} of {kernel} wrote {submission}.".format(**pushed), f"`foldwise upload {comp}` submits it.")


def _show_upload(comp: str, entry: dict[str, Any]) -> None:
    cv = "" if entry["cv"] is None else f" (CV {entry['cv']:.4f})"
    pending = f"not published yet; `foldwise wait {comp}` records it"
    print(f"Public score of {entry['run']}: {pending if entry['score'] is None else entry['score']}{cv}")
