"""Each row of a sample receives the prediction of its test row, locally and in a kernel."""

from types import SimpleNamespace

import pytest
import toys

import foldwise
from foldwise.data.dataset import build_dataset
from foldwise.data.tables import to_table
from foldwise.kaggle import hidden_test

INDEX = "Unnamed: 0"
TRAIN, TEST = toys.make_frame("multiclass", 30), toys.make_frame(row_count=12, seed=1)[["id", "text"]]
SAMPLE = TEST[::-1].assign(
    label="red", prediction="red", red=0.3, green=0.3, blue=0.3, test_id="00" + TEST.id, **{INDEX: range(12)}
)


def load_dataset(test, sample):
    tables = {"train": TRAIN, "test": test, "sample": sample}
    competition = foldwise.from_frames(*tables.values(), metric="log_loss" if "red" in sample else "accuracy")
    return build_dataset(competition, {role: to_table(frame, role) for role, frame in tables.items()})


@pytest.mark.parametrize(
    ("test", "sample", "expected_header"),
    [
        (TEST, SAMPLE[["label", "id"]], "label,id"),
        (TEST, SAMPLE[["label", "test_id"]], "label,test_id"),
        (TEST, SAMPLE[["test_id", "label"]], "test_id,label"),
        (TEST, SAMPLE[[INDEX, "id", "label"]], "id,label"),
        (TEST.assign(**{INDEX: range(12)}), SAMPLE[[INDEX, "id", "label"]], "id,label"),
        (TEST[["text"]], SAMPLE[["label", "text"]], "label,text"),
        (TEST[["text"]], SAMPLE[["text", "label"]], "text,label"),
        (TEST.assign(prediction=""), SAMPLE[["id", "prediction"]], "id,prediction"),
        (TEST.assign(prediction=""), SAMPLE[["id"]].assign(prediction=""), "id,prediction"),
        (TEST.assign(note=""), SAMPLE[["id", "label"]].assign(note=""), "id,label,note"),
        (
            TEST.rename(columns={"id": INDEX}),
            SAMPLE[["id", "red", "green", "blue"]].rename(columns={"id": INDEX}),
            f"{INDEX},red,green,blue",
        ),
    ],
)
def test_reversed_sample_is_aligned(test, sample, expected_header, monkeypatch):
    dataset = load_dataset(test, sample)
    competition, header = dataset.competition, dataset.template.sample.columns
    assert ",".join(header) == expected_header
    data = SimpleNamespace(id=competition.id, header=header, answer=dataset.answer, reshapes_rows=False)
    run = SimpleNamespace(task=dataset.task, manifest=SimpleNamespace(data=data))
    monkeypatch.setattr(hidden_test, "load_stored_competition", lambda *_: competition)
    kernel_template = hidden_test.build_submission_template(run, dataset.tables["test"], dataset.tables["sample"])
    assert dataset.template.test_rows.tolist() == kernel_template.test_rows.tolist() == SAMPLE.index.tolist()


def test_row_numbers_match_by_position():
    sample = SAMPLE.assign(test_id=range(1, 13))[["test_id", "label"]]
    assert load_dataset(TEST, sample).template.test_rows.tolist() == list(range(12))


def test_unrelated_ids_are_rejected():
    with pytest.raises(foldwise.UsageError, match=r"'test_id' of .* differ from 'id'"):
        load_dataset(TEST, SAMPLE.assign(test_id="t" + SAMPLE.id)[["test_id", "label"]])


def test_sample_with_a_column_per_class_implies_multitarget():
    train = TRAIN.assign(label=["a", "NO_LABEL", "b"] * 10, use=["c", "NO_LABEL"] * 15)
    cells = {f"{name}__{label}": 0.1 for name in ("label", "use") for label in train[name].unique()}
    assert foldwise.from_frames(train, TEST, TEST[["id"]].assign(**cells), metric="log_loss").task == "multitarget"
