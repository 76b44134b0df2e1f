import numpy as np

from foldwise.features.spans.windows import WINDOW_START
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.spans.batches import build_keras_inputs, build_span_batch, count_span_instances

CLS, SEP, PROMPT = 2, 3, 9
WINDOW_PREFIX = [(CLS, WINDOW_START), (PROMPT, 0), (SEP, 0)]
PASSAGES = [
    [*WINDOW_PREFIX, (11, 1), (12, 1), *WINDOW_PREFIX, (21, 2), (22, 2), (23, 2)],
    WINDOW_PREFIX,
    [*WINDOW_PREFIX, (31, 2)],  # its first token has no subword
]
ROWS = Sequences.from_lengths(np.vstack(PASSAGES), np.array(list(map(len, PASSAGES))), np.array([CLS, SEP, 1]))
EXPECTED_BOUNDARY_IDS = [[CLS, CLS], [11, 12], [21, 23], [CLS, CLS], [CLS, CLS], [-1, -1], [31, 31]]


def test_instance_count_is_token_count_plus_no_answer():
    assert count_span_instances(ROWS).tolist() == [3, 1, 3]


def test_keras_inputs_locate_each_tokens_first_and_last_subword():
    ids, *_, rows, columns = build_keras_inputs(ROWS, width=16)
    assert np.where(rows < 0, -1, ids[rows, columns]).tolist() == EXPECTED_BOUNDARY_IDS


def test_flat_batch_locates_each_tokens_first_and_last_subword():
    windows, inputs = build_span_batch(ROWS)
    subwords = inputs["boundary_subwords"]
    assert np.where(subwords < 0, -1, windows.token_ids[subwords]).tolist() == EXPECTED_BOUNDARY_IDS
    assert windows.token_ids[:6].tolist() == [CLS, PROMPT, SEP, 11, 12, SEP]
