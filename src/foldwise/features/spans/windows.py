"""A passage as an encoder's subword tokens, in windows that each repeat the prompt."""

import math
from dataclasses import dataclass

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.base import FeatureSize
from foldwise.features.spans.tokens import build_prompts
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordFeature, tokenize_texts
from foldwise.pretrained.checkpoints import clip_to_context_length
from foldwise.pretrained.tokenization import load_tokenizer
from foldwise.tasks.spans.offsets import find_token_ranges

WINDOW_START = -1  # the passage token id that marks a window's CLS token; prompt subwords have the id 0


@dataclass(frozen=True)
class PassageWindows(SubwordFeature):
    """Returns `Sequences` whose `ids` have two columns: the subword id, and the id of its passage token."""

    fields: Fields
    window: int  # the maximum subword count of a window, including the prompt

    def get_field_names(self) -> tuple[str, ...]:
        return self.fields.names

    def transform(self, state: State, records: Records) -> Sequences:
        passages = records.get_column(str(self.fields.passage)).to_list()
        window = clip_to_context_length(self.encoder, self.window)
        prompts = tokenize_texts(self.encoder, build_prompts(records).to_list()).truncate_rows(window // 3)
        cls_id, sep_id, _ = prompts.table
        encodings = load_tokenizer(self.encoder).encode_batch(passages, add_special_tokens=False)
        rows = []
        for passage, encoding, prompt in zip(
            passages, encodings, np.split(prompts.ids, prompts.offsets[1:-1]), strict=True
        ):
            prefix = [(cls_id, WINDOW_START), *((subword, 0) for subword in prompt), (sep_id, 0)]
            body = np.column_stack([encoding.ids, _map_subwords_to_tokens(passage, encoding.offsets)])
            windows = np.array_split(body, max(1, math.ceil(len(body) / (window - len(prefix)))))
            rows.append(np.vstack([part for chunk in windows for part in (prefix, chunk)]).astype(np.int32))
        return Sequences.from_lengths(np.vstack(rows), np.array([len(row) for row in rows]), prompts.table)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 8e-6


def _map_subwords_to_tokens(passage: str, subword_ranges: list[tuple[int, int]]) -> Array:
    """Return the id, from 1, of the token in which each subword ends.

    The end offset is used because some tokenizers start a subword at the preceding space.
    """
    token_starts = [start for start, _ in find_token_ranges(passage)]
    return np.searchsorted(token_starts, [end for _, end in subword_ranges])
