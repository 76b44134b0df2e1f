"""Rows as records: named texts, numbers, categories, dates and vectors."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.cells import infer_code_width, normalize_codes, pad_codes
from foldwise.core.errors import UsageError
from foldwise.data.fields import (
    Fields,
    has_decimal_commas,
    infer_column_unit,
    is_day_first,
    is_vector_column,
    parse_categories,
    parse_dates,
    parse_numbers,
    parse_texts,
    parse_vectors,
    split_vectors,
)
from foldwise.data.tables import PADDING, Table

MAX_TEXT_CHARACTERS = 1_000_000
MAX_REPEATED_TEXT_VALUES = 100
TEXT_SEPARATOR = " | "


@dataclass(frozen=True)
class Records:
    """Parsed rows, with a column per field.

    Texts and categories are strings, numbers and dates are nullable floats, and vectors are float arrays.
    """

    fields: Fields
    frame: pl.DataFrame
    raw_frame: pl.DataFrame = field(default_factory=pl.DataFrame)  # the id, and the categories in their original case
    train_row_count: int | None = None  # the number of leading training rows, if test rows follow them
    corpus: pl.Series | None = None  # the document texts of a retrieval task
    _digests: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def from_tables(cls, tables: Sequence[Table], fields: Fields, replacements: Mapping[str, str]) -> Self:
        """Parse the concatenated `tables` with the formats in `fields`, and apply `replacements` to the texts."""

        is_format_2 = fields.parser_version < 3

        def get_cells(table: Table, name: str) -> pl.Series:
            return table.get_format_2_column(name) if is_format_2 else table[name].alias("")

        def read_column(name: str, parse: Callable[[pl.Series, str], pl.Series] = lambda cells, _: cells) -> pl.Series:
            return pl.concat([parse(get_cells(table, name), name) for table in tables])

        def read_text(name: str) -> pl.Series:
            # Span offsets refer to the characters of the passage's cell.
            is_verbatim = fields.joined or name == fields.passage or name in fields.verbatim
            texts = read_column(name) if is_verbatim else parse_texts(read_column(name), fields.turn_separator)
            return texts.str.replace_many(list(replacements), list(replacements.values())) if replacements else texts

        def read_numbers(cells: pl.Series, name: str) -> pl.Series:
            stored = name in fields.decimal_comma
            decimal_comma = stored if is_format_2 else has_decimal_commas(cells, stored)
            return parse_numbers(cells, decimal_comma, dict(fields.units).get(name, ""), fields.parser_version)

        def read_dates(cells: pl.Series, name: str) -> pl.Series:
            stored = name in fields.day_first
            return parse_dates(cells, stored if is_format_2 else is_day_first(cells, stored))

        def read_codes(cells: pl.Series, name: str) -> pl.Series:
            return cells if is_format_2 else normalize_codes(pad_codes(cells, dict(fields.code_widths).get(name)))

        for table in tables:
            _reject_oversized_texts(table, fields.texts)
        columns = {name: read_text(name) for name in fields.texts}
        columns |= {name: read_column(name, read_numbers) for name in fields.numbers}
        codes = {name: read_column(name, read_codes) for name in fields.categories}
        columns |= {name: parse_categories(cells) for name, cells in codes.items()}
        columns |= {name: read_column(name, read_dates) for name in fields.dates}
        columns |= {name: parse_vectors(read_column(name), length) for name, length in fields.vectors}
        raw_columns = {} if is_format_2 else codes
        if fields.id and fields.id not in columns:
            raw_columns[fields.id] = pl.concat([_read_ids(table, fields.id) for table in tables])
        corpus = None if tables[0].corpus is None else tables[0].corpus["text"]
        return cls(fields, pl.DataFrame(columns), pl.DataFrame(raw_columns), corpus=corpus)

    @classmethod
    def concatenate(cls, parts: Sequence[Self], train_row_count: int | None = None) -> Self:
        """Concatenate records that have the same fields."""
        frames, raw_frames = [part.frame for part in parts], [part.raw_frame for part in parts]
        return cls(parts[0].fields, pl.concat(frames), pl.concat(raw_frames), train_row_count, parts[0].corpus)

    def with_repeated_texts(self, train_row_count: int) -> Self:
        """Return a copy whose `fields.repeated` lists the texts with at most `max_count` distinct training values."""
        if self.fields.is_single_text:
            return replace(self, train_row_count=train_row_count)
        counts = {name: self.get_column(name)[:train_row_count].n_unique() for name in self.fields.texts}
        max_count = min(MAX_REPEATED_TEXT_VALUES, train_row_count / 20, max(counts.values()) - 1)
        repeated = tuple(name for name, count in counts.items() if count <= max_count)
        return replace(self, fields=replace(self.fields, repeated=repeated), train_row_count=train_row_count)

    def __len__(self) -> int:
        return self.frame.height

    def __getitem__(self, rows: Array | slice) -> Self:
        raw_frame = self.raw_frame[rows] if self.raw_frame.width else self.raw_frame
        return type(self)(self.fields, self.frame[rows], raw_frame, corpus=self.corpus)

    def get_column(self, name: str) -> pl.Series:
        column = self.frame.get_column(name)
        # Polars would interpret such a `name` as a column selector.
        return column.alias("") if name.startswith("^") or name == "*" else column

    def get_raw_column(self, name: str) -> pl.Series:
        """Return the id column or the field `name`. Categories keep their original letter case."""
        return self.raw_frame.get_column(name).alias("") if name in self.raw_frame.columns else self.get_column(name)

    def select(self, names: Collection[str]) -> Self:
        """Return the same rows with only the fields in `names`."""
        fields = self.fields.select(names)
        frame = pl.DataFrame({name: self.get_column(name) for name in fields.names})
        return replace(self, fields=fields, frame=frame)

    def join_texts(self, names: Sequence[str] = ()) -> pl.Series:
        """Return the texts in `names`, by default all, as one string per row."""
        joined, *others = map(self.get_column, names or self.fields.texts)
        for other in others:
            needs_separator = (joined != "") & (other != "")
            joined = (joined + TEXT_SEPARATOR).zip_with(needs_separator, joined) + other
        return joined.alias("text")

    def compute_digests(self, names: Sequence[str]) -> list[str]:
        """Return a digest of the content of each column in `names`."""
        for name in set(names) - set(self._digests):
            self._digests[name] = compute_column_digest(self.get_raw_column(name))
        return [self._digests[name] for name in names]


def infer_formats(fields: Fields, train: Table, options: Sequence[str] = ()) -> Fields:
    """Return `fields` with the formats of the training table. Numbers whose cells are lists become vectors."""
    cells = {name: train[name].alias("") for name in (*fields.numbers, *fields.dates)}
    vectors = [name for name in fields.numbers if is_vector_column(cells[name])]
    numbers = tuple(name for name in fields.numbers if name not in vectors)
    samples = [train[name].filter(train[name] != "").head(1000) for name in options]
    are_encoded = 2 * sum((parse_texts(sample) != sample).sum() for sample in samples) > sum(map(len, samples))
    return replace(
        fields,
        verbatim=() if are_encoded else tuple(options),
        numbers=numbers,
        vectors=tuple((name, _infer_vector_length(cells[name])) for name in vectors),
        decimal_comma=tuple(name for name in numbers if has_decimal_commas(cells[name])),
        units=tuple((name, unit) for name in numbers if (unit := infer_column_unit(cells[name]))),
        code_widths=tuple((name, width) for name in fields.categories if (width := infer_code_width(train[name]))),
        day_first=tuple(name for name in fields.dates if is_day_first(cells[name])),
    )


def _infer_vector_length(cells: pl.Series) -> int:
    """Return the 99th percentile of the vector lengths, which ignores rare malformed cells."""
    lengths = split_vectors(cells.filter(cells != "").head(10_000)).list.len()
    return max(1, int(lengths.quantile(0.99, "higher") or 0))


def _read_ids(table: Table, column: str) -> pl.Series:
    """Return the ids in `column`, or empty strings if `table` lacks `column`, which is optional in `predict`."""
    if table.find_column(column) is None:
        return pl.repeat("", len(table), eager=True).alias("")
    return table[column].alias("").str.strip_chars(PADDING)


def compute_column_digest(column: pl.Series) -> str:
    if column.dtype != pl.String:
        return hashlib.sha256(column.to_numpy().tobytes()).hexdigest()
    digest = hashlib.sha256(column.str.len_bytes().to_numpy().tobytes())
    for start in range(0, len(column), 200_000):
        digest.update(column.slice(start, 200_000).str.join("").item().encode())
    return digest.hexdigest()


def _reject_oversized_texts(table: Table, names: Sequence[str]) -> None:
    for name in names:
        if len(rows := (table[name].alias("").str.len_chars() > MAX_TEXT_CHARACTERS).arg_true()):
            raise UsageError(
                f"{table.source}, row {rows[0] + 1}: the text is over the limit of {MAX_TEXT_CHARACTERS:,} characters."
            )
