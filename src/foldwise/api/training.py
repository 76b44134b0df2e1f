"""Functions that create runs. docs/commands.md explains each option."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldwise.api.inputs import CompetitionLike, TableLike, is_table, load_table, split_names
from foldwise.core.errors import MissingDataError, UsageError
from foldwise.core.options import NO_SETTINGS, Files, Models, Options, PathLike
from foldwise.core.time_limit import get_start_time
from foldwise.data.adapters import find_competition
from foldwise.kaggle.client import has_credentials
from foldwise.store.history import find_run
from foldwise.store.runs import Run
from foldwise.workflows import external
from foldwise.workflows.blend import blend_runs
from foldwise.workflows.steps.outputs import resolve_output_file
from foldwise.workflows.train import run_competition
from foldwise.workflows.tune import Tuning, tune_model

if TYPE_CHECKING:
    import pandas as pd


def submit(
    competition: CompetitionLike,
    *,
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
    extra: Files = (),
    pseudo: bool = False,
    all_rows: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    budget: str | float | None = None,
    replay: str | None = None,
    allow_external: bool = False,
    repeats: bool = True,
    refit: bool = False,
    name: str | None = None,
    runs: PathLike = "runs",
    out: PathLike | None = None,
) -> Run:
    """Train the models that are not cached, blend all requested models, and write a submission.

    Missing data is downloaded if there are Kaggle credentials.

    >>> run = foldwise.submit("demo", preset="fast")
    >>> print(run.submission)
    submissions/demo/submission.csv
    """
    return _download_if_missing_and_train(competition, Options.from_arguments(locals()), submit=True)


def cv(
    competition: CompetitionLike,
    *,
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
    extra: Files = (),
    pseudo: bool = False,
    all_rows: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    budget: str | float | None = None,
    replay: str | None = None,
    allow_external: bool = False,
    repeats: bool = True,
    refit: bool = False,
    name: str | None = None,
    runs: PathLike = "runs",
) -> Run:
    """Train and cross-validate like `submit`, without writing a submission.

    >>> run = foldwise.cv("demo", models="logreg,nb", settings={"logreg.C": 4})
    >>> list(run.table().index)
    ['logreg', 'nb', '(blend)']
    """
    return _download_if_missing_and_train(competition, Options.from_arguments(locals()), submit=False)


def _download_if_missing_and_train(name: CompetitionLike, options: Options, submit: bool) -> Run:
    started, competition = get_start_time(), find_competition(name)
    try:
        return run_competition(competition, options, submit, started)
    except MissingDataError:
        # A --data directory that does not exist is probably a typo, so nothing is downloaded into it.
        if not (competition.slug and has_credentials()) or (options.data and not Path(options.data).is_dir()):
            raise
    from foldwise.api.kaggle import download

    download(competition, options.data)
    return run_competition(competition, options, submit)


def blend(
    competition: CompetitionLike,
    sources: Sequence[str | Run],
    *,
    data: PathLike | None = None,
    blend: str | None = None,
    drop: str | Sequence[str] = (),
    repeats: bool = True,
    name: str | None = None,
    runs: PathLike = "runs",
    out: PathLike | None = None,
) -> Run:
    """Create a run from the stored predictions of `sources`, which must have the same ids, labels and folds.

    `drop` names models to exclude.

    >>> runs = [foldwise.cv("demo", models=name) for name in ("logreg", "nb")]
    >>> foldwise.blend("demo", runs, blend="rank").summary()["blend"]
    'rank'
    """
    options, resolved = Options.from_arguments(locals()), find_competition(competition)
    if not sources:
        raise UsageError("Pass at least one run to blend.")
    return blend_runs(resolved, [find_run(resolved, runs, source) for source in sources], options, split_names(drop))


def tune(
    competition: CompetitionLike,
    model: str,
    search: Mapping[str, Any] | None = None,
    trials: int | None = None,
    *,
    data: PathLike | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] = NO_SETTINGS,
    vectors: Files = (),
    folds: int | None = None,
    fold_seed: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    allow_external: bool = False,
    runs: PathLike = "runs",
) -> Tuning:
    """Search the hyperparameter grid `search`, or `trials` random points. The other settings come from `preset`.

    >>> list(foldwise.tune("demo", "nb", {"alpha": [0.1, 1]}).best)
    ['nb.alpha']
    """
    options = Options.from_arguments(locals())
    return tune_model(find_competition(competition), model, search or {}, trials, options)


def export_folds(
    competition: CompetitionLike,
    *,
    data: PathLike | None = None,
    folds: int | None = None,
    fold_seed: int | None = None,
    runs: PathLike = "runs",
    out: PathLike | None = None,
) -> "pd.DataFrame":
    """Return each training row's id and fold, for external models. If `out` is set, also write the table there as CSV.

    >>> foldwise.export_folds("demo", folds=2)["fold"].value_counts().sort_index().tolist()
    [1000, 1000]
    """
    options, resolved = Options.from_arguments(locals()), find_competition(competition)
    output = resolve_output_file(resolved, options, Path("folds.csv")) if out else None
    frame = external.export_folds(resolved, options)
    if output:
        output.write_text(frame.write_csv())
    return frame.to_pandas()


def add_predictions(
    competition: CompetitionLike,
    name: str,
    out_of_fold: TableLike,
    test: TableLike = None,
    *,
    data: PathLike | None = None,
    blend: str | None = None,
    folds: int | None = None,
    fold_seed: int | None = None,
    repeats: bool = True,
    runs: PathLike = "runs",
) -> Run:
    """Store an external model's predictions on the exported folds as a run, which `blend` accepts.

    Tables are matched by id, which may be a named pandas index. Arrays have shape (row_count, output_count) and
    follow the files' row order. For two classes, the positive class's column is sufficient.

    >>> run = foldwise.add_predictions("demo", "coin", [0.5] * 2000, [0.5] * 500)
    >>> list(run.table().index)
    ['coin', '(blend)']
    """
    options = Options(data=data, blend=blend, folds=folds, fold_seed=fold_seed, repeats=repeats, runs=runs)
    resolved = find_competition(competition)
    sources = [
        load_table(source, f"The {name} frame", resolved) if is_table(source) else source
        for source in (out_of_fold, test)
    ]
    return external.import_predictions(resolved, name, sources[0], sources[1], options)
