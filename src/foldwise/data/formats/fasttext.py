"""fastText's supervised format: `__label__billing my invoice is wrong`."""

import re

import polars as pl

from foldwise.core.cells import to_cell
from foldwise.data.formats.text import split_lines

LABEL = re.compile(r"(?<!\S)__label__(\S+)")


def is_fasttext(content: bytes) -> bool:
    return re.match(rb"\s*__label__[^\s,]+[ \t]", content) is not None


def read_fasttext(content: bytes) -> pl.DataFrame:
    """Return the columns `label` and `text`. If any line has several labels, every label cell is a list."""
    lines = [line for line in split_lines(content) if line.strip()]
    label_lists = [LABEL.findall(line) for line in lines]
    if any(len(labels) > 1 for labels in label_lists):
        cells = [to_cell(labels) if labels else "" for labels in label_lists]
    else:
        cells = ["".join(labels) for labels in label_lists]
    texts = [LABEL.sub("", line).strip() for line in lines]
    return pl.DataFrame({"label": cells, "text": texts}, schema={"label": pl.String, "text": pl.String})
