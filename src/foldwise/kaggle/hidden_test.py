"""Reads the hidden test set in a kernel and builds its submission template, without the training file."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.core.errors import FoldwiseError, MissingDataError, UsageError
from foldwise.data.alignment import match_sample_rows
from foldwise.data.identity import get_row_ids
from foldwise.data.items.base import load_item_table
from foldwise.data.staging import stage_without_training_rows
from foldwise.data.submission import ItemTemplate, SubmissionTemplate, build_reshaping_template
from foldwise.data.tables import Table, find_table
from foldwise.kaggle.read_checks import list_read_versions
from foldwise.store.adapters import load_stored_competition
from foldwise.store.runs import Run
from foldwise.workflows.steps.current_corpus import load_current_corpus
from foldwise.workflows.steps.stored_readers import InputTables, read_input_tables

log = logging.getLogger("foldwise")


def read_hidden_test(run: Run, directory: Path, needs_training_file: bool) -> tuple[Run, InputTables]:
    """Return `run`, extended to the hidden corpus for a retrieval task, and each model's test table.

    `needs_training_file` is true if a `read` function of the run required the training file at build time.
    """
    competition = load_stored_competition(run, run.manifest.data)
    if not list_read_versions(run) or find_table(directory, competition.train):
        return _read_test_tables_and_corpus(run, directory)
    if not needs_training_file:
        with stage_without_training_rows(competition, directory) as staged:
            return _read_test_tables_and_corpus(run, staged)
    try:
        return _read_test_tables_and_corpus(run, directory)
    except (OSError, MissingDataError) as error:
        raise FoldwiseError(
            f"The adapter's `read` needs the training file, and {directory} lacks it: {error}"
        ) from error


def _read_test_tables_and_corpus(run: Run, directory: Path) -> tuple[Run, InputTables]:
    tables = read_input_tables(run, directory, verify=False)
    run, corpus = load_current_corpus(run, directory)
    return run, replace(tables, corpus=corpus)


def build_submission_template(run: Run, test: Table, sample: Table | None) -> SubmissionTemplate:
    """Return a template in the format of `run`.

    The row order is that of `sample` if `sample` lists the rows of `test`, and that of `test` otherwise.
    """
    data = run.manifest.data
    competition = load_stored_competition(run, data)
    if data.answer.items and (items := load_item_table(run.task, test, data.id, sample)):
        return ItemTemplate.from_layout(items, data.answer, data.answer.items)
    if data.reshapes_rows:
        return build_reshaping_template(competition, run.task, data.answer, test, sample)
    header = data.header or [data.id or "id", *data.answer.columns]
    ids = test.get_unique_ids(data.id) if data.id else get_row_ids(test, None)
    key_columns = [name for name in header if name not in data.answer.columns]
    rows = None
    if sample:
        with suppress(UsageError):
            rows = match_sample_rows(sample, key_columns, test, data.id)
    if sample and rows is not None:
        cells = {name: sample[name] if name in key_columns else ids for name in header}
    else:
        if sample:
            log.warning(
                "%s lists other rows than %s, so the submission follows the latter.", sample.source, test.source
            )
        rows = np.arange(len(test))
        cells = {name: test[name] if name in key_columns and test.find_column(name) else ids for name in header}
    return SubmissionTemplate(pl.DataFrame(cells), test, rows, run.task, data.answer, competition.write)
