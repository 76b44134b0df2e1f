"""Functions that use stored runs without training."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from foldwise.api.inputs import CompetitionLike, TableLike, load_table
from foldwise.core.options import Options, PathLike
from foldwise.data.adapters import find_competition, resolve_data_directory
from foldwise.data.formats.conll import is_conll
from foldwise.data.tables import read_text
from foldwise.store.history import find_run, get_store_root, list_runs
from foldwise.store.runs import Run
from foldwise.store.store import Store
from foldwise.store.uploads import Upload, list_uploads
from foldwise.workflows.compare import Comparison, compare_runs, list_differences
from foldwise.workflows.predict import predict_table, require_stored_models
from foldwise.workflows.prune import prune_store
from foldwise.workflows.score import score_table
from foldwise.workflows.steps.current_corpus import load_current_corpus
from foldwise.workflows.steps.default_run import select_default_run
from foldwise.workflows.steps.new_rows import build_table_from_rows, prepare_rows, read_download_test
from foldwise.workflows.steps.outputs import resolve_output_file

if TYPE_CHECKING:
    import pandas as pd

    from foldwise.report.page import Report

log = logging.getLogger("foldwise")


def predict(
    competition: CompetitionLike,
    source: TableLike,
    *,
    run: str | Run | None = None,
    probabilities: bool = False,
    data: PathLike | None = None,
    runs: PathLike = "runs",
    out: PathLike | None = None,
) -> "pd.DataFrame":
    """Predict a text, a dict of fields, a list of either, a DataFrame or a file's Path. A .txt file is one text.

    `run` defaults to the last submitted run on `data`, or to the latest run if no run was submitted. `attrs["run"]` of
    the result is the id of the run used. `probabilities` adds a column per class.

    >>> run = foldwise.submit("demo", preset="fast")
    >>> foldwise.predict("demo", ["The tent is really sturdy.", "The lamp is awful."])["liked"].tolist()
    ['1', '0']
    """
    options, resolved = Options.from_arguments(locals()), find_competition(competition)
    inputs = [source] if isinstance(source, Path) else []
    output = resolve_output_file(resolved, options, Path("predictions.csv"), inputs) if out else None
    if run is None:
        selected = select_default_run(resolved, options)
        log.info("Predicting with run %s, %s.", selected.run.id, selected.reason)
        run = selected.run
    run = find_run(resolved, runs, run)

    if isinstance(source, Path) and source.suffix.lower() == ".txt":
        text = read_text(source, resolved.encoding)
        source = source if run.manifest.data.fields.is_pretokenized and is_conll(source, text.encode()) else text
    require_stored_models(run)
    file = source if isinstance(source, Path) else None
    if not (tables := read_download_test(run, file) if file else None):
        if is_table := bool(file) or hasattr(source, "columns"):
            rows = load_table(source, "The input frame", resolved)
        else:
            rows = build_table_from_rows(run, [source] if isinstance(source, str | Mapping) else list(source))
        tables = prepare_rows(run, rows, data, file, fill_optional=not is_table)
    directory = resolve_data_directory(run.competition, data)
    run, corpus = load_current_corpus(run, directory, file if data is None else None)
    predictions = predict_table(run, replace(tables, corpus=corpus), probabilities)
    if output:
        output.write_text(predictions.write_csv())
    frame = predictions.to_pandas()
    frame.attrs["run"] = run.id
    return frame


def score(
    competition: CompetitionLike,
    submission: TableLike,
    solution: TableLike,
    *,
    data: PathLike | None = None,
    runs: PathLike = "runs",
) -> float:
    """Return the metric over the ids in `solution`. The classes come from the training file, or from a run.

    >>> run = foldwise.submit("demo", preset="fast")
    >>> foldwise.score("demo", run.submission, "data/demo/solution.csv") > 0.7
    True
    """
    options, resolved = Options.from_arguments(locals()), find_competition(competition)
    tables = load_table(submission, "The submission", resolved), load_table(solution, "The solution", resolved)
    return score_table(resolved, *tables, options)


def make_report(
    competition: CompetitionLike,
    run: str | Run | None = None,
    *,
    data: PathLike | None = None,
    runs: PathLike = "runs",
    out: PathLike | None = None,
) -> "Report":
    """Build the report on `data` and on `run`, by default the latest run on `data`. Save the report to `out`, if set.

    The report and each entry of `Report.figures` can be displayed in a notebook.

    >>> "Label counts" in foldwise.make_report("demo").figures
    True
    """
    options = Options.from_arguments(locals())
    from foldwise.report.page import build_report, resolve_report_output

    resolved = find_competition(competition)
    if out:
        resolve_report_output(resolved, options)  # validates the path before the report is built
    report = build_report(resolved, run, options)
    if out:
        report.save(out)
    return report


def history(competition: CompetitionLike, runs: PathLike = "runs") -> list[Run]:
    """Return the stored runs, oldest first.

    >>> run = foldwise.cv("demo", models="prior")
    >>> foldwise.history("demo")[-1].id == run.id
    True
    """
    return list_runs(find_competition(competition), runs)


def compare(competition: CompetitionLike, first: str | Run, second: str | Run, runs: PathLike = "runs") -> Comparison:
    """Return the differences in data, plan and settings, and the second run's gain with its margin of error.

    >>> baseline, better = (foldwise.cv("demo", models=name) for name in ("prior", "nb"))
    >>> comparison = foldwise.compare("demo", baseline, better)
    >>> comparison.is_beyond_noise, [str(difference) for difference in comparison.differences]
    (True, ['-prior', '+nb'])
    """
    resolved = find_competition(competition)
    return compare_runs(resolved, find_run(resolved, runs, first), find_run(resolved, runs, second))


def changes(first: Run, second: Run) -> list[str]:
    """Return the differences that `compare` lists, as strings, without computing the bootstrap margin.

    >>> foldwise.changes(*(foldwise.cv("demo", models="nb", settings={"nb.alpha": alpha}) for alpha in (1, 2)))
    ['nb.alpha 1.0 -> 2.0']
    """
    return list(map(str, list_differences(first.manifest, second.manifest)))


def uploads(competition: CompetitionLike, runs: PathLike = "runs") -> list[Upload]:
    """Return the submissions to Kaggle, with their CV and public scores.

    >>> foldwise.uploads("demo")
    []
    """
    return list_uploads(get_store_root(find_competition(competition), runs))


def store_sizes(competition: CompetitionLike, runs: PathLike = "runs") -> dict[str, int]:
    """Return the size in bytes of the store's runs, fits, fitted features and cached feature rows.

    >>> list(foldwise.store_sizes("demo"))
    ['runs', 'fits', 'features', 'rows']
    """
    return Store(get_store_root(find_competition(competition), runs)).compute_sizes()


def prune(competition: CompetitionLike, drop: Sequence[str] = (), runs: PathLike = "runs") -> None:
    """Delete the runs named in `drop`, and all data that no remaining run needs in order to predict.

    >>> run = foldwise.cv("demo", models="prior")
    >>> foldwise.prune("demo", drop=[run.id])
    >>> foldwise.store_sizes("demo")["rows"]
    0
    """
    prune_store(find_competition(competition), [drop] if isinstance(drop, str) else drop, runs)
