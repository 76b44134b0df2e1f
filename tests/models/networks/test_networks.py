import numpy as np
import pytest
from fitting import build_small_model, fit_and_score

from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.networks import network


def test_length_outlier_gets_a_separate_batch():
    lengths = np.array([5] * 3000 + [1500])
    rows, model = (
        Sequences.from_lengths(np.ones(lengths.sum(), np.int32), lengths),
        build_small_model("cnn", batch_size=512),
    )
    for batches in (
        model.split_training_batches(rows, np.random.default_rng(0)),
        model.split_prediction_batches(rows, {"length": None}),
    ):
        assert sorted(np.concatenate(batches)) == list(range(3001))
        assert max(len(batch) * lengths[batch].max() for batch in batches) <= 16_000


@pytest.mark.slow
def test_tuned_embedding_updates_frequent_words_and_keeps_rare_words_distinct(tiny_encoder, monkeypatch):
    monkeypatch.setattr(network, "MAX_TUNED_WORD_COUNT", 5)
    frozen, tuned = (
        fit_and_score(build_small_model("cnn_trigram", table=tiny_encoder, embedding=e)) for e in ("frozen", "tuned")
    )
    assert len(tuned[0].state) == len(frozen[0].state) + 1
    corrections = tuned[0].state["weight_0"]
    assert corrections.shape == (6, 32)
    assert corrections[2:].all()
    assert tuned[1] > 0.9  # the predictive words are not among the five most frequent


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["lstm", "gru", "simple"])
@pytest.mark.parametrize("returns_sequences", [False, True])
def test_cpu_recurrence_matches_the_keras_layer(cell, returns_sequences, monkeypatch):
    from foldwise.models.networks import recurrent

    rng = np.random.default_rng(0)
    x, mask = rng.normal(size=(3, 6, 4)).astype(np.float32), np.arange(6) < np.array([[6], [1], [4]])
    layer = recurrent.Recurrent(cell, 5, returns_sequences, is_bidirectional=True)
    layer(x, mask=mask)
    layer.set_weights([rng.normal(0, 0.5, weight.shape) for weight in layer.weights])
    cpu_output = np.asarray(layer(x, mask=mask))
    monkeypatch.setattr(recurrent, "is_gpu_available", lambda: True)
    unpadded = mask if returns_sequences else slice(None)
    np.testing.assert_allclose(cpu_output[unpadded], np.asarray(layer(x, mask=mask))[unpadded], atol=1e-5)


@pytest.mark.slow
def test_default_dropout_falls_with_row_count():
    model = build_small_model("bigru", dropout=None, width=64)
    rates = []
    for row_count in (100, 10_000, 100_000):
        rows = Sequences(np.ones(row_count, np.int32), np.arange(row_count + 1), np.empty((5, 0)))
        layers = model.build_network(rows, {"length": None}, output_count=2).layers
        rates += [layer.rate for layer in layers if hasattr(layer, "rate")]
    assert rates == pytest.approx([0.4, 0.208, 0.1])


@pytest.mark.slow
def test_cnn_flat_starts_position_invariant_and_restores_states_without_a_scale():
    model = build_small_model("cnn_flat")
    rows = Sequences.from_lengths(np.ones(40, np.int32), np.array([20, 20]), np.empty((5, 0)))
    *_, flatten, dense, _, _ = model.build_network(rows, model.infer_shape(rows), output_count=2).layers
    kernels = dense.get_weights()[0].reshape(10, model.filters[-1], model.dense)
    assert (kernels == kernels[0]).all()
    assert flatten.scale == 0.1
    assert model.build_network(rows, {"length": 20}, output_count=2).layers[-4].scale == 1
