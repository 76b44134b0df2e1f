"""Looks up and counts 64-bit keys with NumPy alone, since importing pandas would slow a short run by 10%."""

import numpy as np

from foldwise.core.arrays import Array

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
MIN_SLOTS_PER_KEY = 4


def sum_by_key(keys: Array, counts: Array) -> tuple[Array, Array]:
    """Return the distinct `keys` in ascending order, and the sum of `counts` for each."""
    order = np.argsort(keys, kind="stable")  # a stable sort merges the sorted runs of `keys` in linear time
    keys = keys[order]
    starts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    return keys[starts], np.add.reduceat(counts[order], starts)


class KeyIndex:
    """A hash table from keys to indices: open addressing with linear probing, vectorized over the keys."""

    def __init__(self, keys: Array) -> None:
        """`keys` are distinct uint64 values."""
        self.keys = np.append(keys, np.uint64(0))  # an empty slot holds the index -1, which selects this padding entry
        self.bit_count = (MIN_SLOTS_PER_KEY * len(self.keys)).bit_length()
        self.slots = np.full(1 << self.bit_count, -1, dtype=np.int32)
        # The last assignment to a slot takes effect, so earlier keys, which are often more frequent, need fewer probes.
        indices, slots = np.arange(len(keys), dtype=np.int32)[::-1], self._hash_keys(keys)[::-1]
        while len(indices):
            is_empty = self.slots[slots] < 0
            self.slots[slots[is_empty]] = indices[is_empty]
            collided = np.flatnonzero(self.slots[slots] != indices)
            indices, slots = indices[collided], (slots[collided] + 1) % len(self.slots)

    def find_indices(self, keys: Array) -> Array:
        """Return the index of each of `keys`, or -1 if it is absent."""
        return self._probe_slots(keys, self._hash_keys(keys))

    def _hash_keys(self, keys: Array) -> Array:
        mixed = keys * HASH_MULTIPLIER
        mixed >>= np.uint64(64 - self.bit_count)
        return mixed.view(np.int64)

    def _probe_slots(self, keys: Array, slots: Array) -> Array:
        indices = self.slots.take(slots)
        collided = np.flatnonzero((self.keys.take(indices) != keys) & (indices >= 0))
        if len(collided):
            indices[collided] = self._probe_slots(keys[collided], (slots[collided] + 1) % len(self.slots))
        return indices
