import shutil

import numpy as np
import pytest
from encoding import build_records, compute_feature
from fitting import build_small_model, fit_and_score
from tiny_encoders import WORDS

from foldwise.core.errors import UsageError
from foldwise.core.time_limit import TimeLimitError
from foldwise.features.cache import use_cache_directory
from foldwise.features.tokenized.subwords import SubwordTokens
from foldwise.models.base import TrainingSet
from foldwise.models.transformer import encodings
from foldwise.models.transformer.encodings import Encodings, select_upper_layers
from foldwise.models.transformer.frozen import FrozenEncoder
from foldwise.models.transformer.frozen_head import compute_head_logits, fit_head
from foldwise.pretrained.checkpoints import POOLING_CONFIG_FILE
from foldwise.store.store import compute_feature_key
from foldwise.tasks.binary import Binary
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.regression import Regression
from foldwise.tasks.target import Target

ENCODINGS = np.random.default_rng(0).normal(size=(600, 3 * 8 + 2)).astype(np.float16)  # three layers, and the length


def fit_and_compute_r2(y_true, uses_kernel):
    """Return the head fitted on 400 rows, and its R^2 on the others."""
    target = Target.from_values(Regression(("y",)), y_true[:400, None].astype(np.float32))
    training = TrainingSet((ENCODINGS[:400],), target, np.ones(400, np.float32), METRICS["rmse"])
    state = fit_head(training, 3, 3.0, uses_kernel)
    return state, 1 - np.mean((compute_head_logits(state, ENCODINGS[400:])[:, 0] - y_true[400:]) ** 2) / y_true.var()


def test_inner_cross_validation_selects_the_informative_layer():
    y_true = ENCODINGS[:, 8:16].sum(axis=1) + np.random.default_rng(1).normal(size=600)
    state, r2 = fit_and_compute_r2(y_true, uses_kernel=False)
    assert state["chosen_layers"] == [1]
    assert r2 > 0.8


def test_kernel_head_fits_a_nonlinear_target():
    y_true = ENCODINGS[:, -1].astype(float) ** 2
    assert (
        fit_and_compute_r2(y_true, uses_kernel=False)[1] < 0.1 < 0.5 < fit_and_compute_r2(y_true, uses_kernel=True)[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"head": "kernel"}, {"resample": "smote"}, {"depth": 1, "window": 8}])
def test_frozen_encoder_learns_with_each_setting(settings, tiny_encoder):
    assert fit_and_score(build_small_model("frozen", tiny_encoder, **settings))[1] > 0.85


def test_selected_layers_span_the_upper_half():
    assert [select_upper_layers(*case) for case in ((12, 3), (8, 2), (6, 1))] == [[8, 10, 12], [6, 8], [6]]


@pytest.mark.slow
def test_compare_detects_equal_texts(tiny_encoder):
    rng = np.random.default_rng(0)
    first, is_equal = rng.choice(WORDS, 400), rng.random(400) < 0.5
    records = build_records(a=first, b=np.where(is_equal, first, rng.choice(WORDS, 400)))
    model = FrozenEncoder(name=tiny_encoder, compare=True).bind_fields(records.fields)
    comparisons = compute_feature(model.get_input_features()[0], records)
    target = Target.from_values(Binary(), is_equal.astype(int))
    model.fit((comparisons[:300],), target[np.arange(300)], METRICS["auc"])
    assert np.mean(model.predict((comparisons[300:],)).argmax(axis=1) == is_equal[300:]) > 0.9
    with pytest.raises(UsageError, match="only one"):
        model.bind_fields(records.fields.select(["a"])).validate_settings(target.task)


@pytest.mark.parametrize(("pooling", "config_key"), [("first", "cls_token"), ("last", "lasttoken")])
def test_auto_pooling_follows_the_pooling_config_and_changes_the_feature_key(
    pooling, config_key, tiny_encoder, tmp_path
):
    def build_feature(name, pooling):
        return Encodings(SubwordTokens(str(name), 64, texts=("text",)), pooling=pooling)

    directory, records = shutil.copytree(tiny_encoder, tmp_path / "sentence"), build_records(text=["red cup", "a"])
    feature = build_feature(directory, "auto")
    mean_key, mean_encodings = compute_feature_key(feature, records), compute_feature(feature, records)
    (directory / POOLING_CONFIG_FILE).parent.mkdir()
    (directory / POOLING_CONFIG_FILE).write_text(f'{{"pooling_mode_{config_key}": true}}')
    actual = compute_feature(feature, records)
    np.testing.assert_array_equal(actual, compute_feature(build_feature(tiny_encoder, pooling), records))
    assert not np.allclose(actual, mean_encodings, atol=0.1)
    assert compute_feature_key(feature, records) != mean_key


@pytest.mark.slow
def test_interrupted_encoding_resumes_from_its_finished_batches(tiny_encoder, tmp_path, monkeypatch):
    rng, encoded_counts, max_batch_count = np.random.default_rng(0), [], 1
    records = build_records(text=[" ".join(rng.choice(WORDS, 6)) for _ in range(12)])
    feature = Encodings(SubwordTokens(tiny_encoder, 64, texts=("text",)))
    monkeypatch.setattr(encodings, "split_batches_by_length", lambda lengths, *_: np.split(np.arange(len(lengths)), 3))
    expected, pack_batch = compute_feature(feature, records), encodings.pack_for_pooling

    def pack_until_limit(batch, *arguments):
        if len(encoded_counts) == max_batch_count:
            raise TimeLimitError(1)
        encoded_counts.append(len(batch))
        return pack_batch(batch, *arguments)

    monkeypatch.setattr(encodings, "pack_for_pooling", pack_until_limit)
    with use_cache_directory(tmp_path / "cache"):
        with pytest.raises(TimeLimitError):
            compute_feature(feature, records)
        max_batch_count = 3
        np.testing.assert_array_equal(compute_feature(feature, records), expected)
    assert encoded_counts == [4, 4, 4]
    assert list((tmp_path / "cache").iterdir()) == []
