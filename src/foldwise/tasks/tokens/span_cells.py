"""Reads and writes cells that list spans: as pairs of offsets with optional types, or as every covered index."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from foldwise.core.cells import split_name, to_list
from foldwise.tasks.tokens.tag_schemes import UNTYPED

SAMPLE_ROW_COUNT = 1000
PAIR = re.compile(r"(?<![\w.])(\d+)(?:\s*[,:-]\s*|\s+)(\d+)(?![\w.])")
FLAT_INTEGERS = re.compile(r"[\[(]?[\d\s,]*[\])]?")
LIST_ELEMENT = re.compile(r"""\{[^{}]*\}|[\[(][^\[\]()]*[\])]|'[^']*'|"[^"]*\"""")
DELIMITERS = " \t\r\n[]()'\",;|:"
ROLE_WORDS = {
    "start": {"start", "begin"},
    "end": {"end", "stop"},
    "type": {"type", "label", "labels", "class", "tag", "category"},
}
START, END, TYPE = "\0start", "\0end", "\0type"


class CellStyle(NamedTuple):
    """The format of a cell of spans. An empty `item` means a list of every covered index."""

    opening: str = ""
    item: str = f"{START} {END}"
    separator: str = ";"
    closing: str = ""

    def format_items(self, items: Sequence[str]) -> str:
        return self.opening + self.separator.join(items) + self.closing

    def format_span(self, start: int, end: int, name: str) -> str:
        return self.item.replace(START, str(start)).replace(END, str(end)).replace(TYPE, name)


def find_role_names(names: Sequence[str]) -> dict[str, str]:
    """Return which of the column or key `names` are a span's start, end and type.

    The name with the fewest words is selected. `entity` may hold the span's text, so that key is only a fallback.
    """
    ordered = sorted(names, key=lambda name: len(split_name(name)))
    roles: dict[str, str] = {}
    for role, words in (*ROLE_WORDS.items(), ("type", {"entity"})):
        matches = (name for name in ordered if words & set(split_name(name.rpartition(".")[2])))
        if match := next((name for name in matches if name not in roles.values()), None):
            roles.setdefault(role, match)
    return roles


@lru_cache(maxsize=1 << 16)  # reading a data set parses each cell several times
def parse_pairs(cell: str) -> Sequence[tuple[int, int, str]] | None:
    """Return the spans of `70 91;176 183`, `['70 91']`, `[[0, 5, "PER"]]` etc., or None if `cell` is malformed."""
    cell = cell.strip()
    if re.match(r"\[\s*[\[({]", cell):
        spans = list(map(_parse_element, LIST_ELEMENT.findall(cell[1:-1])))
        return [span for span in spans if span] if spans and all(spans) else None
    parts = PAIR.split(cell)
    names = [part.strip(DELIMITERS) for part in parts[::3]]
    # Types either all precede or all follow their offsets.
    names, remainder = (names[:-1], names[-1]) if names[0] else (names[1:], "")
    if remainder or any(re.fullmatch(r"[\d\W]+", name) for name in names) or any(names) != all(names or [""]):
        return None
    pairs = zip(parts[1::3], parts[2::3], names, strict=True)
    return [(int(start), int(end), name or UNTYPED) for start, end, name in pairs]


def _parse_element(element: str) -> tuple[int, int, str] | None:
    if element[0] == "{":
        fields = dict(re.findall(r"""["'](\w+)["']\s*:\s*["']?([^"',}]*)""", element))
        items = [fields[name].strip() for name in find_role_names(list(fields)).values()]
    else:
        items = to_list(f"[{element[1:-1]}]") or []
        items = [*items[1:], items[0]] if items and not items[0].isdecimal() else items
    if len(items) not in (2, 3) or not all(map(str.isdecimal, items[:2])):
        return None
    return int(items[0]), int(items[1]), items[2] if len(items) > 2 else UNTYPED


def parse_indices(cell: str) -> list[int] | None:
    return list(map(int, re.findall(r"\d+", cell))) if FLAT_INTEGERS.fullmatch(cell.strip()) else None


def find_runs(indices: Sequence[int]) -> list[tuple[int, int]]:
    """Return the start and exclusive end of each run of consecutive `indices`."""
    unique = set(indices)
    starts, ends = (
        sorted(i for i in unique if i - 1 not in unique),
        sorted(i + 1 for i in unique if i + 1 not in unique),
    )
    return list(zip(starts, ends, strict=True))


def get_filled_cells(cells: pl.Series) -> list[str]:
    return [cell.strip() for cell in cells.filter(cells.str.contains(r"\d")).head(SAMPLE_ROW_COUNT)]


def detect_cell_style(cells: pl.Series, training_style: CellStyle | None = None) -> CellStyle | None:
    """Return the style of the longest cell, or None if `cells` contain no span.

    `training_style` determines whether flat integers are indices or pairs, and the separator if `cells` contain none.
    """
    if not (filled := get_filled_cells(cells)):
        return None
    example = max(filled, key=lambda cell: len(re.findall(r"\d+", cell)))
    opening, closing = (example[0], example[-1]) if example[0] + example[-1] in ("[]", "()") else ("", "")
    body = example[len(opening) : len(example) - len(closing)]
    rows = [indices for cell in filled if (indices := parse_indices(cell)) is not None]
    prefers_indices = training_style and not training_style.item
    default = training_style.separator if training_style and training_style.opening == opening else ""
    if len(rows) > 0.9 * len(filled) and (prefers_indices or _are_index_lists(rows)):
        separator = re.search(r"(?<=\d)(, ?| )", body)
        return CellStyle(opening, "", separator[0] if separator else default or (", " if opening else " "), closing)
    if sum(bool(parse_pairs(cell)) for cell in filled) <= 0.9 * len(filled) or not (spans := parse_pairs(example)):
        return None
    if opening and (element := LIST_ELEMENT.search(body)):
        item, separator_text = re.sub(r"(?<=\d);[\d; ]+", "", element[0]), ", "
    else:
        pair, name = next(PAIR.finditer(body)), spans[0][2]
        item_end = pair.end() if name == UNTYPED else max(pair.end(), body.index(name) + len(name))
        delimiter = re.search(r" ?[;|] ?", body) or re.compile(r"[\s,]+").match(body, item_end)
        separator_text = delimiter[0] if delimiter else default or ";"
        item = pair[0] if name == UNTYPED else body[: delimiter and delimiter.start()]
    return CellStyle(opening, _build_item_template(item, spans[0]), separator_text, closing)


def build_object_template(keys: Iterable[str]) -> str:
    """Return the `CellStyle.item` of a JSON object whose `keys` name the start, the end and optionally the type."""
    entries = zip(keys, (START, END, f'"{TYPE}"'), strict=False)
    return "{" + ", ".join(f"{json.dumps(key)}: {value}" for key, value in entries) + "}"


def find_parent_column(names: Sequence[str]) -> str:
    """Return `spans` for the `names` `spans.start` and `spans.end`, or "" if `names` have no common parent."""
    parents = {name.rpartition(".")[0] for name in names}
    return parents.pop() if len(parents) == 1 else ""


def _build_item_template(item: str, span: tuple[int, int, str]) -> str:
    start, end, name = span
    if item[0] == "{":  # other keys, such as the span's text, are not predicted
        return build_object_template(find_role_names(re.findall(r"""["'](\w+)["']\s*:""", item)).values())
    for value, placeholder in ((start, START), (end, END), (name, TYPE)):
        item = re.sub(rf"(?<![\w\0]){re.escape(str(value))}(?!\w)", placeholder, item, count=1)
    return item


def _are_index_lists(rows: list[list[int]]) -> bool:
    steps = [right - left for row in rows for left, right in pairwise(row)]
    return any(len(row) != 2 for row in rows) and steps.count(1) > 0.6 * len(steps)
