from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import toys
from fitting import SMALL_SETTINGS, build_small_model
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import foldwise
from foldwise.data.adapters import find_competition
from foldwise.models.catalogue import CATALOGUE
from foldwise.tasks.binary import Binary


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_every_model_and_blend_scores_at_chance_on_shuffled_labels(tiny_encoder):
    train = toys.make_frame(row_count=400)
    # Each text occurs twice with one label: folds that split the pair would reward memorization.
    train = train.assign(label=np.random.default_rng(0).permutation(train.label), text=train.text + " x" + train.id)
    competition = foldwise.from_frames(pd.concat([train, train]).drop(columns="id"), metric="accuracy", folds=2)
    names = [name for name, model in CATALOGUE.items() if model.supports_task(Binary()) and not model.is_deep]
    names += ["cnn_trigram", "bigru_table", "encoder", "phrase_encoder"]  # other networks differ only in their layers
    models = {
        name: build_small_model(name, tiny_encoder, **({"epochs": 2} if CATALOGUE[name].is_deep else {}))
        for name in names
    }
    run = foldwise.cv(competition, models=models, settings={"logreg.resample": "smote", "svm.resample": "over"})
    scores = {
        name: result.score for name, result in (run.manifest.results.by_model | run.manifest.results.by_blend).items()
    }
    assert len(scores) == len(names) + 5
    assert all(0.41 < score < 0.59 for score in [*scores.values(), run.score]), scores


@pytest.mark.slow
def test_custom_estimators_and_networks_join_the_blend(toy):
    def pool_words(words):
        import keras

        return keras.layers.GlobalAveragePooling1D()(words)

    models = {
        "ridge": RidgeClassifier(),
        "pipe": make_pipeline(TfidfVectorizer(), RidgeClassifier()),
        "net": pool_words,
    }
    run = foldwise.cv("toy", models=models, folds=2, settings={"net.learning_rate": SMALL_SETTINGS["learning_rate"]})
    assert (run.table().score > 0.9).all()
    assert foldwise.predict("toy", "green box").label[0] == "1"


def test_custom_classifier_rejects_a_numeric_target():
    competition = foldwise.from_frames(toys.make_frame("ordinal"), metric="qwk")
    with pytest.raises(foldwise.UsageError, match="ridge: it is a classifier"):
        foldwise.cv(competition, models={"ridge": RidgeClassifier()})


@pytest.mark.usefixtures("no_workers")
def test_long_preset_suggests_a_budget_unless_its_fits_are_stored(toy, monkeypatch, caplog):
    caplog.set_level("INFO", "foldwise")
    monkeypatch.setattr(type(CATALOGUE["nb"]), "estimate_seconds", lambda self, size: 900)
    competition = replace(find_competition("toy"), presets={"standard": ["nb"]}, folds=2)
    for _ in range(2):
        foldwise.cv(competition, jobs=1)
    assert caplog.text.count("add --budget") == 1
    assert caplog.text.index("estimated at 30 min") < caplog.text.index("fits to make")


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_blend_methods_are_not_compared_after_the_budget_is_spent(toy, monkeypatch):
    monkeypatch.setattr("foldwise.workflows.train.WRITING_FRACTION", 1e6)
    results = foldwise.cv("toy", models="logreg,nb", budget="1h", folds=2).manifest.results
    assert list(results.by_blend) == [results.blend] == ["weighted"]
    assert results.held_out == results.by_blend["weighted"]
