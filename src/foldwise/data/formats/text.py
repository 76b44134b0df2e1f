"""Decoding of text files."""

import codecs
import io
import re
from pathlib import Path

from foldwise.core.errors import UsageError
from foldwise.core.files import read_bytes

UNICODE_ENCODINGS = ["utf_8", "utf_16"]
WESTERN_ENCODINGS = ["cp1252", "latin_1"]
MAX_CHAOS = 0.2  # charset-normalizer's default threshold


def _transcode_to_utf8(raw: bytes, declared_encoding: str | None) -> bytes:
    """Convert `raw` to UTF-8 from the detected encoding, or else from `declared_encoding`.

    `WESTERN_ENCODINGS` decode almost any bytes, so they require a charset-normalizer `chaos` score below `MAX_CHAOS`.
    """
    from charset_normalizer import from_bytes

    candidates = UNICODE_ENCODINGS if declared_encoding else UNICODE_ENCODINGS + WESTERN_ENCODINGS
    matches = from_bytes(raw, cp_isolation=candidates, threshold=float("inf"), preemptive_behaviour=False)
    accepted = [match for match in matches if match.encoding in UNICODE_ENCODINGS or match.chaos < MAX_CHAOS]
    names = (name for match in accepted for name in match.could_be_from_charset)
    detected = min(names, key=candidates.index, default=None)
    if (encoding := detected or declared_encoding) is None:
        raise ValueError(
            "this is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8, or declare its encoding with "
            "`new --encoding` or the adapter's `encoding`: for example cp1252, cp1251, gbk or shift_jis, or utf-8 if "
            "only a few bytes are invalid."
        )
    # Invalid bytes become escape sequences, so that labels that differ only in an invalid byte stay distinct.
    return raw if detected == "utf_8" else raw.decode(encoding, "backslashreplace").encode(errors="replace")


def require_encoding(name: str) -> None:
    try:
        "".encode(name)
    except LookupError:
        raise UsageError(f"Unknown encoding {name!r}. Use a Python codec name, such as utf-8 or cp1251.") from None


def to_utf8(raw: bytes, encoding: str | None = None) -> bytes:
    """Return the content as UTF-8 without a BOM. CRLF is preserved, because span offsets count both characters."""
    return _transcode_to_utf8(raw, encoding).removeprefix(codecs.BOM_UTF8)


def replace_crlf(content: bytes) -> bytes:
    """Replace CRLF with LF, including the CR CR LF that Python's `csv` writes on Windows without `newline=""`."""
    return re.sub(rb"\r\r?\n", b"\n", content) if b"\r" in content else content


def replace_cr_terminators(content: bytes) -> bytes:
    """Replace CR with LF if CR alone terminates the lines, as in classic Mac OS. Otherwise a lone CR is data."""
    if not re.match(rb"[^\r\n]*\r(?!\r?\n)", content):
        return content
    without_crlf = replace_crlf(content)
    if content.endswith(b"\n") and without_crlf.count(b"\r") <= without_crlf.count(b"\n"):
        return content
    return content.replace(b"\r", b"\n")


def split_lines(content: bytes) -> list[str]:
    """Split UTF-8 at line terminators. Unlike `str.splitlines`, this keeps U+2028 and form feeds within a line."""
    return replace_crlf(replace_cr_terminators(content)).decode().removesuffix("\n").split("\n")


def decode_text(raw: bytes, encoding: str | None = None) -> io.TextIOWrapper:
    """Return a text stream with universal newlines."""
    return io.TextIOWrapper(io.BytesIO(replace_crlf(to_utf8(raw, encoding))), "utf-8")


def read_utf8(path: Path, encoding: str | None = None) -> bytes:
    try:
        return to_utf8(read_bytes(path), encoding)
    except ValueError as error:
        raise UsageError(f"{path}: {error}") from error


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the whole file as one text, with its line endings unchanged."""
    return read_utf8(path, encoding).decode()
