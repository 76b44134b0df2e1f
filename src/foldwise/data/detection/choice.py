"""Detection of the choice task: option columns, and a label that names one option."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from foldwise.core.cells import normalize_codes, normalize_name
from foldwise.core.errors import UsageError
from foldwise.data.detection.columns import COLUMN_KINDS, infer_column_kind
from foldwise.data.detection.inputs import DetectionInputs
from foldwise.data.detection.layouts import require_supported_sample
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.detection.targets import is_missing_from_test
from foldwise.data.submission import find_prediction_columns
from foldwise.data.tables import Table
from foldwise.tasks.choice.options import TIE, build_default_labels, find_option_indices, infer_labels, split_options
from foldwise.tasks.choice.task import Choice
from foldwise.tasks.label_normalization import are_numbers, is_boolean_column
from foldwise.tasks.labels import LabelColumns, drop_unlabelled_rows
from foldwise.tasks.metrics.catalogue import resolve_metric

OPTION_NAME = re.compile(
    r"opt|^op.?$|choice|answer|^ans|ending|respons|^sol|candidate|completion|continuation|alternative|^hyp|repl[yi]"
)
PREFERENCE_NAME = re.compile(r"win|prefer|better|best|chosen|choice|correct|answer|selected")
RELATION_NAME = re.compile(r"dup|same|similar|match|paraphrase|equal|entail|contradict|agree|relat")
ORDINALS = ("first", "second", "third", "fourth", "fifth")
MIN_QUOTED_FRACTION = 0.9
MAX_ROUNDING_ERROR = 0.05  # of the sum of a row's soft labels
MIN_DISTINCT_OPTION_COUNT = 10  # a column with fewer distinct texts is categorical


@dataclass(frozen=True)
class LabelMatch:
    targets: list[str]
    options: list[str]
    classes: tuple[str, ...]
    is_by_index: bool  # the labels are plain numbers, which may be option indices or classes


def detect_task(inputs: DetectionInputs) -> dict[str, Any] | None:
    """Return the adapter fields of a choice task, or None if no label names one of its row's options."""
    train, test, sample, overrides = inputs.train, inputs.test, inputs.sample, inputs.overrides
    declared = overrides.resolve_columns(train, "options")
    is_requested = bool(declared or overrides.task)
    metric = resolve_metric(overrides.metric) if overrides.metric else None
    is_excluded = overrides.separator or overrides.label_joiner or (metric and not Choice.supports_metric(metric))
    if is_excluded and not is_requested:
        return None
    matches = (
        _match_labels(inputs, targets, options)
        for options in ([declared] if declared else _list_option_sets(inputs))
        for targets in _list_target_sets(inputs, options)
        if not set(targets) & set(options)
    )
    match = next((match for match in matches if match and (is_requested or _is_choice_task(match, train))), None)
    if match is None:
        if not is_requested:
            return None
        raise UsageError(
            f"{train.source}: no label column names one of the options by its letter, index, column name or text. "
            "Set --options and --target, and list the label of each option, followed by any tie, in --classes."
        )
    if test and sample:
        require_supported_sample(test, sample)
    names = find_prediction_columns(sample, test, match.targets, match.classes, match.options) if sample else []
    sample_columns = [sample[name] for name in names] if sample else []
    return {
        "options": match.options,
        "target": match.targets[0] if len(match.targets) == 1 else match.targets,
        "task": Choice.name,
        "classes": list(match.classes),
        "metric": overrides.metric or Choice(match.classes).select_default_metric(sample_columns),
    }


def _list_option_sets(inputs: DetectionInputs) -> list[list[str]]:
    """Return the column sequences and the columns of lists that could hold options, the most likely first."""
    train, test = inputs.train, inputs.test
    fields = (*(kind for kind in COLUMN_KINDS if kind != "text"), "ignore", "target")
    excluded = {name for field in fields for name in inputs.overrides.resolve_columns(train, field)}
    names = [name for name in train.frame.columns if name not in excluded and (not test or test.find_column(name))]
    lists = [[name] for name in names if train[name].head(100).str.starts_with("[").any()]
    option_sets = [
        options
        for options in (*_find_column_sequences(names), *(item for item in lists if _is_list(train, item[0])))
        if inputs.overrides.task or max(train[name].n_unique() for name in options) >= MIN_DISTINCT_OPTION_COUNT
    ]
    return sorted(
        option_sets, key=lambda options: (not _has_option_name(options), -train[options[0]].str.len_bytes().sum())
    )


def _is_list(train: Table, name: str) -> bool:
    return ColumnProfile(train[name]).is_list and train[name].str.contains(r"^\s*(\[|$)").all()


def _has_option_name(options: list[str]) -> bool:
    return bool(OPTION_NAME.search(normalize_name(options[0])))


def _find_column_sequences(names: list[str]) -> Iterator[list[str]]:
    """Yield the columns whose names differ only in consecutive letters from `a`, or numbers from 0 or 1."""
    families: dict[tuple[str, str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        key = normalize_name(name)
        for match in re.finditer(r"[0-9]+|[a-z]", key):
            kind, index = ("number", int(match[0])) if match[0].isdigit() else ("letter", ord(match[0]) - ord("a"))
            families[key[: match.start()], kind, key[match.end() :]][index] = name
        for match in re.finditer("|".join(ORDINALS), key):
            families[key[: match.start()], "ordinal", key[match.end() :]][ORDINALS.index(match[0])] = name
    for (_, kind, _), by_index in families.items():
        start = int(kind == "number" and 0 not in by_index)
        stop = next(index for index in range(start, start + len(by_index) + 1) if index not in by_index)
        if stop - start > 1:
            yield [by_index[index] for index in range(start, stop)]


def _list_target_sets(inputs: DetectionInputs, options: list[str]) -> list[list[str]]:
    """Return `inputs.targets` if declared or confirmed by `inputs.test`, and otherwise every candidate."""
    train, test = inputs.train, inputs.test
    if inputs.targets and (test or inputs.overrides.target):
        return [inputs.targets]
    names = [name for name in train.frame.columns if name not in options]
    names = [name for name in names if not test or is_missing_from_test(train, test, name)]
    flags = [
        name
        for name in names
        if is_boolean_column(train[name]) or LabelColumns([train[name].head(1000)], train.source).are_soft_labels()
    ]
    ties = [name for name in flags if TIE.search(name)]
    named = [[name] for name in names if PREFERENCE_NAME.search(name.lower()) and name not in flags]
    one_hot = [[*sequence, *ties] for sequence in _find_column_sequences(flags)]
    return [targets for targets in (*named, *one_hot, inputs.targets, *([name] for name in names if test)) if targets]


def _match_labels(inputs: DetectionInputs, targets: list[str], options: list[str]) -> LabelMatch | None:
    train, overrides = inputs.train, inputs.overrides
    classes = (
        overrides.split_values("classes") if isinstance(overrides.classes, str) else overrides.get_values("classes")
    )
    cells = [train[name] for name in targets]
    if not all((column != "").any() for column in cells):
        return None
    texts = split_options([train[name] for name in options])
    labels = drop_unlabelled_rows(LabelColumns(cells, train.source, texts=texts, options=tuple(options)))
    option_count = len(texts)
    if inputs.test and len(options) == 1:
        option_count = max(option_count, len(split_options([inputs.test[options[0]]])))
    if option_count < 2 or (len(cells) > 1 and not _is_distribution(labels)):
        return None
    if classes and (overrides.options or overrides.task):
        return LabelMatch(targets, options, tuple(classes), False)
    if len(cells) == 1 and option_count > 2:  # a negative index marks an unlabelled row
        labels = labels.select_rows((normalize_codes(labels.first) != "-1").arg_true().to_numpy())
    if inferred := infer_labels(labels, option_count):
        return LabelMatch(targets, options, inferred, are_numbers(inferred))
    if len(cells) == 1 and (find_option_indices(labels.first, labels.texts) >= 0).mean() >= MIN_QUOTED_FRACTION:
        return LabelMatch(targets, options, build_default_labels(option_count), False)
    return None


def _is_distribution(labels: LabelColumns) -> bool:
    """Return whether each row of `labels` is one-hot, or has fractions that sum to 1."""
    if not (labels.are_flags() or labels.are_soft_labels()):
        return False
    matrix = labels.parse_flags() if labels.are_flags() else labels.parse_numbers()
    return bool((abs(matrix.sum(axis=1) - 1) <= MAX_ROUNDING_ERROR).all())


def _is_choice_task(match: LabelMatch, train: Table) -> bool:
    """Whether `match` implies a choice task. `question1`, `question2` and a 0/1 label are pair classification."""
    options, target_name = match.options, match.targets[0].lower()
    label_count = train[match.targets[0]].n_unique()
    if match.is_by_index and (RELATION_NAME.search(target_name) or label_count < min(len(match.classes), 3)):
        return False
    if _has_option_name(options):
        return True
    if len(options) == 1:  # a list of turns or tags has no relation to lettered or numbered classes
        texts = split_options([train[options[0]]])
        is_quoted = (find_option_indices(train[match.targets[0]], texts) >= 0).mean() >= MIN_QUOTED_FRACTION
        return bool(is_quoted)
    is_text = infer_column_kind(ColumnProfile(train[options[0]])) == "text"
    if not match.is_by_index:
        return is_text or len(normalize_name(options[0])) == 1
    has_every_index = label_count >= len(options) > 2
    return bool(PREFERENCE_NAME.search(target_name) or has_every_index) and (is_text or len(options[0]) == 1)
