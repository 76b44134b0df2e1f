"""Detection of the target columns and the task."""

import numpy as np
import pytest
import toys

import foldwise
from foldwise import UsageError

TRAIN = toys.make_frame("multiclass").rename(columns={"label": "Colour"}).assign(Size=["big", "small", "NA"] * 100)
TEST = toys.make_frame(row_count=40, seed=1)[["id", "text"]]


def detect_with_sample(train=TRAIN, metric=None, **sample_columns):
    return foldwise.from_frames(train, TEST, TEST[["id"]].assign(**sample_columns), metric=metric)


def test_sample_determines_the_label_joiner_and_top_k():
    competition = detect_with_sample(**{"Size:Colour": "big:red NA:blue small:red"})
    assert (competition.target, competition.label_joiner, competition.metric) == (["Size", "Colour"], ":", "map@3")


def test_multi_word_class_is_not_a_ranking():
    train = TRAIN.drop(columns="Size").replace({"blue": "red green"})
    assert detect_with_sample(train, Colour="red green").metric == "accuracy"


def test_several_class_columns_are_detected_as_multitarget():
    for competition in (
        detect_with_sample(Colour="red", Size="big"),
        foldwise.from_frames(TRAIN, target="Colour,Size"),
    ):
        assert (competition.target, competition.task, competition.metric) == (
            ["Colour", "Size"],
            "multitarget",
            "accuracy",
        )


def test_sample_with_column_per_target_class_selects_log_loss():
    columns = [f"{name}_{label}" for name in ("Colour", "Size") for label in TRAIN[name].unique()]
    competition = detect_with_sample(**dict.fromkeys(columns, 0.3))
    assert (competition.target, competition.metric) == (["Colour", "Size"], "log_loss")


def test_sample_cells_identify_the_target():
    assert detect_with_sample(Predicted="small").target == "Size"


def test_training_only_ids_and_comments_are_not_targets():
    train = TRAIN.drop(columns="Size").assign(rater_id=np.arange(300) % 7, note=toys.make_frame(seed=2).text)
    assert detect_with_sample(train, prediction=0).target == "Colour"


def test_lists_are_labels_beside_prose_and_the_text_otherwise():
    rows = toys.make_frame("multilabel")
    tags = [[colour for colour in toys.COLOURS.tolist() if row[colour]] for _, row in rows.iterrows()]
    competition = foldwise.from_frames(rows[["text"]].assign(colours=tags))
    assert (competition.text, competition.target, competition.task) == ("text", "colours", "multilabel")
    competition = foldwise.from_frames(TRAIN[["Colour"]].assign(parts=TRAIN.text.str.split()))
    assert (competition.text, competition.target) == ("parts", "Colour")


def test_many_integer_labels_require_a_metric():
    with pytest.raises(UsageError, match="holds integers"):
        foldwise.from_frames(toys.make_frame().assign(label=np.arange(300) % 90))


@pytest.mark.parametrize("metric", [None, "jaccard"])
def test_substrings_of_the_text_are_spans(metric):
    competition = detect_with_sample(TRAIN[["id", "text"]].assign(selected=TRAIN.text.str[2:14]), metric, selected="")
    assert (competition.task, competition.metric) == ("spans", "jaccard")


def test_spans_with_a_classification_metric_are_rejected():
    with pytest.raises(UsageError, match="'selected' is a span of its row's 'text'"):
        detect_with_sample(TRAIN[["id", "text"]].assign(selected=TRAIN.text.str[2:14]), "accuracy", selected="")


def test_column_named_target_takes_precedence():
    assert (
        detect_with_sample(TRAIN.rename(columns={"Colour": "target", "Size": "rating"}), prediction=0).target
        == "target"
    )


def test_sample_integer_identifies_the_target_unless_it_is_zero():
    train = TRAIN[["id", "text"]].assign(median=[1, 2, 3, 4] * 75, variance=[0, 0.47, 1.2] * 100)
    assert detect_with_sample(train, "qwk", prediction=3).target == "median"
    with pytest.raises(UsageError, match="which column is the target"):
        detect_with_sample(train, "qwk", prediction=0)


ROWS = TRAIN[["id", "text"]]


@pytest.mark.parametrize(
    ("cells", "separator", "task"),
    [
        (["2", "5", "17", "2,17", "5,17"], ",", "multilabel"),
        (["3", "101", "205", "3,101", "101,205"], ",", "multilabel"),
        (["1", "1,25", "1,75", "2", "2,25", "2,5", "5", "4,75", "4", "4,25"], None, "regression"),
        (["1", "2", "3", "1,2", "2,3"], ",", "multilabel"),
        (["1,4,9", "2,4", "4,9", "1,2,9", "1,2,4,9", "1,9", "2,9", "1,4", "1,2", "2,4,9"], ",", "multilabel"),
        (["a b", "c", "d", "a b; c", "c; d"], ";", "multilabel"),
        (["0 1 0", "1 0 1", "0 0 1"], " ", "multilabel"),
        (["1", "1,5", "2", "2,5", "5"], None, "regression"),
        (["1", "2", "3", "1,2", "3,3"], None, "regression"),
        ([*"abcdefghijklmnopqrstuvw", "x|y", "y|z"], None, "multiclass"),
        (["good", "very good", "bad", "very bad"], None, "multiclass"),
        (["Crime, Thriller", "Arts, Film", "Humour"], None, "multiclass"),
    ],
)
def test_delimited_labels_are_distinguished_from_decimals_and_class_names(cells, separator, task):
    competition = foldwise.from_frames(ROWS.assign(label=cells * (300 // len(cells))))
    assert (competition.separator, competition.task) == (separator, task)


@pytest.mark.parametrize("names", [["label1", "label2"], ["tag_a", "tag_b"], ["primary_topic", "secondary_topic"]])
@pytest.mark.parametrize("padding", ["NONE", ""])
@pytest.mark.slow
def test_slot_columns_are_one_multilabel_target(names, padding):
    train = ROWS.assign(**dict(zip(names, [["a", "b", "c"] * 100, ["b", padding, padding] * 100], strict=True)))
    placeholders = TEST.assign(**dict.fromkeys(names, padding))
    for frames in ([train], [train, TEST], [train, placeholders], [train, TEST, placeholders.drop(columns="text")]):
        competition = foldwise.from_frames(*frames)
        assert (competition.target, competition.task, competition.metric) == (names, "multilabel", "f1")


def test_slot_columns_are_ordered_by_their_number():
    train = ROWS.assign(label2=["b", "NONE", "NONE"] * 100, label1=["a", "b", "c"] * 100)
    assert foldwise.from_frames(train).target == ["label1", "label2"]


@pytest.mark.parametrize("placeholder", [-1, "NONE", "?", "TBD", ["-1", ""] * 20])
def test_placeholder_test_labels_identify_the_target(placeholder):
    train = TRAIN.assign(price=np.arange(300) % 7 + 0.5)
    competition = foldwise.from_frames(train, TEST.assign(Colour=placeholder, Size="big", price=train.price[:40]))
    assert (competition.target, competition.numbers) == ("Colour", ["price"])


@pytest.mark.parametrize("placeholder", [-1, 0])
def test_placeholder_test_labels_identify_several_targets(placeholder):
    names = toys.COLOURS.tolist()
    assert (
        foldwise.from_frames(toys.make_frame("multilabel"), TEST.assign(**dict.fromkeys(names, placeholder))).target
        == names
    )


@pytest.mark.slow
def test_rare_negative_label_is_a_sentinel_only_with_evidence():
    train = ROWS.assign(label=[-1, -1, -1, *[0, 1, 2] * 99])
    assert foldwise.from_frames(train, TEST.assign(label=-1)).classes == ["0", "1", "2"]
    assert foldwise.from_frames(train.replace({-1: -100})).classes == ["0", "1", "2"]
    assert foldwise.from_frames(train.replace({2: 1}), metric="f1").task == "binary"
    train.to_csv("train.csv", index=False)
    result = foldwise.new("toy", "train.csv")
    assert result["labels"] == ["-1", "0", "1", "2"]
    assert any("--classes 0,1,2" in finding for finding in result["findings"])
