"""Parquet files and DataFrames, whose columns have types."""

import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from foldwise import UsageError
from foldwise.core.cells import to_cell
from foldwise.data.detection.profile import ColumnProfile
from foldwise.data.fields import parse_numbers
from foldwise.data.tables import read_table, to_table

ARROW_TYPES = [
    (pa.duration("s"), timedelta(minutes=90), "0 days 01:30:00"),
    (pa.duration("ns"), timedelta(seconds=1.5), "0 days 00:00:01.500000"),
    (pa.binary(), "café".encode(), "café"),
    (pa.large_binary(), b"\xff\x00", "ff00"),
    (pa.binary(2), b"\xff\x00", "ff00"),
    (pa.time64("us"), time(9, 30), "09:30:00"),
    (pa.date32(), date(2024, 1, 31), "2024-01-31"),
    (pa.timestamp("ms"), datetime(2024, 1, 31, 9), "2024-01-31 09:00:00.000"),
    (pa.decimal128(5, 2), Decimal("1.50"), "1.50"),
    (pa.decimal256(50, 2), Decimal("1.50"), "1.50"),
    (pa.float16(), np.float16(0.5), "0.5"),
    (pa.float32(), 0.1, "0.1"),
    (pa.float64(), float("nan"), ""),
    (pa.uint64(), 2**64 - 1, "18446744073709551615"),
    (pa.bool_(), True, "true"),
    (pa.null(), None, ""),
    (pa.dictionary(pa.int32(), pa.string()), "a", "a"),
    (pa.list_(pa.int64()), [2, 17], "[2, 17]"),
    (pa.list_(pa.duration("s")), [timedelta(seconds=2)], '["0 days 00:00:02"]'),
    (pa.map_(pa.string(), pa.int64()), [("a", 1)], '[["a", 1]]'),
    (pa.struct([("bytes", pa.binary())]), {"bytes": b"\xff"}, '{"bytes": "ff"}'),
]


@pytest.mark.parametrize(("arrow_type", "value", "expected"), ARROW_TYPES, ids=[str(case[0]) for case in ARROW_TYPES])
def test_every_parquet_type_becomes_a_string(arrow_type, value, expected):
    pq.write_table(pa.table({"value": pa.array([value, None], arrow_type)}), "t.parquet")
    assert read_table("t.parquet")["value"].to_list() == [expected, ""]


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_give_the_same_cells_as_parquet(library):
    frame = library.DataFrame({"wait": [timedelta(minutes=90), None], "raw": [b"\xff", None], "tags": [["a"], None]})
    assert to_table(frame, "").frame.rows() == [("0 days 01:30:00", "ff", '["a"]'), ("", "", "")]


@pytest.mark.parametrize("library", [pd, pl])
def test_durations_are_numbers_of_days(library):
    hours = [36, 6, -6, 48]
    cells = to_table(library.DataFrame({"wait": [timedelta(hours=count) for count in hours]}), "")["wait"]
    assert ColumnProfile(cells).is_number
    assert parse_numbers(cells).to_list() == pytest.approx([count / 24 for count in hours])


def test_numpy_values_keep_their_element_type():
    assert [to_cell(np.array(["a", "b"])), to_cell([np.int64(2)])] == ['["a", "b"]', "[2]"]


@pytest.mark.parametrize("value", [None, float("nan"), np.float32("nan"), pd.NA, pd.NaT])
def test_missing_values_are_empty_cells(value):
    assert to_cell(value) == ""


def test_class_index_outside_the_declared_classes_is_unlabelled():
    features = {"label": {"names": ["no", "yes"], "_type": "ClassLabel"}, "shift": {"dtype": "int64", "_type": "Value"}}
    table = pa.table({"label": [0, -1, 1, 2], "shift": [0, -1, 1, 2]})
    pq.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), "t.parquet"
    )
    assert read_table("t.parquet").frame.rows() == [("0", "0"), ("", "-1"), ("1", "1"), ("", "2")]


def test_truncated_parquet_file_is_rejected():
    Path("t.parquet").write_bytes(b"PAR1 truncated")
    with pytest.raises(UsageError, match="not a valid Parquet"):
        read_table("t.parquet")
