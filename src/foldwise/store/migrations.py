"""Converts manifests of earlier run formats in memory, without modifying the stored files."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.checksums import build_size_checks
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.data.dataset import Dataset
from foldwise.data.fields import Fields
from foldwise.data.identity import compute_text_ids
from foldwise.data.records import Records, compute_column_digest
from foldwise.models.catalogue import CATALOGUE
from foldwise.store.manifest import DataRecord

Json = dict[str, Any]


def migrate_manifest(stored: Json) -> Json:
    """Return `stored` in the current layout. The `format` entry keeps the number that the run was written with."""
    manifest = migrate_format_1(stored) if stored["format"] == 1 else stored
    return migrate_format_2(manifest) if stored["format"] <= 2 else manifest


def migrate_format_2(old: Json) -> Json:
    models = {
        name: model | {"fields": model["fields"] | {"parser_version": 2}} for name, model in old["models"].items()
    }
    widest = max((model["fields"] for model in models.values()), key=lambda fields: len(Fields(**fields).names))
    return old | {"models": models, "data": old["data"] | {"fields": widest}}


def migrate_format_1(old: Json) -> Json:
    fields = Fields(texts=tuple(old["columns"]["text"]), joined=True)
    task = {"name": old["task"], "labels": old["labels"]}
    if old["answer"]["separator"]:
        task["separator"] = old["answer"]["separator"]
    data = {
        **_select_keys(old, "train_rows", "test_rows", "replacements", "header", "answer"),
        **_select_keys(old["columns"], "id", "group"),
        "train_key": old["data"],
        "test_key": None,
        "task": task,
        "targets": None,
        "optional_fields": fields.texts[1:],
    }
    results = {
        **_select_keys(old, "optimistic_score", "rates", "blend", "repeats", "repeats_changed"),
        "held_out": _select_scores(old),
        "by_blend": old["blends"],
        "by_model": {name: _select_scores(model) for name, model in old["models"].items()},
    }
    return {
        **_select_keys(old, "format", "version", "key", "created", "seconds", "competition", "metric"),
        **_select_keys(old, "folds", "folds_key", "preset", "budget"),
        "metric_takes": "labels" if old["decides"] else "scores",
        "data": data,
        "models": {name: _migrate_model(model, fields) for name, model in old["models"].items()},
        "results": results,
        "remarks": _select_keys(old, "findings", "notes", "left_out", "failed", "outside_rules"),
        "files": build_size_checks(old["files"]),
    }


def _migrate_model(old: Json, fields: Fields) -> Json:
    model_type, settings = old["kind"], old.get("settings", {})
    return _select_keys(old, "kind", "fits", "features", "seconds", "history", "layers", "coverage") | {
        "settings": settings,
        "fields": asdict(fields),
        "is_random": CATALOGUE[model_type].is_stochastic if model_type else "fits" in old,
        "lacks_vectors": settings.get("embedding") in ("auto", "tuned")
        and not (settings["vectors"] or settings["table"]),
    }


def _select_scores(old: Json) -> Json:
    return _select_keys(old, "score", "spread", "fold_scores")


def _select_keys(old: Json, *names: str) -> Json:
    return {name: old[name] for name in names if name in old}


def compute_format_1_keys(dataset: Dataset, data: DataRecord) -> set[str]:
    """Return the possible format-1 keys of `dataset`. That format changed CR and CRLF to LF in CSV files only."""
    tables = [dataset.tables[role] for role in ("train", "test") if role in dataset.tables]
    if not all(table.find_column(name) for table in tables for name in data.fields.texts):
        return set()
    texts = Records.from_tables(tables, data.fields, data.replacements).join_texts()
    variants = [texts, texts.str.replace_all("\r\n?", "\n")] if texts.str.contains("\r").any() else [texts]
    task, y_true = dataset.task, dataset.target.values
    return {
        compute_fingerprint(
            compute_column_digest(variant), task.name, task.labels, y_true, _merge_linked_groups(dataset, variant)
        )
        for variant in variants
    }


def _merge_linked_groups(dataset: Dataset, texts: pl.Series) -> Array:
    """Return the group ids of format 1, which merged the groups that share a text."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    row_count = dataset.train_row_count
    text_ids = compute_text_ids(texts)[:row_count]
    if dataset.groups is None:
        return text_ids
    first_rows = []
    for ids in (text_ids, dataset.groups[:row_count]):
        _, first_indices, inverse = np.unique(ids, return_index=True, return_inverse=True)
        first_rows.append(first_indices[inverse])
    edges = (np.tile(np.arange(row_count), 2), np.concatenate(first_rows))
    graph = coo_array((np.ones(2 * row_count, dtype=bool), edges), shape=(row_count, row_count))
    return np.asarray(connected_components(graph, directed=False)[1])
