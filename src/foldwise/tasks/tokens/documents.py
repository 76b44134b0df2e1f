"""Splits a passage into the tokens that models score, independently of any model's tokenizer."""

import re
from typing import NamedTuple

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.cells import to_list
from foldwise.tasks.spans.offsets import LETTER, UNSPACED

# Splits more finely than the tokenizer in `spans.offsets`: `17yo` and `).` are two tokens each.
TOKEN = re.compile(rf"\d+|(?:(?![\d_]){LETTER})+|[{UNSPACED}]|\S")
# Matches `[ 12 ]` and `[ " a " , b ]`. In a list, quotes and commas are adjacent to the items.
BRACKETED_SENTENCE = re.compile(r"""\[ (?!["']\S|.*\S, )(.* )?\]""")
LENGTH_BIT_COUNT = 10
BLANK_TOKEN = "\u00b6"  # replaces a token of whitespace, which subword tokenizers would drop


class Document(NamedTuple):
    text: str
    ranges: Array  # (token_count, 2): each token's character offsets in `text`
    positions: Array  # (token_count, 2): token indices if the passage is pretokenized, and otherwise `ranges`

    @property
    def instance_ids(self) -> Array:
        """Each id encodes a token's start and length in `positions`, so that decoding does not need `text`."""
        starts, ends = self.positions.T
        return np.asarray(starts << LENGTH_BIT_COUNT | np.minimum(ends - starts, (1 << LENGTH_BIT_COUNT) - 1))


def decode_instance_ids(ids: Array) -> tuple[Array, Array]:
    """Return the start and end positions of `Document.instance_ids`."""
    starts, lengths = np.divmod(ids.astype(np.int64), 1 << LENGTH_BIT_COUNT)
    return starts, starts + lengths


def split_items(cell: str) -> list[str]:
    """Return the items of `cell` if `cell` is a list, and otherwise `cell.split()`."""
    stripped = cell.strip()
    is_list = stripped[:1] == "[" and stripped[-1] == "]" and not BRACKETED_SENTENCE.fullmatch(stripped)
    items = to_list(stripped) if is_list else None
    return cell.split() if items is None else items


def parse_document(cell: str, is_pretokenized: bool) -> Document:
    if not is_pretokenized:
        ranges = np.array([match.span() for match in TOKEN.finditer(cell)], dtype=np.int64).reshape(-1, 2)
        return Document(cell, ranges, ranges)
    tokens = [token.strip() or BLANK_TOKEN for token in split_items(cell)]
    lengths = np.array(list(map(len, tokens)), dtype=np.int64)
    ends, indices = np.cumsum(lengths + 1) - 1, np.arange(len(tokens))
    return Document(" ".join(tokens), np.column_stack([ends - lengths, ends]), np.column_stack([indices, indices + 1]))


def find_word_ranges(text: str) -> list[tuple[int, int]]:
    """Return the character offsets of the words of `text.split()`."""
    return [match.span() for match in re.finditer(r"\S+", text)]
