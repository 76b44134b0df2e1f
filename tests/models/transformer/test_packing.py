import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.transformer.packing import choose_window_length, pack_for_pooling, pack_sequences
from foldwise.models.transformer.token_batches import build_backbone_inputs, build_text_batch, build_windows
from foldwise.pretrained.tokenization import NO_TOKEN

CLS, SEP = 1, 2
TEXT_LENGTHS = st.lists(st.integers(1, 90), min_size=1, max_size=12)


def build_texts(lengths, start_id=CLS, end_id=SEP):
    return Sequences.from_lengths(np.arange(sum(lengths)) + 10, np.array(lengths), [start_id, end_id, 1])


@given(TEXT_LENGTHS, st.booleans(), st.booleans())
def test_packing_pools_exactly_each_texts_own_tokens(lengths, add_special_tokens, one_window_per_row):
    texts = build_texts(lengths)
    batch = pack_sequences(texts, 32, add_special_tokens, one_window_per_row)
    for row, weights in enumerate(batch.pooling.reshape(len(texts), -1)):
        pooled_ids, windows = batch.ids.ravel()[weights > 0], batch.windows.ravel()
        assert sorted(pooled_ids[pooled_ids >= 10]) == texts[np.array([row])].ids.tolist()
        assert set(windows[weights > 0]).isdisjoint(windows[weights == 0])
        assert weights.sum() == pytest.approx(1)


@given(TEXT_LENGTHS, st.sampled_from(["mean", "first", "last"]))
def test_flat_and_packed_batches_pool_the_same_tokens(lengths, pooling):
    texts = build_texts(lengths)
    packed, (windows, inputs) = pack_for_pooling(texts, 32, pooling), build_text_batch(texts, 32, pooling)
    weighted_ids = windows.token_ids[inputs["pooled_tokens"]] * inputs["pooling_weights"]
    expected = (packed.pooling * packed.ids).sum(axis=(1, 2))
    np.testing.assert_allclose(np.bincount(inputs["pooled_vectors"], weighted_ids), expected, rtol=1e-5)


@given(TEXT_LENGTHS, st.booleans())
def test_attention_grid_holds_each_window_contiguously_in_one_row(lengths, one_window_per_row):
    windows = build_windows(build_texts(lengths), 32)
    inputs = build_backbone_inputs(windows, 32, one_window_per_row)
    np.testing.assert_array_equal(
        inputs["grid_tokens"].ravel()[inputs["token_cells"]], np.arange(len(windows.token_ids))
    )
    for window_id, length in enumerate(windows.lengths, 1):
        rows, columns = np.nonzero(inputs["grid_windows"] == window_id)
        assert len(set(rows)) == 1
        assert len(columns) == length == np.ptp(columns) + 1


def test_windows_get_only_the_special_tokens_that_the_tokenizer_adds():
    assert build_windows(build_texts([2, 1], end_id=NO_TOKEN), 32).token_ids.tolist() == [CLS, 10, 11, CLS, 12]
    assert build_windows(build_texts([2, 1], NO_TOKEN, NO_TOKEN), 32).token_ids.tolist() == [10, 11, 12]


@pytest.mark.parametrize("add_special_tokens", [False, True])
def test_second_segment_starts_after_the_texts_own_separator(add_special_tokens):
    ids = np.array([10, SEP, 20, 21, 11, 12, 13, SEP, 22, SEP, 23])
    batch = pack_sequences(Sequences.from_lengths(ids, np.array([4, 2, 5]), [CLS, SEP, 1]), 32, add_special_tokens)
    assert sorted(batch.ids[(batch.segments == 1) & (batch.ids >= 10)]) == [20, 21, 22, 23]


def test_window_length_grows_for_long_texts_but_not_for_outliers():
    assert choose_window_length(build_texts([30] * 95 + [500] * 5)) == 128
    assert choose_window_length(build_texts([300] * 50 + [500] * 50)) == 512
