"""Serializes a run's predictions, ids and labels, and builds DataFrames from the stored arrays."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.blending.blends import BlendInputs
from foldwise.core.arrays import Array
from foldwise.core.ragged import Ragged, Scores
from foldwise.core.state import State, load_state
from foldwise.data.validation.folds import Folds
from foldwise.tasks.base import Task
from foldwise.tasks.submission_format import SubmissionFormat
from foldwise.tasks.target import Target

BLEND_NAME = "(blend)"
OUT_OF_FOLD_ENTRIES = ("out_of_fold", "folds", "train_ids", "blend_scores", "blend_decided", "labels")


def serialize_columns(*columns: pl.Series) -> bytes:
    pl.DataFrame(columns).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def serialize_values(values: Array) -> Array | bytes:
    """Return `values` as Parquet bytes if the dtype is object (one string per row), and otherwise unchanged."""
    return serialize_columns(pl.Series("value", values.tolist(), pl.String)) if values.dtype == object else values


def deserialize_values(stored: Array | bytes) -> Array:
    return pl.read_parquet(stored).to_series().to_numpy() if isinstance(stored, bytes) else np.asarray(stored)


def serialize_target(target: Target) -> State:
    """Return the arrays of `target`, so that a run can be compared and bootstrapped without the data files."""
    state: State = {"truth": serialize_values(target.values), "groups": target.groups}
    if target.soft is not None:
        state["soft"] = target.soft
    if target.columns is not None:
        state["metric_columns"] = target.columns
    if target.texts is not None:
        state["quotes"] = serialize_columns(
            *(pl.Series(str(i), column.tolist()) for i, column in enumerate(target.texts.T))
        )
    return state


def load_target(directory: Path, task: Task) -> Target:
    """Load the result of `serialize_target`. Format 1 stored no groups, so each of its rows is a separate group."""
    stored = load_state(directory, only=["truth", "groups", "soft", "quotes", "metric_columns"])
    texts = pl.read_parquet(stored["quotes"]).to_numpy() if "quotes" in stored else None
    values = deserialize_values(stored["truth"])
    groups = stored.get("groups", np.arange(len(values)))
    return Target(task, values, groups, stored.get("soft"), texts, columns=stored.get("metric_columns"))


def serialize_model_scores(inputs: BlendInputs) -> Scores:
    """Return the scores to store: dense scores with the model axis first, `Ragged` with the instance axis first."""
    return inputs.scores if inputs.instances is None else Ragged(inputs.scores.swapaxes(0, 1), inputs.instances)


def deserialize_model_scores(stored: Scores) -> BlendInputs:
    if isinstance(stored, Ragged):
        return BlendInputs(stored.values.swapaxes(0, 1), None, stored.instances)
    return BlendInputs(stored)


def load_fold_assignment(run_directory: Path) -> Array:
    return np.asarray(load_state(run_directory / "predictions", only=["folds"])["folds"])


def has_same_ids(run_directory: Path, entry: str, ids: pl.Series) -> bool:
    """Compare `ids` with the stored "train_ids" or "test_ids". Row numbers match any ids of the same count."""
    stored = load_state(run_directory / "predictions", only=[entry])
    if entry not in stored:  # run format 1 stored no ids
        return True
    stored_ids = pl.read_parquet(stored[entry]).to_series()
    return len(stored_ids) == len(ids) and ("row" in (stored_ids.name, ids.name) or stored_ids.equals(ids))


def build_out_of_fold_frame(
    stored: State, models: Sequence[str], target: Target, submission_format: SubmissionFormat
) -> pl.DataFrame:
    """Return the scored rows' ids, folds, model scores, blend scores, decoded blend predictions and true labels.

    `stored` holds the `OUT_OF_FOLD_ENTRIES` of a run's predictions, and `target` covers all training rows.
    """
    task, scored = target.task, Folds(stored["folds"]).scored_indices
    ids = _load_ids(stored, "train_ids", len(stored["folds"])).gather(scored)
    frame = pl.DataFrame([ids, pl.Series("fold", stored["folds"][scored])])
    frame = _append_score_columns(frame, deserialize_model_scores(stored["out_of_fold"]), models, task)
    frame = _append_score_columns(frame, BlendInputs.from_models([stored["blend_scores"]]), [BLEND_NAME], task)

    texts: Iterable[Array] = [] if target.texts is None else target.texts[scored].T[: len(task.source_fields)]
    sources = [pl.Series(column.tolist(), dtype=pl.String) for column in texts]
    cells = task.format_predictions(submission_format, deserialize_values(stored["blend_decided"]), sources)
    columns = [pl.Series(BLEND_NAME if len(cells) == 1 else f"{BLEND_NAME} {name}", cells[name]) for name in cells]
    if "labels" in stored:
        labels = pl.read_parquet(stored["labels"])
    else:  # formats 1 and 2 stored only the encoded labels
        values = target.values if target.texts is None else target.texts[:, -1]
        labels = pl.DataFrame(
            {"label": values.tolist() if values.dtype == object else [*map(task.format_value, values)]}
        )
    columns += [
        column.alias(f"{column.name} (true)" if column.name in frame else column.name) for column in labels[scored]
    ]
    return frame.hstack([_cast_numeric_column(column) for column in columns])


def _cast_numeric_column(column: pl.Series) -> pl.Series:
    """Convert a column of numeric strings to numbers, as pandas does when it reads a CSV file."""
    candidates = (column.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64) if column.dtype == pl.String)
    return next((candidate for candidate in candidates if not candidate.has_nulls()), column)


def build_test_frame(stored: State, models: Sequence[str], task: Task) -> pl.DataFrame:
    """Return each test row's id and model scores, from the `test` and `test_ids` entries of `stored`."""
    inputs = deserialize_model_scores(stored["test"])
    keys = _load_ids(stored, "test_ids", len(inputs.model_scores[0])).to_frame()
    return _append_score_columns(keys, inputs, models, task)


def _load_ids(stored: State, name: str, row_count: int) -> pl.Series:
    """Return the ids in `stored[name]`, or the row indices for format 1, which stored no ids."""
    if name in stored:
        return pl.read_parquet(stored[name]).to_series()
    return pl.int_range(row_count, eager=True).cast(pl.String).alias("row")


def _append_score_columns(keys: pl.DataFrame, inputs: BlendInputs, models: Sequence[str], task: Task) -> pl.DataFrame:
    columns = []
    for model, scores in zip(models, inputs.model_scores, strict=True):
        matrix, outputs = task.tabulate_scores(scores)
        columns += [pl.Series(f"{model}:{output}", column) for output, column in zip(outputs, matrix.T, strict=True)]
    return keys.hstack(columns)
