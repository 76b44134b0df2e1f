import numpy as np
import pytest
from scipy.special import log_softmax
from torch_helpers import compute_torch_losses

from foldwise.core.torch_process import call_in_torch_process
from foldwise.models.deep.learner import Labels, Loss, restore_row_order
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.activations import BlockSoftmax, Identity, Sigmoid, Softmax

RNG = np.random.default_rng(0)
LOGITS = (30 * RNG.normal(size=(6, 4))).astype(np.float32)
LABELS = Labels(RNG.dirichlet([1, 1], (6, 2)).reshape(6, 4).astype(np.float32), np.array([3, 1, 2]), np.ones(3))
EXPECTED_LOSSES = {
    activation.loss_name: activation.compute_loss(LOGITS, LABELS.y_true).sum(axis=1)
    for activation in (Identity(), Sigmoid(), Softmax(), BlockSoftmax((2, 2)))
}
ROW_LOG_PROBABILITIES = np.vstack([log_softmax(row, axis=0) for row in np.split(LOGITS, [3, 4])])
EXPECTED_LOSSES["instance_cross_entropy"] = -(LABELS.y_true * ROW_LOG_PROBABILITIES).sum(axis=1)
# Keras averages over the outputs or blocks, and does not halve the squared error.
KERAS_SCALES = {"squared_error": 1 / 2, "cross_entropy": 1, "block_cross_entropy": 1 / 2}


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED_LOSSES)
def test_keras_loss_matches_numpy(name):
    from foldwise.models.deep.keras_losses import build_keras_loss, encode_labels

    losses = build_keras_loss(Loss(name, (slice(0, 2), slice(2, 4))))(encode_labels(LABELS), LOGITS)
    np.testing.assert_allclose(losses, EXPECTED_LOSSES[name] * KERAS_SCALES.get(name, 1 / 4), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(not has_transformers(), reason="needs the transformers extra")
@pytest.mark.parametrize("name", EXPECTED_LOSSES)
def test_torch_loss_matches_numpy(name):
    losses = call_in_torch_process(compute_torch_losses, Loss(name, (slice(0, 2), slice(2, 4))), LOGITS, LABELS)
    np.testing.assert_allclose(losses, EXPECTED_LOSSES[name], rtol=1e-4, atol=1e-5)


def test_batches_of_ragged_rows_are_restored_to_row_order():
    batches = [np.array([2]), np.array([1, 0])]
    restored = restore_row_order([LABELS[batch].y_true for batch in batches], batches, LABELS.instance_counts)
    np.testing.assert_array_equal(restored, LABELS.y_true)
