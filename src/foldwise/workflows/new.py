"""`foldwise new` and `from_frames`: detects and validates a competition's fields, and writes the adapter."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.core.errors import UsageError
from foldwise.core.files import write_text
from foldwise.data.adapters import write_data_path
from foldwise.data.checks import check_data
from foldwise.data.competition import ADAPTER_FORMAT, Competition, validate_name
from foldwise.data.dataset import build_dataset
from foldwise.data.detection.competition_fields import detect_competition_fields, find_id_and_targets
from foldwise.data.detection.directory import DataDirectory, infer_split
from foldwise.data.detection.files import append_validation_split, detect_file_roles, list_used_files
from foldwise.data.detection.overrides import Overrides
from foldwise.data.detection.qrels import QrelsLayout, detect_qrels_layout, match_qrels_columns
from foldwise.data.detection.side_tables import detect_side_tables, read_other_tables
from foldwise.data.detection.structure import (
    Structure,
    add_judged_documents,
    detect_structure,
    read_declared_corpus,
    require_single_corpus,
)
from foldwise.data.detection.task import describe_sentinel_label
from foldwise.data.formats.text import require_encoding
from foldwise.data.joins import infer_role
from foldwise.data.qrels import Qrels, split_trec_rows
from foldwise.data.sources import read_test_table, require_header
from foldwise.data.table_files import TableName, count_missing_shards
from foldwise.data.tables import Table
from foldwise.data.validation.adapter_fields import has_side_columns, mark_detected_columns, record_plan
from foldwise.data.validation.analysis import ShiftAnalysis
from foldwise.data.validation.matching import describe_analysis
from foldwise.workflows.group_trial import describe_group_trials

log = logging.getLogger("foldwise")
LINE_WIDTH = 100
TEMPLATE = """from foldwise import Competition, Rules

competition = Competition(
{lines}    rules=Rules(pretrained=True),  # assumed: check the competition's rules
    format={version},
)
"""


def create_adapter(
    name: str, data: Path, overrides: Overrides, slug: str | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """Write competitions/NAME/competition.py, and return its fields with the results of the data check."""
    validate_name("competition", name)
    file = Path("competitions") / name / "competition.py"
    if file.exists() and not overwrite:
        raise UsageError(f"{file} exists. Edit it, choose another name, or replace it with --force.")
    if not isinstance(overrides.metric, str | None):
        raise UsageError(
            "`metric` must be a metric's name here. To use a custom function, edit the adapter afterwards."
        )
    if overrides.encoding:
        require_encoding(overrides.encoding)
    expected = [column for field in ("text", "target", "id") for column in overrides.split_values(field)]
    directory = DataDirectory(data, expected, overrides.encoding)
    file_fields, structure = _read_download(directory, overrides)
    tables, overrides = structure.tables, structure.overrides
    require_single_corpus(directory, file_fields, tables["train"])
    detected = detect_competition_fields(tables["train"], tables.get("test"), tables.get("sample"), overrides)
    fields: dict[str, Any] = {"name": name, "slug": slug, **file_fields, **mark_detected_columns(detected, overrides)}
    dataset = build_dataset(Competition(**fields), tables)  # validates the adapter before it is written
    analysis = ShiftAnalysis(dataset)
    fields = record_plan(fields, analysis)
    findings = [*check_data(analysis.split_dataset), *describe_analysis(analysis), *describe_group_trials(analysis)]
    findings += [*describe_sentinel_label(tables["train"], fields), *_list_file_warnings(directory, file_fields)]
    lines = "".join(_format_argument(key, value) for key, value in fields.items())
    write_data_path(file.parent, data)
    write_text(file, TEMPLATE.format(lines=lines, version=ADAPTER_FORMAT))
    return fields | {
        "adapter": str(file),
        "rows": dataset.train_row_count,
        "test_rows": dataset.test_row_count,
        "labels": list(dataset.task.labels),
        "unused": list(fields.get("ignore", ())),
        "metric_assumed": overrides.metric is None,
        "findings": findings,
    }


def build_competition_from_tables(
    name: str, tables: dict[str, Table], overrides: Overrides, declared: Mapping[str, Any]
) -> Competition:
    """Detect a Competition from in-memory tables. `declared` holds further fields, which take precedence."""
    fields: dict[str, Any] = {}
    if corpus := tables.get("corpus"):
        structure = _detect_frame_structure(tables, overrides)
        tables, overrides = structure.tables | {"corpus": corpus}, structure.overrides
        fields = {key: value for key, value in structure.fields.items() if key != "corpus"}
    detected = detect_competition_fields(tables["train"], tables.get("test"), tables.get("sample"), overrides)
    fields |= mark_detected_columns(detected, overrides) | dict(declared)
    if "test" in tables and has_side_columns(fields, tables["test"]):
        with suppress(UsageError):  # invalid data is reported when a command loads it
            analysis = ShiftAnalysis(build_dataset(Competition(name=name, **fields), tables))
            fields = record_plan(fields, analysis)
            for line in (*describe_analysis(analysis), *describe_group_trials(analysis)):
                log.info("%s", line)
    return Competition(name=name, read=lambda _: tables, **fields)


def _detect_frame_structure(tables: dict[str, Table], overrides: Overrides) -> Structure:
    """Detect the retrieval structure of `tables`, which has the key "corpus" and optionally "qrels"."""
    tables = dict(tables)
    corpus, overrides = tables.pop("corpus"), replace(overrides, corpus="corpus")
    if judgements := tables.pop("qrels", None):
        if not (columns := match_qrels_columns(split_trec_rows(judgements), tables["train"], corpus, True)):
            raise UsageError(f"{judgements.source} needs a column of the queries' ids and one of the corpus's keys.")
        tables, overrides = add_judged_documents(Qrels.from_adapter(columns), [judgements], tables, False, overrides)
    return detect_structure(tables, [], {"corpus": corpus}, overrides)


def _read_download(directory: DataDirectory, overrides: Overrides) -> tuple[dict[str, Any], Structure]:
    """Return the adapter's file fields, and the main tables as the adapter will read them."""
    if layout := detect_qrels_layout(directory, overrides):
        return _read_qrels_download(directory, layout, overrides)
    roles = detect_file_roles(directory)
    tables = _read_main_tables(directory, roles, overrides)
    other_tables = read_other_tables(directory, list_used_files(directory, roles), tables["train"])
    side_tables = detect_side_tables(other_tables, tables, overrides.split_values("target"))
    # Append the validation split to the training rows, except in two cases. Without a test table, the split may be the
    # user's holdout. A side table for the training rows would lack the split's rows.
    if (train := roles["train"]) and roles["test"] and not any(infer_role(side.name) for side in side_tables):
        roles["train"] = append_validation_split(directory, train)
        tables["train"] = directory.read_table(roles["train"])
    corpora = read_declared_corpus(directory, overrides.corpus) if overrides.corpus else other_tables
    structure = detect_structure(tables, side_tables, corpora, overrides)
    return {**roles, **structure.fields}, structure


def _read_qrels_download(
    directory: DataDirectory, layout: QrelsLayout, overrides: Overrides
) -> tuple[dict[str, Any], Structure]:
    roles, qrels = layout.roles, Qrels.from_adapter(layout.qrels)
    tables = {role: directory.read_table(name) for role, name in roles.items() if name}
    if "test" in tables and not tables["train"].has_header:
        tables["test"] = read_test_table(directory.get_path(roles["test"]), tables["train"], [], [], directory.encoding)
    judgements = list(map(directory.read_table, qrels.file_names))
    tables, overrides = add_judged_documents(qrels, judgements, tables, roles["test"] == roles["train"], overrides)
    corpora = read_declared_corpus(directory, overrides.corpus or layout.corpus)
    structure = detect_structure(tables, [], corpora, overrides)
    return {**roles, **structure.fields, "qrels": layout.qrels}, structure


def _read_main_tables(
    directory: DataDirectory, roles: dict[str, TableName | None], overrides: Overrides
) -> dict[str, Table]:
    tables = {role: directory.read_table(name) for role in ("train", "sample") if (name := roles[role])}
    train = tables["train"]
    if "sample" in tables:
        require_header(tables["sample"])
    if roles["test"] and train.has_header:
        tables["test"] = directory.read_table(roles["test"])
    elif roles["test"]:  # matching the headerless test columns by position requires `targets`
        _, targets = find_id_and_targets(train, None, None, overrides)
        path = directory.get_path(roles["test"])
        tables["test"] = read_test_table(path, train, targets, train.frame.columns, directory.encoding)
    return tables


def _list_file_warnings(directory: DataDirectory, file_fields: dict[str, Any]) -> list[str]:
    names = {field: file_fields.get(field) for field in ("train", "test", "sample", "corpus")}
    names |= {"joins": list(file_fields.get("joins", ())), "qrels": file_fields.get("qrels", {}).get("file")}
    used = list_used_files(directory, names)
    unused = sorted(set(directory.table_names.values()) - used)
    findings = [f"Files that are not used: {', '.join(unused[:10])}."] if unused else []
    for split in ("train", "test"):
        if count := count_missing_shards([n for n in directory.files if n in used and infer_split(n) == split]):
            findings.append(f"The download is incomplete: it lacks {count} of the {split} shards.")
    if appended := sorted(name for name in used if name in directory.files and infer_split(name) == "validation"):
        findings.append(f"The validation split ({', '.join(appended[:3])}) is part of the training rows.")
    elif any(infer_split(name) == "validation" for name in unused):
        findings.append("To train on the validation split too, add it to the adapter's `train` or pass it as --extra.")
    return findings


def _format_argument(key: str, value: Any) -> str:
    """Format one keyword argument. A dict or a list that exceeds `LINE_WIDTH` gets one item per line."""
    line = f"    {key}={value!r},\n"
    if len(line) <= LINE_WIDTH or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        items = "".join(f"        {name!r}: {item!r},\n" for name, item in value.items())
        return f"    {key}={{\n{items}    }},\n"
    items = "".join(f"        {item!r},\n" for item in value)
    return f"    {key}=[\n{items}    ],\n"
