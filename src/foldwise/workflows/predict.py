"""Predicts new rows with a run's stored models and blend."""

import logging
from dataclasses import replace
from typing import Any

import polars as pl

from foldwise.blending.blends import BlendInputs
from foldwise.blending.repeats import apply_repeats, find_repeats
from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.ragged import Scores
from foldwise.data.fields import Fields
from foldwise.data.identity import compute_group_ids
from foldwise.data.records import Records
from foldwise.data.tables import PADDING, Table
from foldwise.store.runs import Run
from foldwise.workflows.steps.context import add_context, load_context
from foldwise.workflows.steps.current_corpus import drop_removed_documents
from foldwise.workflows.steps.postprocess import Postprocessor
from foldwise.workflows.steps.predictor import Predictor
from foldwise.workflows.steps.stored_readers import InputTables

log = logging.getLogger("foldwise")


def read_records(run: Run, tables: InputTables) -> dict[str, Records]:
    """Return each model's `Records`, by name. Models with the same table and fields share one `Records` object."""
    parsed: dict[tuple[int, Fields, str], Records] = {}
    records = {}
    for name, model in run.manifest.models.items():
        table, replacements = tables.by_model.get(name, tables.main), (model.data or run.manifest.data).replacements
        if (key := (id(table), model.fields, repr(replacements))) not in parsed:
            parsed[key] = replace(Records.from_tables([table], model.fields, replacements), corpus=tables.corpus)
        records[name] = parsed[key]
    return records


def predict_rows(predictor: Predictor, tables: InputTables) -> tuple[Scores, Array]:
    """Return the blend's scores and the decoded predictions for `tables`."""
    run = predictor.run
    data, task, table = run.manifest.data, run.task, tables.main
    groups = compute_group_ids(table, data.group) if data.group else None
    model_scores = predictor.predict_scores(list(run.manifest.models), read_records(run, tables), groups)
    model_scores = [drop_removed_documents(scores, tables.corpus) for scores in model_scores]
    texts, blend = read_joined_texts(run, table), run.load_blend()
    context = load_context(run, blend.parameters) if blend.uses_context else None
    inputs = add_context(context, BlendInputs.from_models(model_scores), texts, groups, run.padded_width)
    scores = blend.combine_scores(inputs)
    y_pred = blend.decode_scores(scores)
    if run.manifest.results.repeats is not None:
        rows, means = find_repeats(run.load_state("repeats"), texts)
        y_pred = apply_repeats(
            y_pred, (rows, drop_removed_documents(means, tables.corpus)), task, run.manifest.metric_takes
        )
    return scores, y_pred


def read_joined_texts(run: Run, table: Table) -> pl.Series:
    """Return each row's texts as one string, the input of `repeats` and `context`."""
    fields = run.manifest.data.fields
    fields = fields.select(
        [name for name in fields.texts if table.find_column(name)]
    )  # text columns that `table` lacks are skipped
    if not fields.texts:
        return pl.repeat("", len(table), eager=True)
    return Records.from_tables([table], fields, run.manifest.data.replacements).join_texts()


def predict_table(run: Run, tables: InputTables, with_scores: bool = False) -> pl.DataFrame:
    """Return the submission's columns for each row. `with_scores` adds the blend's probabilities."""
    data, task, table = run.manifest.data, run.task, tables.main
    require_stored_models(run)
    scores, y_pred = predict_rows(Predictor.from_cache(run), tables)
    if postprocessor := Postprocessor.from_run(run):
        columns: dict[str, Any] = postprocessor.apply(table, y_pred).to_dict()
    else:
        columns = task.format_predictions(data.answer, y_pred, [table[name] for name in task.source_fields])
    if data.id and table.find_column(data.id):
        id_name = next((name for name in data.header or () if name not in columns), data.id)
        columns = {id_name: table[data.id].str.strip_chars(PADDING), **columns}
    if with_scores:
        is_calibrated = run.manifest.metric_takes == "probabilities"
        columns |= task.format_probabilities(y_pred if is_calibrated else scores)
    return pl.DataFrame(columns)


def require_stored_models(run: Run) -> None:
    for name, model in run.manifest.models.items():
        if not model.fits:
            raise UsageError(f"{name} was made outside foldwise and cannot predict new texts. Choose another --run.")
