from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from foldwise.data.fields import Fields, parse_categories, parse_dates, parse_numbers, parse_texts, parse_vectors
from foldwise.data.records import Records, infer_formats
from foldwise.data.tables import Table
from foldwise.data.user_columns import read_metric_columns


def to_timestamp(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


TEXTS = {
    '["salt", "olive oil"]': "salt\nolive oil",
    "['it\\'s', \"b\"]": "it's\nb",
    "['salt' 'oil']": "salt\noil",
    '[null, "\\ud83d broken"]': "? broken",
    "[]": "",
    "[deleted]": "[deleted]",
    '["Hello"] she said [twice]': '["Hello"] she said [twice]',
    r'"so\xa0what\\nnow \u2019"': "so\xa0what\nnow \u2019",
    '"a quotation"': '"a quotation"',
    r"\( \neq \frac{1}{3} \)": r"\( \neq \frac{1}{3} \)",
}
NUMBERS = {
    " 12 ": 12,
    "-0.5": -0.5,
    "\u22123": -3,
    ".5": 0.5,
    "1e-3": 0.001,
    "1,5": 1.5,
    "1.234,5": 1234.5,
    "1.234.567": 1234567,
    "1 234,5": 1234.5,
    "1.234": 1.234,
    "-$1,234.50": -1234.5,
    "4.0 out of 5 stars": 4,
    "1,416 customer reviews": 1416,
    "size-7": 7,
    "1.5k likes": 1500,
    "2.5B": 2.5e9,
    "$3m": 3e6,
    "1.2 million views": 1.2e6,
    "12%": 12,
    "(4.5)": -4.5,
    "4.5-": -4.5,
    "\uff11\uff12": 12,
    "#DIV/0!": None,
    "True": 1,
    "no": 0,
    "": None,
    "n/a": None,
    "inf": None,
    "1e999": None,
}
DATES = {
    "2016-03-10": to_timestamp(2016, 3, 10),
    "2016-03-10T08:05:09.5Z": to_timestamp(2016, 3, 10, 8, 5, 9),
    "2015-02-24 11:35:52 -0800": to_timestamp(2015, 2, 24, 19, 35, 52),
    "2015-02-24T11:35:00+05:30": to_timestamp(2015, 2, 24, 6, 5),
    "20120618192155Z": to_timestamp(2012, 6, 18, 19, 21, 55),
    "Mon Apr 06 22:19:45 PDT 2009": to_timestamp(2009, 4, 6, 22, 19, 45),
    "March 5th, 2016 12:30 AM": to_timestamp(2016, 3, 5, 0, 30),
    "Paperback, 10 Mar 2016": to_timestamp(2016, 3, 10),
    "7-Nov-99": to_timestamp(1999, 11, 7),
    "Sept 2016": to_timestamp(2016, 9, 1),
    "2016": to_timestamp(2016, 1, 1),
    "01.02.2024": to_timestamp(2024, 2, 1),
    "25/12/2024": to_timestamp(2024, 12, 25),
    "12/25/24 1:00 pm": to_timestamp(2024, 12, 25, 13),
    "1317852607.0": 1317852607,
    "1317852607000": 1317852607,
    "2016-02-31": None,
    "45293": to_timestamp(2024, 1, 2),
    "soon": None,
    "": None,
}
CATEGORIES = {" A47 ": "a47", "3.0": "3", "": ""}


@pytest.mark.parametrize(
    ("parse", "values"),
    [(parse_texts, TEXTS), (parse_numbers, NUMBERS), (parse_dates, DATES), (parse_categories, CATEGORIES)],
)
def test_cell_has_the_same_value_alone_and_in_a_column(parse, values):
    column = parse(pl.Series("cells", list(values)))
    assert dict(zip(values, column, strict=True)) == values
    assert {cell: parse(pl.Series([cell])).item() for cell in values} == values
    assert column.name == "cells"
    assert parse(pl.Series([], dtype=pl.String)).dtype == column.dtype


def test_unambiguous_cells_select_the_format():
    assert parse_numbers(pl.Series(["1,234", "2,5"])).to_list() == [1.234, 2.5]
    assert parse_numbers(pl.Series(["1,234", "25"])).to_list() == [1234, 25]
    assert parse_dates(pl.Series(["01/02/2024", "13/02/2024"]))[0] == to_timestamp(2024, 2, 1)
    assert parse_dates(pl.Series(["01/02/2024", "02/13/2024"]))[0] == to_timestamp(2024, 1, 2)
    assert parse_numbers(pl.Series(["1,234", "2,5", "3,5", "4.5"]))[0] == 1.234
    assert parse_numbers(pl.Series(["1,234"] * 3 + ["12,50"])).to_list() == [1234, 1234, 1234, 12.5]
    assert parse_dates(pl.Series(["01/02/2024"] * 3 + ["25/03/2024"]))[0] == to_timestamp(2024, 1, 2)


@pytest.mark.parametrize(
    "expected",
    [
        {"500 g": 500, "20g": 20, "2 kg": 2000, "7": 7, "3 litres": None},
        {"3 days ago": 3, "5 days ago": 5, "2 years ago": 730.485, "an hour ago": 1 / 24, "1 week 2 days": 9},
        {"90 min": 90, "45 min": 45, "1h 30m": 90},
        {"5m": 5, "7 m": 7, "2 km": 2000, "2 m (6 ft)": 2},
        {"300k": 3e5, "1.5m": 1.5e6, "2.5B": 2.5e9},
        {"2M": 2e6, "3M": 3e6},
        {"8 GB": 8, "16GB": 16, "512 MB": 0.512},
        {str(number): number for number in range(30)} | {"2 kg": None},
    ],
)
def test_numbers_are_converted_to_the_most_frequent_unit(expected):
    assert parse_numbers(pl.Series(list(expected))).to_list() == pytest.approx(list(expected.values()))


def test_vectors_are_padded_and_truncated():
    cells = pl.Series(["[0.12, -5e-1]", "", "[1 2 3]", "[null, 4]", "[7]"])
    expected = [[0.12, -0.5], [np.nan, np.nan], [1, 2], [np.nan, 4], [7, np.nan]]
    np.testing.assert_allclose(parse_vectors(cells, 2).to_numpy(), expected, rtol=1e-6)
    assert np.isnan(parse_vectors(pl.Series([""]), 2).to_numpy()).all()


def parse_test_cells(kind, train_cells, test_cells, parser_version=3):
    train, test = (Table(pl.DataFrame({"x": cells}), "file") for cells in (train_cells, test_cells))
    fields = infer_formats(Fields(**{kind: ("x",)}, parser_version=parser_version), train)
    values = Records.from_tables([test], fields, {}).frame["x"].to_list()
    assert Records.from_tables([train, test], fields, {}).frame["x"].to_list()[len(train) :] == values
    return values


@pytest.mark.parametrize(
    ("kind", "train_cells", "test_cells", "expected", "format_2_expected"),
    [
        ("numbers", ["1.5"], ["1,234", "0,125", "2,5"], 1.234, 1234),
        ("numbers", ["1.5"], ["1,234", "2,5"], 1234, 1234),
        ("numbers", ["1.5"], ["1,234", "2,5", "3,5", "4.5"], 1234, 1234),
        ("numbers", ["1,5"], ["1.234", "0.125", "1234.567"], 1.234, 1234),
        ("numbers", ["1,5"], ["1.234", "2.5"], 1234, 1234),
        ("numbers", ["1,5"], ["0.125"], 0.125, 125),
        ("dates", ["2024-03-25"], ["1/2/1970", "25/3/2024", "26/3/2024"], 31 * 86400, 86400),
        ("dates", ["25/3/2024"], ["1/2/1970", "3/25/2024", "3/26/2024"], 86400, 31 * 86400),
        ("dates", ["25/3/2024"], ["1/2/1970", "3/25/2024"], 31 * 86400, 31 * 86400),
    ],
)
def test_only_decisive_cells_override_the_stored_format(kind, train_cells, test_cells, expected, format_2_expected):
    assert parse_test_cells(kind, train_cells, test_cells)[0] == expected
    assert parse_test_cells(kind, train_cells, test_cells, parser_version=2)[0] == format_2_expected


@pytest.mark.parametrize(
    ("train_cells", "test_cells", "expected"),
    [
        (["01", "02", "10"], ["1", "2.0", "10", "", "a"], ["01", "02", "10", "", "a"]),
        (["0", "1", "10"], ["00", "01"], ["0", "1"]),
        (["01", "1"], ["1"], ["1"]),
        (["01", "02"], ["01", "1"], ["01", "1"]),
    ],
)
def test_codes_get_the_training_padding_unless_padding_distinguishes_them(train_cells, test_cells, expected):
    assert parse_test_cells("categories", train_cells, test_cells) == expected
    assert parse_test_cells("categories", train_cells, ["1"], parser_version=2) == ["1"]


def test_missing_markers_keep_a_metric_column_numeric():
    table = Table(pl.DataFrame({"male": ["1", "NA", "0"], "region": ["EU", "NA", "1"]}), "file")
    columns = read_metric_columns(table, ["male", "region"])
    np.testing.assert_array_equal(columns["male"], [1, np.nan, 0])
    assert columns["region"].tolist() == ["EU", "NA", "1"]
