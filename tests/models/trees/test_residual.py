import numpy as np
import pytest

from foldwise.models.trees.residual import fit_corrections, predict_corrections
from foldwise.tasks.activations import Identity


@pytest.mark.parametrize("values", [(2, 6), (0, 1), (1, 2, 3, 4, 5), (-2, -1)])
def test_extra_trees_separate_the_largest_value_of_a_column(values):
    features = np.random.default_rng(0).choice(values, (400, 1)).astype(np.float32)
    y_true = (features == max(values)).astype(np.float32)
    settings = {"extra_trees": True, "learning_rate": 0.5, "num_threads": 1}
    booster = fit_corrections(features, np.zeros_like(y_true), y_true, Identity(), settings, tree_count=40)
    np.testing.assert_allclose(predict_corrections(booster, features), y_true, atol=0.02)
