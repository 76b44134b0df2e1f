"""Detection of the retrieval task: a target whose values are keys of a corpus table."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.cells import normalize_name
from foldwise.core.errors import UsageError
from foldwise.data.corpus import find_key_column, find_text_columns
from foldwise.data.detection.competition_fields import find_id_and_targets
from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.overrides import Overrides
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.detection.targets import detect_id_column, is_missing_from_test
from foldwise.data.tables import Table
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.retrieval.keys import split_keys
from foldwise.tasks.retrieval.task import MAX_UNKNOWN_KEY_FRACTION, Retrieval

MIN_KEY_COUNT = 20
KEY_NAME = "id|doc|passage|relevant|positive|match"


@dataclass(frozen=True)
class CorpusColumns:
    """The training columns that refer to a corpus, and the corpus's key and text columns."""

    targets: list[str]
    key: str
    texts: list[str]


def match_corpus(corpus: Table, tables: Mapping[str, Table], overrides: Overrides) -> CorpusColumns | None:
    """Return how the labels of `tables` refer to `corpus`, or None if no label is a key of `corpus`."""
    is_declared = bool(overrides.corpus or overrides.task)
    if overrides.task not in (None, Retrieval.name) or (len(corpus) < MIN_KEY_COUNT and not is_declared):
        return None
    train, test = tables["train"], tables.get("test")
    is_ranking = overrides.metric is not None and resolve_metric(overrides.metric).takes == "ranking"
    matches = []
    for targets in _list_target_candidates(tables, overrides, is_declared or is_ranking):
        key, fraction = find_key_column(corpus, train[targets[0]])
        if key is None or fraction < (0.5 if is_declared else 1 - MAX_UNKNOWN_KEY_FRACTION):
            continue
        is_input_key = test is not None and test.find_column(key) is not None
        other_columns = [name for name in corpus.frame.columns if name != key and is_declared]
        if texts := find_text_columns(corpus, key) or other_columns:
            if are_document_keys(train[targets[0]], corpus[key], is_ranking, is_input_key):
                return CorpusColumns(targets, key, texts)
            matches.append(CorpusColumns(targets, key, texts))
    # Relevance labels match integer keys too, so select the target with the most distinct values.
    return max(matches if is_declared else [], key=lambda match: train[match.targets[0]].n_unique(), default=None)


def _list_target_candidates(tables: Mapping[str, Table], overrides: Overrides, is_expected: bool) -> list[list[str]]:
    """Return the detected target, then other columns if detection fails or `overrides` suggest retrieval."""
    train, test = tables["train"], tables.get("test")
    candidates = []
    with suppress(UsageError):
        candidates.append(find_id_and_targets(train, test, tables.get("sample"), overrides)[1])
    if not overrides.target and (not candidates or overrides.corpus or (is_expected and test)):
        candidates += [[name] for name in train.frame.columns if not test or is_missing_from_test(train, test, name)]
    return candidates


def are_document_keys(labels: pl.Series, corpus_keys: pl.Series, is_ranking: bool, is_input_key: bool) -> bool:
    """Return whether `labels` are `corpus_keys`. Class labels would use most keys, and each key many times."""
    corpus_keys = corpus_keys.str.strip_chars().unique()
    rows, keys = split_keys(labels, corpus_keys)
    used_count = keys.n_unique()
    if used_count < MIN_KEY_COUNT or (used_count >= 0.8 * len(corpus_keys) and len(keys) >= 10 * used_count):
        return False
    # Integer classes match the ids of any table by chance.
    name, has_lists = normalize_name(labels.name), len(np.unique(rows)) < len(rows)
    has_key_name = bool(re.search(KEY_NAME, name)) or name == normalize_name(corpus_keys.name)
    return not ColumnProfile(keys).is_integer or has_key_name or ((is_ranking or has_lists) and not is_input_key)


def detect_task(inputs: DetectionInputs) -> dict[str, Any] | None:
    """Return the adapter fields of a retrieval task, if `new` has attached a corpus to the training table."""
    train, overrides, targets = inputs.train, inputs.overrides, inputs.targets
    if train.corpus is None:
        if overrides.task or overrides.corpus:
            raise UsageError(
                f"{train.source}: found no corpus table whose keys are the labels. "
                "Run `foldwise new` with --corpus FILE and --target COLUMN."
            )
        return None
    metric = overrides.metric or _select_default_metric(inputs.sample, [train[name] for name in targets], train.corpus)
    if not Retrieval.supports_metric(resolved := resolve_metric(metric)):
        raise UsageError(
            f"{train.source}: {targets[0]!r} holds keys of a corpus table, and {resolved.name} cannot score retrieval. "
            "Use map@K, recall@K, f2 or accuracy, or treat the keys as classes with --task multiclass or multilabel."
        )
    fields = {"target": targets[0] if len(targets) == 1 else targets, "task": Retrieval.name, "metric": metric}
    is_id = not overrides.id and detect_id_column(train, inputs.test, inputs.sample) in targets
    return fields | {"separator": overrides.separator} | ({"id": None} if is_id else {})


def _select_default_metric(sample: Table | None, labels: Sequence[pl.Series], corpus: pl.DataFrame) -> str:
    """Select a ranking metric if `sample` has lists of equal length, or else a set metric if `labels` are lists."""
    if sample:
        lengths = np.bincount(split_keys(sample.frame.to_series(-1), corpus["key"])[0], minlength=1)
        if (k := max(lengths.max(), sample.frame.width - 1)) > 1 and lengths.min() == lengths.max():
            return f"map@{k}"
    has_lists = len(labels) > 1 or np.bincount(split_keys(labels[0], corpus["key"])[0]).max() > 1
    return "f2" if has_lists else "map@10"
