"""A corpus, and a sample with a row per (row, column), are detected without options."""

import numpy as np
import pandas as pd
import pytest
from claims import CORPUS, build_claims, build_wide_claims, drop_wide_labels, join_keys
from downloads import DATA, load_download

from foldwise import UsageError

TRAIN, TEST = build_claims(90, max_label_count=2), build_claims(12, seed=1).drop(columns="evidence")
FILES = {"train.csv": join_keys(TRAIN), "test.csv": TEST, "papers.csv": CORPUS}


def list_label_keys(dataset):
    return [{dataset.task.labels[int(index)] for index in value.split()} for value in dataset.target.values]


@pytest.mark.parametrize(
    ("name", "train", "separator"),
    [
        *(("train.csv", join_keys(TRAIN, separator), separator.strip() or " ") for separator in (" ", ";", ", ")),
        ("train.csv", TRAIN, "['', '']"),
        ("train.jsonl", TRAIN.assign(evidence=[list(map(int, keys)) for keys in TRAIN.evidence]), "[0, 0]"),
    ],
)
def test_lists_of_keys_are_read_and_set_the_format(name, train, separator):
    result, dataset = load_download({name: train, "test.csv": TEST, "papers.csv": CORPUS})
    assert [result[key] for key in ("task", "corpus", "text", "metric")] == ["retrieval", "papers.csv", "claim", "f2"]
    assert list_label_keys(dataset) == list(map(set, TRAIN.evidence))
    assert dataset.records.corpus.to_list() == CORPUS.abstract.tolist()
    assert dataset.answer.separator == separator


def test_sample_sets_the_separator_and_the_default_metric():
    result, dataset = load_download(FILES | {"sample.csv": TEST[["id"]].assign(evidence="1|2|3")})
    assert (result["metric"], dataset.answer.separator) == ("map@3", "|")


@pytest.mark.parametrize("has_test", [False, True])
def test_corpus_is_not_joined_on_unique_labels(has_test):
    train = pd.DataFrame({"claim": TRAIN.claim, "doc_id": CORPUS.doc_id[:90]})
    test = {"test.csv": TEST[["claim"]]} if has_test else {}
    result, _ = load_download({"train.csv": train, "papers.csv": CORPUS} | test)
    assert (result["task"], result["text"], result["target"]) == ("retrieval", "claim", "doc_id")
    assert not {"joins", "id"} & result.keys()


def test_keys_may_be_titles_with_spaces_and_commas():
    titles = dict(zip(CORPUS.doc_id, "On " + CORPUS.abstract.str[:7] + ", revisited", strict=True))
    train = TRAIN.assign(evidence=[[titles[key] for key in keys] for keys in TRAIN.evidence])
    corpus = pd.DataFrame({"title": titles.values(), "abstract": CORPUS.abstract})
    _, dataset = load_download(FILES | {"train.csv": join_keys(train, ";"), "papers.csv": corpus})
    assert list_label_keys(dataset) == list(map(set, train.evidence))


@pytest.mark.parametrize("layout", ["delimited", "lists", "pair_rows"])
def test_decimal_keys_keep_their_format_in_a_corpus_with_duplicate_rows(layout):
    keys = {key: f"{index // 3}.{('0', '00', '1')[index % 3]}" for index, key in enumerate(CORPUS.doc_id)}
    train = TRAIN.assign(evidence=[[keys[key] for key in row] for row in TRAIN.evidence])
    table = {"delimited": join_keys(train), "lists": train, "pair_rows": train.explode("evidence")}[layout]
    corpus = CORPUS.assign(doc_id=keys.values())
    _, dataset = load_download(FILES | {"train.csv": table, "papers.csv": pd.concat([corpus, corpus[:40]])})
    assert dataset.task.labels == tuple(keys.values())
    assert list_label_keys(dataset) == list(map(set, train.evidence))


@pytest.mark.slow
def test_table_of_class_names_is_a_corpus_only_if_declared():
    files = FILES | {"train.csv": join_keys(build_claims(90, documents=range(5)))}
    assert load_download(files, metric="map@3")[0]["task"] == "multiclass"
    for corpus in ("papers.csv", str(DATA / "papers.csv")):
        result, _ = load_download(metric="map@3", corpus=corpus)
        assert (result["task"], result["corpus"]) == ("retrieval", "papers.csv")


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({}, {"corpus": "missing.csv"}, "has no table 'missing.csv'"),
        ({}, {"metric": "log_loss"}, "log_loss cannot score retrieval"),
        ({"papers.csv": CORPUS.assign(doc_id="x" + CORPUS.doc_id)}, {"task": "retrieval"}, "found no corpus table"),
        ({"papers.csv": pd.concat([CORPUS, CORPUS[:1].assign(abstract="a b c")])}, {}, "'1000' has several texts"),
        ({"test_papers.csv": CORPUS.assign(doc_id="x" + CORPUS.doc_id)}, {}, "test_papers.csv is a separate corpus"),
        ({"a_test_corpus.csv": CORPUS.assign(abstract=CORPUS.abstract + " b")}, {}, "another directory as papers.csv"),
    ],
)
def test_invalid_corpus_is_named(files, options, message):
    with pytest.raises(UsageError, match=message):
        load_download(FILES | files, **options)


@pytest.mark.slow
def test_wide_table_becomes_a_row_per_sample_id():
    (train, labels), (test, solution) = build_wide_claims(45), build_wide_claims(6, seed=1)
    files = {"train.csv": train, "test.csv": drop_wide_labels(test), "sample.csv": solution, "papers.csv": CORPUS}
    result, dataset = load_download(files, metric="map@5")
    assert (result["group"], result["target"], result["unpivot"]["skip"]) == ("TopicId", "DocId", "Proven")
    assert dataset.test_ids.to_list() == solution.TopicId_Claim.tolist()
    expected = labels.set_index("TopicId_Claim").DocId[dataset.train_ids.to_list()]
    assert list_label_keys(dataset) == [{key} for key in expected]
    first_row = dataset.tables["train"].frame.row(0, named=True)
    assert (first_row["ClaimText"], first_row["Proven_ClaimText"]) == (train.ClaimBText[0], train.ClaimAText[0])


def test_wide_label_columns_of_a_classification_task_are_unpivoted():
    flags = np.random.default_rng(0).integers(2, size=(len(TRAIN), 2))
    train = TRAIN[["id", "claim"]].assign(is_vague=flags[:, 0], is_false=flags[:, 1])
    ids = [f"{row}_{column}" for row in TEST.id for column in ("is_vague", "is_false")][1:]
    files = {"train.csv": train, "test.csv": TEST, "sample.csv": pd.DataFrame({"row_id": ids, "value": 0.5})}
    result, dataset = load_download(files, metric="auc")
    assert (result["task"], result["target"], result["categories"]) == ("binary", "value", ["suffix"])
    assert sorted(dataset.test_ids) == sorted(ids)
    assert dataset.target.values.tolist() == flags[:, ::-1].ravel().tolist()
