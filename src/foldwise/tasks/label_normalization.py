"""Normalizes the variants of one label: `1` and `1.0`, `Spam` and `spam`, `yes` and `true`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import polars as pl

TRUE_LABELS = {"1", "true", "yes", "y", "positive", "pos"}
FALSE_LABELS = {"0", "false", "no", "n", "negative", "neg"}
MISSING_MARKERS = {"na", "n/a", "#n/a", "nan", "null", "none", "?", "-"}
NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def normalize_label(label: str) -> str:
    """Map `1.0`, `1,00`, `1.00E+00` and ` 1 ` to `1`."""
    label = label.strip()
    number = unicodedata.normalize("NFKC", label).replace("\u2212", "-")
    if re.fullmatch(r"[+-]?\d(\.\d+)?[eE][+-]\d\d", number):
        return f"{float(number):.15g}"
    integer = re.fullmatch(r"([+-]?\d+)(\.0+|,00?)?", number)
    return integer[1] if integer else label


def are_boolean_classes(classes: Sequence[str]) -> bool:
    return len(classes) == 2 and classes[0].casefold() in FALSE_LABELS and classes[1].casefold() in TRUE_LABELS


def is_boolean_column(column: pl.Series) -> bool:
    return (
        column.n_unique() < 20
        and {normalize_label(label).casefold() for label in column.unique()} <= TRUE_LABELS | FALSE_LABELS
    )


def normalize_labels(column: pl.Series) -> pl.Series:
    """Replace the variants that differ only in case, surrounding whitespace or `.0` by the most frequent one."""
    normalized = {}
    variants = defaultdict[str, Counter[str]](Counter)
    for label, count in column.value_counts(name="count of label").sort(column.name).iter_rows():
        normalized[label] = normalize_label(label)
        variants[_casefold_label(normalized[label])][normalized[label]] += count
    case_sensitive, aliases = _find_case_sensitive_labels(variants), _find_boolean_aliases(set(variants))
    replacements = {
        label: variant if variant in case_sensitive else variants[_casefold_label(variant)].most_common(1)[0][0]
        for label, variant in normalized.items()
    }
    return column.replace_strict({label: aliases.get(name.casefold(), name) for label, name in replacements.items()})


def _find_boolean_aliases(labels: set[str]) -> dict[str, str]:
    """Map words to `0` and `1` if the case-folded `labels` are those digits and one pair of boolean words."""
    words = labels - {"0", "1", ""}
    is_pair = len(words) == 2 and words & TRUE_LABELS and words & FALSE_LABELS
    if {"0", "1"} <= labels and (is_pair or words <= {"true", "false"}):
        return {word: str(int(word in TRUE_LABELS)) for word in words}
    return {}


def _casefold_label(label: str) -> str:
    """Apply NFKC normalization and case folding."""
    return unicodedata.normalize("NFKC", label).casefold()


def _find_case_sensitive_labels(variants: dict[str, Counter[str]]) -> set[str]:
    """Return the labels that differ only in case but are separate classes.

    Inconsistent capitalization affects many classes or only rare variants. Two frequent variants in a consistent
    label set are distinct classes, which the competition scores separately.
    """
    inconsistent = [counts for counts in variants.values() if len(counts) > 1]
    if len(inconsistent) > len(variants) / 10:
        return set()
    return {
        label for counts in inconsistent for label, count in counts.items() if count >= max(20, counts.total() / 10)
    }


def find_class_indices(labels: Collection[str], classes: Sequence[str]) -> dict[str, int]:
    """Return each label's index in `classes`, or -1. An exact match precedes a case-insensitive one."""
    exact = {name: index for index, name in enumerate(classes)}
    case_insensitive = {_casefold_label(normalize_label(name)): index for name, index in exact.items()}
    if are_boolean_classes(classes):
        case_insensitive = dict.fromkeys(FALSE_LABELS, 0) | dict.fromkeys(TRUE_LABELS, 1)
    if len(set(map(_format_number, case_insensitive))) == len(case_insensitive):
        case_insensitive |= {_format_number(key): index for key, index in case_insensitive.items()}
    keys = {label: _casefold_label(normalize_label(label)) for label in labels}
    return {
        label: exact.get(label.strip(), case_insensitive.get(key, case_insensitive.get(_format_number(key), -1)))
        for label, key in keys.items()
    }


def _format_number(label: str) -> str:
    """Map `01` to `1` and `1,5` to `1.5`."""
    number = re.fullmatch(r"0*(-?\d+([.,]\d\d?)?)", label)
    return number[1].replace(",", ".") if number else label


def find_unseen_labels(labels: pl.Series, classes: Sequence[str]) -> tuple[str, ...]:
    """Return the sorted `labels` that match none of `classes`."""
    indices = find_class_indices(normalize_labels(labels).unique().to_list(), classes)
    return tuple(sorted(label for label, index in indices.items() if label and index < 0))


def are_numbers(labels: Collection[str]) -> bool:
    return all(NUMBER.fullmatch(label) for label in labels)
