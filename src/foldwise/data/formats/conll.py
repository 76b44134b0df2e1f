"""CoNLL files: a token per line with its annotations, and a blank line after each sentence."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import polars as pl

from foldwise.core.cells import to_cell

CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio")
SNIFFED_BYTE_COUNT = 1 << 16
MIN_SENTENCE_COUNT = 5
COMMENT = re.compile(r"#\s*(?:(?:sent_)?id\s*[=:]?\s+(?P<id>\S+).*|[\w ]+=.*)")
UNIVERSAL_FIELD_COUNT = 10  # CoNLL-U lines start with the index, the word, the lemma and the part of speech


def is_conll(path: Path, content: bytes) -> bool:
    """Return whether `path` has one of `CONLL_SUFFIXES`, or `content` has the line structure of a CoNLL file."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if suffixes.intersection(CONLL_SUFFIXES) or ".csv" in suffixes:
        return ".csv" not in suffixes
    sentences = [lines for _, lines in _iter_sentences(content[:SNIFFED_BYTE_COUNT].decode(errors="ignore"))]
    lines = [line for sentence in sentences for line in sentence]
    if len(sentences) < 2 or len(lines) < 3 * len(sentences):
        return False
    if Counter(map(len, lines)).most_common(1)[0][1] < 0.95 * len(lines) or any(" " in line[0] for line in lines[:50]):
        return False
    has_bio_tags = any(line[-1].startswith("B-") for line in lines)
    return has_bio_tags or (len(sentences) >= MIN_SENTENCE_COUNT and len(set(map(len, sentences))) > 2)


def read_conll(content: bytes) -> pl.DataFrame:
    """Return a row per sentence, with its `tokens`, its `tags` from the last field, and any id from a comment."""
    sentences = list(_iter_sentences(content.decode()))
    lines = [line for _, sentence in sentences for line in sentence]
    if not lines:
        return pl.DataFrame()
    field_count = Counter(map(len, lines)).most_common(1)[0][0]
    if short := next((line for line in lines if len(line) < min(field_count, 2)), None):
        raise ValueError(f"the line {short[0]!r} has a token and no tag. Add its tag.")
    is_numbered = field_count > 1 and all(sentence[0][0].partition("-")[0] in ("0", "1") for _, sentence in sentences)
    fields = {"tokens": int(is_numbered)} | ({"tags": -1} if field_count > 1 + is_numbered else {})
    if is_numbered and field_count == UNIVERSAL_FIELD_COUNT:  # lines with an index such as `1-2` or `1.1` are not words
        fields["tags"] = 3
        sentences = [(name, [line for line in sentence if line[0].isdecimal()]) for name, sentence in sentences]
    formatters: dict[str, Callable[[list[str]], str]] = {"tokens": to_cell, "tags": " ".join}
    columns = {
        name: [formatters[name]([line[index] for line in sentence]) for _, sentence in sentences]
        for name, index in fields.items()
    }
    ids = [name for name, _ in sentences]
    return pl.DataFrame(({"id": ids} if all(ids) else {}) | columns)


def _iter_sentences(text: str) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield each sentence's id, which may be empty, and the fields of its lines."""
    sentence_id, lines = "", list[list[str]]()
    for line in (*text.split("\n"), ""):
        if not line.strip():
            if lines:
                yield sentence_id, lines
                sentence_id, lines = "", []
        elif not lines and not line.startswith("#\t") and (comment := COMMENT.fullmatch(line.strip())):
            sentence_id = comment["id"] or sentence_id
        elif not line.startswith("-DOCSTART-"):
            lines.append(line.rstrip().split("\t") if "\t" in line else re.split(" +", line.strip(" \r")))
