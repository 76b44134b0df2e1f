"""Typed tables: Parquet and Arrow files, and pandas and polars DataFrames."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from foldwise.core.cells import to_cell

PARQUET_MAGIC, ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC = b"PAR1", b"ARROW1\0\0", b"\xff\xff\xff\xff"


def is_columnar(content: bytes) -> bool:
    return content.startswith((PARQUET_MAGIC, ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC))


def read_columnar(content: bytes) -> pl.DataFrame:
    """Read a Parquet or Arrow IPC file. A class index outside its column's declared classes becomes an empty cell."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if content.startswith(PARQUET_MAGIC):
            table = pq.ParquetFile(pa.BufferReader(content)).read()
        else:
            table = (pa.ipc.open_file if content.startswith(ARROW_FILE_MAGIC) else pa.ipc.open_stream)(
                content
            ).read_all()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"this is not a valid Parquet or Arrow file ({error}). Download it again.") from error
    class_counts = _read_class_counts(table.schema.metadata or {})
    columns = {}
    for name, array in zip(table.column_names, table.columns, strict=True):
        column = _convert_arrow_column(array)
        if name in class_counts and column.dtype.is_numeric():
            column = column.set(~column.is_between(0, class_counts[name] - 1).fill_null(False), None)
        columns[name] = _format_polars_column(column)
    return pl.DataFrame(columns)


def _convert_arrow_column(array: Any) -> pl.Series:
    """Types that polars may not support, such as maps, 256-bit decimals and extensions, are serialized in Python."""
    from pyarrow import types

    is_text = types.is_string(array.type) or types.is_large_string(array.type)
    if is_text or (types.is_primitive(array.type) and not types.is_interval(array.type)):
        return pl.Series(array)
    return pl.Series([to_cell(value) for value in array.to_pylist()], dtype=pl.String)


def _read_class_counts(metadata: Mapping[bytes, bytes]) -> dict[str, int]:
    """Return the class count of each Hugging Face `ClassLabel` column, in which -1 marks an unlabelled row."""
    features = json.loads(metadata.get(b"huggingface", b"{}")).get("info", {}).get("features") or {}
    return {
        name: len(feature.get("names") or ()) or feature["num_classes"]
        for name, feature in features.items()
        if isinstance(feature, dict) and (feature.get("names") or feature.get("num_classes"))
    }


def convert_to_cells(frame: Any) -> pl.DataFrame:
    """Convert a pandas or polars DataFrame to a DataFrame of strings. Missing values become empty strings."""
    if isinstance(frame, pl.DataFrame):
        return pl.DataFrame({column.name: _format_polars_column(column.alias("")) for column in frame})
    columns = {str(name): _format_pandas_column(column) for name, column in frame.items()}
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))


def _format_polars_column(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Duration, pl.Object):
        return pl.Series([to_cell(value) for value in column.to_list()], dtype=pl.String)
    if column.dtype.is_float():
        column = column.fill_nan(None)
    return column.cast(pl.String).fill_null("")


def _format_pandas_column(column: Any) -> list[str]:
    if column.dtype == object or column.dtype.kind == "S":  # Python objects and bytes
        return [to_cell(value) for value in column]
    return column.astype(str).where(column.notna(), "").tolist()
