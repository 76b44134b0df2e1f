"""Public functions that detect a competition from its data."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from foldwise.api.inputs import TableLike
from foldwise.core.errors import UsageError, require_known
from foldwise.core.options import PathLike
from foldwise.data.competition import Competition
from foldwise.data.detection.overrides import Names, Overrides
from foldwise.data.tables import Table, read_table, to_table
from foldwise.tasks.metrics.base import MetricLike
from foldwise.workflows.new import build_competition_from_tables, create_adapter


def from_frames(
    train: TableLike,
    test: TableLike | None = None,
    sample: TableLike | None = None,
    *,
    name: str = "notebook",
    metric: MetricLike | None = None,
    text: Names = None,
    options: Names = None,
    numbers: Names = None,
    categories: Names = None,
    dates: Names = None,
    ignore: Names | Mapping[str, str] = None,
    target: Names = None,
    id: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    task: str | None = None,
    classes: Names = None,
    encoding: str | None = None,
    corpus: TableLike | None = None,
    qrels: TableLike | None = None,
    **declared: Any,
) -> Competition:
    """Build a Competition from pandas or polars DataFrames, or from file paths.

    Each keyword is the adapter field of that name, and any other field of `Competition` may be passed too.
    `corpus` and `qrels` are tables, like `train`. The remaining fields are detected as in `new`.

    >>> import pandas as pd
    >>> train = pd.DataFrame({"review": ["a fine warm tent", "a dim little lamp"], "liked": [1, 0]})
    >>> foldwise.from_frames(train, metric="auc").target
    'liked'
    """
    overrides = Overrides.from_arguments(locals() | declared | {"corpus": None})
    if qrels is not None and corpus is None:
        raise UsageError("`qrels` refers to documents, so `corpus` is required too.")
    for key in declared:
        require_known("field", key, [field.name for field in fields(Competition)])
    frames = {"train": train, "test": test, "sample": sample, "corpus": corpus, "qrels": qrels}
    tables = {role: _load_table(frame, role, overrides) for role, frame in frames.items() if frame is not None}
    files = [Path(frame).expanduser().resolve() for frame in frames.values() if isinstance(frame, str | Path)]
    return build_competition_from_tables(name, tables, overrides, declared | {"files": files})


def _load_table(frame: TableLike, role: str, overrides: Overrides) -> Table:
    if isinstance(frame, str | Path):
        return read_table(Path(frame).expanduser(), encoding=overrides.encoding)
    return to_table(frame, f"The {role} frame")


def new(
    name: str,
    data: PathLike,
    *,
    metric: str | None = None,
    text: Names = None,
    options: Names = None,
    numbers: Names = None,
    categories: Names = None,
    dates: Names = None,
    ignore: Names | Mapping[str, str] = None,
    target: Names = None,
    id: str | None = None,
    group: str | None = None,
    weight: str | None = None,
    task: str | None = None,
    classes: Names = None,
    encoding: str | None = None,
    corpus: str | None = None,
    slug: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """Write `competitions/NAME/competition.py` for the directory or file `data`.

    `force` replaces an existing adapter. Every other keyword is the adapter field of that name, and is detected
    if omitted. Returns the adapter's fields, with its path under `adapter` and the data warnings under `findings`.

    >>> from pathlib import Path
    >>> rows = ["review,liked", "a fine warm tent,1", "a dim little lamp,0"]
    >>> _ = Path("reviews.csv").write_text("\\n".join(rows))
    >>> foldwise.new("reviews", "reviews.csv", metric="f1")["adapter"]
    'competitions/reviews/competition.py'
    """
    return create_adapter(name, Path(data).expanduser(), Overrides.from_arguments(locals()), slug, force)
