"""Parses dates and times in the formats of common exports and of manual entry."""

import polars as pl

EXCEL_SERIAL_OF_UNIX_EPOCH = 25569
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = (
    r"\b(?<month>jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
)
DAY, YEAR = r"\b(?<day>\d\d?)(?:st|nd|rd|th)?", r"(?<year>(?:1[5-9]|2[01])\d\d)"
ANY_YEAR = r"(?<year>\d{4}|\d\d)\b"
DAY_FIRST = rf"\b(?<day>\d\d?)[/.-](?<month>\d\d?)[/.-]{ANY_YEAR}"
MONTH_FIRST = rf"\b(?<month>\d\d?)[/-](?<day>\d\d?)[/-]{ANY_YEAR}"
COMPACT = rf"^{YEAR}(?<month>\d\d)(?<day>\d\d)(?:t?\d{{6}}z?)?$"
# The first matching pattern applies. A missing day or month defaults to 1.
DATE_PATTERNS = (
    rf"\b{YEAR}[/.年-](?<month>\d\d?)[/.月-](?<day>\d\d?)",
    COMPACT,
    rf"{DAY}[ ./-]+(?:of )?{MONTH}[ .,/-]+{ANY_YEAR}",
    rf"{MONTH}\.? +{DAY},? +(?:[\d:]{{8}} (?:\S+ )?)?{YEAR}",
    rf"{MONTH}[ .,-]+{YEAR}",
    rf"^{YEAR}-(?<month>\d\d)$",
    rf"^{YEAR}(?:\.0)?$",
)
TIME_PATTERN = (
    r"(?:^|[\st,])(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:\.\d+)?)? ?(?<meridiem>[ap]m)?"
    r" ?(?:(?<zone_hours>[+-]\d\d):?(?<zone_minutes>\d\d)\b)?"
)


def parse_timestamps(cells: pl.Series, day_first: bool = False) -> pl.Series:
    """Return Unix timestamps in seconds, or null. `day_first` applies to ambiguous cells; the default zone is UTC."""
    distinct = cells.unique()
    normalized = distinct.str.strip_chars().str.to_lowercase()
    numeric_patterns = (DAY_FIRST, MONTH_FIRST) if day_first else (MONTH_FIRST, DAY_FIRST)
    days = pl.repeat(None, len(normalized), dtype=pl.Float64, eager=True)
    for pattern in (*DATE_PATTERNS, *numeric_patterns):
        if days.has_nulls():
            days = days.fill_null(_parse_midnight_timestamps(normalized, pattern))
    seconds = (days + _parse_time_of_day(normalized)).fill_null(_parse_numeric_timestamps(normalized))
    return cells.replace_strict(distinct, seconds, return_dtype=pl.Float64).cast(pl.Float64)


def count_day_order_votes(cells: pl.Series) -> tuple[int, int, int]:
    """Count the dates such as 01/02/2024 that are valid only day first, only month first, and in both orders."""
    dates = cells.filter(cells.str.contains(MONTH_FIRST))
    day_first, month_first = (
        _parse_midnight_timestamps(dates, pattern).is_not_null() for pattern in (DAY_FIRST, MONTH_FIRST)
    )
    ambiguous_count = int((day_first & month_first).sum())
    return int(day_first.sum()) - ambiguous_count, int(month_first.sum()) - ambiguous_count, ambiguous_count


def is_day_order_ambiguous(cells: pl.Series) -> bool:
    """Return whether the column has dates such as 01/02/2024, and all of them are valid in both orders."""
    day_first_count, month_first_count, ambiguous_count = count_day_order_votes(cells)
    return ambiguous_count > 0 and day_first_count == month_first_count == 0


def _parse_midnight_timestamps(cells: pl.Series, pattern: str) -> pl.Series:
    """Return the timestamp of each date's midnight, or null where `pattern` gives no valid date."""
    parts = cells.str.extract_groups(pattern).struct.unnest()
    year, month, day = (pl.col(name) if name in parts.columns else pl.lit("1") for name in ("year", "month", "day"))
    year = year.str.replace(r"^([0-6]\d)$", "20${1}").str.replace(r"^(\d\d)$", "19${1}")
    month = month.replace({name: str(number) for number, name in enumerate(MONTHS, 1)})
    date = pl.concat_str(year, month, day, separator="-").str.to_date("%Y-%m-%d", strict=False)
    return parts.select(date.dt.epoch("s").cast(pl.Float64)).to_series()


def _parse_time_of_day(cells: pl.Series) -> pl.Series:
    with_colons = cells.str.replace(r"^\d{8}t?(\d\d)(\d\d)(\d\d)z?$", "${1}:${2}:${3}")
    parts = with_colons.str.extract_groups(TIME_PATTERN).struct.unnest()
    hour, minute, second, zone_hours, zone_minutes = (
        pl.col(name).cast(pl.Float64, strict=False).fill_null(0)
        for name in ("hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    meridiem = pl.col("meridiem")
    hour = pl.when(meridiem == "am").then(hour % 12).when(meridiem == "pm").then(hour % 12 + 12).otherwise(hour)
    zone_minutes = pl.when(pl.col("zone_hours").str.starts_with("-")).then(-zone_minutes).otherwise(zone_minutes)
    return parts.select((hour - zone_hours) * 3600 + (minute - zone_minutes) * 60 + second).to_series()


def _parse_numeric_timestamps(cells: pl.Series) -> pl.Series:
    """Parse Excel serial dates, and Unix times in seconds or milliseconds. The magnitude identifies the format."""
    value = pl.first().cast(pl.Float64, strict=False)
    seconds = pl.coalesce(
        pl.when(value.is_between(1e4, 1e5)).then((value - EXCEL_SERIAL_OF_UNIX_EPOCH) * 86400),
        pl.when(value.is_between(1e8, 5e9)).then(value),
        pl.when(value.is_between(1e11, 5e12)).then(value / 1000),
    )
    return cells.to_frame().select(seconds).to_series()
