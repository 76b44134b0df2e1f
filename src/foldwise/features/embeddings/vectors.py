"""Word-vector files: GloVe, fastText, Paragram and word2vec, parsing only the requested words."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.errors import UsageError
from foldwise.core.files import list_archive_paths, open_binary
from foldwise.core.state import is_state_intact, load_state, save_state
from foldwise.features.cache import get_cache_path

TokenFilter = Callable[[bytes], bool]


@dataclass(frozen=True)
class Vectors:
    """Word vectors: `words` maps each word to its row in `matrix`, of shape (word_count, width)."""

    words: dict[str, int]
    matrix: Array

    def __getitem__(self, word: str) -> Array:
        if word not in self.words:
            raise UsageError(f"The word {word!r} has no vector.")
        return np.asarray(self.matrix[self.words[word]])

    def similarity(self, first: str, second: str) -> float:
        """Return the cosine similarity of two words."""
        return float(normalize_vectors(self[first]) @ normalize_vectors(self[second]))

    def nearest(self, word: str, count: int = 10) -> list[tuple[str, float]]:
        """Return the `count` words most similar to `word`, each with its cosine similarity."""
        cosines, words = normalize_vectors(self.matrix) @ normalize_vectors(self[word]), list(self.words)
        closest = np.argsort(-cosines)[: count + 1]
        return [(words[i], float(cosines[i])) for i in closest if words[i] != word][:count]


def list_vector_files(path: Path) -> list[Path]:
    """Return `path` itself or, if it is a zip archive, the vector files in it."""
    files = [f for f in list_archive_paths(path) if not f.name.lower().startswith(("readme", "licen"))]
    if not files:
        raise UsageError(f"{path} contains no word-vector file.")
    return files


def load_vectors(path: str | Path, words: Collection[str] | None = None) -> Vectors:
    """Read a word-vector file, which may be inside a zip archive. If `words` is given, parse only those words."""
    file, *others = list_vector_files(Path(path))
    if others:
        raise UsageError(f"{path} contains several word-vector files. Name one, as in {file}.")
    if words is None:
        return _read_vectors(file, lambda token: True)
    return _read_vectors(file, {word.encode() for word in words}.__contains__)


def load_vectors_ignoring_case(file: Path, words: Iterable[str]) -> Vectors:
    """Load every case variant of `words`, so that cased and lowercased vocabularies share one parse of `file`."""
    casefolded_words = set(map(str.casefold, words))
    cache_path = get_cache_path(file, "\n".join(sorted(casefolded_words)), Vectors)
    if cache_path and is_state_intact(cache_path):
        state = load_state(cache_path, verify=False)
        return Vectors({word: index for index, word in enumerate(state["words"])}, state["matrix"])
    vectors = _read_vectors(file, lambda token: token.decode(errors="replace").casefold() in casefolded_words)
    if cache_path:
        save_state(cache_path, {"words": list(vectors.words), "matrix": vectors.matrix})
    return vectors


def _read_vectors(file: Path, is_requested: TokenFilter) -> Vectors:
    with open_binary(file) as stream:
        first = stream.readline().removeprefix(b"\xef\xbb\xbf")
        fields = first.split()
        has_header = len(fields) == 2 and all(field.isdigit() for field in fields)
        width = int(fields[1]) if has_header else len(fields) - 1
        try:
            if has_header and ".bin" in file.suffixes:
                entries = _read_binary_entries(stream, width, is_requested, int(fields[0]))
            else:
                if not has_header and not np.array(fields[1:], dtype=np.float32).size:
                    raise ValueError("the first line contains no numbers")
                entries = _read_text_entries(stream if has_header else chain([first], stream), width, is_requested)
            indices: dict[str, int] = {}
            values = bytearray()
            for token, vector in entries:
                # Paragram has invalid UTF-8 bytes; escaping those bytes keeps each token distinct.
                if (word := token.decode("utf-8", "backslashreplace")) not in indices:
                    indices[word] = len(indices)
                    values += vector
        except ValueError as error:
            raise UsageError(f"{file} is not a valid word-vector file: {str(error)[:120]}.") from error
    return Vectors(indices, np.frombuffer(values, dtype="<f4").reshape(-1, width))


def _read_text_entries(lines: Iterable[bytes], width: int, is_requested: TokenFilter) -> Iterator[tuple[bytes, bytes]]:
    batch: list[bytes] = []
    for line in lines:
        if is_requested(line[: line.find(b" ")]):
            batch.append(line)
            if len(batch) == 20_000:
                yield from _parse_lines(batch, width)
                batch = []
    yield from _parse_lines(batch, width)


def _parse_lines(lines: list[bytes], width: int) -> Iterator[tuple[bytes, bytes]]:
    import polars as pl

    tokens, numbers = [], []
    for line in filter(None, (line.rstrip() for line in lines)):
        if (extra_space_count := line.count(b" ") - width) < 0:
            raise ValueError(f"the line {line[:30]!r}... has fewer than {width} numbers")
        *token, rest = line.split(b" ", extra_space_count + 1)  # GloVe 840B has tokens such as ". . ."
        tokens.append(b" ".join(token))
        numbers.append(rest)
    if tokens:
        schema = {str(column): pl.Float32 for column in range(width)}
        try:
            table = pl.read_csv(b"\n".join(numbers), has_header=False, separator=" ", schema=schema)
        except pl.exceptions.PolarsError as error:
            raise ValueError(str(error).splitlines()[0]) from error
        yield from zip(tokens, map(np.ndarray.tobytes, table.to_numpy(order="c")), strict=True)


def _read_binary_entries(
    stream: IO[bytes], width: int, is_requested: TokenFilter, count: int
) -> Iterator[tuple[bytes, bytes]]:
    buffer, start, size = b"", 0, 4 * width
    for _ in range(count):
        while (space := buffer.find(b" ", start)) < 0 or space + size >= len(buffer):
            if not (chunk := stream.read(1 << 22)):
                raise ValueError(f"the file is truncated, as its header declares {count} words")
            buffer, start = buffer[start:] + chunk, 0
        token, start = buffer[start:space].lstrip(b"\n"), space + 1 + size
        if is_requested(token):
            yield token, buffer[space + 1 : start]
