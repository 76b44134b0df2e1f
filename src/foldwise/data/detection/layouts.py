"""Recognition of data layouts whose task foldwise does not support.

Such data would otherwise fail with an unrelated error, or be trained as row-level classification. To support a
layout, add its task and remove its entry from `SPAN_LAYOUTS`, `TARGET_LAYOUTS` or `FILE_LAYOUTS`.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl

from foldwise.core.cells import normalize_name, split_name, to_lists, to_numbers
from foldwise.core.errors import UsageError
from foldwise.data.detection.profile import ColumnProfile, compute_duplicate_fraction
from foldwise.data.detection.targets import find_passage_column
from foldwise.data.formats.nested import has_object_cells
from foldwise.data.tables import Table
from foldwise.tasks.label_lists import parse_label_vectors
from foldwise.tasks.spans.offsets import are_offsets
from foldwise.tasks.tokens.multi_spans import are_span_lists
from foldwise.tasks.tokens.task import are_tag_lists

SAMPLE_ROW_COUNT = 1000
MIN_EVIDENCE_COUNT = 20
BIO_TAG = re.compile(r"[BIESLU][-_]\S+")
FILE_NAME = r"(?i)^[^\s:]+\.(jpe?g|png|tiff?|wav|mp[34]|flac|pdf|txt|json)$"


@dataclass(frozen=True)
class LabelSample:
    """The first rows of a target column, or of a candidate for it, with the training and test tables."""

    name: str
    train: Table
    test: Table | None

    @cached_property
    def cells(self) -> pl.Series:
        return self.train[self.name].head(SAMPLE_ROW_COUNT)

    @cached_property
    def other_columns(self) -> list[pl.Series]:
        return [column for column in self.train.frame.head(SAMPLE_ROW_COUNT) if column.name != self.name]

    @cached_property
    def is_list(self) -> bool:
        return to_lists(self.cells) is not None

    @property
    def has_token_labels(self) -> bool:
        return are_tag_lists(self.cells, self.other_columns) or are_span_lists(self.cells, self.other_columns, None)

    @cached_property
    def is_multi_hot(self) -> bool:
        return parse_label_vectors(self.cells, None) is not None

    @cached_property
    def rows(self) -> list[list[str]]:
        return _split_cells(self.cells)

    @cached_property
    def items(self) -> list[str]:
        return [item for row in self.rows for item in row]


def _split_cells(cells: pl.Series) -> list[list[str]]:
    """Return each cell's list items, or else its whitespace-separated words."""
    return to_lists(cells) or [cell.split() for cell in cells]


def _is_mostly_true(flags: Iterable[bool], min_fraction: float = 0.9) -> bool:
    values = list(flags)
    return len(values) >= MIN_EVIDENCE_COUNT and sum(values) >= min_fraction * len(values)


def _has_bio_tags(tags: Sequence[str]) -> bool:
    return "O" in tags and any(map(BIO_TAG.fullmatch, set(tags)))


def _is_row_per_token(label: LabelSample) -> bool:
    """Return whether `label` has one BIO tag per row, or its table has a word column and a sentence id column."""
    if len(label.items) > len(label.rows):
        return False
    columns = {normalize_name(column.name): column for column in label.other_columns}
    has_words = any(name in ("word", "token", "form") for name in columns)
    has_sentence_ids = any(
        re.match(r"(sent|sentence|doc|document)(id|idx|index|num|#|$)", name)
        and not ColumnProfile(column).is_prose
        and column.n_unique() < len(column) / 3
        for name, column in columns.items()
    )
    return _has_bio_tags(label.items) or (has_words and has_sentence_ids)


def _is_substring_list(label: LabelSample) -> bool:
    """Return whether `label` holds lists of mostly distinct phrases that are substrings of another column."""
    if not label.is_list or len(set(label.items)) < 0.3 * len(label.items):
        return False
    return any(
        _is_mostly_true(phrase in text for row, text in zip(label.rows, texts, strict=True) for phrase in row)
        and 2 * sum(map(len, label.items)) < texts.str.len_chars().sum()
        for texts in label.other_columns
    )


def _is_typed_span(label: LabelSample) -> bool:
    """Return whether `label` holds classes with start and end offsets, in the same object or absent from `test`."""
    parent = label.name.rpartition(".")[0]
    words = {
        word
        for column in label.other_columns
        if (parent and column.name.startswith(f"{parent}.")) or (label.test and not label.test.find_column(column.name))
        if column.str.contains(r"^[\[\]\d., ]*$").all()
        for word in split_name(column.name)
    }
    has_offsets = "end" in words and bool(words & {"start", "begin"}) and not words & {"time", "date", "year"}
    return has_offsets and len(set(label.items)) < 100 and label.cells.str.contains(r"\p{L}").any()


def _is_start_offset(label: LabelSample) -> bool:
    """Return whether `label` is a `start` column with a matching `end` column, both within the length of a text."""
    words = split_name(label.name)
    end_names = {"".join("end" if word in ("start", "begin") else word for word in words)} - {"".join(words)}
    ends = (to_numbers(column) for column in label.other_columns if "".join(split_name(column.name)) in end_names)
    return any(
        _is_mostly_true(((to_numbers(label.cells) <= end) & (end <= text.str.len_chars())).fill_null(False))
        for end in ends
        for text in label.other_columns
    )


def _is_role_list(label: LabelSample) -> bool:
    items = set(label.items)
    return label.is_list and bool(items & {"user", "human"}) and bool(items & {"assistant", "gpt"}) and len(items) < 6


def _is_permutation(label: LabelSample) -> bool:
    """Return whether each row of `label` is a permutation of the consecutive integers from 0 or 1."""
    if len(label.items) < 2.5 * len(label.rows) or not all(map(str.isdecimal, label.items)):
        return False
    rows = (sorted(map(int, row)) for row in label.rows)
    return _is_mostly_true((row in (list(range(len(row))), list(range(1, len(row) + 1))) for row in rows), 0.99)


def _is_numeric_vector(label: LabelSample) -> bool:
    if not label.is_list or label.is_multi_hot:
        return False
    return _is_mostly_true((to_numbers(pl.Series(label.items, dtype=pl.String)) % 1 != 0).fill_null(False), 0.5)


def _is_annotation_list(label: LabelSample) -> bool:
    """Return whether the lists in `label` often contain duplicates, which a label set never does."""
    has_duplicates = (len(set(row)) < len(row) for row in label.rows if len(row) > 1)
    return label.is_list and not label.is_multi_hot and _is_mostly_true(has_duplicates, 0.3)


def _is_nested_object(label: LabelSample) -> bool:
    return has_object_cells(label.cells) or (label.is_list and label.cells.str.contains(r"^\s*\[\s*\[").any())


def _is_free_text(label: LabelSample) -> bool:
    """Return whether the cells of `label` are mostly unique, and are not numbers, label sets or spans."""
    cells = label.cells.filter(label.cells.str.strip_chars() != "")
    if len(cells) < 50 or cells.n_unique() < 0.8 * len(cells) or label.is_list or are_offsets(cells):
        return False
    profile = ColumnProfile(cells)
    if profile.mean_word_count < 0.5 or profile.is_number or profile.is_date or profile.label_separator:
        return False
    if profile.mean_word_count < 1.5 and cells.n_unique() < 0.95 * len(cells):  # rare classes with one-word names
        return False
    is_span = find_passage_column(label.train, label.name, label.train.frame.columns, min_fraction=0.2)
    return not is_span and compute_duplicate_fraction(label.train[label.name]) < 0.7


Layout = tuple[Callable[[LabelSample], bool], str]
# These predicates are specific enough to identify a target among columns whose role is unknown.
SPAN_LAYOUTS: list[Layout] = [
    (_is_row_per_token, "the tags of a table with one token per row, which `group_rows_by` must group by sentence"),
    (_is_substring_list, "lists of phrases from the text (multiple spans per row)"),
    (_is_typed_span, "the types of spans, in a table that `group_rows_by` must group by document"),
]
# These predicates can match an input column too, so `TARGET_LAYOUTS` is applied only to likely targets.
TARGET_LAYOUTS: list[Layout] = [
    (_is_start_offset, "start offsets, with the end offsets in another column (a span needs both in one cell)"),
    (_is_role_list, "the speakers of a conversation whose replies are the answers (text generation)"),
    (_is_permutation, "permutations (ordering of a row's items)"),
    (_is_numeric_vector, "lists of numbers (a vector as the regression target)"),
    (_is_annotation_list, "lists with repeated labels (one label per annotator, sentence or token)"),
    (_is_nested_object, "nested objects or lists (structured annotations)"),
    (_is_free_text, "free text that is not a span of the input (text generation, or retrieval from text pairs)"),
]


def require_supported_labels(
    train: Table,
    test: Table | None,
    names: Sequence[str],
    layouts: Sequence[Layout] = (*SPAN_LAYOUTS, *TARGET_LAYOUTS),
) -> None:
    """Raise UsageError if one of the columns `names` of `train` has one of `layouts`."""
    labels = [LabelSample(train[name].name, train, test) for name in names]
    labels = [label for label in labels if not label.has_token_labels]
    for has_layout, description in layouts:
        if label := next(filter(has_layout, labels), None):
            example = next((cell for cell in label.cells if cell not in ("", "[]")), "")[:60]
            raise _build_layout_error(
                f"{train.source}: the column {label.name!r} holds {description}, as in {example!r}",
                " If the column is misidentified, set --target or --task.",
            )


def require_supported_texts(train: Table, names: Sequence[str]) -> None:
    """Raise UsageError if the detected text columns `names` hold only file names."""
    if all(ColumnProfile(train[name]).compute_match_fraction(FILE_NAME) > 0.9 for name in names):
        raise _build_layout_error(
            f"{train.source}: the column {names[0]!r} holds file names (inputs in images, audio or other files)",
            " To train on the names themselves, set --text.",
        )


def require_supported_sample(test: Table, sample: Table) -> None:
    """Raise UsageError if `sample` has several rows per test row, with repeated ids or ids such as `1869_B`."""
    if len(sample) == len(test) or sample.frame.width < 2:
        return
    ids = sample.frame.to_series().head(SAMPLE_ROW_COUNT)
    prefixes = ids.str.replace(r"[_:#/-][^_:#/-]*$", "")
    if compute_duplicate_fraction(prefixes) > 0.5 and any(prefixes.is_in(c.implode()).all() for c in test.frame):
        raise _build_layout_error(f"{sample.source} has several rows per test row, with ids such as {ids[0]!r}")


def _find_standoff_file(files: Mapping[str, Path]) -> str | None:
    return next((name for name in files if name.endswith(".ann")), None)


FILE_LAYOUTS: list[tuple[Callable[[Mapping[str, Path]], str | None], str]] = [
    (_find_standoff_file, "a brat standoff annotation (multiple labelled spans per text)"),
]


def require_supported_files(files: Mapping[str, Path]) -> None:
    """Raise UsageError if `files`, keyed by name, have one of `FILE_LAYOUTS`."""
    for find_file, description in FILE_LAYOUTS:
        if name := find_file(files):
            raise _build_layout_error(f"{files[name]} is {description}")


def _build_layout_error(observation: str, hint: str = "") -> UsageError:
    return UsageError(
        f"{observation}. foldwise does not support this layout. An adapter's `read` can reshape it into one row per "
        f"prediction, with a class, a set of labels, numbers or one span as the target; see docs/adapters.md.{hint}"
    )
