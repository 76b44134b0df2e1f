"""A passage as an encoder's subwords in overlapping windows, and the subword that represents each token."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.base import FeatureSize
from foldwise.features.spans.windows import WINDOW_START
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordFeature, tokenize_texts
from foldwise.features.tokens.prompts import find_prompt_numbers, list_shared_prompts, read_prompts
from foldwise.pretrained.checkpoints import clip_to_context_length
from foldwise.pretrained.tokenization import load_tokenizer
from foldwise.tasks.tokens.documents import Document, parse_document

CONTEXT_FRACTION = 0.1  # the fraction of a window, at each end, that is context only and is not scored
SUBWORD, PROMPT_ENTRY = 0, -2


@dataclass(frozen=True)
class OverlappingWindows(SubwordFeature):
    """Returns `Sequences` whose `ids` have two columns. A row has these entries, in order:

    - (prompt number, PROMPT_ENTRY). The number is 0 unless the prompt is shared. Windows omit a shared prompt.
    - For each window, (CLS, WINDOW_START) and then (subword id, SUBWORD) pairs.
    - For each token, (instance id, position from 1 of its first subword among the windows' entries).
    """

    fields: Fields
    window: int  # the maximum subword count of a window, including the prompt

    def get_field_names(self) -> tuple[str, ...]:
        return self.fields.names

    def fit_transform(self, records: Records) -> tuple[State, Sequences]:
        state = {"prompts": list_shared_prompts(records)}
        return state, self.transform(state, records)

    def transform(self, state: State, records: Records) -> Sequences:
        cells, prompts = records.get_column(str(self.fields.passage)).to_list(), read_prompts(records)
        numbers = find_prompt_numbers(prompts, state["prompts"])
        prompt_texts = ["" if number else prompt for prompt, number in zip(prompts, numbers, strict=True)]
        pairs = list(dict.fromkeys(zip(cells, prompt_texts, strict=True)))
        window = clip_to_context_length(self.encoder, self.window)
        prompt_ids = tokenize_texts(self.encoder, [prompt for _, prompt in pairs]).truncate_rows(window // 3)
        cls_id, sep_id, _ = prompt_ids.table
        documents = [parse_document(cell, self.fields.is_pretokenized) for cell, _ in pairs]
        encodings = load_tokenizer(self.encoder).encode_batch([d.text for d in documents], add_special_tokens=False)
        entries = {}
        for index, ids in enumerate(np.split(prompt_ids.ids, prompt_ids.offsets[1:-1])):
            prefix = [cls_id, *ids, sep_id] if len(ids) else [cls_id]
            entries[pairs[index]] = _build_entries(documents[index], encodings[index], prefix, window, sep_id)
        rows = [
            np.vstack([[number, PROMPT_ENTRY], entries[cell, prompt]], dtype=np.int32)
            for cell, prompt, number in zip(cells, prompt_texts, numbers, strict=True)
        ]
        return Sequences.from_lengths(np.vstack(rows), np.array(list(map(len, rows))), prompt_ids.table)

    def estimate_seconds(self, size: FeatureSize) -> float:
        return size.word_count * 5e-6


def _build_entries(document: Document, encoding: Any, prefix: list[int], window: int, filler_id: int) -> Array:
    subwords, capacity = np.array(encoding.ids or [filler_id]), window - len(prefix)
    context = int(CONTEXT_FRACTION * capacity)
    window_count = 1 if len(subwords) <= capacity else math.ceil(len(subwords) / (capacity - 2 * context))
    parts, positions, entry_count = [], np.empty(len(subwords), dtype=np.int64), 0
    for start, stop in pairwise(np.arange(window_count + 1) * len(subwords) // window_count):
        first = max(int(start) - context, 0)
        ids = np.concatenate([prefix, subwords[first : stop + context]])
        parts.append(np.column_stack([ids, np.where(np.arange(len(ids)), SUBWORD, WINDOW_START)]))
        positions[start:stop] = 1 + entry_count + len(prefix) + np.arange(start, stop) - first
        entry_count += len(ids)
    # A token's subword is the first to end after the token starts.
    indices = np.searchsorted([end for _, end in encoding.offsets], document.ranges[:, 0], side="right")
    return np.vstack([*parts, np.column_stack([document.instance_ids, positions[indices.clip(max=len(subwords) - 1)]])])
