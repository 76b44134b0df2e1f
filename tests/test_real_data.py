"""The built-in adapters on the real files. The minimum scores are those of plain TF-IDF baselines."""

import csv
import tarfile
from pathlib import Path

import numpy as np
import pytest

import foldwise
from foldwise.data.adapters import find_competition, resolve_data_directory
from foldwise.data.dataset import load_dataset

pytestmark = pytest.mark.slow


def load_named_dataset(name, directory):
    return load_dataset(competition := find_competition(name), resolve_data_directory(competition, directory))


@pytest.mark.parametrize(
    ("name", "row_count", "min_score"),
    [("quora", 31_746, 0.55), ("airline", 11_541, 0.93), ("airline3", 14_640, 0.82), ("polarity", 2000, 0.885)],
)
def test_fast_preset_reaches_baseline_score(real_data, name, row_count, min_score):
    run = foldwise.cv(name, data=real_data, preset="fast")
    assert run.manifest.data.train_rows == row_count
    assert run.score > min_score


def test_movie_sentences_stay_in_one_fold(real_data):
    movie = load_named_dataset("movie", real_data)
    folds = movie.make_folds().assignment
    assert (movie.train_row_count, movie.test_row_count) == (156_060, 66_292)
    assert len(set(zip(movie.groups[: len(folds)], folds, strict=True))) == 8529
    assert np.ptp(np.bincount(folds)) < 200


def test_polarity_loads_identically_from_archive_and_directory(real_data):
    with tarfile.open(real_data / "review-polarity/review_polarity.tar.gz") as archive:
        archive.extractall("unpacked", filter="data")
    packed, unpacked = load_named_dataset("polarity", real_data), load_named_dataset("polarity", "unpacked")
    assert packed.train_key == unpacked.train_key
    assert packed.make_folds().assignment.tolist() == [int(name[2]) for name in packed.train_ids]


def test_cnn_flat_learns_long_texts_from_pretrained_vectors(real_data):
    models = {"cnn_flat": {"embedding": "frozen", "filters": (32,), "dense": 10, "max_fits": 2}}
    vectors = real_data / "vectors/glove.6B.50d.subset.zip"
    assert foldwise.cv("polarity", data=real_data, models=models, vectors=vectors, jobs=1).score > 0.55


def test_new_detects_disaster_tweets_columns(real_data):
    found = foldwise.new("disaster", real_data / "disaster-tweets", metric="f1")
    assert (found["id"], found["text"], found["target"]) == ("id", ["location", "text"], "target")
    assert foldwise.submit("disaster", preset="fast").score > 0.75


@pytest.mark.parametrize(("delimiter", "encoding"), [(";", "utf-8-sig"), ("\t", "utf-16")])
@pytest.mark.parametrize("name", ["quora", "movie", "airline3"])
def test_resaved_files_give_the_same_dataset(real_data, name, delimiter, encoding):
    Path("resaved").mkdir()
    for file in resolve_data_directory(find_competition(name), real_data).glob("*sv"):
        frame = foldwise.read_table(file).frame
        with Path("resaved", f"{file.stem}.csv").open("w", encoding=encoding, newline="") as out:
            header = [f"{column.upper()} " for column in frame.columns]
            csv.writer(out, delimiter=delimiter).writerows(
                [["Exported data"], [], [*header, ""], *((*row, "") for row in frame.rows()), []]
            )
    clean, resaved = load_named_dataset(name, real_data), load_named_dataset(name, "resaved")
    assert (resaved.train_key, resaved.test_key) == (clean.train_key, clean.test_key)
    assert resaved.answer == clean.answer


def test_real_vector_files_load_with_expected_shapes(real_data):
    shapes = {file.name: foldwise.load_vectors(file).matrix.shape for file in (real_data / "vectors/formats").iterdir()}
    assert shapes["euclidean_vectors.bin"] == (2747, 10)
    assert shapes["glove.840B.300d.head200.txt"] == (200, 300)
    assert shapes["pang_lee_polarity_fasttext.vec"] == (1694, 100)
    assert shapes["wiki.en_top50.vec"] == (50, 300)
    assert shapes["word2vec_pre_kv_c"] == (1750, 10)
