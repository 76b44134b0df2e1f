from collections import Counter

import numpy as np
import pytest

from foldwise.core.key_index import KeyIndex, sum_by_key


@pytest.mark.parametrize("key_count", [0, 1, 5000])
def test_key_index_matches_a_dict(key_count):
    queries = np.append(np.uint64(0), np.random.default_rng(0).integers(2**64, size=8000, dtype=np.uint64))
    index_by_key = {key: index for index, key in enumerate(queries[:key_count].tolist())}
    expected = [index_by_key.get(key, -1) for key in queries.tolist()]
    assert KeyIndex(queries[:key_count]).find_indices(queries).tolist() == expected


@pytest.mark.parametrize("key_count", [0, 100])
def test_sum_by_key_matches_a_counter(key_count):
    keys = np.random.default_rng(0).integers(20, size=key_count, dtype=np.uint64)
    unique_keys, totals = sum_by_key(keys, np.full(key_count, 2))
    assert list(zip(unique_keys, totals, strict=True)) == sorted(Counter([*keys, *keys]).items())
