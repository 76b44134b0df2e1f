import pandas as pd
import pytest
import toys

import foldwise


@pytest.fixture
def train():
    """Training rows without ids, two of which are unlabelled."""
    frame = toys.make_frame(row_count=40).drop(columns="id")
    return frame.assign(label=frame.label.mask(frame.index.isin([0, 7])))


def test_exported_rows_are_numbered_as_in_the_file(train):
    folds = foldwise.export_folds(foldwise.from_frames(train, metric="auc"))
    assert folds.row.astype(int).tolist() == train.dropna().index.tolist()


@pytest.mark.parametrize(
    "select_predictions",
    [
        lambda labels: labels.to_numpy(),
        lambda labels: labels.dropna().to_numpy(),
        lambda labels: labels.to_frame(),
        lambda labels: pd.DataFrame({"row": labels.index, "label": labels})[::-1],
        lambda labels: labels.rename_axis("row").to_frame()[::-1],
        lambda labels: labels.rename_axis("row")[::-1],
    ],
    ids=["every row", "labelled rows", "a table", "a table with row numbers", "a frame's index", "a series' index"],
)
def test_predictions_are_aligned_despite_unlabelled_rows(train, select_predictions):
    competition = foldwise.from_frames(train, metric="auc")
    assert foldwise.add_predictions(competition, "oracle", select_predictions(train.label)).score == 1


@pytest.mark.parametrize("classes", ["1,2,3", "3,2,1"])
def test_ordinal_predictions_use_the_scale_of_the_labels(classes):
    train = toys.make_frame("ordinal", 60)
    competition = foldwise.from_frames(train, metric="qwk", classes=classes)
    noise = train.index.to_numpy() % 2 * 0.2 - 0.1
    assert foldwise.add_predictions(competition, "oracle", train.label.to_numpy() + noise).score > 0.9


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (["red"] * 40, "numbers for each row"),
        ([], "have 0 rows; expected 38"),
        (0.5, "numbers for each row, not float"),
    ],
)
def test_invalid_predictions_are_rejected(train, predictions, message):
    with pytest.raises(foldwise.UsageError, match=message):
        foldwise.add_predictions(foldwise.from_frames(train, metric="auc"), "invalid", predictions)


def test_renamed_ids_are_matched_and_true_labels_are_not_predictions():
    train = toys.make_frame("regression", 30).rename(columns={"id": "train_id"})
    test = toys.make_frame("regression", 12, seed=1)
    sample = test[["id", "label"]].rename(columns={"id": "test_id"}).sample(frac=1, random_state=0)
    competition = foldwise.from_frames(
        train, test[["id", "text"]], sample.assign(label=0), target="label", metric="rmse"
    )
    out_of_fold = train[["train_id", "label"]].assign(prediction=(train.label + train.label.mean()) / 2)[::-1]
    run = foldwise.add_predictions(competition, "shrunk", out_of_fold, sample[::-1], folds=2)
    assert run.score == pytest.approx(train.label.std(ddof=0) / 2, abs=1e-3)
    submission = foldwise.blend(competition, [run]).submission
    assert foldwise.score(competition, submission, sample) < 0.5
    with pytest.raises(foldwise.UsageError, match="columns key, label; expected"):
        foldwise.add_predictions(
            competition, "invalid", train.assign(key=1, label=1010)[["key", "label"]], sample, folds=2
        )
