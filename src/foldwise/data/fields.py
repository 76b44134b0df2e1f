"""The type and format of each input column, and the parser for each type.

A cell is parsed independently of the other rows. A column's format resolves ambiguities, such as the comma in 1,234,
the order in 01/02/2024 or the target unit. The format is inferred once from the training rows, and stored with a run.
Another table overrides it only with several unambiguous cells.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from foldwise.core.cells import normalize_codes, to_cell, to_list
from foldwise.data.dates import count_day_order_votes, parse_timestamps
from foldwise.data.units import compute_factors, get_unit_factors, infer_unit

PARSER_VERSION = 3
NUMBER = r"(?:\B-)?(?:\d+(?:[.,'\u2019]\d+| \d{3}\b)*|\B\.\d+)(?:[eE][+-]?\d+)?"
QUANTITY = rf"{NUMBER}\s*(?<suffix>\p{{L}}*)(?:\s*(?<minor>\d+(?:\.\d+)?)\s*(?<minor_suffix>\p{{L}}+))?"  # 1 h 30 min
TIMEDELTA_CLOCK = r"( days?),? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)$"  # 3 days 04:30:00
DECIMAL_COMMA = r"^-?(0,\d+|[\d.]+,(\d\d?|\d{4,})|[\d.]+\.\d{3}[.,]\d+)([eE].*)?$"  # 0,125  1,5  1.234,5  1.234.567
DECIMAL_POINT = r",.*[.,]|\.(\d\d?|\d{4,})$"  # 1,234.5  1,234,567  1.5
UNGROUPED_DECIMAL = r"^-?(0?|\d{4,})[.,]\d+$|^-?\d+[.,]\d+[eE]"  # no thousands separator: 0.125  1234,567  1.5e3
VECTOR = r"(?i)^\s*\[(?:[\d\s,.e+-]|nan|null|none)*\]\s*$"
MIN_VOTE_FRACTION = 0.05  # unambiguous cells required per ambiguous cell to override the default format
VERSION_2_FACTORS = {"k": 1e3, "K": 1e3, "M": 1e6}
BOOLEANS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
ESCAPE = re.compile(r"\\+(x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|[nrt'\"])")


@dataclass(frozen=True)
class Fields:
    """The names of a row's input columns by type, and their formats."""

    texts: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()  # the `texts` with at most `MAX_REPEATED_TEXT_VALUES` values, such as prompts
    decimal_comma: tuple[str, ...] = ()  # the `numbers` in which the comma of 1,234 is the decimal separator
    day_first: tuple[str, ...] = ()  # the `dates` in which 01/02/2024 is in February
    passage: str | None = None  # the text that answer spans are extracted from
    is_pretokenized: bool = False  # whether `passage` is a list of tokens or whitespace-separated tokens
    joined: bool = False  # whether `texts` are concatenated without decoding, as in run format 1
    vectors: tuple[tuple[str, int], ...] = ()  # the name and length of each column of numeric lists
    units: tuple[tuple[str, str], ...] = ()  # the name and unit of each of `numbers` that has a unit
    code_widths: tuple[tuple[str, int], ...] = ()  # the name and zero-padded width of `categories` of integer codes
    id: str | None = None  # the id column, which is not an input
    turn_separator: str = "\n"  # joins the items of a text whose cell is a list
    verbatim: tuple[str, ...] = ()  # the option texts in which a list or a string literal is not decoded
    parser_version: int = PARSER_VERSION  # version 2 has no units or raw categories, and reads `FormerCells`

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.texts, *self.numbers, *self.categories, *self.dates, *dict(self.vectors))

    @property
    def varied_texts(self) -> tuple[str, ...]:
        return tuple(name for name in self.texts if name not in self.repeated)

    @property
    def is_single_text(self) -> bool:
        return self.joined or len(self.names) == len(self.texts) == 1

    def select(self, names: Collection[str]) -> Self:
        """Return the fields in `names`, with their formats."""

        def filter_names(candidates: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(name for name in candidates if name in names)

        return replace(
            self,
            texts=filter_names(self.texts),
            numbers=filter_names(self.numbers),
            categories=filter_names(self.categories),
            dates=filter_names(self.dates),
            repeated=filter_names(self.repeated),
            decimal_comma=filter_names(self.decimal_comma),
            day_first=filter_names(self.day_first),
            vectors=tuple(entry for entry in self.vectors if entry[0] in names),
            code_widths=tuple(entry for entry in self.code_widths if entry[0] in names),
            units=tuple(entry for entry in self.units if entry[0] in names),
        )


def parse_texts(cells: pl.Series, separator: str = "\n") -> pl.Series:
    """Decode lists of texts, whose items are joined by `separator`, and string literals. Other cells are unchanged."""
    list_pattern, literal_pattern = r"""^\s*\[\s*(?:["'].*|null.*)?\]\s*$""", r'^".*\\.*"$'
    encoded = cells.filter(cells.str.contains(f"(?s){list_pattern}|{literal_pattern}")).unique()
    if encoded.is_empty():
        return cells
    return cells.replace(encoded, pl.Series([_decode_text_cell(cell, separator) for cell in encoded], dtype=pl.String))


def _decode_text_cell(cell: str, separator: str) -> str:
    if cell.startswith('"'):
        return to_cell(ESCAPE.sub(_decode_escape, cell[1:-1]))
    items = to_list(cell)
    return cell if items is None else separator.join(items)


def _decode_escape(escape: re.Match[str]) -> str:
    code = escape[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "r": "\n", "t": "\t"}.get(code, code)


def parse_numbers(
    cells: pl.Series, decimal_comma: bool | None = None, unit: str | None = None, version: int = PARSER_VERSION
) -> pl.Series:
    """Return the first number in each cell as a float, or null.

    `decimal_comma` and `unit` are inferred from `cells` if None. `version` is the parser version.
    """
    cells = _normalize_number_cells(cells)
    decimal_comma = has_decimal_commas(cells) if decimal_comma is None else decimal_comma
    if version < 3:
        factors = cells.str.extract(r"^\D*[\d.,]+([kKM])\b").replace_strict(VERSION_2_FACTORS, default=1.0)
        numbers = _to_floats(_extract_first_numbers(cells), decimal_comma, version) * factors
    else:
        numbers = _parse_quantities(cells, decimal_comma, infer_column_unit(cells) if unit is None else unit)
    booleans = cells.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Float64)
    values = numbers.fill_null(booleans)
    return values.set(~values.is_finite().fill_null(False), None).alias(cells.name)


def _normalize_number_cells(cells: pl.Series) -> pl.Series:
    cells = cells.str.normalize("NFKC").str.strip_chars().str.replace_all("\u2212", "-")
    cells = cells.str.replace(r"^#[A-Z].*[!?]$", "")  # a spreadsheet error, such as #DIV/0!
    return cells.str.replace(r"^(?:\(\p{Sc}?([\d.,]+)\)|([\d.,]+)-$|-\p{Sc})", "-${1}${2}")  # accounting negatives


def _parse_quantities(cells: pl.Series, decimal_comma: bool, unit: str) -> pl.Series:
    """Return each cell's first number, converted to `unit`."""
    unit_factors = get_unit_factors(unit)
    if unit_factors:
        cells = cells.str.replace(rf"(?i)^(?:about )?an? ({'|'.join(unit_factors)})\b", "1 ${1}")  # a year ago
    numbers = _to_floats(_extract_first_numbers(cells), decimal_comma)
    if not cells.str.contains(r"\d\s*\p{L}").any():
        return numbers
    suffixes, minor_numbers, minor_suffixes = _split_quantities(cells)
    factors = compute_factors(suffixes, unit)
    minor_factors = minor_suffixes.replace_strict(unit_factors or {"": 0.0}, default=0.0, return_dtype=pl.Float64)
    is_compound = suffixes.is_in(list(unit_factors)) & (minor_factors < factors)
    minor_values = (minor_numbers.cast(pl.Float64, strict=False) * minor_factors * is_compound).fill_null(0)
    return numbers * factors + minor_values + _parse_clock_seconds(cells) * unit_factors.get("second", 0.0)


def _parse_clock_seconds(cells: pl.Series) -> pl.Series:
    """Return the seconds beyond the whole days of each timedelta, and 0 for any other cell."""
    _, *parts = cells.str.extract_groups(TIMEDELTA_CLOCK).struct.unnest()
    hours, minutes, seconds = (part.cast(pl.Float64, strict=False).fill_null(0) for part in parts)
    return 3600 * hours + 60 * minutes + seconds


def _split_quantities(cells: pl.Series) -> list[pl.Series]:
    """Return the lower-case word after each cell's first number, and the number and word directly after that."""
    # `M` after a digit, and `m` after a currency amount, mean million; any other `m` is left as a unit.
    cells = cells.str.replace(r"(\d)\s?M\b|(\p{Sc}\s?[\d.,]+)\s?m\b", "${1}${2} million")
    parts = cells.str.to_lowercase().str.extract_groups(QUANTITY).struct.unnest()
    return parts.fill_null("").get_columns()


def infer_column_unit(cells: pl.Series) -> str:
    """Return the unit that a column's numbers are converted to, or an empty string if it has none."""
    return infer_unit(_split_quantities(cells.filter(cells.str.contains(r"\d")).str.normalize("NFKC"))[0])


def has_decimal_commas(cells: pl.Series, stored: bool | None = None) -> bool:
    """Return whether ambiguous cells, such as 1,234, have a decimal comma. `stored` is the training table's format."""
    numbers = _extract_first_numbers(cells.filter(cells.str.contains(r"\d[.,]\d")))
    is_comma, is_point = _match_decimal_separators(numbers)
    is_ambiguous = numbers.str.contains("[.,]") & ~is_comma & ~is_point
    return _select_format(int(is_comma.sum()), int(is_point.sum()), int(is_ambiguous.sum()), stored)


def is_day_first(cells: pl.Series, stored: bool | None = None) -> bool:
    """Return whether ambiguous cells, such as 01/02/2024, are day first. `stored` is the training table's format."""
    return _select_format(*count_day_order_votes(cells), stored)


def _select_format(vote_count: int, default_vote_count: int, ambiguous_count: int, stored: bool | None) -> bool:
    """Return whether the non-default format applies. `vote_count` is the number of cells valid only in that format.

    Overriding the `stored` format takes at least two votes, and a nearly unanimous result.
    """
    if stored is not None:
        stored_count, other_count = (vote_count, default_vote_count) if stored else (default_vote_count, vote_count)
        is_overridden = other_count >= max(2, MIN_VOTE_FRACTION * ambiguous_count, stored_count / MIN_VOTE_FRACTION)
        return stored != is_overridden
    min_vote_count = max(min(2, ambiguous_count), MIN_VOTE_FRACTION * ambiguous_count)
    return vote_count > default_vote_count and vote_count >= min_vote_count


def _extract_first_numbers(cells: pl.Series) -> pl.Series:
    return cells.str.extract(f"({NUMBER})").str.replace_all(r"[ '\u2019]", "")


def _match_decimal_separators(numbers: pl.Series, version: int = PARSER_VERSION) -> tuple[pl.Series, pl.Series]:
    """Return masks of the `numbers` that are valid only with a decimal comma, and only with a decimal point."""
    numbers = numbers.fill_null("")
    is_ungrouped = numbers.str.contains(UNGROUPED_DECIMAL) & (version >= 3)
    is_comma = numbers.str.contains(DECIMAL_COMMA) | (is_ungrouped & numbers.str.contains(","))
    return is_comma, (numbers.str.contains(DECIMAL_POINT) | is_ungrouped) & ~is_comma


def _to_floats(numbers: pl.Series, decimal_comma: bool, version: int = PARSER_VERSION) -> pl.Series:
    """Parse `numbers` as floats. `decimal_comma` applies only to ambiguous cells, such as 1,234."""
    is_comma, is_point = _match_decimal_separators(numbers, version)
    has_decimal_comma = ~is_point if decimal_comma else is_comma
    from_comma = numbers.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True)
    from_point = numbers.str.replace_all(",", "", literal=True)
    return from_comma.zip_with(has_decimal_comma, from_point).cast(pl.Float64, strict=False)


def is_vector_column(cells: pl.Series) -> bool:
    """Return whether most non-empty cells are lists of numbers, such as `[0.12, 0.5]`."""
    sample = cells.filter(cells != "").head(1000)
    return 2 * int(sample.str.contains(VECTOR).sum()) > len(sample)


def split_vectors(cells: pl.Series) -> pl.Series:
    """Return each cell's elements as a list of strings."""
    return cells.str.extract_all(r"[^\s,\[\]]+")


def parse_vectors(cells: pl.Series, length: int) -> pl.Series:
    """Return float32 arrays, truncated or padded to `length`. Missing and non-finite elements are NaN."""
    elements = split_vectors(cells).list.head(length)
    values = elements.filter(elements.list.len() > 0).explode().cast(pl.Float32, strict=False).to_numpy()
    vectors = np.full((len(cells), length), np.nan, dtype=np.float32)
    is_present = np.arange(length) < elements.list.len().to_numpy()[:, None]
    vectors[is_present] = np.where(np.isfinite(values), values, np.nan)[: is_present.sum()]
    return pl.Series(cells.name, vectors)


def parse_categories(cells: pl.Series) -> pl.Series:
    """Normalize case, Unicode form and padding, so that equal categories are equal strings."""
    return normalize_codes(cells.str.normalize("NFKC").str.to_lowercase())


def parse_dates(cells: pl.Series, day_first: bool | None = None) -> pl.Series:
    """Return Unix timestamps as floats, or null. With `day_first=None`, the order is inferred from `cells`."""
    return parse_timestamps(cells, is_day_first(cells) if day_first is None else day_first)
