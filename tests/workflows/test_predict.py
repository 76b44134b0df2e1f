import shutil
from pathlib import Path

import pandas as pd
import pytest
import toys

import foldwise


@pytest.mark.usefixtures("no_workers")
@pytest.mark.slow
def test_predict_reproduces_the_submission_without_data_or_cache(toy, tiny_encoder):
    models = {
        "logreg": {},
        "lda": {},
        "lightgbm": {},
        "bigru_table": {"table": tiny_encoder},
        "encoder": {"name": tiny_encoder},
    }
    run = foldwise.submit("toy", models=models, folds=2, blend="rank", jobs=1)
    shutil.move("files/test.csv", "new.csv")
    shutil.rmtree("files")
    foldwise.prune("toy")
    assert foldwise.predict("toy", Path("new.csv")).to_csv(index=False) == run.submission.read_text()
    assert foldwise.predict("toy", ["an olive green zeppelin", "a crimson red one"]).label.tolist() == ["1", "0"]


def test_repeated_texts_are_assigned_their_training_label():
    train = toys.make_frame()
    train.loc[0, ["text", "label"]] = "A red red Crimson box", 1
    test = pd.DataFrame({"id": ["a", "b"], "text": ["a red red crimson box", "a red red crimson cup"]})
    competition = foldwise.from_frames(train, test, repeats=True)
    run = foldwise.submit(competition, models="nb")
    assert (run.manifest.results.repeats, toys.read_csv(run.submission).label.tolist()) == (1, [1, 0])
    assert foldwise.predict(competition, test).label.tolist() == ["1", "0"]
    assert toys.read_csv(foldwise.submit(competition, models="nb", repeats=False).submission).label.tolist() == [0, 0]


def test_log_loss_probabilities_are_calibrated_and_nonzero():
    competition = foldwise.from_frames(toys.make_frame("multiclass"), metric="log_loss")
    foldwise.cv(competition, models="logreg")
    row = foldwise.predict(competition, "red crimson", probabilities=True).iloc[0]
    assert row["red"] == row["p(red)"] > 0.99
    assert row["blue"] > 1e-4


@pytest.mark.parametrize("missing", [float("nan"), None, pd.NA])
def test_missing_value_gives_same_prediction_from_dict_and_frame(missing):
    train = toys.make_frame(row_count=100).assign(
        shop=lambda frame: frame.label.map({0: "nan shop", 1: None}), note="a note"
    )
    competition = foldwise.from_frames(train, text=["text", "note"], categories="shop", target="label", metric="auc")
    foldwise.cv(competition, models="logreg", folds=2)
    row = {"text": "box", "note": missing, "shop": missing}
    expected = foldwise.predict(competition, {"text": "box", "note": "", "shop": ""})
    assert foldwise.predict(competition, row).equals(expected)
    assert foldwise.predict(competition, pd.DataFrame([row])).equals(expected)
