import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foldwise.core.ragged import Instances, Ragged, average_rows, average_scores, concatenate_rows, scatter_rows
from foldwise.core.state import load_state, save_state

ROW = st.dictionaries(st.integers(0, 9), st.integers(1, 9).map(float), max_size=5)
ROWS = st.lists(ROW, min_size=1, max_size=6)


def to_ragged(rows):
    """Each row maps instance ids to one score."""
    instances = Instances.from_lengths([len(row) for row in rows], np.array([key for row in rows for key in row]))
    return Ragged(np.array([score for row in rows for score in row.values()]).reshape(-1, 1), instances)


def to_dicts(scores):
    rows = [scores[index : index + 1] for index in range(len(scores))]
    return [dict(zip(row.instances.ids.tolist(), row.values[:, 0].tolist(), strict=True)) for row in rows]


@given(ROWS, st.data())
def test_indexing_and_concatenation_keep_whole_rows(rows, data):
    indices = data.draw(st.lists(st.integers(0, len(rows) - 1), max_size=8))
    selected = to_ragged(rows)[np.array(indices, dtype=int)]
    assert to_dicts(concatenate_rows([selected, to_ragged(rows)])) == [rows[index] for index in indices] + rows


@given(st.lists(st.tuples(ROW, ROW), min_size=1, max_size=6))
def test_average_matches_instances_by_id_and_counts_absent_ones_as_zero(pairs):
    expected = [{key: (one.get(key, 0) + other.get(key, 0)) / 2 for key in one | other} for one, other in pairs]
    assert to_dicts(average_scores([to_ragged(rows) for rows in zip(*pairs, strict=True)])) == expected


@given(ROWS)
def test_top_k_is_sorted_within_each_row_and_padded(rows):
    scores = to_ragged(rows)
    best = scores.instances.select_top_k(scores.values[:, 0], 3)
    assert np.append(scores.values, 0)[best].tolist() == [[*sorted(row.values())[::-1], 0, 0, 0][:3] for row in rows]


def test_average_rows_weights_each_group():
    scores = to_ragged([{0: 1.0}, {5: 1.0}, {0: 1.0, 2: 1.0}])
    assert to_dicts(average_rows(scores, np.array([0, 1, 0]), np.array([3.0, 1, 1]))) == [{0: 1, 2: 0.25}, {5: 1}]


def test_padded_layout_has_one_block_per_output():
    scores = Ragged(np.array([[1.0, 2], [3, 4], [5, 6]]), Instances.from_lengths([2, 1]))
    assert scores.to_padded(3).tolist() == [[1, 3, 0, 2, 4, 0], [5, 0, 0, 6, 0, 0]]
    restored = Ragged.from_padded(scores.to_padded(3), 2)
    assert restored.instances.equals(scores.instances)
    assert restored.values.tolist() == scores.values.tolist()


def test_scattered_rows_round_trip_through_saved_state(tmp_path):
    save_state(tmp_path / "state", {"scores": scatter_rows(to_ragged([{7: 1.0}, {2: 3.0}]), np.array([0, 2]), 4)})
    assert to_dicts(load_state(tmp_path / "state")["scores"]) == [{7: 1}, {}, {2: 3}, {}]
