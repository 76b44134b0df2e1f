"""PyTorch is never imported here, because it must not share a process with TensorFlow."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import toys
from encoding import build_records, compute_feature
from fitting import TRAIN_ROWS, VALIDATION_ROWS, build_small_model, build_toy_inputs, fit_and_score
from reference_states import COLUMN_COUNT, PAIR, compute_mean_states, load_reference_states
from tiny_encoders import MODEL_TYPES, write_encoder
from torch_helpers import (
    ARCHITECTURE_SETTINGS,
    compute_batched_and_reference_states,
    encode_with_overflowing_states,
    get_loaded_model_ids,
    list_loaded_modules,
    list_padding_free_types,
    list_training_step_operators,
    replay_with_fake_graphs,
    run_training_step,
    write_backbone,
)

import foldwise
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.state import load_state
from foldwise.core.torch_process import call_in_torch_process
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordTokens
from foldwise.models.base import take_rows
from foldwise.models.deep.learner import Labels, Loss
from foldwise.models.deep.loop import get_saved_weights
from foldwise.models.transformer import torch_calls
from foldwise.models.transformer.encodings import Encodings
from foldwise.pretrained.config import has_transformers

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not has_transformers(), reason="needs the transformers extra")]


@pytest.fixture(scope="module")
def get_backbone(tmp_path_factory):
    return cache(lambda kind: call_in_torch_process(write_backbone, tmp_path_factory.mktemp(kind), kind))


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_stored_reference_states_match_transformers(model_type, tmp_path):
    directory = write_encoder(tmp_path / model_type, model_type=model_type)
    states = call_in_torch_process(compute_mean_states, directory)
    np.testing.assert_allclose(states, load_reference_states(model_type), atol=2e-4)


@pytest.mark.parametrize("model_type", ARCHITECTURE_SETTINGS)
def test_batched_states_match_transformers_on_single_texts(model_type, get_backbone):
    lengths = np.array([40, 3, 17, 1, 22, 9])
    texts = Sequences.from_lengths(np.random.default_rng(0).integers(4, 25, lengths.sum()), lengths, [2, 3, 0])
    states, expected = call_in_torch_process(compute_batched_and_reference_states, get_backbone(model_type), texts)
    np.testing.assert_allclose(states, expected, atol=2e-4)


def test_frozen_states_that_overflow_float16_are_computed_in_float32(get_backbone):
    texts = Sequences.from_lengths(np.arange(4, 12), np.array([5, 3]), [2, 3, 0])
    encodings, expected = (
        call_in_torch_process(encode_with_overflowing_states, get_backbone("llama"), texts, dtype_name)
        for dtype_name in ("float16", "float32")
    )
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(encodings, expected)


def test_every_padding_free_architecture_is_compared_with_transformers():
    assert set(call_in_torch_process(list_padding_free_types)) <= set(ARCHITECTURE_SETTINGS)


@pytest.mark.parametrize("engine", ["keras", "torch"])
def test_engines_encode_a_text_pair_equally(engine, tiny_encoder):
    records = build_records(a=[PAIR[0], "red"], b=[PAIR[1], "cup"])
    encodings = compute_feature(Encodings(SubwordTokens(tiny_encoder, 64, texts=("a", "b")), engine=engine), records)
    np.testing.assert_allclose(encodings[0, :COLUMN_COUNT], load_reference_states("bert")[-1][-1], atol=0.02)


@pytest.mark.parametrize(
    ("name", "model_type", "settings"),
    [
        *(("encoder", kind, {"epochs": 3, "depth": 1}) for kind in ("deberta-v2", "modernbert", "mpnet", "electra")),
        *(("frozen", kind, {}) for kind in ("deberta-v2", "modernbert", "mpnet", "electra", "llama")),
        ("frozen", "qwen2", {"C": 100}),
        *(("llm", kind, {"epochs": 4}) for kind in ("llama", "qwen3", "gemma3_text", "gpt2")),
        ("llm", "llama", {"epochs": 3, "lora_rank": 0, "learning_rate": 0.003}),
        *(("encoder", "bert", {"epochs": 4, "pooling": pooling}) for pooling in ("first", "last", "attention")),
    ],
)
def test_backbone_learns_and_predicts_independently_of_the_batch(name, model_type, settings, get_backbone):
    model = build_small_model(name, get_backbone(model_type), **settings)
    inputs, target, metric = build_toy_inputs(model)
    model.validate_settings(target.task)
    scores = model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric).predict(inputs)
    assert np.isfinite(scores).all()
    assert np.mean(scores[VALIDATION_ROWS].argmax(axis=1) == target.values[VALIDATION_ROWS]) > 0.75
    first_row = VALIDATION_ROWS[:1]
    np.testing.assert_allclose(model.predict(take_rows(inputs, first_row)), scores[first_row], atol=0.02)
    assert list_loaded_modules("torch") == call_in_torch_process(list_loaded_modules, "tensorflow", "keras") == []


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize(
    ("name", "model_type", "settings"),
    [("encoder", "deberta-v2", {"layer_decay": 0.9, "mlm_epochs": 1}), ("llm", "qwen3", {"lora_rank": 4})],
)
def test_stored_run_reproduces_its_submission(name, model_type, settings, toy, get_backbone):
    settings = settings | {"name": get_backbone(model_type), "learning_rate": 0.005, "epochs": 4}
    run = foldwise.submit("toy", models={name: settings}, folds=2, jobs=1)
    assert run.score > 0.9
    predictions = foldwise.predict("toy", toy["text"].tolist())
    assert predictions["label"].astype(int).tolist() == toys.read_csv(run.submission)["label"].tolist()


@pytest.mark.usefixtures("no_workers")
def test_fold_average_is_used_for_submission_and_later_predictions(tiny_encoder):
    test = toys.write_files(toys.FILES, sample={"label": 0.5})
    foldwise.new("toy", toys.FILES, metric="auc")
    settings = {
        "name": tiny_encoder,
        "learning_rate": 0.003,
        "epochs": 3,
        "average_folds": True,
        "precision": "float32",
    }
    run = foldwise.submit("toy", models={"encoder": settings}, folds=2, jobs=1)
    record = run.manifest.models["encoder"]
    *folds, average = (
        load_state(Path("runs/toy/fits", key))["weight_0"] for key in (*record.fits, *record.predicting_fits)
    )
    np.testing.assert_allclose(average, np.mean(folds, axis=0, dtype=np.float32), atol=1e-3)
    probabilities = toys.read_csv(run.submission)["label"]
    assert np.mean((probabilities > 0.5) == test["label"]) > 0.9
    np.testing.assert_allclose(foldwise.predict("toy", test["text"].tolist())["label"], probabilities, atol=1e-3)


def test_lora_stores_only_the_adapters_and_the_head(get_backbone):
    model, _ = fit_and_score(build_small_model("llm", get_backbone("llama"), epochs=1, lora_rank=3, frozen_layers=1))
    *adapter_weights, head_weight, head_bias = get_saved_weights(model.state)
    assert [min(weight.shape) for weight in adapter_weights] == [3] * 2 * 7  # two factors for each linear layer
    assert (head_weight.shape, head_bias.shape) == ((2, 32), (2,))


def test_folds_share_one_loaded_checkpoint_and_leave_it_unchanged(tiny_encoder):
    def fit_fold():
        model, _ = fit_and_score(build_small_model("encoder", tiny_encoder, engine="torch", epochs=1))
        return get_saved_weights(model.state), call_in_torch_process(get_loaded_model_ids)

    (first_weights, first_ids), (second_weights, second_ids) = fit_fold(), fit_fold()
    assert first_ids == second_ids
    np.testing.assert_equal(first_weights, second_weights)


def test_prediction_in_shards_equals_prediction_on_one_device(tiny_encoder, monkeypatch):
    model, _ = fit_and_score(build_small_model("encoder", tiny_encoder, engine="torch", epochs=1, precision="float32"))
    inputs, *_ = build_toy_inputs(model)
    expected, shard_counts = model.predict(inputs), []

    def map_on_one_device(function, shards):
        shard_counts.append(len(shards))
        return [map_over_devices(function, [shard])[0] for shard in shards]

    map_over_devices = torch_calls.map_over_devices
    monkeypatch.setattr(torch_calls, "map_over_devices", map_on_one_device)
    monkeypatch.setattr(torch_calls, "list_visible_gpus", lambda: ("0", "1"))
    monkeypatch.setattr(torch_calls, "MIN_SHARD_TOKEN_COUNT", 100)
    np.testing.assert_allclose(model.restore_fit(model.state, model.task).predict(inputs), expected, atol=1e-5)
    assert shard_counts == [2]


@pytest.fixture
def train_step(get_backbone):
    def run_step(model_type="bert", name="encoder", token_capacity=None, padding_length=0, **settings):
        model = build_small_model(name, get_backbone(model_type), engine="torch", **settings)
        (rows,), target, _ = build_toy_inputs(model)
        row_indices, ones = np.arange(20), np.ones(20, dtype=np.int64)
        labels, loss = Labels(target[row_indices].to_matrix(), ones, ones), Loss("cross_entropy")
        arguments = (model, rows[row_indices], labels, loss, token_capacity, padding_length)
        return call_in_torch_process(run_training_step, *arguments)

    return run_step


def assert_equal_gradients(gradients, expected):
    assert gradients.keys() == expected.keys()
    for name, gradient in gradients.items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("model_type", ["bert", "deberta-v2", "mpnet"])
@pytest.mark.parametrize(("token_capacity", "expects_checkpointing"), [(100, False), (30, True)])
def test_out_of_memory_recovery_gives_the_same_gradients(model_type, token_capacity, expects_checkpointing, train_step):
    _, gradients, uses_checkpointing = train_step(model_type, token_capacity=token_capacity)
    assert uses_checkpointing == expects_checkpointing
    assert_equal_gradients(gradients, train_step(model_type)[1])


@pytest.mark.parametrize(
    "settings",
    [
        {"pooling": "attention"},
        {"model_type": "deberta-v2"},
        {"name": "phrase_encoder"},
        {"name": "llm", "model_type": "llama"},
    ],
)
def test_zero_padding_for_cuda_graphs_leaves_the_gradients_unchanged(settings, train_step):
    assert_equal_gradients(train_step(padding_length=3, **settings)[1], train_step(**settings)[1])


@pytest.mark.parametrize("model_type", sorted(set(ARCHITECTURE_SETTINGS) - {"mpnet", "gpt2"}))
def test_padding_free_training_step_reads_no_value_from_the_device(model_type, get_backbone):
    name = "llm" if "num_key_value_heads" in ARCHITECTURE_SETTINGS[model_type] else "encoder"
    model, ones = build_small_model(name, get_backbone(model_type), pooling="attention"), np.ones(2, dtype=np.int64)
    rows, labels = Sequences.from_lengths(np.arange(4, 14), np.array([3, 7]), [2, 3, 0]), Labels(np.eye(2), ones, ones)
    operators = call_in_torch_process(list_training_step_operators, model, rows, labels, Loss("instance_cross_entropy"))
    assert "mm" in operators
    assert not operators & {
        "_local_scalar_dense",
        "item",
        "is_nonzero",
        "nonzero",
        "equal",
        "masked_select",
        "lift_fresh",
    }


def test_graph_replay_computes_each_batch_once_with_zero_padding():
    rng = np.random.default_rng(0)
    batches = [
        {"weights": rng.random(length).astype(np.float32), "grid": rng.integers(1, 9, (length // 3, 4))}
        for length in (9, 11, 7, 30, 8, 29)
    ]
    computed_inputs, graph_count = call_in_torch_process(replay_with_fake_graphs, batches)
    assert graph_count == 2
    for arrays, inputs in zip(batches, computed_inputs, strict=True):
        for name, array in arrays.items():
            np.testing.assert_array_equal(inputs[name][: len(array)], array)
            assert not inputs[name][len(array) :].any()


def test_persistent_out_of_memory_raises_error(train_step):
    with pytest.raises(FoldwiseError, match="lower its max_tokens"):
        train_step(token_capacity=2)


def test_layer_decay_and_head_speed_scale_the_learning_rate(train_step):
    updates = train_step("deberta-v2", layer_decay=0.5, head_speed=3)[0]
    expected = {
        "encoder.rel_embeddings.weight": 0.0025,
        "encoder.LayerNorm.weight": 0.0025,
        "encoder.layer.0.output.dense.weight": 0.005,
        "encoder.layer.1.output.dense.weight": 0.01,
        "head.output.weight": 0.03,
    }
    assert {name: updates[name] for name in expected} == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("model_type", "trained_prefixes"),
    [
        ("deberta-v2", ("encoder.layer.1.",)),
        ("mpnet", ("encoder.layer.1.",)),
        ("electra", ("encoder.layer.1.",)),
        ("modernbert", ("layers.1.", "final_norm.")),
    ],
)
def test_frozen_layers_freezes_every_parameter_that_they_depend_on(model_type, trained_prefixes, train_step):
    updates = train_step(model_type, frozen_layers=1)[0]
    updated_names = {name for name, update in updates.items() if update}
    assert all(name.startswith((*trained_prefixes, "head.")) for name in updated_names)
    assert all(any(name.startswith(prefix) for name in updated_names) for prefix in trained_prefixes)


def test_embeddings_are_trained_only_on_request(train_step):
    name = "embeddings.word_embeddings.weight"
    assert name not in train_step()[0]
    assert train_step(train_embeddings=True)[0][name] == pytest.approx(0.01, rel=0.01)


def test_dropout_changes_training_but_not_prediction(train_step, tiny_encoder):
    name = "head.output.weight"
    assert not np.allclose(train_step(dropout=0.3)[1][name], train_step()[1][name], atol=1e-4)
    model, _ = fit_and_score(build_small_model("encoder", tiny_encoder, epochs=1, dropout=0.3))
    inputs, *_ = build_toy_inputs(model)
    np.testing.assert_array_equal(model.predict(inputs), model.predict(inputs))


def test_masked_lm_pretraining_lowers_its_loss_and_initializes_fine_tuning(tiny_encoder, get_backbone):
    model = build_small_model("encoder", get_backbone("bert"), mlm_epochs=8, epochs=1, learning_rate=0)
    tokens, pretraining = model.get_input_features()
    records = build_records(text=["the old box was on the table near the door", "it is a very new red cup"] * 150)
    texts = compute_feature(tokens, records)
    texts.ids[texts.offsets[:-1]] = 4 + np.arange(300) % 15  # duplicates would be dropped
    texts.ids[texts.offsets[1:] - 1] = 4 + np.arange(300) // 15
    state, shared = pretraining.fit_transform(texts)
    assert state["losses"][-1] < 0.9 * state["losses"][0]
    _, target, metric = build_toy_inputs(build_small_model("encoder", tiny_encoder))
    fitted_weights = get_saved_weights(model.fit((texts, shared), target, metric).state)
    np.testing.assert_equal(fitted_weights[:-2], get_saved_weights(shared.state))


def test_ema_lags_behind_the_weights(tiny_encoder):
    def compute_training_loss(**settings):
        model = build_small_model("encoder", tiny_encoder, engine="torch", epochs=1, **settings)
        inputs, target, metric = build_toy_inputs(model, "regression")
        return model.fit(take_rows(inputs, TRAIN_ROWS), target[TRAIN_ROWS], metric).state["history"][-1]["train_loss"]

    assert compute_training_loss() < compute_training_loss(ema=True) < 1


def test_missing_weights_raise_instead_of_being_initialized(tmp_path):
    directory = write_encoder(tmp_path / "bert", prefix="unknown.")
    feature = Encodings(SubwordTokens(str(directory), 64, texts=("text",)), engine="torch")
    with pytest.raises(UsageError, match="has no weights for"):
        compute_feature(feature, build_records(text=["red"]))
