"""Text normalization and word tokenization."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.state import State
from foldwise.features.base import TextFeature
from foldwise.features.tokenized.sequences import Sequences

Removable = Literal["html", "urls", "mentions", "emoji", "punctuation", "digits", "stopwords"]
Tokenizer = Literal["regex", "whitespace", "treebank", "tweet"]
Reduction = Literal["none", "stem", "lemma"]

# In scripts without spaces, each character is a token, so that token n-grams can cover multi-character words.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = rf"n't|'(?:s|re|ve|ll|d|m)(?-u:\b)|[\w&&[^{UNSPACED_SCRIPTS}]]+|\S"
REMOVAL_PATTERNS = {
    "html": r"</?[a-zA-Z][^<>]*>|&#?\w+;",
    "urls": r"(?i)https?://\S+|www\.\S+",
    "mentions": r"\B@\w+",
    "emoji": r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}\x{FE0F}\x{200D}]",
    "digits": r"\d+",
}
NEGATIONS = {"no", "not", "nor", "never", "cannot", "nothing", "none"}
BLOCK_BYTE_COUNT = 20_000_000
SAMPLE_TEXT = (
    "She couldn\u2019t say it's the U.S. geese's well-known running 3.5% of $1,000... \"Why_not?!\" :-) <b>Cafés</b> "
    "&amp; @me #tag http://a.b/c a@b.c \U0001f600 \u4f60\u597d \u0414\u0430, we've been flying happily"
)


@dataclass(frozen=True)
class Tokens(TextFeature):
    """Each text as token ids that index a vocabulary built from the same batch of texts."""

    lowercase: bool = True
    remove: tuple[Removable, ...] = ()
    tokenizer: Tokenizer = "regex"
    reduce: Reduction = "none"

    def get_libraries(self) -> tuple[str, ...]:
        libraries = []
        if self.tokenizer in ("treebank", "tweet") or self.reduce != "none":
            libraries.append("nltk")
        if "stopwords" in self.remove:
            libraries.append("scikit-learn")
        return tuple(libraries)

    def compute_signature(self) -> str:
        """Return the tokens of `SAMPLE_TEXT`, so that the signature changes only if tokenization changes."""
        tokens = self.transform({}, pl.Series([SAMPLE_TEXT]))
        return " ".join(tokens.table[token_id] for token_id in tokens.ids)

    def transform(self, state: State, texts: pl.Series) -> Sequences:
        vocabulary: dict[str, int] = {}
        ids, lengths = [], []
        block_row_count = max(1, int(len(texts) * BLOCK_BYTE_COUNT / max(texts.str.len_bytes().sum(), 1)))
        for start in range(0, len(texts), block_row_count):
            word_lists = self._split_words(texts.slice(start, block_row_count))
            words = word_lists.filter(word_lists.list.len() > 0).explode().drop_nulls()
            unique_words = words.unique(maintain_order=True)
            block_ids = np.array(
                [vocabulary.setdefault(word, len(vocabulary)) for word in unique_words], dtype=np.int32
            )
            ids.append(block_ids[words.cast(pl.Enum(unique_words)).to_physical().to_numpy()])
            lengths.append(word_lists.list.len().to_numpy())
        return self._normalize_vocabulary(
            Sequences.from_lengths(np.concatenate(ids), np.concatenate(lengths), list(vocabulary))
        )

    def _split_words(self, texts: pl.Series) -> pl.Series:
        text = pl.first().str.replace_all("\u2019", "'", literal=True)
        for name, pattern in REMOVAL_PATTERNS.items():
            if name in self.remove:
                text = text.str.replace_all(pattern, " ")
        if self.lowercase:
            text = text.str.to_lowercase()
        if self.tokenizer == "regex":
            text = text.str.replace_all("n't", " n't", literal=True).str.extract_all(WORD)
        elif self.tokenizer == "whitespace":
            text = text.str.extract_all(r"\S+")
        else:
            from nltk.tokenize import TreebankWordTokenizer, TweetTokenizer

            tokenize = (TweetTokenizer if self.tokenizer == "tweet" else TreebankWordTokenizer)().tokenize
            text = text.map_elements(tokenize, return_dtype=pl.List(pl.String))
        return texts.to_frame().select(text).to_series()

    def _normalize_vocabulary(self, tokens: Sequences) -> Sequences:
        """Remove stop words and punctuation and stem or lemmatize, once per vocabulary entry."""
        if self.reduce == "none" and not {"stopwords", "punctuation"} & set(self.remove):
            return tokens
        dropped: set[str] = set()
        if "stopwords" in self.remove:
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            dropped |= ENGLISH_STOP_WORDS - NEGATIONS
        if "punctuation" in self.remove:
            dropped |= {word.lower() for word in tokens.table if not re.search(r"\w", word)}
        reduce = build_reducer(self.reduce)
        vocabulary: dict[str, int] = {}
        new_ids = [
            -1 if w.lower() in dropped else vocabulary.setdefault(reduce(w), len(vocabulary)) for w in tokens.table
        ]
        ids = np.array(new_ids, dtype=np.int32)[tokens.ids]
        kept_counts = np.concatenate([[0], np.cumsum(ids >= 0)])
        return Sequences(ids[ids >= 0], kept_counts[tokens.offsets], list(vocabulary))


def build_reducer(kind: Reduction) -> Callable[[str], str]:
    """Return a function that stems a word, lemmatizes it, or returns it unchanged."""
    if kind == "none":
        return str
    from nltk.stem import SnowballStemmer, WordNetLemmatizer

    reduce: Callable[[str], str] = SnowballStemmer("english").stem if kind == "stem" else WordNetLemmatizer().lemmatize
    try:
        reduce("words")
    except LookupError as error:
        raise UsageError("reduce=lemma needs WordNet: run `python -m nltk.downloader wordnet`.") from error
    return reduce


def count_words(tokens: Sequences) -> Array:
    """Return the number of occurrences of each word in `tokens.table`."""
    counts = np.zeros(len(tokens.table), dtype=np.int64)
    for block in tokens.split_into_blocks():
        counts += np.bincount(block.ids, minlength=len(counts))
    return counts


def build_vocabulary(tokens: Sequences, min_count: int, max_words: int | None) -> list[str]:
    """Return at most `max_words` words that occur at least `min_count` times, most frequent first."""
    counts = count_words(tokens)
    return [tokens.table[i] for i in np.argsort(-counts, kind="stable")[:max_words] if counts[i] >= min_count]


def find_word_indices(words: list[str], vocabulary: list[str]) -> Array:
    """Return each word's index in `vocabulary`, or -1 if it is absent."""
    index_by_word = {word: i for i, word in enumerate(vocabulary)}
    return np.array([index_by_word.get(word, -1) for word in words], dtype=np.int32)
