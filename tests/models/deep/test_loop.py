from pathlib import Path

import numpy as np
import psutil
import pytest
from fitting import TRAIN_ROWS, build_small_model, build_toy_inputs, fit_and_score

from foldwise import FoldwiseError
from foldwise.models.base import take_rows
from foldwise.models.deep.loop import get_saved_weights

pytestmark = pytest.mark.slow


def test_memory_does_not_grow_over_many_folds():
    inputs, target, metric = build_toy_inputs(build_small_model("rnn"))
    megabytes = []
    for _ in range(8):
        build_small_model("rnn", epochs=1).fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric).predict(
            inputs
        )
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    assert megabytes[-1] - megabytes[3] < 20, megabytes


def test_early_stopping_restores_the_best_epoch():
    inputs, target, metric = build_toy_inputs(build_small_model("cnn_trigram"), shuffled=True)

    def fit_model(epochs):
        model = build_small_model("cnn_trigram", epochs=epochs, patience=2, schedule="constant")
        return model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric)

    stopped = fit_model(epochs=30)
    history = stopped.state["history"]
    best_epoch = int(np.argmin([epoch["val_loss"] for epoch in history])) + 1
    assert len(history) == best_epoch + 2
    assert "val_auc" in history[0]
    np.testing.assert_array_equal(stopped.predict(inputs), fit_model(best_epoch).predict(inputs))


@pytest.fixture(scope="module")
def unaveraged_model():
    return fit_and_score(build_small_model("cnn_trigram"))[0]


@pytest.mark.parametrize("setting", [{"ema": True}, {"average_last": 3}])
def test_weight_averaging_changes_the_weights_and_still_learns(setting, unaveraged_model):
    averaged, score = fit_and_score(build_small_model("cnn_trigram", **setting))
    assert score > 0.9
    assert not np.allclose(unaveraged_model.state["weight_1"], averaged.state["weight_1"])


def test_tensorboard_logs_contain_the_metrics():
    fit_and_score(build_small_model("cnn_trigram", tensorboard="logs", epochs=1))
    assert b"train_auc" in next(Path("logs").rglob("events*")).read_bytes()


def test_non_finite_loss_fails_the_fit():
    with pytest.raises(FoldwiseError, match="the loss became"):
        fit_and_score(build_small_model("cnn_trigram", learning_rate=1e30), "regression")


def test_fused_adam_uses_the_fused_kernel_and_matches_keras(monkeypatch):
    from foldwise.models.deep import traced_network

    tf_ops = pytest.importorskip("tensorflow").raw_ops
    fused_kernel, calls = tf_ops.ResourceApplyAdam, []
    monkeypatch.setattr(tf_ops, "ResourceApplyAdam", lambda **arguments: calls.append(fused_kernel(**arguments)))
    fused, _ = fit_and_score(build_small_model("cnn_trigram", epochs=1, weight_decay=0.1))
    assert calls
    monkeypatch.setattr(traced_network, "FusedAdam", traced_network.keras.optimizers.Adam)
    reference, _ = fit_and_score(build_small_model("cnn_trigram", epochs=1, weight_decay=0.1))
    for weight, expected in zip(get_saved_weights(fused.state), get_saved_weights(reference.state), strict=True):
        np.testing.assert_allclose(weight, expected, atol=1e-4)


def test_reused_encoder_graph_gives_the_weights_of_a_new_one(tiny_encoder, monkeypatch):
    from foldwise.models.deep import traced_network

    inputs, target, metric = build_toy_inputs(build_small_model("encoder", tiny_encoder))
    traced_networks, build_train_step = [], traced_network.build_train_step
    monkeypatch.setattr(traced_network, "_idle_networks", [])
    monkeypatch.setattr(
        traced_network, "build_train_step", lambda network: traced_networks.append(network) or build_train_step(network)
    )

    def fit_model(seed):
        model = build_small_model("encoder", tiny_encoder, epochs=1, seed=seed, ema=True, precision="float16")
        return model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric)

    first, other, repeated = fit_model(1), fit_model(2), fit_model(1)
    assert len(traced_networks) == 1
    np.testing.assert_equal(get_saved_weights(repeated.state), get_saved_weights(first.state))
    assert not np.array_equal(get_saved_weights(other.state)[-2], get_saved_weights(first.state)[-2])

    expected = first.predict(inputs)  # `first` now holds the network, so the next fit must not overwrite it
    fit_model(3)
    np.testing.assert_array_equal(first.predict(inputs), expected)
