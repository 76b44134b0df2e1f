"""Texts as word ids, with the embedding matrix that initializes a network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.files import find_outer_file
from foldwise.core.state import State
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.embeddings.vectors import list_vector_files, load_vectors_ignoring_case
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import compute_word_vectors
from foldwise.features.tokenized.words import Tokens, build_reducer, build_vocabulary, count_words, find_word_indices
from foldwise.pretrained.checkpoints import list_checkpoint_files

Missing = Literal["zeros", "unk", "random"]
Combine = Literal["auto", "mean", "join"]
UNKNOWN_ID, FIRST_WORD_ID = 1, 2  # 0 is padding
UNKNOWN_TOKENS = ("unk", "<unk>", "UNK", "[UNK]")


@dataclass(frozen=True)
class WordIds(Feature):
    """Returns `Sequences` whose `table` is an embedding matrix of shape (vocabulary_size, width).

    Without pretrained vectors the width is 0, and the matrix only gives the vocabulary size.
    """

    tokens: Tokens
    min_count: int
    max_words: int | None
    max_length: int
    vectors: tuple[str, ...] = ()
    table: str | None = None
    combine: Combine = "auto"
    missing: Missing = "zeros"
    sentiment: bool = False

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.tokens,)

    def get_libraries(self) -> tuple[str, ...]:
        is_used_by_library = {"nltk": self.vectors, "tokenizers": self.table, "textblob": self.sentiment}
        return tuple(name for name, is_used in is_used_by_library.items() if is_used)

    def get_external_files(self) -> list[Path]:
        return [*map(Path, self.vectors), *(list_checkpoint_files(self.table) if self.table else [])]

    def estimate_seconds(self, size: FeatureSize) -> float:
        byte_count = sum(find_outer_file(Path(file)).stat().st_size for file in self.vectors)
        return 1 + size.word_count * 4e-7 + byte_count * 8e-9

    def fit_transform(self, tokens: Sequences) -> tuple[State, Sequences]:
        words = build_vocabulary(tokens, self.min_count, self.max_words)
        word_counts = count_words(tokens)[find_word_indices(words, tokens.table)]
        tables, coverage = [], []
        files = [file for path in self.vectors for file in list_vector_files(Path(path))]
        chains = build_lookup_chains(words) if files else []
        for file in files:
            table, is_found = self._look_up_vectors(file, chains)
            tables.append(table)
            coverage.append(
                {
                    "file": file.name,
                    "words": float(is_found.mean()),
                    "uses": float(word_counts[is_found].sum() / word_counts.sum()),
                    "missing": [[words[i], int(word_counts[i])] for i in np.flatnonzero(~is_found)[:30]],
                }
            )
        tables = self._combine_tables(tables)
        if self.table:
            # Rescale to GloVe's standard deviation of 0.4, about ten times that of an encoder's embeddings.
            table = compute_word_vectors(self.table, ["", "", *words])
            table[:FIRST_WORD_ID] = 0
            tables.append(table * (0.4 / max(float(table.std()), 1e-6)))
        if self.sentiment and tables:
            tables.append(compute_sentiment_columns(["", "", *words]))
        # Most case variants of a word share one vector, so extra columns encode the case.
        if not self.tokens.lowercase and tables:
            tables.append(compute_case_columns(["", "", *words]))
        table = np.hstack([np.empty((len(words) + FIRST_WORD_ID, 0)), *tables], dtype=np.float32)
        state = {"words": words, "table": table, "coverage": coverage}
        return state, self.transform(state, tokens)

    def transform(self, state: State, tokens: Sequences) -> Sequences:
        word_ids = find_word_indices(tokens.table, state["words"]) + FIRST_WORD_ID
        rows = replace(tokens, ids=word_ids[tokens.ids], table=state["table"])
        return rows.truncate_rows(self.max_length).fill_empty_rows(UNKNOWN_ID)

    def _look_up_vectors(self, file: Path, chains: list[tuple[str, ...]]) -> tuple[Array, Array]:
        vectors = load_vectors_ignoring_case(file, {w for chain in chains for w in chain}.union(UNKNOWN_TOKENS))
        chains = [(), (), *chains]  # empty chains for the padding id and `UNKNOWN_ID`
        rows = np.array([next((vectors.words[w] for w in chain if w in vectors.words), -1) for chain in chains])
        is_missing = rows < 0
        if is_missing.all():
            raise UsageError(f"{file} has no vector for any word in the data. Is it for another language?")
        table = vectors.matrix[rows]
        if self.missing == "random":
            shape = (int(is_missing.sum()), table.shape[1])
            table[is_missing] = np.random.default_rng(0).normal(vectors.matrix.mean(), vectors.matrix.std(), shape)
        elif self.missing == "unk":
            token = next((token for token in UNKNOWN_TOKENS if token in vectors.words), None)
            if token is None:
                raise UsageError(f"{file} has no `unk` vector. Set missing=zeros or missing=random.")
            table[is_missing] = vectors[token]
        else:
            table[is_missing] = 0
        table[0] = 0
        return table, ~is_missing[FIRST_WORD_ID:]

    def _combine_tables(self, tables: list[Array]) -> list[Array]:
        widths = {table.shape[1] for table in tables}
        if self.combine == "mean" and len(widths) > 1:
            raise UsageError(f"Vectors of widths {sorted(widths)} cannot be averaged. Set combine=join.")
        return tables if self.combine == "join" or len(widths) != 1 else [np.mean(tables, axis=0)]


def build_lookup_chains(words: list[str]) -> list[tuple[str, ...]]:
    """Return the variants to look up for each word, in order: its case variants, its singular and its stem."""
    stem = build_reducer("stem")
    return [(w, w.lower(), w.capitalize(), w.upper(), w.lower().removesuffix("s"), stem(w)) for w in words]


def compute_case_columns(words: list[str]) -> Array:
    """Return flags of shape (word_count, 2): whether each word is capitalized, and whether it is upper case."""
    is_upper = np.array([len(word) > 1 and word.isupper() for word in words])
    return np.column_stack([np.array([word[:1].isupper() for word in words]) & ~is_upper, is_upper]).astype(np.float32)


def compute_sentiment_columns(words: list[str]) -> Array:
    """Return TextBlob's polarity and subjectivity of each word, of shape (word_count, 2)."""
    from textblob.en import sentiment

    scores = [sentiment[w][None][:2] if w in sentiment else (0, 0) for w in map(str.lower, words)]
    return np.array(scores, dtype=np.float32)
