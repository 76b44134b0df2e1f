import numpy as np
import pytest
from encoding import build_records, compute_feature, decode_rows
from fitting import build_small_model
from toys import FILLER

from foldwise.core.errors import UsageError
from foldwise.features.tokenized.phrases import PhrasesInPassages, deduplicate_passages
from foldwise.models.transformer.packing import compute_phrase_pooling
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.binary import Binary
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.target import Target

TEXTS = ["table and a red cup", "Red cup", "a", "navy door", "table and", ""]


def compute_phrase_rows(encoder, texts, max_tokens=20):
    return compute_feature(PhrasesInPassages(encoder, max_tokens, texts=("text",)), build_records(text=texts))


def test_phrase_is_located_in_a_preceding_passage(tiny_encoder):
    assert decode_rows(tiny_encoder, compute_phrase_rows(tiny_encoder, TEXTS)) == [
        "TABLE AND A RED CUP",
        "table and a RED CUP",
        "table and A red cup",
        "NAVY DOOR",
        "TABLE AND a red cup",
        "[SEP]",
    ]


def test_long_passage_is_truncated_around_each_phrase(tiny_encoder):
    rows = compute_phrase_rows(tiny_encoder, [" ".join(FILLER[:10]), "door very", "near door"], max_tokens=8)
    assert decode_rows(tiny_encoder, rows) == [
        " ".join(FILLER[:8]).upper(),
        "DOOR VERY old",
        "the a box was on table NEAR DOOR",
    ]


def test_prefix_is_rejected_unless_it_is_empty(tiny_encoder):
    build_small_model("phrase_encoder", tiny_encoder, prefix="").validate_settings(Binary())
    with pytest.raises(UsageError, match="does not support prefix=very"):
        build_small_model("phrase_encoder", tiny_encoder, prefix="very").validate_settings(Binary())


def test_flat_and_packed_batches_pool_the_same_phrase_tokens(tiny_encoder):
    model, rows = build_small_model("phrase_encoder", tiny_encoder), compute_phrase_rows(tiny_encoder, TEXTS)
    packed, (windows, inputs) = model.build_inputs(rows, {"width": 22}), model.build_torch_batch(rows, {"width": 22})
    pooling, length_features = compute_phrase_pooling(packed.pooling)
    weighted_ids = windows.token_ids[inputs["pooled_tokens"]] * inputs["pooling_weights"]
    expected = (pooling * packed.ids).sum(axis=(1, 2))
    np.testing.assert_allclose(np.bincount(inputs["pooled_vectors"], weighted_ids), expected, rtol=1e-5)
    np.testing.assert_array_equal(inputs["length_features"], length_features)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["keras", "torch"])
def test_phrases_share_a_passage_and_get_separate_predictions(engine, tiny_encoder):
    if engine == "torch" and not has_transformers():
        pytest.skip("needs the transformers extra")
    rng, texts = np.random.default_rng(0), []
    for _ in range(100):
        words = rng.permutation([*rng.choice(FILLER, 5, replace=False), "red"]).tolist()
        texts += [" ".join(words), " ".join(words[:3]), " ".join(words[3:])]
    labels = np.array(["red" in text.split() for text in texts], dtype=int)
    model, rows = (
        build_small_model("phrase_encoder", tiny_encoder, engine=engine),
        compute_phrase_rows(tiny_encoder, texts),
    )
    train_rows, validation_rows = np.arange(240), np.arange(240, 300)
    assert len(deduplicate_passages(rows)[0]) == 100
    model.fit((rows[train_rows],), Target.from_values(Binary(), labels[train_rows]), METRICS["auc"])
    assert np.mean(model.predict((rows[validation_rows],)).argmax(axis=1) == labels[validation_rows]) > 0.9
