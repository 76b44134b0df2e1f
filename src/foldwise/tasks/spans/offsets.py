"""Locates an answer in its passage, as character offsets and as the tokens that span models score."""

import re
from bisect import bisect_left, bisect_right
from functools import lru_cache

import numpy as np
import polars as pl

from foldwise.core.arrays import Array

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # scripts written without spaces
LETTER = rf"(?:[^\W{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"  # \w does not match combining marks
# A token is a word, one character of an unspaced script, or a run of punctuation.
TOKEN = re.compile(rf"{LETTER}+(?:['`\u2019]{LETTER}+)*|[{UNSPACED}]|[^\w\s]+")
OFFSETS = re.compile(r"\s*[\[(]?\s*(\d+)\s*[\s,;:-]\s*(\d+)\s*[\])]?\s*")
SAMPLE_ROW_COUNT = 1000
CharacterRange = tuple[int, int]  # the start offset, and the exclusive end offset
NO_ANSWER = (0, 0)  # marks a missing answer, both as a `CharacterRange` and as a token span


def find_token_ranges(passage: str) -> list[CharacterRange]:
    return [match.span() for match in TOKEN.finditer(passage)]


def locate_answer(answer: str, passage: str, as_offsets: bool) -> CharacterRange | None:
    """Return the range of `answer` in `passage`, or None. A match on word boundaries precedes one inside a word."""
    answer = answer.strip()
    if not answer:
        return NO_ANSWER
    if as_offsets:
        if not (match := OFFSETS.fullmatch(answer)):
            return None
        start, end = map(int, match.groups())
        return (start, end) if start <= end <= len(passage) else None
    first_start = start = passage.find(answer)
    while start >= 0:
        end = start + len(answer)
        if not (passage[start - 1 : start].isalnum() or passage[end : end + 1].isalnum()):
            return start, end
        start = passage.find(answer, start + 1)
    return (first_start, first_start + len(answer)) if first_start >= 0 else None


def find_token_span(characters: CharacterRange, tokens: list[CharacterRange]) -> tuple[int, int]:
    """Return the first and last token of a character range, counted from 1, or `NO_ANSWER`.

    A token at either end is excluded if less than half of it is in the range.
    """
    start, end = characters
    overlapping = range(bisect_right([token_end for _, token_end in tokens], start), bisect_left(tokens, (end, 0)))
    selected = [index for index in overlapping if _is_mostly_within(tokens[index], characters)] or overlapping
    if not selected or end <= start:
        return NO_ANSWER
    return selected[0] + 1, selected[-1] + 1


def find_character_range(passage: str, first_token: int, last_token: int) -> CharacterRange:
    """The inverse of `find_token_span`."""
    if not first_token:
        return NO_ANSWER
    tokens = _get_cached_token_ranges(passage)[first_token - 1 : last_token]
    return (int(tokens[0, 0]), int(tokens[-1, 1])) if len(tokens) else NO_ANSWER


@lru_cache(maxsize=65_536)
def _get_cached_token_ranges(passage: str) -> Array:
    """Return `find_token_ranges` as a compact array. A run scores each passage once per model and blend method."""
    return np.array(find_token_ranges(passage), dtype=np.int32)


def _is_mostly_within(token: CharacterRange, characters: CharacterRange) -> bool:
    (token_start, token_end), (start, end) = token, characters
    return min(end, token_end) - max(start, token_start) >= (token_end - token_start) / 2


def are_offsets(answers: pl.Series) -> bool:
    """Whether all non-empty cells have the form `12 20` or `[12, 20]`, with more than 10 unique values."""
    cells = [cell for cell in answers.head(SAMPLE_ROW_COUNT) if cell.strip()]
    return len(set(cells)) > 10 and all(map(OFFSETS.fullmatch, cells))


def compute_located_fraction(answers: pl.Series, passages: pl.Series) -> float:
    """Return the fraction of the non-empty `answers` that occur in their `passages`."""
    as_offsets = are_offsets(answers)
    rows = zip(answers.head(SAMPLE_ROW_COUNT), passages.head(SAMPLE_ROW_COUNT), strict=True)
    is_located = [locate_answer(answer, passage, as_offsets) is not None for answer, passage in rows if answer.strip()]
    return sum(is_located) / max(len(is_located), 1)
