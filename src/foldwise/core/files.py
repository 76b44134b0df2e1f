"""Paths that may point into zip archives, and atomic writes."""

import gzip
import io
import json
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from foldwise.core.errors import UsageError
from foldwise.core.memory import get_memory_limit

PARTIAL_PREFIX = ".partial-"
MEMORY_PER_BYTE = 8  # bytes of memory per file byte: for the raw bytes, the text, the columns and training


def find_outer_file(path: Path) -> Path:
    """Return `path` or, for a path such as `a.zip/b.txt`, the archive that contains it."""
    for candidate in (path, *path.parents):
        if candidate.is_file():
            return candidate
    raise UsageError(f"{path}: no such file.")


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be gzipped or inside nested zip archives."""
    outer = find_outer_file(path)
    inner = path.relative_to(outer).as_posix()
    try:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(outer.open("rb", buffering=1 << 20))
            while inner not in ("", "."):
                archive = stack.enter_context(zipfile.ZipFile(stream))
                name = next((n for n in _list_member_names(archive) if f"{inner}/".startswith(f"{n}/")), None)
                if name is None:
                    raise UsageError(f"{path}: the archive contains only {', '.join(_list_member_names(archive))}.")
                member: Any = stack.enter_context(archive.open(name))
                stream, inner = io.BufferedReader(member, 1 << 20), inner[len(name) + 1 :]
            if path.suffix.lower() == ".gz":
                stream = stack.enter_context(gzip.open(stream))
            yield stream
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UsageError(f"{path} is damaged or incomplete ({error}). Download it again.") from error


def read_bytes(path: Path) -> bytes:
    """Return the decompressed content. The size is checked per block, since gzip's stored size is unreliable."""
    content = io.BytesIO()
    with open_binary(path) as stream:
        while block := stream.read(1 << 24):
            content.write(block)
            require_fits_in_memory(path, content.tell())
    return content.getvalue()


def require_fits_in_memory(path: Path, byte_count: int) -> None:
    """Raise UsageError if the decompressed `byte_count` exceeds the memory limit divided by `MEMORY_PER_BYTE`."""
    memory = get_memory_limit()
    if byte_count > (limit := memory // MEMORY_PER_BYTE):
        raise UsageError(
            f"{path} holds more than {limit / 1e6:,.0f} MB once unpacked. The limit is 1/{MEMORY_PER_BYTE} of the "
            f"memory, which is {memory / 1e6:,.0f} MB here. Use fewer rows, or a machine with more memory."
        )


def list_archive_paths(path: Path) -> list[Path]:
    """Return the paths of a zip archive's members, or `[path]` for any other file."""
    if path.suffix.lower() != ".zip":
        return [path]
    with open_binary(path) as stream, zipfile.ZipFile(stream) as archive:
        return [path / name for name in _list_member_names(archive)]


def _list_member_names(archive: zipfile.ZipFile) -> list[str]:
    names = archive.namelist()
    return [n for n in names if not n.endswith("/") and not n.startswith("__MACOSX") and Path(n).name[0] != "."]


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` on success. An existing directory is not replaced."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        yield temporary_path
        try:
            os.replace(temporary_path, path)
        except OSError:
            # Directories are content-addressed, so another process has written an identical one.
            if not (temporary_path.is_dir() and path.is_dir()):
                raise
    finally:
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1))


def copy_file(source: Path, destination: Path) -> None:
    with write_atomically(destination) as temporary_path:
        shutil.copyfile(source, temporary_path)
