"""Excel workbooks."""

import csv
import io
import warnings
import zipfile
import zlib
from datetime import datetime, time
from pathlib import Path
from typing import Any

from foldwise.core.files import require_fits_in_memory
from foldwise.data.formats.header import Row


def convert_workbook_to_csv(path: Path, content: bytes) -> bytes:
    """Return the data sheet as CSV, so that the CSV reader handles its titles and blank rows."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            require_fits_in_memory(path, sum(member.file_size for member in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns about styles, which are not read
            sheets = _read_visible_sheets(content)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"this is not a valid .xlsx workbook ({error}). Save it again, or as CSV.") from error
    rows = _select_data_sheet(sheets)
    column_count = max(map(len, rows), default=0)
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_ALL, lineterminator="\n")
    writer.writerows(row + [""] * (column_count - len(row)) for row in rows)
    return output.getvalue().encode(errors="replace")


def _read_visible_sheets(content: bytes) -> dict[str, list[Row]]:
    import openpyxl

    sheets = {}
    for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some writers store wrong dimensions, which would truncate the sheet
            rows = ([_format_cell(value) for value in row] for row in sheet.iter_rows(values_only=True))
            sheets[sheet.title] = [row for row in rows if any(row)]
    return sheets


def _select_data_sheet(sheets: dict[str, list[Row]]) -> list[Row]:
    """Return the sheet with the most rows. Raise ValueError if several `sheets` hold a table."""
    longest = max(sheets.values(), key=len, default=[])
    table_names = [
        name
        for name, rows in sheets.items()
        if len(rows) > 1 and (rows[0] == longest[0] or len(rows) > max(10, len(longest) / 10))
    ]
    if len(table_names) > 1:
        raise ValueError(f"the sheets {', '.join(table_names)} each hold a table. Save each in a separate file.")
    return longest


def _format_cell(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, float):
        return f"{value:.15g}"  # the precision that Excel displays
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(value)
