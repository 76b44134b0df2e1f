"""Detection of the id column and the target columns."""

import re
from collections import defaultdict

from foldwise.core.cells import normalize_name
from foldwise.data.alignment import find_key_column
from foldwise.data.detection.overrides import build_ambiguous_column_error
from foldwise.data.detection.profile import ID_WORDS, ColumnProfile
from foldwise.data.fields import parse_numbers
from foldwise.data.formats.header import is_unnamed
from foldwise.data.tables import Table
from foldwise.tasks.label_normalization import MISSING_MARKERS, is_boolean_column
from foldwise.tasks.label_slots import detect_slot_padding
from foldwise.tasks.spans.offsets import compute_located_fraction

TARGET_NAMES = {"target", "label", "labels"}
LIKELY_TARGET_NAMES = {"class", "y", "sentiment", "category", "score", "rating", "tags"}
ANNOTATION_NAMES = {"choices", "choice", "accept"}  # the label's key in exports of annotation tools
PLACEHOLDER_LABELS = ["", "-1", "-1.0", "-100", "-999", "[]", "unknown", "unlabeled", "unlabelled", *MISSING_MARKERS]
SLOT_POSITION = re.compile(r"\d+|first|second(ary)?|third|fourth|primary|tertiary|(?<=[ _-])[a-f]$", re.IGNORECASE)


def detect_id_column(train: Table, test: Table | None, sample: Table | None) -> str | None:
    """Return the test column that matches the sample's id, or else the first unique id-like column."""
    if test and sample and sample.frame.width > 1:
        # A copy of an input text is not an id. `match_sample_rows` aligns the rows by such a column.
        candidates = [
            profile.column
            for index, profile in enumerate(map(ColumnProfile, sample.frame))
            if (index == 0 or profile.has_id_name)
            and not (test.find_column(profile.column.name) and (profile.is_list or profile.is_prose))
        ]
        named = [column for column in candidates if not is_unnamed(column.name)]
        for columns in (named, candidates):
            matches = [find_key_column(column, test) for column in columns if column.is_unique().all()]
            matches += [test.find_column(c.name) for c in columns if c.n_unique() > 1 or ColumnProfile(c).has_id_name]
            if any(matches):
                return next(filter(None, matches))
        return None
    table = test or train
    for column in table.frame:
        name = normalize_name(column.name)
        has_id_name = name.endswith(("id", "index", "key")) or name in ID_WORDS - {"hash", "asin", "isbn", "sku"}
        if (has_id_name if table.has_header else ColumnProfile(column).is_counter) and column.is_unique().all():
            return column.name
    return None


def detect_target_columns(train: Table, test: Table | None, sample: Table | None, unassigned: list[str]) -> list[str]:
    """Return the targets among the `unassigned` columns. Raises UsageError if the targets are ambiguous."""
    if sample and sample.frame.width > 1 and sample.frame.to_series().is_unique().all():
        unassigned = [name for name in unassigned if normalize_name(name) != normalize_name(sample.frame.columns[0])]
    missing = [name for name in unassigned if test and is_missing_from_test(train, test, name)]
    if sample and (in_header := _find_targets_in_header(sample, train, missing or unassigned)):
        return in_header
    constant = [name for name in unassigned if train[name].n_unique() == 1]
    candidates = missing or filter_label_like_columns(train, unassigned) or constant
    if slots := _find_slot_columns(train, missing or unassigned):
        return slots
    if sample and len(candidates) > 1:
        candidates = _filter_by_sample_classes(sample, train, candidates) or candidates
    span_candidates = candidates if missing else [name for name in unassigned if "answer" in name.lower()]
    spans = [name for name in span_candidates if find_passage_column(train, name, unassigned)]
    name_matches = _filter_by_target_name(candidates)
    if len(spans) == 1 and (missing or not name_matches):
        return spans
    are_flags = all(is_boolean_column(train[name]) for name in candidates)
    if len(candidates) == 1 or (len(name_matches) == 1 and not are_flags):
        return name_matches or candidates
    parents = {name.rpartition(".")[0] for name in candidates}
    if are_flags and len(parents) == 1 and all(parents):  # an object with one flag per label
        return candidates
    # A candidate absent from `test` may be an id or a comment. A candidate constant in `test` may be an input.
    unlabelled = [name for name in candidates if test and _lacks_test_values(train, test, name)]
    unlabelled = filter_label_like_columns(train, unlabelled or (missing if are_flags else []))
    are_flags = all(is_boolean_column(train[name]) for name in unlabelled)
    if len(unlabelled) == 1 or (unlabelled and are_flags and not name_matches and not sample):
        return unlabelled
    if sample and len(ordinal := _filter_by_sample_integers(sample, train, unlabelled)) == 1:
        return ordinal
    raise build_ambiguous_column_error("target", train, candidates)


def is_missing_from_test(train: Table, test: Table, name: str) -> bool:
    """Return whether the column `name` is absent from `test`, or holds only placeholders or a constant in `test`."""
    if not test.find_column(name):
        return True
    is_constant = test[name].n_unique() == 1 and len(test) > 1
    is_blank = (test[name].str.strip_chars() == "").all()
    return (is_constant or is_blank or _lacks_test_values(train, test, name)) and train[name].n_unique() > 1


def _lacks_test_values(train: Table, test: Table, name: str) -> bool:
    """Return whether `test` lacks the column `name`, or holds only placeholders that are rare in `train`."""
    if not test.find_column(name):
        return True
    values = test[name].unique()
    if len(values) > 3:
        return False
    is_placeholder = values.str.strip_chars().str.to_lowercase().is_in(PLACEHOLDER_LABELS).all()
    training_count = train[name].is_in(values.implode()).sum()
    if is_placeholder:
        return training_count < 0.1 * len(train)
    return not training_count and len(values) == 1 < len(test) and not ColumnProfile(values).is_number


def _filter_by_target_name(names: list[str]) -> list[str]:
    """Return the `names` that suggest a target. A dotted path matches by its last key, or else by any key."""
    paths = {name: normalize_name(name).split(".") for name in names}
    # Annotation tools export a model's suggestions in the same structure as the labels.
    paths = {name: keys for name, keys in paths.items() if not re.match(r"(prediction|draft|suggestion).*\.", name)}
    for target_names in (TARGET_NAMES, ANNOTATION_NAMES, LIKELY_TARGET_NAMES):
        if matches := [name for name, keys in paths.items() if keys[-1] in target_names]:
            return matches
    return [name for name, keys in paths.items() if (TARGET_NAMES | LIKELY_TARGET_NAMES).intersection(keys)]


def _find_slot_columns(train: Table, names: list[str]) -> list[str]:
    """Return label columns such as `label1` and `label2`, whose names differ only in `SLOT_POSITION`."""
    groups = defaultdict(list)
    for name in sorted(names, key=_get_slot_number):
        groups[normalize_name(SLOT_POSITION.sub("", name))].append(name)
    slots = [group for group in groups.values() if detect_slot_padding([train[name] for name in group]) is not None]
    has_other_target = any(
        normalize_name(name) in TARGET_NAMES and name not in group for group in slots for name in names
    )
    return slots[0] if len(slots) == 1 and not has_other_target else []


def _get_slot_number(name: str) -> int:
    return int(number[0]) if (number := re.search(r"\d+", name)) else 0


def _find_targets_in_header(sample: Table, train: Table, candidates: list[str]) -> list[str]:
    """Return the columns that the sample's header names: directly, joined, or as a prefix of each class."""
    if shared := [name for name in candidates if sample.find_column(name)]:
        return shared
    if joined := find_joined_targets(sample, train, candidates):
        return joined[0]
    return find_prefixed_targets(sample, train, candidates)


def find_prefixed_targets(sample: Table, train: Table, candidates: list[str]) -> list[str]:
    """Return the `candidates` for which `sample` has a column per class, such as `Use__Legal`."""
    header = {normalize_name(name) for name in sample.frame.columns}
    return [
        name
        for name in candidates
        if 1 < train[name].n_unique() <= len(header)
        and all(normalize_name(name + label) in header for label in train[name].unique() if label)
    ]


def find_joined_targets(sample: Table, train: Table, candidates: list[str]) -> tuple[list[str], str] | None:
    """Return the columns and the joiner for a sample column such as `Category:Misconception`."""
    for heading in sample.frame.columns:
        for joiner in dict.fromkeys(re.findall(r"[\W_]+", heading)):
            parts = heading.split(joiner)
            names = [name for part in parts if (name := train.find_column(part)) and name in candidates]
            if len(names) == len(parts):
                return names, joiner
    return None


def _filter_by_sample_classes(sample: Table, train: Table, candidates: list[str]) -> list[str]:
    """Return the candidates whose values equal the sample's column names, or include its non-numeric cells."""
    header = {normalize_name(name) for name in sample.frame.columns[1:]}
    cells = {normalize_name(cell) for cell in sample.frame.to_series(-1).head(1000) if re.search(r"[^\W\d]", cell)}
    values = {name: set(map(normalize_name, train[name].unique().head(10_000))) - {""} for name in candidates}
    return [name for name in candidates if values[name] == header or (cells and cells <= values[name])]


def _filter_by_sample_integers(sample: Table, train: Table, candidates: list[str]) -> list[str]:
    """Return the ordinal candidates that include the sample's values, other than the uninformative 0 and 1."""
    values = set(parse_numbers(sample.frame.to_series(-1).head(1000))) - {0, 1}
    ordinal = [name for name in candidates if ColumnProfile(train[name]).is_integer and train[name].n_unique() <= 12]
    return [name for name in ordinal if values and values <= set(parse_numbers(train[name].unique()))]


def filter_label_like_columns(train: Table, names: list[str]) -> list[str]:
    """Drop ids, dates, addresses, constants and free text from `names`."""
    profiles = [ColumnProfile(train[name]) for name in names]
    # A list column holds labels if another column of `train` is prose, and is the text otherwise.
    has_plain_prose = any(other.is_prose and not other.is_list for other in map(ColumnProfile, train.frame))
    return [
        profile.column.name
        for profile in profiles
        if not (profile.has_id_name or profile.is_counter or profile.is_date or profile.is_address)
        and profile.unique_count > 1
        and ((profile.is_list and has_plain_prose) or profile.is_number or not _is_free_text(profile, len(train)))
    ]


def _is_free_text(profile: ColumnProfile, row_count: int) -> bool:
    return profile.is_prose or (row_count >= 50 and profile.unique_count > 0.9 * row_count)


def find_passage_column(train: Table, target: str, candidates: list[str], min_fraction: float = 0.8) -> str | None:
    """Return the text column that contains over `min_fraction` of the `target` cells, as substrings or offsets."""
    answers = train[target].head(1000)
    filled = answers.filter(answers.str.strip_chars() != "")
    if filled.n_unique() < max(20, 0.15 * len(filled)) or ColumnProfile(filled).is_number:
        return None
    texts = (train[name] for name in candidates if name != target and ColumnProfile(train[name]).is_prose)
    return next((text.name for text in texts if compute_located_fraction(answers, text) > min_fraction), None)
