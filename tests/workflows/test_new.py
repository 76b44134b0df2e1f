"""`new`, from a download to an adapter that trains and submits."""

from pathlib import Path

import pytest
import toys
from downloads import load_download
from toys import FILES

import foldwise
from foldwise import UsageError


def submit_download(files=None):
    load_download(files)
    return foldwise.submit("toy", models="logreg", folds=2).submission


@pytest.mark.slow
def test_new_detects_texts_in_different_scripts_and_reports_rare_class():
    train = toys.make_frame("multiclass")
    chinese = train.text.replace(
        {"red|crimson": "红色", "green|olive": "绿色", "blue|navy": "蓝色", " ": "的"}, regex=True
    )
    train = train.assign(text=toys.make_frame(seed=3).text, body=chinese)
    train.loc[0, "label"] = "rare"
    FILES.mkdir()
    train.drop(columns="id").to_csv(FILES / "reviews.csv", index=False)
    result = foldwise.new("toy", FILES / "reviews.csv")
    assert (result["text"], result["test"], result["findings"]) == (
        ["text", "body"],
        None,
        ["Labels with fewer than 10 rows: rare (1)."],
    )
    assert foldwise.cv("toy", models="logreg,nb,svm,lda,lightgbm").score > 0.95
    with pytest.raises(UsageError, match="no test file"):
        foldwise.submit("toy")


def test_ambiguous_target_lists_the_candidates():
    toys.make_frame().rename(columns={"label": "mood"}).assign(size=["s", "m", "l"] * 100).to_csv(
        "one.csv", index=False
    )
    with pytest.raises(UsageError, match="--target; candidates: mood, size"):
        foldwise.new("toy", "one.csv")
    assert foldwise.new("toy", "one.csv", target="Mood")["target"] == "mood"
    with pytest.raises(UsageError, match="exists"):
        foldwise.new("toy", "one.csv", target="size")


def test_column_names_are_escaped_in_the_adapter():
    name = '"""); raise SystemExit(\'\\'
    toys.make_frame().rename(columns={"text": f"a{name}"}).to_csv("one.csv", index=False)
    assert load_download(data=Path("one.csv"))[1].records.fields.texts == (f"a{name}",)


def test_new_selects_labelled_training_file_and_reads_quoted_ids():
    FILES.mkdir()
    test = toys.make_frame(row_count=20, seed=1)
    tables = {
        "labeledTrainData": toys.make_frame(),
        "unlabeledTrainData": test[["id", "text"]],
        "testData": test[["id", "text"]],
    }
    for name, table in tables.items():
        rows = (
            f'"{row[0]}"\t"a \\"{row[1]}\\" b"' + "".join(f"\t{label}" for label in row[2:]) for row in table.to_numpy()
        )
        (FILES / f"{name}.tsv").write_text("\n".join(["\t".join(table.columns), *rows]))
    test[["id"]].assign(label=0).to_csv(FILES / "sampleSubmission.csv", index=False)
    assert toys.read_csv(submit_download()).equals(test[["id", "label"]])


def test_new_detects_columns_of_headerless_file():
    toys.make_frame("multiclass")[["label", "text"]].to_csv("one.tsv", sep="\t", index=False, header=False)
    result = foldwise.new("toy", "one.tsv")
    assert (result["text"], result["target"], result["rows"]) == ("column_2", "column_1", 300)


def test_short_title_is_a_second_text():
    train = toys.make_frame().assign(title=lambda frame: frame.text.str.split().str[:2].str.join(" "), author="me")
    assert foldwise.from_frames(train, train.drop(columns="label")).text == ["text", "title"]


def test_named_ordinal_labels_require_classes():
    toys.write_files(FILES, "multiclass")
    with pytest.raises(UsageError, match="order of the classes"):
        foldwise.new("toy", FILES, metric="qwk")
    assert foldwise.new("toy", FILES, metric="qwk", classes="red,green,blue")["labels"] == ["red", "green", "blue"]


@pytest.mark.slow
def test_single_column_test_file_keeps_blank_rows():
    toys.write_files(FILES)
    Path(FILES / "test.csv").write_text('text\nred cup\n""\n" "\ngreen cup\n')
    Path(FILES / "sample_submission.csv").write_text(",label\n0,0\n1,0\n2,0\n3,0\n")
    lines = submit_download().read_text().splitlines()
    assert (len(lines), lines[0], lines[1], lines[4]) == (5, ",label", "0,0", "3,1")


def test_command_applies_overrides_and_prints_column_kinds(in_process_commands):
    toys.make_frame().assign(a=[1, 2, 3] * 100, b=["x", "y"] * 150, c="2024-01-31", d="web").to_csv(
        "one.csv", index=False
    )
    flags = ["--numbers", "a", "--categories", "b", "--dates", "c", "--ignore", "d", "--encoding", "cp1251"]
    lines = [
        " ".join(line.split()) for line in toys.run_cli("new", "toy", "--data", "one.csv", *flags).stdout.splitlines()
    ]
    assert {"numbers a", "categories b", "dates c", "ignored d: as asked"} <= set(lines)


@pytest.mark.slow
def test_id_with_a_carriage_return_round_trips():
    toys.write_files(FILES)
    (FILES / "test.csv").write_bytes(b'id,text\n"a\rb",red cup\n"c\r",green cup\n')
    (FILES / "sample_submission.csv").write_bytes(b'id,label\n"a\rb",0\n"c\r",0\n')
    assert submit_download().read_bytes() == b'id,label\n"a\rb",0\n"c\r",1\n'


def test_text_column_renamed_in_the_test_table_is_reported():
    test = toys.make_frame(seed=1)[["id", "text"]].rename(columns={"text": "content"})
    with pytest.raises(UsageError, match="has only id, content"):
        foldwise.from_frames(toys.make_frame(), test, target="label")


@pytest.mark.parametrize("layout", ["slots", "multi-hot", "id lists"])
@pytest.mark.slow
def test_multilabel_submission_has_the_training_layout(layout):
    rows = toys.make_frame("multilabel", 500)
    rows = rows[rows[toys.COLOURS].sum(axis=1).isin([1, 2])]
    flags = rows[toys.COLOURS].to_numpy()
    slots = [[*sorted(toys.COLOURS[row == 1]), "NONE"] for row in flags]
    labels = {
        "slots": {"label1": [row[0] for row in slots], "label2": [row[1] for row in slots]},
        "multi-hot": {"labels": flags.tolist()},
        "id lists": {"labels": [row.nonzero()[0].tolist() for row in flags]},
    }[layout]
    rows = rows[["id", "text"]].assign(**labels)
    solution = rows[-20:].drop(columns="text")
    submission = submit_download({"train.jsonl": rows[:-20], "test.jsonl": rows[-20:][["id", "text"]]})
    assert submission.read_text() == solution.to_csv(index=False)
    solution.to_csv("solution.csv", index=False)
    assert foldwise.score("toy", submission, "solution.csv") == 1
