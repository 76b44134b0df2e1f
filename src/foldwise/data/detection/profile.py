"""Statistics of a column's cells and name, from which `infer_column_kind` infers a `ColumnKind`."""

import re
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from foldwise.core.arrays import sample_row_indices
from foldwise.core.cells import infer_code_width, pad_codes, split_name, to_lists
from foldwise.data.dates import MONTH
from foldwise.data.fields import (
    NUMBER,
    TIMEDELTA_CLOCK,
    is_vector_column,
    parse_categories,
    parse_dates,
    parse_numbers,
    parse_texts,
    split_vectors,
)
from foldwise.data.units import DIMENSIONS, MAGNITUDES
from foldwise.tasks.label_normalization import MISSING_MARKERS

MISSING_VALUES = ["", "nat", *MISSING_MARKERS]  # pandas writes a missing date as NaT
MIN_PARSED_FRACTION = 0.95
SAMPLE_CELL_COUNT = 5000
ID_WORDS = {"id", "ids", "index", "idx", "key", "uid", "uuid", "guid", "hash", "asin", "isbn", "sku"}
CODE_WORDS = {"code", "zip", "zipcode", "postcode", "category", "type", "class", "group", "set"}
USER_WORDS = {"user", "username", "handle", "login", "email", "screen", "nickname"}
TIME_WORDS = {"date", "time", "datetime", "timestamp", "created", "updated", "posted", "published", "unix", "utc"}
DATE_WORDS = rf"{MONTH}|\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\b|\b(?:[ap]m|utc|gmt|[a-z]{{1,2}}[sd]t|at|of)\b"
UNSPACED_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
UNIT = "|".join(sorted({*MAGNITUDES, *(unit for units in DIMENSIONS.values() for unit in units)}))
LABEL_SEPARATORS = "|;, "


@dataclass(frozen=True)
class ColumnProfile:
    """Lazily computed statistics of one column of strings."""

    column: pl.Series

    @cached_property
    def name_words(self) -> list[str]:
        return split_name(self.column.name)

    @property
    def last_name_word(self) -> str:
        return self.name_words[-1] if self.name_words else ""

    @cached_property
    def cells(self) -> pl.Series:
        """A sample of the non-missing cells."""
        filled = self.column.filter(self.column != "")
        cells = filled.gather(sample_row_indices(len(filled), SAMPLE_CELL_COUNT)).str.strip_chars()
        return cells.filter(~cells.str.to_lowercase().is_in(MISSING_VALUES))

    @cached_property
    def unique_count(self) -> int:
        return self.column.n_unique()

    def compute_match_fraction(self, pattern: str) -> float:
        return compute_true_fraction(self.cells.str.contains(pattern))

    @cached_property
    def mean_word_count(self) -> float:
        """Words per non-missing cell. A character of a script without spaces counts as half a word."""
        texts = parse_texts(self.cells)
        unspaced_count = int(texts.str.count_matches(UNSPACED_CHARACTER).sum())
        return float(texts.str.count_matches(r"\S*\p{L}\S*").sum() + unspaced_count // 2) / max(1, len(texts))

    @cached_property
    def is_mostly_unique(self) -> bool:
        return 2 * self.cells.n_unique() > len(self.cells)

    @cached_property
    def is_list(self) -> bool:
        return to_lists(self.cells.head(500)) is not None

    @cached_property
    def is_vector(self) -> bool:
        """Whether the cells are numeric lists of equal length. Lists of varying length, such as token ids, are text."""
        return is_vector_column(self.cells) and split_vectors(self.cells).list.len().n_unique() == 1

    @cached_property
    def is_prose(self) -> bool:
        has_many_values = self.cells.n_unique() > min(0.02 * len(self.cells), 50)
        is_filled = 10 * (self.column != "").sum() > len(self.column)
        if not (has_many_values and is_filled and self.mean_word_count >= 2.5):
            return False
        is_short = self.mean_word_count < 100  # parsing long texts as numbers is slow
        return not ((is_short and (self.is_date or self.is_number)) or self.label_separator)

    @cached_property
    def is_integer(self) -> bool:
        """Whether every cell is a non-negative integer."""
        return self.compute_match_fraction(r"^\d+(\.0+)?$") == 1

    @cached_property
    def is_number(self) -> bool:
        """Whether the cells are numbers, booleans, or numbers in a constant template such as `4.0 out of 5 stars`."""
        if self.is_address or compute_true_fraction(parse_numbers(self.cells).is_not_null()) < MIN_PARSED_FRACTION:
            return False
        templates = self.cells.str.normalize("NFKC").str.to_lowercase().str.replace(TIMEDELTA_CLOCK, "${1}")
        templates = templates.str.replace(rf"{NUMBER}(?: ?(?:{UNIT})\b)?", "0")
        templates = templates.str.replace(r"^(true|false|yes|no)$", "0").str.replace_all(r"s\b|[\p{Sc}+\u2212()-]", "")
        template = templates.mode().sort()[0]
        is_code = re.search(r"[^\W\d]_?0|_", template)  # a code such as A47 or user_12
        is_constant = compute_true_fraction(templates == template) >= MIN_PARSED_FRACTION
        return is_constant and not is_code and len(template.split()) <= 6

    @cached_property
    def is_date(self) -> bool:
        """Whether the cells are dates only. Numeric timestamps count if the column's name refers to time."""
        match_fraction = self.compute_match_fraction
        if match_fraction(r"^[\d.]+$") > 0.5 and match_fraction(r"\..*\.") < 0.5:
            is_timestamp = match_fraction(r"^(\d{8}|\d{10}|\d{13,14})(\.\d+)?$") >= MIN_PARSED_FRACTION
            is_excel_serial = "date" in self.name_words and match_fraction(r"^\d{5}(\.\d+)?$") >= MIN_PARSED_FRACTION
            if not (is_excel_serial or (is_timestamp and TIME_WORDS.intersection(self.name_words))):
                return False
        elif match_fraction(r"^.{4,45}$") < MIN_PARSED_FRACTION:
            return False
        has_words = self.cells.str.to_lowercase().str.replace_all(DATE_WORDS, "").str.contains(r"\p{L}{3}")
        return compute_true_fraction(parse_dates(self.cells).is_not_null() & ~has_words) >= MIN_PARSED_FRACTION

    @cached_property
    def has_id_name(self) -> bool:
        last_word = self.last_name_word
        is_compound = re.fullmatch(r"(?:[a-z]|user|row|item|doc|text|post|tweet|product|question)id", last_word)
        return last_word in ID_WORDS or self.name_words[:1] == ["id"] or bool(is_compound)

    @cached_property
    def is_counter(self) -> bool:
        """Whether the cells are nearly unique integers that are increasing, dense, or at least nine digits long."""
        if not self.is_integer or self.unique_count < 0.99 * len(self.column) or len(self.column) < 10:
            return False
        numbers = self.column.cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        if not len(numbers):
            return False
        is_dense = numbers.max() - numbers.min() < 2 * len(numbers)
        return bool(is_dense or (numbers[1:] > numbers[:-1]).all() or numbers.min() >= 1e8)

    @cached_property
    def is_address(self) -> bool:
        """Whether the cells are mostly URLs, email addresses or file names."""
        pattern = r"^(https?://\S+|www\.\S+|\S+@\S+\.\w+|\S+\.(jpe?g|png|txt|html?|pdf|wav))$"
        return self.compute_match_fraction(pattern) > 0.8

    @cached_property
    def is_user_name(self) -> bool:
        return self.mean_word_count < 2.5 and bool(USER_WORDS.intersection(self.name_words)) and not self.has_text_name

    @cached_property
    def has_text_name(self) -> bool:
        return self.last_name_word in ("text", "query", "location", "description", "title")

    @cached_property
    def label_separator(self) -> str | None:
        """The delimiter if the cells are label sets, such as `python|pandas` or `2,17`; otherwise None."""
        cells = set(self.cells)
        return next((separator for separator in LABEL_SEPARATORS if _are_label_sets(cells, separator)), None)


def _are_label_sets(cells: set[str], separator: str) -> bool:
    """Return whether the parts of the distinct `cells` recur in many combinations, or also occur as whole cells."""
    rows = [[part for part in map(str.strip, cell.split(separator)) if part] for cell in cells]
    combinations = [row for row in rows if len(row) > 1]
    labels = {label for row in rows for label in row}
    if len(combinations) < 2:
        return False
    if labels == {"0", "1"} and len(set(map(len, rows))) == 1 and len(rows[0]) > 2:  # multi-hot vectors
        return True
    if (
        separator == ","
        and all(label.lstrip("+-").isdigit() for label in labels)
        and _are_comma_formatted_numbers(combinations, cells)
    ):
        return False
    has_many_combinations = len(cells) > 1.5 * len(labels)
    if has_many_combinations and len(labels & cells) > len(labels) / 2:
        return True
    parts = {part for row in combinations for part in row}
    if separator == " ":  # class names such as `very good` contain spaces too
        return parts <= cells
    has_varying_lengths = len(set(map(len, combinations))) > 1
    return (has_many_combinations and has_varying_lengths) or len(parts & cells) >= 0.8 * len(parts)


def _are_comma_formatted_numbers(combinations: list[list[str]], cells: set[str]) -> bool:
    """Return whether comma-separated digits are decimals or thousands, rather than sets of label ids."""
    tails = {part for row in combinations for part in row[1:]}
    if any(part.startswith("0") and part != "0" for part in tails):
        return True
    occur_alone = len(tails & cells) >= 0.7 * len(tails)
    if any(len(row) > 2 for row in combinations):
        return not occur_alone and all(len(part) == 3 for part in tails)
    has_repeated_part = any(integer == fraction for integer, fraction in combinations)
    return has_repeated_part or tails <= {"0", "5"} or not occur_alone


def compute_true_fraction(flags: pl.Series) -> float:
    return float(flags.sum()) / max(1, len(flags))


def compute_duplicate_fraction(column: pl.Series) -> float:
    """Return the fraction of rows whose non-empty value also occurs in another row."""
    return compute_true_fraction(column.is_duplicated() & (column.str.strip_chars() != ""))


def compute_seen_fraction(test: pl.Series, train: pl.Series) -> float:
    """Return the fraction of the non-empty `test` cells whose value occurs in `train`."""
    values = parse_categories(pad_codes(test, infer_code_width(train)))
    return compute_true_fraction(values.filter(values != "").is_in(parse_categories(train.unique()).implode()))
