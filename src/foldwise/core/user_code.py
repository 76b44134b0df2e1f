"""Distinguishes user code from installed libraries, and finds the user code's frame in a traceback."""

import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from foldwise.core.errors import FoldwiseError, is_disk_full
from foldwise.core.time_limit import TimeLimitError

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@cache
def is_user_file(filename: str) -> bool:
    """Return whether code compiled from `filename` belongs to an adapter, a script or a notebook cell."""
    path = Path(filename)
    if not path.is_absolute():  # Cython modules and generated code have relative or bracketed names
        return filename.startswith("<ipython") or (path.suffix == ".py" and len(path.parts) == 1)
    if path.is_relative_to(PACKAGE_DIRECTORY) or path.is_relative_to(sysconfig.get_path("stdlib")):
        return False
    install_directories = (Path(entry) for entry in sys.path if entry and path.is_relative_to(entry))
    return not any(_has_distributions(directory) for directory in install_directories)


def _has_distributions(directory: Path) -> bool:
    return directory.name in ("site-packages", "dist-packages") or any(directory.glob("*.dist-info"))


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, followed by the innermost line of user code in its traceback."""
    description = f"{type(error).__name__}: {str(error)[:500]}"
    if (frame := _find_user_frame(error)) is None:
        return description
    source_line = f": {frame.line}" if frame.line else ""
    return f"{description} ({frame.filename}, line {frame.lineno}, in {frame.name}{source_line})"


def _find_user_frame(error: BaseException) -> traceback.FrameSummary | None:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next((frame for frame in frames if is_user_file(frame.filename)), None)


@contextmanager
def locate_user_errors(error_type: type[FoldwiseError] = FoldwiseError) -> Iterator[None]:
    """Raise an exception that passed through user code as `error_type`, whose message names the file and line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, FoldwiseError | TimeLimitError) or is_disk_full(error) or not _find_user_frame(error):
            raise
        raise error_type(describe_exception(error)) from error
