"""Relevance judgements with a row per (query, document) give the same labels as lists of keys."""

import pandas as pd
import pytest
from claims import CORPUS, build_claims, join_keys
from downloads import DATA, load_download

import foldwise
from foldwise import UsageError
from foldwise.data.dataset import load_dataset

TRAIN, TEST = build_claims(40, max_label_count=2), build_claims(10, seed=1, max_label_count=2)
QUERIES = pd.concat([TEST, TRAIN]).drop(columns="evidence")
SAMPLE = TEST[["id"]].assign(evidence="1 2 3")


def build_judgements(claims):
    """Each claim also has a judgement of a document that is not relevant."""
    relevant = claims[["id", "evidence"]].explode("evidence").assign(score=2)
    return pd.concat([claims[["id"]].assign(evidence=CORPUS.doc_id[149], score=0), relevant])


def format_lines(frame, separator="\t"):
    return [separator.join(map(str, row)) for row in frame.to_numpy()]


def format_beir(claims):
    return build_judgements(claims).set_axis(["query-id", "corpus-id", "score"], axis=1)


def number_ids(frame):
    return frame.assign(id="q" + frame.id.str.replace(r"\D", "", regex=True))


PAIRS = build_judgements(TRAIN).merge(QUERIES).sort_values("id", key=lambda ids: ids.str[3:].astype(int))
BEIR = {
    "queries.jsonl": QUERIES.set_axis(["_id", "text"], axis=1).assign(metadata=[{"note": "a b c d"}] * len(QUERIES)),
    "corpus.jsonl": CORPUS.set_axis(["_id", "text"], axis=1),
    "qrels/train.tsv": format_beir(TRAIN[:30]),
    "qrels/dev.tsv": format_beir(TRAIN[30:]),
    "qrels/test.tsv": format_beir(TEST),
}
LAYOUTS = {
    "beir": BEIR,
    "trec": {
        "queries.train.tsv": format_lines(number_ids(TRAIN)[["id", "claim"]]),
        "queries.test.tsv": format_lines(number_ids(TEST)[["id", "claim"]]),
        "collection.tsv": format_lines(CORPUS),
        "qrels.train.txt": format_lines(number_ids(build_judgements(TRAIN)).assign(q=0).iloc[:, [0, 3, 1, 2]], " "),
    },
    "lists": {
        "topics.csv": QUERIES,
        "content.csv": CORPUS,
        "correlations.csv": join_keys(TRAIN)[["id", "evidence"]].rename(columns={"id": "topic_id"}),
        "sample_submission.csv": SAMPLE.rename(columns={"id": "topic_id"}),
    },
    "label_table": {
        "train.csv": TRAIN[["id", "claim"]],
        "train_labels.csv": build_judgements(TRAIN),
        "test.csv": TEST[["id", "claim"]],
        "papers.csv": CORPUS,
    },
    "test_ids": {
        "queries.csv": QUERIES,
        "qrels.csv": build_judgements(TRAIN),
        "test.csv": TEST[["id"]],
        "docs.csv": CORPUS,
    },
    "pair_rows": {"train.csv": PAIRS, "test.csv": TEST[["id", "claim"]], "papers.csv": CORPUS, "sample.csv": SAMPLE},
    "pair_texts": {"train.csv": PAIRS.drop(columns="id"), "test.csv": TEST[["claim"]], "papers.csv": CORPUS},
}


def assert_has_claims(dataset):
    keys = [{dataset.task.labels[int(index)] for index in value.split()} for value in dataset.target.values]
    assert dataset.texts.to_list() == [*TRAIN.claim, *TEST.claim]
    assert keys == list(map(set, TRAIN.evidence))
    assert dataset.records.corpus.to_list() == CORPUS.abstract.tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_gives_a_row_per_query(layout):
    assert_has_claims(load_download(LAYOUTS[layout], metric="map@3")[1])


@pytest.mark.parametrize(
    "frames",
    [
        {"train": TRAIN},
        {"train": PAIRS},
        {"train": TRAIN.drop(columns="evidence"), "qrels": build_judgements(TRAIN)},
    ],
    ids=["lists", "pair_rows", "qrels"],
)
def test_from_frames_takes_a_corpus(frames):
    competition = foldwise.from_frames(**frames, test=TEST[["id", "claim"]], corpus=CORPUS, metric="f2")
    assert_has_claims(load_dataset(competition, DATA))


def test_solution_may_be_a_qrels_file():
    load_download(BEIR, metric="recall@2")
    submission = pd.DataFrame({"_id": TEST.id, "corpus-id": TEST.evidence.str[0] + f" {CORPUS.doc_id[149]}"})
    assert foldwise.score("toy", submission, DATA / "qrels/test.tsv") == pytest.approx(
        (1 / TEST.evidence.str.len()).mean()
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({name: BEIR[name] for name in ("queries.jsonl", "corpus.jsonl", "qrels/test.tsv")}, "any for training"),
        ({name: BEIR[name] for name in ("queries.jsonl", "qrels/train.tsv")}, "lacks a table of the queries or"),
        (LAYOUTS["label_table"] | {"train_labels.csv": build_judgements(TRAIN).assign(relevance="high")}, "'high' is"),
    ],
)
def test_unusable_judgements_are_named(files, message):
    with pytest.raises(UsageError, match=message):
        load_download(files)


def test_corpus_is_not_joined_on_the_row_id():
    numbers = dict(zip(CORPUS.doc_id, range(len(CORPUS)), strict=True))
    train = TRAIN.assign(
        id=range(40), evidence=[" ".join(str(numbers[key]) for key in keys) for keys in TRAIN.evidence]
    )
    files = {"train.csv": train, "test.csv": TEST[["claim"]].assign(id=range(40, 50))}
    result, _ = load_download(files | {"papers.csv": CORPUS[["abstract"]].assign(id=numbers.values())})
    assert (result["task"], result["text"], result.get("joins")) == ("retrieval", "claim", None)


def test_rare_key_with_a_space_stays_whole():
    key = TRAIN.evidence[1][0]
    files = {name: frame.replace(key, "doc 7") for name, frame in LAYOUTS["label_table"].items()}
    _, dataset = load_download(files, metric="map@3")
    keys = {dataset.task.labels[int(index)] for index in dataset.target.values[1].split()}
    assert (keys, dataset.answer.separator) == ({"doc 7", TRAIN.evidence[1][1]}, ";")
