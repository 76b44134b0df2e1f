import zipfile
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from fitting import fit_feature

import foldwise
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.features.cache import use_cache_directory
from foldwise.features.embeddings import vectors
from foldwise.features.embeddings.word_ids import WordIds
from foldwise.features.tokenized.words import Tokens
from foldwise.store.store import compute_feature_key
from foldwise.training.jobs import build_feature
from foldwise.workflows.steps.workspace import Workspace


def test_cased_tokens_get_case_columns():
    Path("v.txt").write_text("cat 1 2\n")
    rows = fit_feature(WordIds(Tokens(lowercase=False), 1, None, 9, ("v.txt",)), ["cat Cat CAT"])[1]
    assert rows.table[rows.ids].tolist() == [[1, 2, 0, 0], [1, 2, 1, 0], [1, 2, 0, 1]]


VECTORS = {
    b"cat": [1, 0],
    b". . .": [9, 9],
    b".": [0, 1],
    "a\u00a0b".encode(): [8, 8],
    b"\xff\xfe": [7, 7],
    b"Paris": [2, 1],
    b"unk": [5, 5],
}
TEXT = b"".join(word + b" %d %d\n" % tuple(vector) for word, vector in VECTORS.items())
BINARY = b"6 2\n" + b"".join(w + b" " + np.float32(v).tobytes() + b"\n" for w, v in VECTORS.items() if b" " not in w)


@pytest.mark.parametrize("in_zip", [False, True])
@pytest.mark.parametrize(
    ("name", "content"),
    [("glove.txt", TEXT), ("fast.vec", b"7 2\r\n" + TEXT.replace(b"\n", b" \r\n")), ("w2v.bin", BINARY)],
)
def test_every_format_maps_words_to_their_vectors(name, content, in_zip):
    Path(name).write_bytes(content)
    with zipfile.ZipFile("all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(name, f"directory/{name}")
    for requested_words in (None, ["cat", ".", "Paris"]):
        vectors = foldwise.load_vectors("all.zip" if in_zip else name, requested_words)
        assert [vectors[word].tolist() for word in ("cat", ".", "Paris")] == [[1, 0], [0, 1], [2, 1]]
        assert ("unk" in vectors.words) == (requested_words is None)


def test_nearest_and_similarity_use_cosine_similarity():
    Path("v.txt").write_bytes(TEXT)
    vectors = foldwise.load_vectors("v.txt")
    assert vectors.nearest("cat", 1) == [("Paris", pytest.approx(2 / 5**0.5))]
    assert vectors.similarity("cat", ".") == 0


@pytest.mark.parametrize(
    ("name", "content"), [("v.txt", b"id,text\n1,a b\n"), ("v.txt", TEXT + b"cut 1"), ("v.bin", BINARY[:-9])]
)
def test_malformed_vector_file_is_rejected(name, content):
    Path(name).write_bytes(content)
    with pytest.raises(foldwise.UsageError, match="not a valid word-vector file"):
        foldwise.load_vectors(name)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [[1, 0], [2, 1], [0, 0]]),
        ({"missing": "unk"}, [[1, 0], [2, 1], [5, 5]]),
        ({"vectors": ("v.txt", "w.txt")}, [[2, 2], [1, 0.5], [0, 0]]),
        ({"vectors": ("v.txt", "w.txt"), "combine": "join"}, [[1, 0, 3, 4], [2, 1, 0, 0], [0, 0, 0, 0]]),
        ({"sentiment": True}, [[1, 0, 0, 0], [2, 1, 0, 0], [0, 0, -1, 1]]),
    ],
)
def test_embedding_settings_give_expected_vectors(settings, expected):
    Path("v.txt").write_bytes(TEXT)
    Path("w.txt").write_bytes(b"cat 3 4\n")
    state, rows = fit_feature(
        WordIds(Tokens(), 1, None, 10, **{"vectors": ("v.txt",), **settings}), ["cats paris awful"]
    )
    assert rows.table[rows.ids].tolist() == expected
    assert state["coverage"][0]["missing"] == [["awful", 1]]


def test_cased_and_lowercased_vocabularies_share_a_cache_until_the_file_changes(monkeypatch):
    Path("v.txt").write_text("cat 1 2\nÉcole 3 4\n", encoding="utf-8")
    opened = Mock(wraps=vectors.open_binary)
    monkeypatch.setattr(vectors, "open_binary", opened)

    def look_up_vectors(lowercase):
        feature = WordIds(Tokens(lowercase=lowercase), 1, None, 9, (str(Path("v.txt").resolve()),))
        with use_cache_directory(Path("cache")):
            rows = fit_feature(feature, ["cAt ÉcolE"])[1]
        return rows.table[rows.ids, :2].tolist()

    assert look_up_vectors(True) == look_up_vectors(False) == [[1, 2], [3, 4]]
    assert opened.call_count == 1
    Path("v.txt").write_text("cat 5 6\n")
    assert look_up_vectors(True) == [[5, 6], [0, 0]]


def test_second_feature_reuses_vectors_cached_in_the_store(toy, monkeypatch):
    def fail_on_open(file):
        raise AssertionError(f"{file} is parsed again")

    Path("v.txt").write_text("red 1 0\ngreen 0 1\n")
    workspace = Workspace.open(find_competition("toy"), Options())
    for lowercase in (True, False):
        feature = WordIds(Tokens(lowercase, texts=("text",)), 1, None, 9, (str(Path("v.txt").resolve()),))
        keys = {
            ancestor: compute_feature_key(ancestor, workspace.dataset.records) for ancestor in feature.get_lineage()
        }
        for ancestor in keys:
            build_feature(workspace.store, ancestor, keys, workspace.dataset.records)
        assert [1, 0] in workspace.store.load_rows(keys[feature]).table[:, :2].tolist()
        monkeypatch.setattr(vectors, "open_binary", fail_on_open)
