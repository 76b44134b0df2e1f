from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import foldwise
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.workflows.steps import predictor


@pytest.mark.slow
def test_block_size_does_not_affect_predictions_and_models_are_cached(toy, monkeypatch):
    foldwise.cv("toy", models="logreg,nb", folds=2)
    expected = foldwise.predict("toy", Path("files/test.csv"), probabilities=True)
    monkeypatch.setattr(predictor, "BLOCK_BYTES", 300)
    monkeypatch.delattr(predictor, "load_state")
    pd.testing.assert_frame_equal(foldwise.predict("toy", Path("files/test.csv"), probabilities=True), expected)


def test_only_oversized_groups_are_split_across_blocks(monkeypatch):
    monkeypatch.setattr(predictor, "BLOCK_BYTES", 1000)
    groups = np.concatenate([np.tile(np.arange(20), 3), np.full(100, 20)])
    records = Records(Fields(texts=("text",)), pl.DataFrame({"text": ["ten bytes." * 10] * len(groups)}))
    blocks = list(predictor._iter_blocks(records, groups))
    assert sorted(np.concatenate(blocks)) == list(range(len(groups)))
    assert max(map(len, blocks)) <= 20
    assert all(sum(group in groups[rows] for rows in blocks) == 1 for group in range(20))
