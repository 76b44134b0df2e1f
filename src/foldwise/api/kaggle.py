"""The Kaggle functions. Only `download`, `push_kernel`, `upload` and `wait` use the network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from foldwise.api.inputs import CompetitionLike, split_names
from foldwise.core.errors import UsageError
from foldwise.core.options import NO_SETTINGS, Files, Models, Options, PathLike
from foldwise.data.adapters import find_competition
from foldwise.kaggle import training_kernel
from foldwise.kaggle.download import download_data
from foldwise.kaggle.inference_kernel import build_inference_kernel
from foldwise.kaggle.push import push_and_wait
from foldwise.kaggle.upload import upload_file, upload_kernel, upload_latest, wait_for_results
from foldwise.store.history import find_run, get_store_root
from foldwise.store.runs import Run
from foldwise.store.uploads import PushedKernel, Upload, record_kernel_build


def download(competition: CompetitionLike, data: PathLike | None = None) -> Path:
    """Download the competition's files to `data`, and return that directory. Existing files are kept.

    >>> foldwise.download("movie")  # doctest: +SKIP
    PosixPath('data/sentiment-analysis-on-movie-reviews')
    """
    return download_data(find_competition(competition), data)


def build_kernel(
    competition: CompetitionLike,
    attach: Sequence[str] = (),
    gpu: bool = False,
    *,
    run: str | Run | None = None,
    drop: str | Sequence[str] = (),
    test_rows: int | None = None,
    slug: str | None = None,
    data: PathLike | None = None,
    preset: str | None = None,
    models: Models = (),
    settings: Mapping[str, Any] = NO_SETTINGS,
    vectors: Files = (),
    blend: str | None = None,
    folds: int | None = None,
    fold_seed: int | None = None,
    seed: int = 0,
    seeds: int = 1,
    pseudo: bool = False,
    all_rows: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    budget: str | float | None = None,
    allow_external: bool = False,
    repeats: bool = True,
    runs: PathLike = "runs",
    out: PathLike | None = None,
) -> Path:
    """Write kernel.py and kernel-metadata.json, and return their directory.

    With `run`, the kernel only predicts, and loads `run` from the `dataset/` subdirectory. The inference time is
    estimated for `test_rows` rows, and `drop` names models to exclude. Without `run`, the kernel trains on Kaggle.
    `attach` names the Kaggle datasets or models that contain pretrained weights; with `run`, only the weights of
    decoders and of encoders above 1 GB are read from `attach`. `gpu` requests a GPU machine.

    >>> print(foldwise.build_kernel("quora", preset="fast"))
    kernels/quora-insincere
    >>> directory = foldwise.build_kernel("demo", run=foldwise.cv("demo", models="nb"), test_rows=100_000)
    >>> sorted(path.name for path in directory.iterdir())
    ['dataset', 'estimate.json', 'kernel-metadata.json', 'kernel.py']
    """
    options, resolved = Options.from_arguments(locals()), find_competition(competition)
    resolved = replace(resolved, slug=slug or resolved.slug)
    if run is None:
        if drop or test_rows is not None:
            raise UsageError("--drop and --test-rows apply to a stored run. Pass it as --run.")
        directory = training_kernel.build_training_kernel(resolved, options, list(attach), gpu)
    else:
        if options.get_training_choices() != {}:
            raise UsageError("--run ships a stored run as it was trained. Remove the training options.")
        stored_run = replace(find_run(resolved, runs, run), competition=resolved)
        directory = build_inference_kernel(stored_run, options, split_names(drop), test_rows, gpu, list(attach))
    record_kernel_build(get_store_root(resolved, runs))
    return directory


def export_weights(
    competition: CompetitionLike,
    *,
    data: PathLike | None = None,
    preset: str | None = None,
    models: Models = (),
    settings: Mapping[str, Any] = NO_SETTINGS,
    out: PathLike | None = None,
) -> Path:
    """Write the models' pretrained weights to a directory for `kaggle datasets create`, and return that directory.

    >>> foldwise.export_weights("movie")  # doctest: +SKIP
    PosixPath('kernels/sentiment-analysis-on-movie-reviews-weights')
    """
    options = Options.from_arguments(locals())
    return training_kernel.export_weights(find_competition(competition), options)


def push_kernel(competition: CompetitionLike, folder: PathLike, runs: PathLike = "runs") -> dict[str, Any]:
    """Push the kernel in `folder` and its run's dataset, wait for the kernel, and fetch its output to `folder`/output.

    >>> foldwise.push_kernel("quora", foldwise.build_kernel("quora"))["version"]  # doctest: +SKIP
    1
    """
    resolved = find_competition(competition)
    return _summarize_kernel(push_and_wait(resolved, Path(folder), get_store_root(resolved, runs)))


def upload(
    competition: CompetitionLike,
    file: PathLike | None = None,
    *,
    run: str | None = None,
    kernel: str | None = None,
    version: int | None = None,
    message: str | None = None,
    runs: PathLike = "runs",
) -> dict[str, Any]:
    """Submit `file`, the file of `run` or a `version` of `kernel` (default: the latest), and record the public score.

    >>> foldwise.upload("movie")["score"]  # doctest: +SKIP
    0.69
    """
    resolved = find_competition(competition)
    if (file or run) and (kernel or version):
        raise UsageError("Pass either a file or --run, or --kernel and --version, but not both.")
    if file or run:
        return _summarize_upload(upload_file(resolved, runs, file, run, message))
    if kernel or version:
        return _summarize_upload(upload_kernel(resolved, runs, kernel, version, message))
    return _summarize_upload(upload_latest(resolved, runs, message))


def wait(competition: CompetitionLike, runs: PathLike = "runs") -> dict[str, Any]:
    """Resume waiting for the last kernel and upload. The result's `kernel` or `upload` is None if there was none.

    >>> foldwise.wait("quora")["upload"]["score"]  # doctest: +SKIP
    0.68
    """
    pushed, entry = wait_for_results(find_competition(competition), runs)
    return {"kernel": pushed and _summarize_kernel(pushed), "upload": entry and _summarize_upload(entry)}


def _summarize_kernel(pushed: PushedKernel) -> dict[str, Any]:
    submission = str(pushed.output / "submission.csv")
    return {"kernel": pushed.kernel, "version": pushed.version, "cv": pushed.cv, "submission": submission}


def _summarize_upload(entry: Upload) -> dict[str, Any]:
    return {key: value for key, value in asdict(entry).items() if entry.kernel or key not in ("kernel", "version")}
