"""The fast preset learns from pairs of texts, side columns and many classes."""

import numpy as np
import pandas as pd
import pytest
import toys
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import foldwise


def split_competition(frame, **declared):
    train, test = frame[:-40], frame[-40:]
    return foldwise.from_frames(train, test.drop(columns="label"), target="label", **declared), test


def make_pair_rows():
    """The label is whether two texts share a word, which a linear model on words cannot learn."""
    rng = np.random.default_rng(0)
    words = np.array([f"word{number}" for number in range(3000)])
    first, second, label = rng.choice(words, (540, 3)), rng.choice(words, (540, 3)), rng.integers(2, size=540)
    second[label == 1, 1] = first[label == 1, 0]
    return pd.DataFrame({"first": map(" ".join, first), "second": map(" ".join, second), "label": label})


def make_rated_rows():
    rng = np.random.default_rng(7)
    frame = toys.make_frame(row_count=400).assign(
        stars=rng.integers(1, 6, size=400), shop=rng.choice(["a", "b", None], 400)
    )
    return frame.assign(label=(frame.stars > 3).astype(int))


@pytest.mark.slow
def test_booster_compares_texts_and_reproduces_its_submission():
    competition, test = split_competition(make_pair_rows(), metric="auc", text=["first", "second"])
    run = foldwise.submit(competition, preset="fast")
    assert run.table().score["logreg"] < 0.65 < 0.97 < run.score
    np.testing.assert_allclose(
        foldwise.predict(competition, test).label, toys.read_csv(run.submission).label, atol=1e-5
    )
    assert foldwise.predict(competition, {"first": "a b c", "Second": "d a e"}).label[0] > 0.55
    with pytest.raises(foldwise.UsageError, match="needs the fields first, second"):
        foldwise.predict(competition, "a b c")

    blended = foldwise.blend(competition, [foldwise.cv(competition, models="logreg", settings={"logreg.C": 9}), run])
    np.testing.assert_allclose(
        foldwise.predict(competition, test).label, toys.read_csv(blended.submission).label, atol=1e-5
    )


@pytest.mark.parametrize(("group_count", "base_names"), [(3, []), (30, ["logreg", "nbsvm"])])
@pytest.mark.slow
def test_booster_stacks_only_with_many_groups(group_count, base_names):
    rows = make_pair_rows().assign(topic=np.arange(540) % group_count)
    competition, test = split_competition(rows, metric="auc", text=["first", "second"], group="topic")
    run = foldwise.submit(competition, preset="fast")
    assert run.manifest.models["booster"].stacks_on == base_names
    assert run.score > 0.97
    np.testing.assert_allclose(
        foldwise.predict(competition, test).label, toys.read_csv(run.submission).label, atol=1e-5
    )


@pytest.mark.slow
def test_stacking_on_random_labels_scores_at_chance():
    competition, _ = split_competition(
        make_pair_rows().assign(label=np.random.default_rng(1).integers(2, size=540)),
        metric="auc",
        text=["first", "second"],
    )
    assert 0.4 < foldwise.cv(competition, preset="fast").table().score["booster"] < 0.6


@pytest.mark.slow
def test_every_model_type_reads_numbers():
    competition, _ = split_competition(make_rated_rows(), metric="auc", numbers=["stars"], categories=["shop"])
    pipeline = make_pipeline(make_column_transformer(("passthrough", ["stars"])), LogisticRegression())
    models = {"logreg": {}, "lightgbm": {}, "text_only=logreg": {"fields": "text"}, "pipeline": pipeline, "booster": {}}
    scores = foldwise.cv(competition, models=models).table().score
    assert scores["text_only"] < 0.65 < 0.98 < scores.drop("text_only").min()
    # `shop` has missing values in the training rows, and `stars` has none.
    assert foldwise.predict(competition, {"text": "red", "stars": 5}).label[0] > 0.5
    with pytest.raises(foldwise.UsageError, match="lacks stars, shop"):
        foldwise.predict(competition, pd.DataFrame({"id": [1], "text": ["red"]}))


@pytest.mark.slow
def test_crossed_ngrams_learn_prompt_dependent_labels():
    frame = toys.make_frame(row_count=500).assign(
        prompt=np.random.default_rng(1).choice(["Is it green?", "Is it red?"], 500)
    )
    frame["label"] ^= frame.prompt == "Is it red?"
    scores = (
        foldwise.cv(split_competition(frame, metric="auc", text=["prompt", "text"])[0], preset="fast").table().score
    )
    assert scores["logreg"] < 0.65 < 0.9 < scores["crossed"]


@pytest.mark.parametrize("model", ["logreg", "nbsvm", "nb", "svm"])
def test_sparse_models_learn_many_classes(model, monkeypatch):
    monkeypatch.setattr("foldwise.models.linear.logistic.MIN_STORED_COEFFICIENT_COUNT", 1000)
    classes = np.arange(640) % 40
    frame = toys.make_frame(row_count=640).assign(
        text=lambda f: f.text + [f" topic{c}x is about{c}y and{c}z" for c in classes], label=[f"c{c}" for c in classes]
    )
    competition, test = split_competition(frame, metric="accuracy")
    assert foldwise.cv(competition, models=model).score > 0.9
    assert (foldwise.predict(competition, test).label == test.label.to_numpy()).mean() > 0.9


@pytest.mark.parametrize("task", toys.TASKS)
@pytest.mark.parametrize("models", ["booster", "logreg,booster"])
@pytest.mark.slow
def test_booster_supports_every_task_with_and_without_base_models(task, models):
    frame = toys.make_frame(task)
    competition = foldwise.from_frames(
        frame, target=list(frame.columns[2:]), task=task, metric="qwk" if task == "ordinal" else None
    )
    run, baseline = foldwise.cv(competition, models=models, folds=2), foldwise.cv(competition, models="prior", folds=2)
    assert len(foldwise.predict(competition, "red box", run=run)) == 1
    if models != "booster":
        sign = -1 if task == "regression" else 1
        assert sign * run.table().score["booster"] > sign * baseline.score
