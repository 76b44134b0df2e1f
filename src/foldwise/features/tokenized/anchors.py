"""Rows that share an anchor, such as a query, encoded as that anchor followed by several of its targets."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.state import State
from foldwise.data.records import Records
from foldwise.features.tokenized.phrases import SharedPassages
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import tokenize_texts
from foldwise.pretrained.checkpoints import clip_to_context_length


@dataclass(frozen=True)
class TargetsWithAnchor(SharedPassages):
    """The last of `texts` is the target, and the others form the anchor. A row stores its target's ids as `~id`."""

    texts: tuple[str, ...]
    categories: tuple[str, ...]  # only rows with equal categories share a passage
    max_tokens: int

    def get_field_names(self) -> tuple[str, ...]:
        return (*self.texts, *self.categories)

    def get_row_order(self, records: Records) -> Array:
        return records.get_column(self.texts[0]).arg_sort().to_numpy()

    def estimate_tokens_per_row(self, words_per_row: float) -> float:
        return 1 + super().estimate_tokens_per_row(words_per_row) / 2

    def transform(self, state: State, records: Records) -> Sequences:
        max_length = clip_to_context_length(self.encoder, self.max_tokens)
        anchors = tokenize_texts(self.encoder, records.join_texts(self.texts[:-1]).to_list())
        anchors = anchors.truncate_rows(max_length // 3)
        targets = tokenize_texts(self.encoder, records.get_column(self.texts[-1]).to_list())
        separator = targets.table[1]
        targets = targets.fill_empty_rows(separator).truncate_rows(max_length // 2)
        target_lengths = targets.lengths + 1  # with the separator
        anchor_ids, target_ids = (np.split(rows.ids, rows.offsets[1:-1]) for rows in (anchors, targets))

        passages: dict[int, Array] = {}
        for anchor_rows in self._group_rows_by_anchor(records):
            anchor = anchor_ids[anchor_rows[0]]
            for rows in _split_by_capacity(anchor_rows, target_lengths[anchor_rows], max_length - len(anchor)):
                passage = np.concatenate([anchor, *(ids for row in rows for ids in ([separator], target_ids[row]))])
                for row, end in zip(rows, len(anchor) + np.cumsum(target_lengths[rows]), strict=True):
                    passages[row] = passage.astype(np.int32)
                    passages[row][end - len(target_ids[row]) : end] = ~target_ids[row]
        ordered = [passages[row] for row in range(len(records))]
        return Sequences.from_lengths(np.concatenate(ordered), np.array(list(map(len, ordered))), targets.table)

    def _group_rows_by_anchor(self, records: Records) -> Iterator[list[int]]:
        """Yield each anchor's row indices, sorted by target hash because the file order can leak the labels."""
        targets, groups = records.get_column(self.texts[-1]).to_list(), defaultdict(list)
        for row, key in enumerate(records.select((*self.texts[:-1], *self.categories)).frame.iter_rows()):
            groups[key].append(row)
        return (sorted(rows, key=lambda row: zlib.crc32(targets[row].encode())) for rows in groups.values())


def _split_by_capacity(rows: list[int], lengths: Array, max_length: int) -> Iterator[list[int]]:
    """Yield consecutive chunks of `rows` whose `lengths` sum to at most `max_length`."""
    chunk: list[int] = []
    chunk_length = 0
    for row, length in zip(rows, lengths, strict=True):
        if chunk and chunk_length + length > max_length:
            yield chunk
            chunk, chunk_length = [], 0
        chunk.append(row)
        chunk_length += length
    yield chunk
