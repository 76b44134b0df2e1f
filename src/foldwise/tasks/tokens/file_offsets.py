"""Converts between the span offsets in a file and Python's slice indices into the passage."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from foldwise.tasks.tokens.base import NamedSpan

BARE_LINE_FEED = re.compile(r"\n(?<!\r\n)")
MIN_EVIDENCE_COUNT = 10


@lru_cache(maxsize=1)  # consecutive rows often share their passage
def _find_carriage_returns(passage: str) -> list[int]:
    return [match.start() + index for index, match in enumerate(BARE_LINE_FEED.finditer(passage))]


class OffsetConvention(NamedTuple):
    counts_crlf: bool = False  # an LF counts as two characters, because it was a CRLF when the text was annotated
    has_inclusive_ends: bool = False  # an end offset is the index of the span's last character

    def convert_from_file(self, passage: str, spans: Sequence[NamedSpan]) -> list[NamedSpan]:
        returns, shift = _find_carriage_returns(passage) if self.counts_crlf and spans else [], self.has_inclusive_ends
        return [
            (start - bisect_left(returns, start), end + shift - bisect_left(returns, end + shift), name)
            for start, end, name in spans
        ]

    def convert_to_file(self, passage: str, spans: Sequence[NamedSpan]) -> list[NamedSpan]:
        feeds = [match.start() for match in BARE_LINE_FEED.finditer(passage)] if self.counts_crlf else []
        return [
            (start + bisect_left(feeds, start), end + bisect_left(feeds, end) - self.has_inclusive_ends, name)
            for start, end, name in spans
        ]


def detect_offset_convention(rows: Sequence[tuple[str, Sequence[NamedSpan]]], are_pairs: bool) -> OffsetConvention:
    """Return the default, unless far fewer spans in `rows` are misaligned under another convention.

    Ends can be inclusive only if `are_pairs` is true, which means that the file lists starts and ends, not indices.
    """
    best, candidates = OffsetConvention(), [(True, False), (False, True), (True, True)]
    for candidate in map(OffsetConvention._make, candidates if are_pairs else candidates[:1]):
        error_count = candidate_error_count = 0
        for passage, spans in rows:
            pairs = zip(
                best.convert_from_file(passage, spans), candidate.convert_from_file(passage, spans), strict=True
            )
            for span, candidate_span in pairs:
                if span != candidate_span:
                    error_count += _is_misaligned(passage, span)
                    candidate_error_count += _is_misaligned(passage, candidate_span)
        if error_count >= MIN_EVIDENCE_COUNT and error_count > 3 * candidate_error_count:
            best = candidate
    return best


def _is_misaligned(passage: str, span: NamedSpan) -> bool:
    """Return whether `span` splits a word or ends after `passage`."""
    return span[1] > len(passage) or any(
        offset and passage[offset - 1 : offset + 1].isalpha() and offset < len(passage) for offset in span[:2]
    )
