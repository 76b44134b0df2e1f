"""Classification of the input columns as texts, numbers, categories or dates, or as ignored with a reason."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from foldwise.core.errors import UsageError
from foldwise.data.dates import is_day_order_ambiguous
from foldwise.data.detection.overrides import Overrides, build_ambiguous_column_error
from foldwise.data.detection.placeholder import is_placeholder
from foldwise.data.detection.profile import (
    CODE_WORDS,
    UNSPACED_CHARACTER,
    ColumnProfile,
    compute_duplicate_fraction,
    compute_seen_fraction,
    compute_true_fraction,
)
from foldwise.data.formats.header import is_unnamed
from foldwise.data.tables import Table

ColumnKind = Literal["text", "numbers", "categories", "dates"]
COLUMN_KINDS: tuple[ColumnKind, ...] = ("text", "numbers", "categories", "dates")
MAX_CATEGORY_PHRASE_COUNT = 30  # a column of at most this many short phrases is categorical


@dataclass(frozen=True)
class Ignored:
    reason: str


@dataclass
class InputColumns:
    kinds: dict[ColumnKind, list[str]] = field(default_factory=lambda: {kind: [] for kind in COLUMN_KINDS})
    ignored: dict[str, str] = field(default_factory=dict)  # the reason for each column


def classify_columns(
    train: Table,
    test: Table | None,
    names: list[str],
    overrides: Overrides,
    has_unlabelled_test: bool,
    options: Sequence[str] = (),
) -> InputColumns:
    """Classify the columns `names`, which exclude the id and the targets. `overrides` take precedence.

    Only an unlabelled test table shows which columns are available at prediction time. If `has_unlabelled_test` is
    false, any column could leak the label, so only prose is selected. The `options` of a choice task are always texts.
    """
    columns = InputColumns({kind: overrides.resolve_columns(train, kind) for kind in COLUMN_KINDS})
    columns.ignored = overrides.resolve_ignored_columns(train)
    declared = {*options, *columns.ignored, *(name for kind_names in columns.kinds.values() for name in kind_names)}
    profiles = {name: ColumnProfile(train[name]) for name in names if name not in declared}
    for name, profile in profiles.items():
        kind = _classify_column(profile, train, test)
        if isinstance(kind, Ignored):
            columns.ignored[name] = kind.reason
        elif kind == "text" and overrides.text:
            columns.ignored[name] = "not among the texts that were named"
        elif not has_unlabelled_test and not (kind == "text" and profile.is_prose):
            columns.ignored[name] = f"might leak the label; if not, name it in --{kind}"
        else:
            columns.kinds[kind].append(name)
    if not (columns.kinds["text"] or options):
        _require_text_in_test(train, test, list(profiles.values()))
        shared = [profile for name, profile in profiles.items() if not test or test.find_column(name)]
        _select_fallback_text(columns, train, shared)
    if not overrides.text:
        # Sort short texts first, because an encoder truncates the end of its input.
        columns.kinds["text"].sort(key=lambda name: round(profiles[name].mean_word_count / 50))
    return columns


def _classify_column(profile: ColumnProfile, train: Table, test: Table | None) -> ColumnKind | Ignored:
    name = profile.column.name
    if is_unnamed(name):
        return Ignored("has no name")
    if test and not test.find_column(name):
        return Ignored("not in the test file")
    if profile.cells.is_empty():
        return Ignored("empty")
    if profile.unique_count == 1:
        return Ignored("the same in every row")
    # A side table's column gets a qualified name if `train` has the same name, which may be the target's.
    if copied := [c.name for c in train.frame if name.endswith(f"_{c.name}") and c.equals(profile.column)]:
        return Ignored(f"a copy of {copied[0]}")
    kind = infer_column_kind(profile)
    if test is None or isinstance(kind, Ignored):
        return kind
    probability_all_empty = compute_true_fraction(profile.column == "") ** len(test)
    if ColumnProfile(test[name]).cells.is_empty() and probability_all_empty < 0.001:
        return Ignored("empty in the test file")
    if kind == "categories" and not is_placeholder(test) and compute_seen_fraction(test[name], profile.column) < 0.05:
        is_phrase = profile.mean_word_count >= 1.5 and not profile.is_user_name
        return "text" if is_phrase else Ignored("the test's values do not occur in training")
    return kind


def infer_column_kind(profile: ColumnProfile) -> ColumnKind | Ignored:
    """Infer the kind from the cells and the name of `profile.column`."""
    if profile.is_list:
        return "numbers" if profile.is_vector else "text"
    if profile.is_date:
        if is_day_order_ambiguous(profile.cells):
            return Ignored(f"{profile.cells[0]!r} could be day or month first; write dates like 2024-12-31")
        return "dates"
    if profile.has_id_name and profile.mean_word_count < 2.5:
        return _classify_identifier(profile, "an id")
    if profile.is_number:
        if profile.is_counter and compute_duplicate_fraction(profile.column) == 0:
            return Ignored("a running number")
        is_code = profile.is_integer and profile.last_name_word in CODE_WORDS
        return "categories" if is_code else "numbers"
    if profile.is_address:
        return _classify_identifier(profile, "an address or a file name")
    if profile.is_user_name:
        return _classify_identifier(profile, "a user's name")
    if profile.mean_word_count >= 6:
        return "text"
    if profile.unique_count <= MAX_CATEGORY_PHRASE_COUNT and not profile.is_mostly_unique:
        return "categories"
    has_several_words = profile.compute_match_fraction(rf"\S\s+\S|{UNSPACED_CHARACTER}{{2}}") > 0.2
    is_phrase = has_several_words and profile.mean_word_count > 0.5
    is_word = profile.is_mostly_unique and profile.compute_match_fraction(r"^\p{L}[\p{Ll}\p{Lo}\p{M}' -]*[.!?]?$") > 0.9
    return "text" if is_phrase or is_word else _classify_identifier(profile, "a code that seldom repeats")


def _classify_identifier(profile: ColumnProfile, reason: str) -> ColumnKind | Ignored:
    """Return "categories" if at least half of the identifier's cells are duplicates, and else `Ignored(reason)`."""
    filled = profile.column.filter(profile.column != "")
    return "categories" if compute_duplicate_fraction(filled) >= 0.5 else Ignored(reason)


def _require_text_in_test(train: Table, test: Table | None, profiles: list[ColumnProfile]) -> None:
    prose = [profile.column.name for profile in profiles if profile.is_prose]
    if test and prose and not any(map(test.find_column, prose)):
        raise UsageError(
            f"{train.source} has the text column {prose[0]!r}, but {test.source} has only "
            f"{', '.join(test.frame.columns)}. Give the text the same name in both tables. If their rows are of "
            "different kinds, an adapter's `read` can reshape them."
        )


def _select_fallback_text(columns: InputColumns, train: Table, profiles: list[ColumnProfile]) -> None:
    """Select the only alphabetic column in `profiles` as the text, for a table without a prose column."""
    alphabetic = [
        profile
        for profile in profiles
        if profile.mean_word_count >= 0.5 and not (profile.is_date or profile.is_number or profile.has_id_name)
    ]
    candidates = [profile for profile in alphabetic if profile.is_mostly_unique]
    candidates = candidates or [profile for profile in alphabetic if profile.mean_word_count >= 1.5]
    if len(candidates) != 1:
        raise build_ambiguous_column_error("text", train, [profile.column.name for profile in alphabetic])
    name = candidates[0].column.name
    columns.ignored.pop(name, None)
    columns.kinds = {kind: [other for other in names if other != name] for kind, names in columns.kinds.items()}
    columns.kinds["text"] = [name]


def require_single_use(columns: InputColumns, targets: list[str]) -> None:
    """Raise UsageError if a column has two kinds, or is both an input and a target."""
    uses = dict.fromkeys(targets, "the target")
    for kind, names in columns.kinds.items():
        use = "a text" if kind == "text" else f"among the {kind}"
        for name in names:
            if uses.setdefault(name, use) != use:
                raise UsageError(f"{name!r} cannot be both {use} and {uses[name]}.")
