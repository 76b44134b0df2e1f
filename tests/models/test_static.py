import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toys
from safetensors.numpy import save_file
from tiny_encoders import WORDS, write_tokenizer

import foldwise
from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.embeddings.alignment import TokenAlignment
from foldwise.features.embeddings.static import StaticEmbeddings, embed_texts
from foldwise.pretrained.tokenization import load_tokenizer

TABLE = np.random.default_rng(0).normal(size=(4 + len(WORDS), 16)).astype(np.float32)


def write_static_checkpoint(directory, **tensors):
    directory.mkdir()
    write_tokenizer(directory, "bert")
    (directory / "config.json").write_text(json.dumps({"model_type": "model2vec"}))
    save_file(tensors, directory / "model.safetensors")
    return str(directory)


@pytest.mark.parametrize("is_quantized", [False, True])
def test_embedding_is_the_normalized_mean_of_known_tokens(is_quantized, tmp_path):
    mapping, weights = np.arange(len(TABLE)) % 7, np.linspace(1, 2, len(TABLE), dtype=np.float32)
    tensors = (
        {"embeddings": TABLE[:7], "mapping": mapping, "weights": weights} if is_quantized else {"embeddings": TABLE}
    )
    table = TABLE[mapping] * weights[:, None] if is_quantized else TABLE
    name = write_static_checkpoint(tmp_path / "static", **tensors)
    total = table[list(map(load_tokenizer(name).token_to_id, ["red", "cup", "red"]))].sum(axis=0)
    actual = embed_texts(name, pl.Series(["red,cup\nunknown red", "", "unknown"]))
    np.testing.assert_allclose(actual, [total / np.linalg.norm(total), np.zeros(16), np.zeros(16)], atol=1e-6)
    assert not embed_texts(name, pl.Series([""])).any()


def test_checkpoint_without_an_embedding_table_is_rejected(tmp_path):
    with pytest.raises(foldwise.UsageError, match="no tensor called `embeddings`"):
        embed_texts(write_static_checkpoint(tmp_path / "static", other=TABLE), pl.Series(["red"]))


def align_pairs(name, pairs):
    records = Records(Fields(texts=("a", "b")), pl.DataFrame(pairs, schema=["a", "b"], orient="row"))
    return TokenAlignment(StaticEmbeddings(name, texts=("a", "b"))).transform({}, records)


def test_alignment_measures_each_direction_and_is_independent_of_the_batch(tmp_path):
    name = write_static_checkpoint(tmp_path / "static", embeddings=TABLE)
    pairs = [("red cup", "the old cup red"), ("", "red"), ("unknown", ""), ("navy " * 200, "door"), ("red", "navy")]
    statistics = align_pairs(name, pairs)
    np.testing.assert_allclose(statistics, np.vstack([align_pairs(name, [pair]) for pair in pairs]), atol=1e-5)
    assert np.isfinite(statistics).all()
    first_coverage, first_unmatched, second_coverage, second_unmatched = statistics[0, [0, 3, 4, 7]]
    assert (first_coverage, first_unmatched) == pytest.approx((1, 0), abs=1e-5)
    assert second_coverage < 0.9
    assert second_unmatched > 0


def test_compare_requires_two_texts(tmp_path):
    name = write_static_checkpoint(tmp_path / "static", embeddings=TABLE)
    competition = foldwise.from_frames(toys.make_frame(), text="text", target="label", metric="auc")
    with pytest.raises(foldwise.UsageError, match="exactly two separate texts"):
        foldwise.cv(competition, models={"static": {"name": name, "compare": True}})


@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("compare", [False, True])
def test_static_learns_whether_two_texts_match_and_predicts_new_rows(compare, tmp_path):
    rng = np.random.default_rng(0)
    first, other = ([" ".join(rng.choice(WORDS, 3)) for _ in range(200)] for _ in range(2))
    labels = rng.integers(2, size=200)
    train = pd.DataFrame({"first": first, "second": np.where(labels, first, other), "label": labels})
    competition = foldwise.from_frames(train, text=["first", "second"], target="label", metric="auc")
    settings = {"name": write_static_checkpoint(tmp_path / "static", embeddings=TABLE), "compare": compare}
    assert foldwise.cv(competition, models={"static": settings}, folds=2).score > 0.95
    rows = [{"first": "red old cup", "second": second} for second in ("cup old red", "the navy door")]
    assert (foldwise.predict(competition, rows)["label"] > 0.5).tolist() == [True, False]
