"""Layouts of unsupported tasks are named before training."""

import json

import numpy as np
import pandas as pd
import pytest
import toys
from downloads import DATA, load_download, write_download

import foldwise
from foldwise import Competition, UsageError
from foldwise.data.dataset import load_dataset

RNG = np.random.default_rng(0)
ROW_COUNT = 120
VOCABULARY = ["".join(RNG.choice(list("abdefghiklmnoprstu"), 6)) for _ in range(400)]
TOKENS = [RNG.choice(VOCABULARY, RNG.integers(8, 15)).tolist() for _ in range(ROW_COUNT)]
TEXTS = [" ".join(tokens) for tokens in TOKENS]
TAGS = [RNG.choice(["O", "O", "O", "B-PER", "I-PER"], len(tokens)).tolist() for tokens in TOKENS]
STARTS = RNG.integers(0, 30, ROW_COUNT).tolist()
IDS = list(range(ROW_COUNT))
CLASSES = ["a", "b", "c"] * (ROW_COUNT // 3)
LABEL_CASES = {
    "keyphrases": ([tokens[1:3] for tokens in TOKENS], "phrases from the text"),
    "permutations": ([RNG.permutation(4).tolist() for _ in IDS], "permutations"),
    "vectors": (RNG.normal(size=(ROW_COUNT, 3)).round(3).tolist(), "lists of numbers"),
    "votes": ([RNG.choice(["yes", "no"], 3).tolist() for _ in IDS], "per annotator"),
    "summaries": ([" ".join(RNG.choice(VOCABULARY, 5)) for _ in IDS], "text generation"),
}


def assert_rejected(files, message, **overrides):
    with pytest.raises(UsageError, match=f"{message}.*An adapter's `read` can reshape it"):
        load_download(files, **overrides)


@pytest.mark.parametrize("has_test", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", LABEL_CASES)
def test_error_names_unsupported_label_layout(case, has_test):
    labels, message = LABEL_CASES[case]
    train = pd.DataFrame({"id": IDS, "text": TEXTS, "answer": labels})
    assert_rejected({"train.jsonl": train} | ({"test.jsonl": train[["id", "text"]]} if has_test else {}), message)


def test_token_tags_are_found_beside_a_categorical_column():
    result, _ = load_download({"train.parquet": pd.DataFrame({"tokens": TOKENS, "ner": TAGS, "lang": CLASSES})})
    assert (result["target"], result["task"]) == ("ner", "tokens")


def test_token_lists_may_be_inputs_of_a_classification():
    train = pd.DataFrame({"text": TEXTS, "tokens": TOKENS, "label": CLASSES})
    assert load_download({"train.jsonl": train.assign(ner=TAGS)})[0]["task"] == "multiclass"
    assert load_download({"train.jsonl": train.rename(columns={"label": "topic"})}, target="topic")[0]["rows"] == 120


def test_hand_written_adapter_reads_tags_as_tokens_unless_it_declares_the_task():
    write_download({"train.jsonl": pd.DataFrame({"text": TEXTS, "tags": TAGS})})
    fields = {"name": "toy", "text": "text", "target": "tags", "metric": "f1", "test": None}
    assert load_dataset(Competition(**fields), DATA).task.labels == ("PER",)
    assert load_dataset(Competition(**fields, task="multilabel"), DATA).task.labels == ("B-PER", "I-PER", "O")


def test_row_per_token_without_sentence_id_is_rejected():
    train = pd.DataFrame({"word": TOKENS, "tag": TAGS}).explode(["word", "tag"])
    assert_rejected({"train.csv": train}, "one token per row", text="word")


def test_parallel_text_is_rejected():
    assert_rejected({"train.en": TEXTS, "train.de": TEXTS[::-1]}, "text generation")


def test_standoff_files_are_rejected():
    assert_rejected({"1.txt": TEXTS[0], "1.ann": "T1\tPER 0 6\tabc"}, "brat")


def test_sample_with_several_rows_per_test_row_is_rejected():
    train = pd.DataFrame({"id": IDS, "text": TEXTS, "label": CLASSES})
    sample = pd.DataFrame({"id_option": [f"{index}_{option}" for index in IDS for option in "AB"], "label": "a"})
    assert_rejected({"train.csv": train, "test.csv": train[["id", "text"]], "sample.csv": sample}, "rows per test row")


def test_several_questions_per_passage_are_rejected():
    questions = [[{"question": f"what is {t}?", "answers": [{"text": t}]} for t in tokens[:2]] for tokens in TOKENS]
    articles = [{"paragraphs": [{"context": text, "qas": qas}]} for text, qas in zip(TEXTS, questions, strict=True)]
    assert_rejected({"train.json": json.dumps({"data": articles})}, r"'paragraphs\.qas\.answers\.text' holds")


def test_nested_single_answer_is_a_span():
    answers = [{"text": [tokens[2]], "answer_start": [14]} for tokens in TOKENS]
    result, _ = load_download({"train.jsonl": pd.DataFrame({"context": TEXTS, "answers": answers})})
    assert (result["target"], result["task"]) == ("answers.text", "spans")


def test_offsets_in_two_columns_are_rejected():
    train = pd.DataFrame({"text": TEXTS, "start": STARTS, "end": [start + 6 for start in STARTS]})
    assert_rejected({"train.csv": train}, "start offsets", target="start,end")


def test_conversations_are_rejected():
    chats = [[{"role": "user", "content": text}, {"role": "assistant", "content": "yes"}] for text in TEXTS]
    assert_rejected({"train.jsonl": pd.DataFrame({"messages": chats})}, "conversation")


def test_image_file_names_are_not_texts():
    train = pd.DataFrame({"image": [f"{word}.jpg" for word in VOCABULARY[:ROW_COUNT]], "label": CLASSES})
    assert_rejected({"train.csv": train}, "file names")


def test_rare_one_word_classes_are_not_free_text():
    train = toys.make_frame().assign(label=[f"class{index % 260}" for index in range(300)])
    assert foldwise.cv(foldwise.from_frames(train, target="label"), models="prior", folds=2).task.output_count == 260
