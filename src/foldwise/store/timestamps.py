"""Timestamps stored as file content, because copying a store changes its modification times."""

import time
from pathlib import Path

from foldwise.core.files import write_text


def write_timestamp(file: Path) -> None:
    write_text(file, f"{time.time_ns():020}")


def read_timestamp(file: Path) -> int:
    """Return the time in nanoseconds, or 0 if `file` is missing or damaged."""
    try:
        return int(file.read_bytes())
    except (OSError, ValueError):
        return 0
