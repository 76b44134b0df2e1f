"""A passage's tokens, with the hashes and attributes that `TokenTrees` reads."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.identity import encode_strings
from foldwise.data.records import Records
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.spans.tokens import SHAPE_PATTERNS, get_token_rows
from foldwise.features.tabular.count_tables import build_count_table, hash_strings, look_up_counts
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokens.prompts import find_prompt_numbers, list_shared_prompts, read_prompts
from foldwise.tasks.tokens.documents import BLANK_TOKEN, TOKEN, parse_document

MIN_COMMON_PASSAGE_COUNT = 4
# The column indices of `ids`. `PROMPT` holds a shared prompt's number from 1, or else the negated prompt hash.
TERM, INSTANCE_ID, PROMPT, IS_IN_PROMPT = range(4)
# The row indices of `table`. A term is a distinct token with its preceding character. `WORD` to `PATTERN` are hashes.
WORD, STEM, PREFIX, SUFFIX, PATTERN, SHAPE, FREQUENCY = range(7)
# Bits of SHAPE, which has one for each of SHAPE_PATTERNS and then two for the preceding character.
IS_CAPITALIZED, ENDS_SENTENCE, STARTS_LINE = 1, 1 << 4, 1 << 7


@dataclass(frozen=True)
class TokenAttributes(Feature):
    """Returns `Sequences` whose `ids` have shape (token_count, 4), and whose `table` has shape (7, term_count).

    The last term has only zeros, and represents the positions outside a passage.
    """

    fields: Fields

    def get_field_names(self) -> tuple[str, ...]:
        return self.fields.names

    def compute_signature(self) -> str:
        return TOKEN.pattern

    def fit_transform(self, records: Records) -> tuple[State, Sequences]:
        """Count the passages in which each word occurs uncapitalized. A low count indicates a proper name."""
        passages, passage_indices = self._tokenize_passages(records)
        words, shapes = passages.table[[WORD, SHAPE]][:, passages.ids[:, TERM]]
        pairs = np.unique((get_token_rows(passages) << 32 | words)[shapes & IS_CAPITALIZED == 0])
        counts = build_count_table((pairs % (1 << 32)).astype(np.uint64), min_count=MIN_COMMON_PASSAGE_COUNT)
        state = {"prompts": list_shared_prompts(records), "counts": counts}
        return state, _expand_to_rows(state, passages, passage_indices, read_prompts(records))

    def transform(self, state: State, records: Records) -> Sequences:
        return _expand_to_rows(state, *self._tokenize_passages(records), read_prompts(records))

    def _tokenize_passages(self, records: Records) -> tuple[Sequences, Array]:
        """Return the tokens of the distinct passages, and each row's passage index."""
        cells = records.get_column(str(self.fields.passage))
        documents = [parse_document(cell, self.fields.is_pretokenized) for cell in cells.unique().sort()]
        # Each string in `spaced` is a token prefixed with its preceding character.
        spaced = pl.Series(
            [
                text[start - 1 : end] if start else f"\n{text[:end]}"
                for text, ranges, _ in documents
                for start, end in ranges.tolist()
            ],
            dtype=pl.String,
        )
        terms, ids = spaced.unique().sort(), np.zeros((len(spaced), IS_IN_PROMPT + 1), dtype=np.int32)
        ids[:, TERM] = spaced.cast(pl.Enum(terms)).to_physical().to_numpy()
        ids[:, INSTANCE_ID] = np.concatenate([document.instance_ids for document in documents])
        lengths = np.array([len(document.ranges) for document in documents])
        return Sequences.from_lengths(ids, lengths, _build_term_attributes(terms)), encode_strings(cells)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 1e-6


def _hash_to_int32(strings: pl.Series) -> Array:
    return (hash_strings(strings) >> np.uint64(33)).astype(np.int32)


def _build_term_attributes(spaced: pl.Series) -> Array:
    tokens = spaced.str.slice(1)
    words, pattern = tokens.str.to_lowercase(), tokens
    for characters, symbol in ((r"\p{Lu}{2,}", "AA"), (r"\p{Lu}", "A"), (r"[\p{Ll}\p{Lo}]+", "a"), (r"\d", "0")):
        pattern = pattern.str.replace_all(characters, symbol)
    table = np.zeros((FREQUENCY + 1, len(tokens) + 1), dtype=np.int32)
    parts = (words, words.str.head(5), words.str.head(3), words.str.tail(3), pattern.str.head(8))
    table[:SHAPE, :-1] = list(map(_hash_to_int32, parts))
    flags = [tokens.str.contains(regex) for regex in SHAPE_PATTERNS]
    flags += [spaced.str.contains(r"^\S"), spaced.str.contains(rf"^[\r\n]|{BLANK_TOKEN}")]
    table[SHAPE, :-1] = sum(flag.to_numpy().astype(np.int32) << bit for bit, flag in enumerate(flags))
    return table


def _expand_to_rows(state: State, passages: Sequences, passage_indices: Array, prompts: pl.Series) -> Sequences:
    table = passages.table
    table[FREQUENCY] = np.log2(look_up_counts(state["counts"], table[WORD].astype(np.uint64))) // 2
    tokens, numbers = passages[passage_indices], find_prompt_numbers(prompts, state["prompts"])
    tokens.ids[:, PROMPT] = np.repeat(np.where(numbers, numbers, -_hash_to_int32(prompts)), tokens.lengths)
    stems = pl.DataFrame({"stem": prompts.str.to_lowercase().str.extract_all(r"\w+")}).with_row_index()
    stems = stems.filter(pl.col("stem").list.len() > 0).explode("stem")
    keys = stems["index"].to_numpy().astype(np.int64) << 32 | _hash_to_int32(stems["stem"].str.head(5))
    token_keys = get_token_rows(tokens) << 32 | table[STEM][tokens.ids[:, TERM]]
    tokens.ids[:, IS_IN_PROMPT] = pl.Series(token_keys).is_in(pl.Series(keys).implode()).to_numpy()
    return tokens
