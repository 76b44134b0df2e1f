"""Text embeddings from a static token embedding table, such as model2vec's."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, combinations
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.core.arrays import Array, normalize_vectors
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import Feature, FeatureSize, TextFeature
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens
from foldwise.pretrained.checkpoints import compute_checkpoint_checksum, list_checkpoint_files, read_weights
from foldwise.pretrained.tokenization import load_tokenizer

WORDS = Tokens(lowercase=False, tokenizer="whitespace")
BLOCK_ROW_COUNT = 50_000


def embed_texts(name: str, texts: pl.Series) -> Array:
    """Return the mean token embedding of each text, scaled to unit norm, as float32 of shape (len(texts), width).

    The dot product of two rows is thus their cosine similarity. A text without a known token gets zeros.

    Args:
        name: a model2vec checkpoint, or an encoder whose input embeddings are used.
        texts: a non-empty series of strings.
    """
    words, word_tokens = _tokenize_words(name, texts)
    return normalize_vectors((words.to_count_matrix() @ word_tokens.to_count_matrix()) @ word_tokens.table)


def tokenize_texts(name: str, texts: pl.Series) -> Sequences:
    """Return each text's token ids, with the embedding matrix of the checkpoint `name` as their `table`."""
    words, word_tokens = _tokenize_words(name, texts)
    tokens = word_tokens[words.ids]
    return replace(tokens, offsets=tokens.offsets[words.offsets])


def _tokenize_words(name: str, texts: pl.Series) -> tuple[Sequences, Sequences]:
    """Return each text's words and each unique word's tokens, which is several times faster than tokenizing texts."""
    table = _load_embedding_table(name, compute_checkpoint_checksum(name))
    words = WORDS.transform({}, texts)
    encodings = load_tokenizer(name).encode_batch(words.table or [""], add_special_tokens=False)
    token_ids = [encoding.ids for encoding in encodings]
    lengths = np.array(list(map(len, token_ids)))
    return words, Sequences.from_lengths(np.fromiter(chain.from_iterable(token_ids), np.int32), lengths, table)


@lru_cache(maxsize=1)
def _load_embedding_table(name: str, checksum: str) -> Array:
    """Return an array of shape (vocabulary_size, width). `checksum` only invalidates the cache."""
    if encoder_tables := list(read_weights(name, "word_embeddings.weight").values()):
        table = encoder_tables[0] - encoder_tables[0].mean(axis=0)
    elif "embeddings" in (weights := read_weights(name)):
        # In a quantized vocabulary, "mapping" gives each token's shared vector and "weights" gives its scale.
        table = weights["embeddings"][weights["mapping"].astype(int) if "mapping" in weights else slice(None)]
        table = table * weights.get("weights", np.ones(1, dtype=np.float32))[:, None]
    else:
        raise UsageError(f"name={name} has no tensor called `embeddings` or `word_embeddings` in its safetensors.")
    tokenizer = load_tokenizer(name)
    if unknown_token := getattr(tokenizer.model, "unk_token", None):
        table[tokenizer.token_to_id(unknown_token)] = 0
    return table


@dataclass(frozen=True)
class StaticEmbeddings(TextFeature):
    """The result of `embed_texts`, stored as float16."""

    name: str

    def get_libraries(self) -> tuple[str, ...]:
        return ("tokenizers",)

    def get_external_files(self) -> list[Path]:
        return list_checkpoint_files(self.name)

    def compute_signature(self) -> str:
        return compute_checkpoint_checksum(self.name)

    def transform(self, state: State, texts: pl.Series) -> Array:
        blocks = (texts.slice(start, BLOCK_ROW_COUNT) for start in range(0, len(texts), BLOCK_ROW_COUNT))
        return np.concatenate([embed_texts(self.name, block).astype(np.float16) for block in blocks])

    def estimate_seconds(self, size: FeatureSize) -> float:
        return 2 + size.word_count * 6e-7  # loading the libraries and the checkpoint dominates


@dataclass(frozen=True)
class StaticSimilarities(Feature):
    """The cosine similarity of each pair of `embeddings`, of shape (row_count, pair_count)."""

    embeddings: tuple[StaticEmbeddings, ...]

    def get_sources(self) -> tuple[Feature, ...]:
        return self.embeddings

    def transform(self, state: State, *embeddings: Array) -> Array:
        cosines = [np.einsum("ij,ij->i", *pair, dtype=np.float32) for pair in combinations(embeddings, 2)]
        return np.column_stack(cosines)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.unique_row_count * 1e-6
