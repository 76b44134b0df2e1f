"""Detection of the train, test and sample tables among a download's files."""

import shutil
from pathlib import Path

import pytest
import toys
from downloads import DATA, TEST, TRAIN, UNLABELLED_TEST, assert_rows, load_download, write_download

import foldwise
from foldwise import Competition, UsageError
from foldwise.data.dataset import load_dataset


def write_text_files(table, get_directory):
    write_download({f"{get_directory(row)}/{row.id}.txt": row.text for row in table.itertuples()})


def split_into_shards(table, names):
    size = len(table) // len(names)
    return {name: table[index * size : (index + 1) * size] for index, name in enumerate(names)}


def test_roles_are_detected_within_file_names():
    files = {
        "Data_Train.xlsx": TRAIN[["text", "label"]],
        "Data_Test.xlsx": TEST[["text"]],
        "Sample_Submission.xlsx": TEST[["label"]].assign(label="red"),
        "~$Data_Train.xlsx": "Excel's lock file",
    }
    result, dataset = load_download(files)
    assert (result["train"], result["sample"]) == ("Data_Train.xlsx", "Sample_Submission.xlsx")
    assert_rows(dataset)


SHARD_LAYOUTS = {
    "hub": (
        ["train-00000-of-00002-9f3a.parquet", "train-00001-of-00002-07bc.parquet"],
        ["test-00000-of-00001.parquet"],
    ),
    "hub subdirectory": (["data/train-0.parquet", "data/train-1.parquet"], ["data/test-0.parquet"]),
    "split directories": (["en/train/0000.parquet", "en/train/0001.parquet"], ["en/test/0000.parquet"]),
    "spark": (["train.csv/part-00000-ab.csv", "train.csv/part-00001-ab.csv"], ["test.csv/part-00000-cd.csv"]),
    "arrow": (["train/data-00000-of-00002.arrow", "train/data-00001-of-00002.arrow"], ["test/data.arrow"]),
    "natural order": (["train_2.csv", "train_9.csv", "train_10.csv"], ["test_1.csv", "test_2.csv"]),
    "gzip": (["train.000.jsonl.gz", "train.001.jsonl.gz"], ["test.000.jsonl.gz"]),
    "zipped shards": (["train1.csv.zip", "train2.csv.zip"], ["test.csv.zip"]),
    "prefix": (["v2_train_part1.tsv", "v2_train_part2.tsv"], ["v2_test.tsv"]),
    "letters": (["train_a.csv", "train_b.csv"], ["test/rows.csv"]),
    "unnumbered first": (["train.csv", "train_2.csv"], ["test.csv"]),
}


@pytest.mark.parametrize("layout", SHARD_LAYOUTS)
def test_shards_are_concatenated(layout):
    train_names, test_names = SHARD_LAYOUTS[layout]
    result, dataset = load_download(
        split_into_shards(TRAIN, train_names) | split_into_shards(UNLABELLED_TEST, test_names)
    )
    assert_rows(dataset)
    assert not any("not used" in finding for finding in result["findings"])


@pytest.mark.parametrize("layout", ["hub subdirectory", "split directories", "natural order", "letters"])
@pytest.mark.slow
def test_shards_are_read_from_a_zip_archive(layout):
    train_names, test_names = SHARD_LAYOUTS[layout]
    write_download(split_into_shards(TRAIN, train_names) | split_into_shards(UNLABELLED_TEST, test_names))
    assert_rows(load_download(data=Path(shutil.make_archive("download", "zip", DATA)))[1])


def test_shards_without_a_role_are_the_training_table():
    assert_rows(load_download(split_into_shards(TRAIN, ["part-0.jsonl", "part-1.jsonl"]))[1], test=None)


def test_later_shards_may_reorder_columns_lack_the_header_or_be_empty():
    files = {
        "train_1.csv": TRAIN[:100],
        "train_2.csv": TRAIN[100:200][["label", "text", "id"]].rename(columns=str.upper),
        "train_3.csv": TRAIN[200:].to_csv(index=False, header=False),
        "train_4.csv": TRAIN[:0],
    }
    assert_rows(load_download(files)[1], test=None)


def test_hive_partitions_become_columns():
    groups = {f"train/label={label}/part-0.parquet": rows[["id", "text"]] for label, rows in TRAIN.groupby("label")}
    assert_rows(load_download(groups)[1], TRAIN.sort_values("label", kind="stable"), None)


def test_default_table_name_matches_shards_and_requires_all_of_them():
    write_download(split_into_shards(TRAIN, [f"train-0000{index}-of-00003.parquet" for index in range(3)]))
    competition = Competition(name="toy", text="text", target="label", metric="accuracy", test=None)
    assert_rows(load_dataset(competition, DATA), test=None)
    (DATA / "train-00002-of-00003.parquet").unlink()
    with pytest.raises(UsageError, match="lacks 1 of the shards"):
        load_dataset(competition, DATA)
    result, dataset = load_download()
    assert "The download is incomplete: it lacks 1 of the train shards." in result["findings"]
    assert_rows(dataset, TRAIN[:200], None)


@pytest.mark.parametrize(
    "files",
    [
        {"train_2019.csv": TRAIN, "train_2020.csv": TRAIN},
        {"train_v1.csv": TRAIN[:100], "train_v2.csv": TRAIN},
        {"de/train.csv": TRAIN[:100], "en/train.csv": TRAIN[100:]},
    ],
)
def test_versions_and_configurations_are_not_shards(files):
    with pytest.raises(UsageError, match=" or ".join(files) + r"\. They are not shards"):
        load_download(files)


def test_sample_selects_among_test_stages():
    files = {"train.csv": TRAIN, "test_stage_1.csv": UNLABELLED_TEST[:10], "test_stage_2.csv": UNLABELLED_TEST[10:]}
    _, dataset = load_download(files | {"sample_submission.csv": TEST[10:][["id"]].assign(label="red")})
    assert_rows(dataset, test=TEST[10:])


@pytest.mark.parametrize("name", ["dev.csv", "valid.jsonl", "validation-00000-of-00001.parquet", "val/part-0.csv"])
def test_validation_split_is_appended_to_the_training_rows(name):
    result, dataset = load_download({"train.csv": TRAIN[:250], name: TRAIN[250:], "test.csv": UNLABELLED_TEST})
    assert_rows(dataset)
    assert f"The validation split ({name}) is part of the training rows." in result["findings"]


@pytest.mark.parametrize(
    "files",
    [
        {"dev.csv": TEST},
        {"dev.csv": UNLABELLED_TEST, "test.csv": UNLABELLED_TEST},
        {"dev.csv": TRAIN[:50], "test.csv": UNLABELLED_TEST},
    ],
    ids=["no test table", "unlabelled", "subset of training"],
)
@pytest.mark.slow
def test_unsuitable_validation_split_is_reported(files):
    result, dataset = load_download({"train.csv": TRAIN} | files)
    assert dataset.train_row_count == len(TRAIN)
    assert "Files that are not used: dev.csv." in result["findings"]


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        ("{}_text.txt", "{}_labels.txt"),
        ("{}.txt", "{}.labels"),
        ("us_{}.text", "us_{}.labels"),
        ("x_{}.txt", "y_{}.txt"),
        ("{}/seq.in", "{}/label"),
    ],
)
def test_line_aligned_files_are_read_without_test_labels(texts, labels):
    train = TRAIN.assign(text=['well, "a" ' + TRAIN.text[0], "", "a\u2028b\tc", *TRAIN.text[3:]])
    files = {texts.format("train"): [*train.text[:250], ""], labels.format("train"): train.label[:250]}
    files |= {texts.format("dev"): train.text[250:], labels.format("dev"): train.label[250:]}
    files |= {texts.format("test"): TEST.text, labels.format("test"): TEST.label}
    _, dataset = load_download(files)
    assert_rows(dataset, train)
    assert dataset.tables["test"].frame.width == 1


@pytest.mark.parametrize("labels", [TRAIN[["label"]], TRAIN.label.tolist()], ids=["header", "no header"])
def test_tables_without_join_key_are_aligned_by_row(labels):
    files = {"X_train.csv": TRAIN[["id", "text"]], "y_train.csv": labels, "X_test.csv": UNLABELLED_TEST}
    assert_rows(load_download(files)[1])


def test_line_aligned_files_without_a_role_are_the_training_table():
    assert_rows(load_download({"texts.txt": TRAIN.text, "labels.txt": TRAIN.label})[1], test=None)


def test_line_aligned_files_of_different_lengths_are_rejected():
    with pytest.raises(UsageError, match=r"train_labels\.txt has 299 and .*train_text\.txt has 300"):
        load_download({"train_text.txt": TRAIN.text, "train_labels.txt": TRAIN.label[1:]})


def test_list_of_class_names_is_not_a_label_file():
    assert_rows(load_download({"train.csv": TRAIN, "train_labels.txt": toys.COLOURS})[1], test=None)


def test_text_directories_are_detected_as_train_and_test_tables():
    write_text_files(TRAIN, lambda row: f"train/{row.label}")
    write_text_files(TEST, lambda row: "test")
    assert_rows(load_download()[1], TRAIN.sort_values("label", kind="stable"))


def test_label_table_joins_a_directory_of_texts():
    write_text_files(TRAIN, lambda row: "train")
    write_text_files(TEST, lambda row: "test")
    assert_rows(load_download({"train.csv": TRAIN[["id", "label"]]})[1])


@pytest.mark.parametrize("parent", [".", "corpus"])
@pytest.mark.slow
def test_class_directories_without_a_role_are_the_training_table(parent):
    write_text_files(TRAIN, lambda row: f"{parent}/{row.label}")
    result, dataset = load_download({"README.txt": "About these texts"})
    assert result["train"] == parent
    assert_rows(dataset, TRAIN.sort_values("label", kind="stable"), None)


def test_unlabelled_test_lines_are_read_with_fasttext_training_file():
    test = TEST.assign(text="well, " + TEST.text)
    lines = [f"__label__{row.label} {row.text}" for row in TRAIN.itertuples()]
    assert_rows(load_download({"train.txt": lines, "test.txt": test.text})[1], test=test)


@pytest.mark.parametrize("test_columns", [["id", "text"], ["label", "id", "text"]])
def test_headerless_files_match_columns_by_position(test_columns):
    tables = {"train.csv": TRAIN[["label", "id", "text"]], "test.csv": TEST[test_columns]}
    result, dataset = load_download({name: table.to_csv(index=False, header=False) for name, table in tables.items()})
    assert (result["target"], result["id"], result["text"]) == ("column_1", "column_2", "column_3")
    assert_rows(dataset)


def test_declared_encoding_is_written_to_the_adapter():
    DATA.mkdir()
    russian = TRAIN.replace({"red": "красный", "green": "зелёный", "blue": "синий", "the": "это так"}, regex=True)
    russian.to_csv(DATA / "train.csv", index=False, encoding="cp1251")
    with pytest.raises(UsageError, match="Unknown encoding"):
        foldwise.new("toy", DATA, encoding="russian")
    assert_rows(load_download(encoding="cp1251")[1], russian, None)
    assert "encoding='cp1251'" in Path("competitions/toy/competition.py").read_text()


@pytest.mark.parametrize(("name", "message"), [("all.tar.gz", r"Extract all\.tar\.gz"), ("a.xml", r"a\.xml.*`read`")])
def test_error_names_unreadable_file_format(name, message):
    with pytest.raises(UsageError, match=message):
        load_download({name: "content"})


@pytest.mark.slow
def test_output_path_matching_shard_pattern_is_rejected():
    load_download(split_into_shards(TRAIN, ["train_1.csv", "train_2.csv"]) | {"test.csv": UNLABELLED_TEST})
    with pytest.raises(UsageError, match="own data"):
        foldwise.submit("toy", models="nb", out=DATA / "train_3.csv")
