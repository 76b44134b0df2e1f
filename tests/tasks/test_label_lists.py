"""Multilabel targets as list literals, multi-hot vectors and slot columns."""

import numpy as np
import polars as pl
import pytest

from foldwise import UsageError
from foldwise.tasks.catalogue import build_task, deserialize_task, select_labelled_rows, serialize_task
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.catalogue import resolve_metric

F1, AUC = resolve_metric("f1"), resolve_metric("auc")


def build_columns(classes=(), separator=None, **cells):
    return LabelColumns([pl.Series(name, values, pl.String) for name, values in cells.items()], "t", classes, separator)


def read_target(columns, metric=F1, declared=None):
    columns = select_labelled_rows(columns, metric, declared, None)
    task = deserialize_task(serialize_task(build_task(columns, metric, declared)))
    return task.read_target(columns)


def format_target(target, sample=None, metric=F1, y_pred=None):
    sample = sample or build_columns(labels=[""])
    submission_format = target.task.infer_submission_format(metric, sample)
    return target.task.format_predictions(submission_format, target.values if y_pred is None else y_pred)


@pytest.mark.parametrize(
    "cells",
    [
        ["[17, 2]", "[2]", "[]"],
        ["[17,2]", "[2]", "[]"],
        ["[17 2]", "[2]", "[]"],
        ["[17.0, 2.0]", "[2.0]", "[]"],
        ['["17", "2"]', '["2"]', "[]"],
        ["['17', '2']", "['2']", "[]"],
        ["['a', \"it's\"]", '["it\'s"]', "[]"],
        ["['a' 'b c']", "['b c']", "[]"],
        ['[1, "a"]', '["a"]', "[]"],
        ["('a', 'b')", "('b',)", "()"],
        ["{'a', 'b'}", "{'b'}", "set()"],
        ["[a, b c]", "[b c]", "[]"],
    ],
)
def test_lists_are_written_in_the_style_they_were_read_in(cells):
    target = read_target(build_columns(labels=cells))
    assert target.values.tolist() == [[1, 1], [0, 1], [0, 0]]
    assert format_target(target) == {"labels": cells}
    assert format_target(target, build_columns(labels=["[]", "[]"])) == {"labels": cells}


def test_sample_list_style_overrides_training_style():
    target = read_target(build_columns(labels=["[17, 2]", "[2]"]))
    assert format_target(target, build_columns(labels=['["2"]'])) == {"labels": ['["17", "2"]', '["2"]']}


def test_single_labels_and_missing_markers_may_occur_among_lists():
    target = read_target(build_columns(labels=['["a", "b c"]', "b c", "NONE"]))
    assert (target.task.labels, target.values.tolist()) == (("a", "b c"), [[1, 1], [0, 1], [0, 0]])


def test_case_and_unicode_variants_are_one_label():
    target = read_target(build_columns(separator="|", labels=["café|b", "café", "CAFÉ", "cafe\u0301", "b", "b"]))
    assert (target.task.labels, target.values[:, 1].tolist()) == (("b", "café"), [1, 1, 1, 1, 0, 0])


def test_bracketed_class_names_are_not_lists():
    assert read_target(build_columns(labels=["[deleted]", "[kept]"])).task.name == "binary"


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["[0, 1, 1]", "[1, 0, 0]"], None),
        (["[0 1 1]", "[1 0 0]"], None),
        (["[0.0, 1.0, 1.0]", "[1.0, 0.0, 0.0]"], None),
        (["[false, true, true]", "[true, false, false]"], None),
        (["[False, True, True]", "[True, False, False]"], None),
        (["0,1,1", "1,0,0"], ","),
    ],
)
def test_multi_hot_vectors_round_trip(cells, separator):
    columns = build_columns(separator=separator, labels=cells)
    target = read_target(columns)
    assert (target.task.labels, target.values.tolist()) == (("0", "1", "2"), [[0, 1, 1], [1, 0, 0]])
    assert format_target(target) == format_target(target, columns) == {"labels": cells}
    assert target.task.parse_predictions(F1, columns).tolist() == target.values.tolist()


def test_multi_hot_predictions_follow_the_sample():
    target = read_target(build_columns(("a", "b", "c"), labels=["[0, 1, 1]", "[1, 0, 0]"]))
    assert format_target(target, build_columns(labels=["a b", "a b"])) == {"labels": ["b c", "a"]}
    assert format_target(target, build_columns(c=["0"], a=["0"], b=["0"]))["c"].tolist() == [1, 0]
    scores = np.array([[0.25, 0.5, 0.00001]])
    assert format_target(target, build_columns(p=["[0, 0, 0]"]), AUC, scores) == {"p": ["[0.25, 0.5, 0.00001]"]}
    with pytest.raises(UsageError, match="vector of 3 values"):
        target.task.read_target(build_columns(labels=["[0, 1]"]))


def test_probability_vectors_are_soft_labels():
    target = read_target(build_columns(labels=["[0.25, 0.75]", "[1.0, 0.0]"]), AUC)
    assert (target.values.tolist(), target.soft.tolist()) == ([[0, 1], [1, 0]], [[0.25, 0.75], [1, 0]])


@pytest.mark.parametrize("padding", ["NONE", "", "-", "n/a", "-1", "<pad>", "O", "0"])
@pytest.mark.parametrize("labels", ["abc", "357"])
def test_slot_padding_is_not_a_label(padding, labels):
    a, b, c = labels
    slots = {"tag1": [a, b, c, a, b], "tag2": [b, c, padding, padding, padding]}
    target = read_target(build_columns(**slots))
    assert (target.task.name, target.task.labels) == ("multilabel", (a, b, c))
    assert target.values.tolist() == [[1, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 0], [0, 1, 0]]
    assert format_target(target, build_columns(tag1=[""], tag2=[""])) == slots
    assert target.task.parse_predictions(F1, build_columns(**slots)).tolist() == target.values.tolist()


def test_decoding_keeps_the_best_label_per_slot():
    task = read_target(build_columns(tag1=["a", "b", "c"], tag2=["b", "", ""])).task
    assert task.decode_scores(task.default_rule, np.array([[0.9, 0.6, 0.7]])).tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    "cells",
    [
        {"rater1": ["a", "b", "c", "a"], "rater2": ["a", "c", "none", "b"]},
        {"topic": ["a", "b", "c", "a"], "subtopic": ["x", "y", "none", "none"]},
    ],
)
def test_annotator_and_hierarchy_columns_are_not_slots(cells):
    assert read_target(build_columns(**cells), resolve_metric("accuracy")).task.name == "multitarget"


def test_negative_label_outside_declared_classes_is_unlabelled():
    cells = ["0", "-1", "1", "2"]
    assert read_target(build_columns(("0", "1", "2"), label=cells), None).values.tolist() == [0, 1, 2]
    assert read_target(build_columns(label=cells), None).task.labels == ("-1", "0", "1", "2")
