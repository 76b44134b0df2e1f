"""Loads the data directory's current corpus for a retrieval run, which may have been trained on another corpus."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.core.errors import MissingDataError
from foldwise.core.ragged import Ragged, Scores
from foldwise.data.competition import Competition
from foldwise.data.corpus import parse_corpus
from foldwise.data.sources import read_corpus
from foldwise.data.tables import find_table
from foldwise.store.adapters import load_stored_competition
from foldwise.store.runs import Run
from foldwise.tasks.catalogue import serialize_task

log = logging.getLogger("foldwise")


def load_current_corpus(run: Run, directory: Path, file: Path | None = None) -> tuple[Run, pl.Series | None]:
    """Return the run with the new keys appended to its task's labels, and the current text of each label.

    The corpus is read from `directory`, or from `file.parent` if `file` is the test file. The text of a key that
    the corpus lacks is null. Without any corpus, the texts are None, and the run ranks its stored documents.
    """
    if not (columns := run.manifest.data.corpus_columns):
        return run, None
    competition, task = load_stored_competition(run, run.manifest.data), run.task
    directories = [file.parent, directory] if file and _is_test_file(competition, file) else [directory]
    for candidate in directories:
        try:
            table = read_corpus(competition, candidate, columns)
        except (MissingDataError, FileNotFoundError):
            continue
        if table is not None:
            corpus = parse_corpus(table, columns[0], columns[1:])
            keys = pl.concat([pl.Series("key", task.labels, pl.String), corpus["key"]]).unique(maintain_order=True)
            texts = keys.to_frame().join(corpus, on="key", how="left", maintain_order="left")["text"]
            counts = (
                f"{len(keys) - len(task.labels):,} keys are new, and {texts.null_count():,} of the run's are absent"
            )
            log.info("Ranking the corpus of %s: %s.", table.source, counts)
            data = replace(run.manifest.data, task=serialize_task(replace(task, labels=tuple(keys))))
            return replace(run, manifest=replace(run.manifest, data=data)), texts
    log.info("%s has no corpus, so run %s ranks the documents that it stored.", directory, run.id)
    return run, None


def _is_test_file(competition: Competition, file: Path) -> bool:
    """Return whether `file` is the test table of its directory. With `read`, the training table must exist too."""
    is_test_file = bool(competition.test) and find_table(file.parent, competition.test or "") == file
    return is_test_file and (competition.read is None or find_table(file.parent, competition.train) is not None)


def drop_removed_documents(scores: Scores, corpus: pl.Series | None) -> Scores:
    """Return `scores` without the documents whose text in `corpus` is null.

    Scores that derive from training labels alone can still contain such documents.
    """
    if corpus is None or not isinstance(scores, Ragged):
        return scores
    is_kept = np.asarray(corpus.is_not_null().to_numpy()[scores.instances.ids])
    return Ragged(scores.values[is_kept], scores.instances.select_instances(is_kept))
