"""`new` recognizes the layouts of multiple-choice and preference data, and leaves classification alone."""

import json

import numpy as np
import pandas as pd
import pytest
from choices import LETTERS, build_rows, write_files
from toys import run_cli_json

import foldwise
from foldwise.data.dataset import load_dataset

ROWS, PAIRS = build_rows(60), build_rows(60, option_count=2)
WITH_TIES = PAIRS.assign(answer=PAIRS.answer.where(PAIRS.id % 6 > 0, 2))


def build_table(rows, options, **labels):
    table = rows.drop(columns="answer").rename(columns=dict(zip(LETTERS, options, strict=False)))
    if len(options) == 1:
        table = rows[["id", "prompt"]].assign(**{options[0]: list(map(json.dumps, rows[LETTERS].to_numpy().tolist()))})
    return table.assign(**labels)


def name_answers(rows, *names):
    return np.array(names)[rows.answer]


def detect(table, targets, has_test=True, **overrides):
    """Return the detected competition, and the class index of each row."""
    test = table.drop(columns=targets).assign(id=table.id + 100) if has_test else None
    competition = foldwise.from_frames(table, test, match_test=False, **overrides)
    return competition, load_dataset(competition, None).target.values.tolist()


TEXTS = ROWS[LETTERS].to_numpy()[ROWS.index, ROWS.answer]
ONE_HOT = {f"winner_{name}": (WITH_TIES.answer == i) * 1 for i, name in enumerate(["model_a", "model_b", "tie"])}
RESPONSES = ["response_a", "response_b"]
LAYOUTS = {
    "letters": (ROWS, LETTERS, {"answer": name_answers(ROWS, *"ABC")}),
    "letters in brackets": (ROWS, ["opa", "opb", "opc"], {"label": name_answers(ROWS, "(a)", "(b)", "(c)")}),
    "letters within names": (ROWS, [f"Answer{letter}Text" for letter in LETTERS], {"y": name_answers(ROWS, *"ABC")}),
    "index from 0": (ROWS, ["ending0", "ending1", "ending2"], {"label": ROWS.answer}),
    "index from 1": (ROWS, ["answerA", "answerB", "answerC"], {"label": ROWS.answer + 1}),
    "index from 0 of names from 1": (PAIRS, ["sol1", "sol2"], {"label": PAIRS.answer}),
    "column name": (ROWS, ["text1", "text2", "text3"], {"label": name_answers(ROWS, "text1", "text2", "text3")}),
    "option text": (ROWS, ["option_1", "option_2", "option_3"], {"answer": TEXTS}),
    "list and index": (ROWS, ["choices"], {"label": ROWS.answer}),
    "list and letter": (ROWS, ["options"], {"answer": name_answers(ROWS, *"ABC")}),
    "list and text": (ROWS, ["items"], {"answer": TEXTS}),
    "winner": (PAIRS, RESPONSES, {"winner": name_answers(PAIRS, "model_a", "model_b")}),
    "named tie": (WITH_TIES, RESPONSES, {"winner": name_answers(WITH_TIES, "model_a", "model_b", "tie (bothbad)")}),
    "numeric tie": (WITH_TIES, RESPONSES, {"label": name_answers(WITH_TIES, 1, 2, 0)}),
    "one-hot with a tie": (WITH_TIES, RESPONSES, ONE_HOT),
    "vote fractions": (WITH_TIES, RESPONSES, {name: 0.2 + 0.4 * flags for name, flags in ONE_HOT.items()}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_is_read_as_a_choice(layout):
    rows, options, labels = LAYOUTS[layout]
    competition, values = detect(build_table(rows, options, **labels), list(labels))
    assert (competition.task, competition.options, competition.text) == ("choice", options, "prompt")
    assert values == rows.answer.tolist()


@pytest.mark.parametrize("layout", ["letters", "option text", "one-hot with a tie"])
def test_layout_is_read_without_a_test_table(layout):
    rows, options, labels = LAYOUTS[layout]
    competition, values = detect(build_table(rows, options, **labels), list(labels), has_test=False)
    assert (competition.options, values) == (options, rows.answer.tolist())


@pytest.mark.parametrize(
    ("options", "labels", "task"),
    [
        (["question1", "question2"], {"label": PAIRS.answer}, "binary"),
        (["answer1", "answer2"], {"is_duplicate": PAIRS.answer}, "binary"),
        (["sentence1", "sentence2"], {"label": WITH_TIES.answer}, "multiclass"),
        (RESPONSES, {"topic": name_answers(PAIRS, "sport", "news")}, "binary"),
    ],
)
def test_classification_of_pairs_keeps_its_task(options, labels, task):
    assert detect(build_table(PAIRS, options, **labels), list(labels))[0].task == task


def test_list_of_turns_with_a_binary_label_keeps_its_task():
    assert detect(build_table(ROWS, ["responses"], label=ROWS.answer % 2), ["label"])[0].task == "binary"


def test_target_is_not_one_of_its_own_options():
    table = pd.DataFrame({"column0": ROWS.prompt, "column1": ROWS.A, "column2": ROWS.answer})
    assert foldwise.from_frames(table).task == "multiclass"


def test_placeholder_test_table_with_a_group_candidate():
    rows = build_rows(300)
    table = rows.assign(source_id=rows.id // 5, answer=name_answers(rows, *"ABC"))
    assert foldwise.from_frames(table, table.drop(columns="answer").head(3)).task == "choice"


def test_folds_hold_out_prompts_that_are_new_in_the_test_table():
    train, test = (build_rows(300, seed) for seed in (0, 1))
    train, test = (rows.assign(prompt=rows.prompt.to_numpy()[rows.index // 5]) for rows in (train, test))
    assert foldwise.from_frames(train, test.drop(columns="answer"), metric="accuracy").group == "prompt"


def test_declared_task_overrides_detection():
    table = build_table(ROWS, LETTERS, answer=name_answers(ROWS, *"ABC"))
    assert detect(table, ["answer"], task="multiclass")[0].task == "multiclass"


def test_option_that_is_never_correct_gets_a_label():
    table = build_table(ROWS, LETTERS, answer=name_answers(ROWS, *"ABB"))
    assert detect(table, ["answer"])[0].classes == LETTERS


@pytest.mark.usefixtures("in_process_commands")
def test_declared_options_need_no_prompt_and_no_pattern():
    table = build_table(PAIRS, ["left", "right"], label=name_answers(PAIRS, "L", "R")).drop(columns="prompt")
    write_files(table, table, ["label"])
    with pytest.raises(foldwise.UsageError, match="--classes"):
        foldwise.new("toy", "files", options="left,right")
    result = run_cli_json("new", "toy", "--data", "files", "--options", "left,right", "--classes", "L,R")
    assert (result["task"], result["options"], result["labels"]) == ("choice", ["left", "right"], ["L", "R"])
    assert not foldwise.submit("toy", preset="fast", folds=2).failed


@pytest.mark.parametrize(
    ("labels", "invalid"), [(TEXTS, "a typo"), (name_answers(ROWS, *"ABC"), "D"), (name_answers(ROWS, *"012"), "3")]
)
def test_label_that_names_no_option_is_rejected(labels, invalid):
    table = build_table(ROWS, LETTERS, answer=pd.Series(labels).where(ROWS.index != 4, invalid))
    with pytest.raises(foldwise.UsageError, match=f"row 5: '{invalid}' names no option"):
        detect(table, ["answer"])


@pytest.mark.parametrize(("options", "labels"), [(LETTERS, "012"), (["option_A", "option_B", "option_C"], "ABC")])
def test_sample_may_name_probabilities_after_the_option_columns(options, labels):
    table = build_table(ROWS, options, answer=name_answers(ROWS, *labels))
    sample = table[["id"]].assign(**dict.fromkeys(options[::-1], 0.3))
    competition = foldwise.from_frames(table, table.drop(columns="answer"), sample, match_test=False)
    answer = load_dataset(competition, None).answer
    assert (answer.columns, answer.outputs) == (options[::-1], [2, 1, 0])
    submission = sample.assign(**{name: (ROWS.answer == index) * 1.0 for index, name in enumerate(options)})
    assert foldwise.score(competition, submission, table[["id", "answer"]]) == pytest.approx(0, abs=1e-4)


def test_sample_may_copy_the_option_columns():
    table = build_table(ROWS, LETTERS, answer=name_answers(ROWS, *"ABC"))
    competition = foldwise.from_frames(table, table.drop(columns="answer"), table.assign(answer="A"), match_test=False)
    assert load_dataset(competition, None).answer.columns == ["answer"]


def test_solution_with_text_labels_may_have_an_empty_cell():
    table = build_table(ROWS, LETTERS, answer=TEXTS)
    competition = foldwise.from_frames(table, table.drop(columns="answer"), match_test=False)
    submission = table[["id", "answer"]]
    assert foldwise.score(competition, submission, submission.replace(TEXTS[0], "")) == 1


def test_option_that_looks_like_a_list_stays_text():
    table, options = build_table(ROWS, LETTERS, answer=name_answers(ROWS, *"ABC")), ("[]", '["a", "b"]', r'"\n"')
    table.loc[0, LETTERS] = options
    assert load_dataset(foldwise.from_frames(table), None).records.frame.select(LETTERS).row(0) == options
