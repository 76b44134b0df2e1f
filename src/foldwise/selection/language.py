"""Detects English with a dictionary, since short phrases have no stop words."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import polars as pl

MIN_ENGLISH_LETTER_FRACTION = 0.55  # the minimum fraction of all letters that are in dictionary words
MAX_FOREIGN_LETTER_FRACTION = 0.3  # a row with at most this fraction of letters in dictionary words is foreign
MIN_CLASSIFIED_LETTER_COUNT = 40  # a row with fewer letters never counts as foreign, as it may hold only proper names
MAX_FOREIGN_ROW_FRACTION = 0.2


def is_english(texts: pl.Series) -> bool:
    """Return whether `texts` are mostly English. Letters are counted, as some scripts have no word boundaries."""
    prose = texts.str.to_lowercase().str.replace_all(r"https?://\S+|[@#\\]\w+", " ")
    rows = prose.str.extract_all(r"[\p{L}\p{M}]{3,}").to_list()
    letter_counts = np.array([sum(map(len, words)) for words in rows])
    english_counts = np.array([sum(len(word) for word in words if word in _load_english_words()) for words in rows])
    is_foreign = english_counts <= MAX_FOREIGN_LETTER_FRACTION * letter_counts
    foreign_row_count = (is_foreign & (letter_counts >= MIN_CLASSIFIED_LETTER_COUNT)).sum()
    is_mostly_english = english_counts.sum() >= MIN_ENGLISH_LETTER_FRACTION * letter_counts.sum()
    return bool(is_mostly_english and foreign_row_count <= MAX_FOREIGN_ROW_FRACTION * len(rows))


@cache
def _load_english_words() -> frozenset[str]:
    """Read TextBlob's spelling list directly, as importing TextBlob takes a second."""
    path = Path(str(distribution("textblob").locate_file("textblob/en/en-spelling.txt")))
    return frozenset(line.partition(" ")[0] for line in path.read_text(encoding="utf-8").splitlines())
