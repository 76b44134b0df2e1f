"""Converts between sequences of tags and typed spans: BIO, IOB1, BIOES, BILOU, integer and plain tags."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise

PREFIXED_TAG = re.compile(r"([BIESLUM])(?:[-_](.+))?", re.IGNORECASE)
OUTSIDE_TAGS = ("O", "o", "0", "")
UNTYPED = "span"
Tag = tuple[str, str]  # the prefix, which is empty in a plain tag, and the type
OUTSIDE: Tag = ("O", "")


def split_prefixed_tag(tag: str) -> Tag | None:
    match = PREFIXED_TAG.fullmatch(tag)
    return (match[1].upper(), match[2] or UNTYPED) if match else None


def has_prefixes(tags: Iterable[str]) -> bool:
    """Return whether the distinct `tags` are those of a BIO-like scheme."""
    names = set(tags) - set(OUTSIDE_TAGS)
    prefixes = [parsed[0] for name in names if (parsed := split_prefixed_tag(name))]
    return len(prefixes) > 0.6 * len(names) and bool({"B", "I"} & set(prefixes))


def infer_tags(rows: Sequence[Sequence[str]], classes: Sequence[str]) -> dict[str, Tag]:
    """Return the prefix and the type of each distinct tag in `rows`. `classes` name integer tags by index."""
    counts = Counter(chain.from_iterable(rows))
    are_integers = all(map(str.isdecimal, counts))
    if are_integers and classes and max(map(int, counts)) < len(classes):
        names = {str(index): name for index, name in enumerate(classes)}
    else:
        names = _infer_integer_names(rows, counts) if are_integers else {tag: tag for tag in sorted(counts)}
    outside_tags = (name for name in OUTSIDE_TAGS if not (are_integers and name == "0"))
    outside = next((name for name in outside_tags if name in names.values()), None)
    is_prefixed = has_prefixes(names.values())
    return {
        tag: OUTSIDE if name == outside else (is_prefixed and split_prefixed_tag(name)) or ("", name)
        for tag, name in names.items()
    }


def _infer_integer_names(rows: Sequence[Sequence[str]], counts: Counter[str]) -> dict[str, str]:
    """Name the tag of at least half the tokens `O`, and a tag that only follows the tag X, or itself, `I-X`."""
    outside, count = counts.most_common(1)[0]
    if 2 * count < counts.total():
        return {tag: tag for tag in sorted(counts, key=int)}
    predecessors: dict[str, Counter[str]] = defaultdict(Counter)
    for previous, tag in (pair for row in rows for pair in pairwise([outside, *row]) if pair[0] != pair[1]):
        predecessors[tag][previous] += 1
    continued = {
        tag: previous
        for tag, others in predecessors.items()
        for previous, count in others.most_common(1)
        if outside not in (tag, previous) and count >= 0.98 * others.total()
    }
    names = {tag: f"B-{tag}" if continued else tag for tag in sorted(counts, key=int)}
    return names | {tag: f"I-{first}" for tag, first in continued.items()} | {outside: "O"}


def infer_scheme(rows: Sequence[Sequence[str]], tags: Mapping[str, Tag]) -> str:
    """Return the prefixes of a span's first, middle, last and only token, such as `BIES`, or "" for plain tags."""
    prefixes = {prefix for prefix, _ in tags.values()} - {"O", ""}
    if not prefixes:
        return ""
    first_prefixes = Counter(tags[row[start]][0] for row in rows for start, _, _ in find_spans([tags[t] for t in row]))
    first = "I" if first_prefixes["I"] > first_prefixes["B"] else "B"
    middle = "M" if "M" in prefixes else "I"
    last = next((prefix for prefix in "EL" if prefix in prefixes), middle)
    return first + middle + last + next((prefix for prefix in "SU" if prefix in prefixes), first)


def find_spans(tags: Sequence[Tag]) -> list[tuple[int, int, str]]:
    """Return the spans in `tags` as conlleval does: an `I-` tag that continues no span starts a new span."""
    spans: list[tuple[int, int, str]] = []
    previous = OUTSIDE
    for index, (prefix, name) in enumerate(tags):
        if name and name == previous[1] and prefix not in ("B", "S", "U") and previous[0] not in ("E", "L", "S", "U"):
            spans[-1] = (spans[-1][0], index + 1, name)
        elif name:
            spans.append((index, index + 1, name))
        previous = (prefix, name)
    return spans


def build_tags(spans: Sequence[tuple[int, int, str]], token_count: int, scheme: str) -> list[Tag]:
    """The inverse of `find_spans`."""
    first, middle, last, only = list(scheme) or [""] * 4
    tags = [OUTSIDE] * token_count
    for start, end, name in (span for span in spans if span[1] <= token_count):
        prefixes = [only] if end - start == 1 else [first, *[middle] * (end - start - 2), last]
        if prefixes[0] == "I" and start and tags[start - 1][1] == name:  # IOB1 uses `B-` only between adjacent spans
            prefixes[0] = "B"
        tags[start:end] = [(prefix, name) for prefix in prefixes]
    return tags
