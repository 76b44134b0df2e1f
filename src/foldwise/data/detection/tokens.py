"""Detection of token labels, with helpers that the detection of multiple spans also uses."""

import re
from typing import Any

import polars as pl

from foldwise.core.cells import normalize_name, split_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.detection.targets import TARGET_NAMES, detect_id_column, is_missing_from_test
from foldwise.data.tables import Table
from foldwise.tasks.spans.task import Spans
from foldwise.tasks.tokens.documents import split_items
from foldwise.tasks.tokens.span_cells import find_role_names
from foldwise.tasks.tokens.tag_schemes import has_prefixes
from foldwise.tasks.tokens.task import MAX_TAG_COUNT, Tokens, are_tag_lists, find_token_column

MAX_PROMPT_COUNT = 1000
MIN_ROWS_PER_PASSAGE = 1.5
DOCUMENT_ID = re.compile(r"(sent|sentence|doc|document|text|essay|note|)(id|idx|index|num|number|no|#|:|)")


def detect_task(inputs: DetectionInputs) -> dict[str, Any] | None:
    """Return the adapter fields of a tokens task, or None if no target holds a tag per token."""
    train, declared = inputs.train, inputs.overrides
    # A table may have several layers of tags, such as parts of speech and then entities.
    for name in sorted(list_target_candidates(inputs), key=lambda name: "ner" in split_name(name))[::-1]:
        texts = list_passage_candidates(inputs, [name])
        if not (are_tag_lists(train[name], texts) or declared.task):
            continue
        if (passage := find_token_column(train[name], texts)) is not None:
            fields = build_input_fields(inputs, [name], passage.name)
            fields |= {"task": Tokens.name, "classes": declared.split_values("classes")}
            return fields | {"metric": declared.metric or "entity_f1"}
        tag_counts = pl.Series([len(split_items(cell)) for cell in train[name]])
        for text in texts:
            if ((text.str.len_chars() == tag_counts) & (tag_counts > 1)).sum() > 0.8 * len(train):
                raise UsageError(
                    f"{train.source}: {name!r} has a tag for each character of {text.name!r}, and tokens must be "
                    "separated. Put spaces between the characters, or convert each text to a list of characters."
                )
    return None


def list_target_candidates(inputs: DetectionInputs) -> list[str]:
    """Return `inputs.targets` if declared or identified by name, and otherwise the columns that `test` lacks."""
    train, test, sample, targets = inputs.train, inputs.test, inputs.sample, inputs.targets
    is_certain = inputs.overrides.target or all(
        normalize_name(name) in TARGET_NAMES or (sample and sample.find_column(name)) for name in targets
    )
    if targets and is_certain:
        return targets
    missing = [name for name in train.frame.columns if test and is_missing_from_test(train, test, name)]
    return missing or train.frame.columns


def list_passage_candidates(inputs: DetectionInputs, targets: list[str]) -> list[pl.Series]:
    names = inputs.overrides.resolve_columns(inputs.train, "text") or inputs.train.frame.columns
    test = inputs.test
    return [inputs.train[name] for name in names if name not in targets and (not test or test.find_column(name))]


def build_input_fields(inputs: DetectionInputs, targets: list[str], passage: str) -> dict[str, Any]:
    """Return the adapter fields for `targets` and `passage`. Each other column is a prompt, the group, or ignored."""
    train, declared = inputs.train, inputs.overrides
    passages = train[passage].rank("dense").alias("passage")
    passage_count = passages.n_unique()
    is_shared = len(train) >= MIN_ROWS_PER_PASSAGE * passage_count
    kinds = {kind: declared.resolve_columns(train, kind) for kind in ("text", "categories")}
    kinds["text"] = [passage, *(name for name in kinds["text"] if name != passage)]
    ignored, keys = declared.resolve_ignored_columns(train), []
    assigned = {*targets, *kinds["text"], *kinds["categories"], *ignored, declared.group, declared.weight}
    for column in (column for column in train.frame if column.name not in assigned):
        profile, name = ColumnProfile(column), column.name
        pair_count = pl.DataFrame([passages, column.alias("value")]).n_unique()
        is_prompt = pair_count >= MIN_ROWS_PER_PASSAGE * passage_count if is_shared else bool(inputs.test)
        is_short = 2 * column.str.len_chars().sum() < train[passage].str.len_chars().sum()
        is_small_set = 1 < profile.unique_count <= min(MAX_PROMPT_COUNT, len(train) / 10)
        if inputs.test and not inputs.test.find_column(name):
            ignored[name] = "not in the test file"
        elif is_shared and pair_count == passage_count == profile.unique_count:
            keys.append(name)
        elif is_prompt and is_small_set and not profile.is_list and (is_shared or not profile.is_number):
            kinds["categories"].append(name)
        elif is_prompt and is_short and profile.is_prose and not (profile.is_list or declared.text):
            kinds["text"].append(name)
        elif profile.unique_count < len(train) or profile.is_list or profile.is_prose:
            ignored[name] = "not a prompt"
    return {
        "id": _find_id_column(inputs, passage),
        "text": kinds["text"] if kinds["text"][1:] else passage,
        "categories": kinds["categories"],
        "numbers": [],
        "dates": [],
        "ignore": ignored,
        "group": next(iter(keys), passage) if is_shared else None,
        "target": targets if targets[1:] else targets[0],
    }


def _find_id_column(inputs: DetectionInputs, passage: str) -> str | None:
    """Return the test's id column, which a sample of tokens or spans may hold in any column or in compound ids."""
    train, test, sample = inputs.train, inputs.test, inputs.sample
    if inputs.overrides.id:
        return (test or train)[inputs.overrides.id].name
    if test and sample and sample.frame.columns[0] == passage and len(sample) == len(test):
        return detect_id_column(train, test, sample)
    unique = [column.name for column in (test or train).frame if column.name != passage and column.is_unique().all()]
    shared = (
        name for name in unique if sample and sample.find_column(name) and not ColumnProfile(sample[name]).is_list
    )
    named = (column.name for column in _list_id_columns(test or train) if column.name in unique)
    return detect_id_column(train, test, sample) or next(shared, None) or next(named, None)


def detect_grouping_column(train: Table, test: Table | None, task: str | None) -> str | None:
    """Return the adapter's `group_rows_by` if `train` has a row per token or span. `task` is the declared task."""
    sentence_id = _find_sentence_id(train) if task in (None, Tokens.name) else None
    return sentence_id or (_find_document_id(train, test) if task in (None, Spans.name) else None)


def _list_id_columns(train: Table) -> list[pl.Series]:
    columns = (column for column in train.frame if DOCUMENT_ID.fullmatch(normalize_name(column.name)))
    return [column for column in columns if not ColumnProfile(column).is_prose]


def _find_sentence_id(train: Table) -> str | None:
    """Return the id column with the most groups of consecutive rows, if `train` has a column of words or of tags."""
    has_words = any(
        normalize_name(name) in ("word", "words", "token", "tokens", "form") for name in train.frame.columns
    )
    vocabularies = (column.head(5000).unique() for column in train.frame)
    has_tags = any(len(tags) <= MAX_TAG_COUNT and "O" in tags and has_prefixes(tags) for tags in vocabularies)
    if not (has_words or has_tags):
        return None
    counts = {}
    for column in _list_id_columns(train):
        keys = column.replace("", None).forward_fill().fill_null("")
        if 1 < keys.n_unique() == len(keys.rle()) <= len(keys) / 3:
            counts[column.name] = keys.n_unique()
    if not counts or any(ColumnProfile(column).is_prose for column in train.frame):
        return None
    return max(counts, key=counts.__getitem__)


def find_offset_columns(train: Table, names: list[str]) -> list[str]:
    """Return the columns among `names` with the starts, the ends and optionally the types of spans."""
    names = [name for name in names if not {"time", "date", "year"}.intersection(split_name(name))]
    roles = find_role_names(names)
    are_offsets = all(
        role in roles and train[roles[role]].str.contains(r"""^[\[\]\d., "]*$""").all() for role in ("start", "end")
    )
    return list(roles.values()) if are_offsets else []


def _find_document_id(train: Table, test: Table | None) -> str | None:
    """Return a column that repeats in `train` and is unique in `test`, if only `train` has offset columns."""
    if not (test and find_offset_columns(train, [name for name in train.frame.columns if not test.find_column(name)])):
        return None
    shared = (column for column in train.frame if test.find_column(column.name) and not ColumnProfile(column).is_prose)
    keys = (column.name for column in shared if test[column.name].is_unique().all() and column.is_duplicated().any())
    return next(keys, None)
