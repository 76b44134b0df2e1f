"""Object cells, which are addressed by dotted paths."""

import pandas as pd
import pytest
from downloads import TEST, TRAIN, assert_rows, load_download

import foldwise
from foldwise.data.tables import to_table


def build_choice(label):
    return [{"id": 1, "result": [{"value": {"choices": [label]}, "type": "choices"}]}]


EXPORTS = {
    "label studio": lambda row: {
        "annotations": build_choice(row.label),
        "predictions": build_choice(["red", "blue"][row.Index % 2]),
        "data": {"text": row.text},
    },
    "label object": lambda row: {"doc": {"body": row.text}, "label": {"id": len(row.label), "name": row.label}},
    "responses": lambda row: {"fields": {"text": row.text}, "responses": {"topic": [{"value": row.label}]}},
}


@pytest.mark.parametrize(
    "name",
    [
        "train.jsonl",
        pytest.param("train.parquet", marks=pytest.mark.slow),
        pytest.param("train.csv", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("export", EXPORTS)
def test_nested_text_and_class_are_detected(export, name):
    result, dataset = load_download({name: pd.DataFrame(map(EXPORTS[export], TRAIN.itertuples()))})
    assert result["task"] == "multiclass"
    assert_rows(dataset, test=None)


def test_object_of_flags_is_a_target():
    cats = [{"red": int(label != "blue"), "blue": int(label != "red")} for label in TRAIN.label]
    result, _ = load_download({"train.jsonl": TRAIN[["text"]].assign(cats=cats)})
    assert (result["target"], result["task"]) == (["cats.red", "cats.blue"], "multilabel")


def test_paths_through_lists_give_lists_with_their_element_types():
    table = to_table(pd.DataFrame({"tags": [[{"id": 1}, {"id": 2}], [{"id": 3}], []]}), "")
    assert table["Tags.ID"].to_list() == ["[1, 2]", "[3]", "[]"]
    assert (table.frame.columns, table.find_column("tags.name")) == (["tags"], None)


@pytest.mark.slow
def test_nested_rows_are_predicted():
    train, test = (pd.DataFrame(map(EXPORTS["label object"], rows.itertuples())) for rows in (TRAIN, TEST))
    load_download({"train.jsonl": train, "test.jsonl": test[["doc"]]})
    foldwise.submit("toy", models="logreg", folds=2)
    for rows in (test[["doc"]], test[["doc"]].to_dict("records")):
        assert foldwise.predict("toy", rows)["label.name"].tolist() == TEST.label.tolist()
