import numpy as np
import pytest

from foldwise.blending.gains import compute_relative_mse_gain
from foldwise.tasks.regression import Regression
from foldwise.tasks.target import Target

FIRST, SECOND, NOISE, OTHER = np.random.default_rng(0).normal(size=(4, 20_000, 1))
TARGET = Target.from_values(Regression(("y",)), FIRST + SECOND + NOISE)


@pytest.mark.parametrize(
    ("scores", "others", "gain"),
    [(FIRST, [], 1 / 3), (SECOND, [FIRST], 1 / 2), (2 * FIRST + 5, [FIRST + 1], 0), (OTHER, [FIRST], 0)],
)
def test_gain_equals_relative_error_reduction_of_new_model(scores, others, gain):
    assert compute_relative_mse_gain(scores, others, TARGET) == pytest.approx(gain, abs=0.02)
