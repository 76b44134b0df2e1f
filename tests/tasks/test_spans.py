import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from encoding import compute_feature
from hypothesis import given
from hypothesis import strategies as st
from kernel_runs import run_kernel_script
from torch_helpers import write_backbone

import foldwise
from foldwise.core.options import Options
from foldwise.core.ragged import Ragged
from foldwise.core.torch_process import call_in_torch_process
from foldwise.models.spans.encoder import SpanEncoder
from foldwise.pretrained.config import has_transformers
from foldwise.tasks.spans.offsets import find_character_range, find_token_ranges, find_token_span, locate_answer
from foldwise.tasks.spans.task import Spans
from foldwise.training.jobs import FoldJob, fit_fold
from foldwise.workflows.steps.workspace import Workspace

pytestmark = pytest.mark.usefixtures("no_workers")


def build_span_rows(row_count=400, seed=0, padding=4):
    """The answer is the cue word for the row's mood, with the word after it."""
    rng, records = np.random.default_rng(seed), []
    for row in range(row_count):
        answers = {
            mood: f"{rng.choice(cues)}  {rng.choice(toys.FILLER)}"
            for mood, cues in zip(("warm", "cool"), toys.CUES, strict=False)
        }
        parts = [*answers.values(), *(" ".join(rng.choice(toys.FILLER, padding)) for _ in range(2))]
        mood = str(rng.choice(["warm", "cool"]))
        records.append((f"{seed}-{row}", '"' + ", ".join(rng.permutation(parts)) + '"!', mood, answers[mood]))
    return pd.DataFrame(records, columns=["id", "text", "mood", "answer"])


def convert_to_offsets(frame):
    starts = [text.find(answer) for text, answer in zip(frame.text, frame.answer, strict=True)]
    return frame.assign(
        answer=[f"[{start}, {start + len(answer)}]" for start, answer in zip(starts, frame.answer, strict=True)]
    )


def write_files(train, test):
    Path("files").mkdir()
    train.to_csv("files/train.csv", index=False)
    test.drop(columns="answer").to_csv("files/test.csv", index=False)
    test[["id"]].assign(answer="")[::-1].to_csv("files/sample_submission.csv", index=False)


@pytest.mark.parametrize("convert", [lambda frame: frame, convert_to_offsets], ids=["substrings", "offsets"])
@pytest.mark.slow
def test_span_task_is_detected_trained_and_scored(convert):
    test = convert(build_span_rows(40, seed=1))
    write_files(convert(build_span_rows()), test)
    detected = foldwise.new("toy", "files")
    assert (detected["task"], detected["metric"], detected["target"]) == ("spans", "jaccard", "answer")
    run = foldwise.submit("toy", preset="fast", folds=2, jobs=1)
    submission = toys.read_csv(run.submission)[::-1]
    assert (submission.answer.to_numpy() == test.answer).mean() > 0.9
    assert min(run.score, foldwise.score("toy", run.submission, test[["id", "answer"]])) > 0.9
    assert foldwise.predict("toy", Path("files/test.csv")).answer.tolist() == submission.answer.tolist()


def build_long_passage_competition():
    train = (
        build_span_rows(padding=12).query("mood == 'warm'").assign(answer=lambda frame: frame.answer.str.split().str[0])
    )
    return foldwise.from_frames(train, target="answer", text="text", task="spans")


@pytest.mark.skipif(not has_transformers(), reason="needs the transformers extra")
@pytest.mark.slow
def test_deberta_finds_spans_on_the_torch_engine(tmp_path):
    name = call_in_torch_process(write_backbone, tmp_path / "deberta", "deberta-v2")
    workspace = Workspace.open(build_long_passage_competition(), Options(folds=2))
    dataset, validation_rows = workspace.dataset, workspace.folds.get_validation_indices(0)
    model = SpanEncoder(name=name, window=20, epochs=4, learning_rate=0.005).bind_fields(dataset.records.fields)
    rows = compute_feature(*model.get_input_features(), dataset.records)
    scores = fit_fold(FoldJob("", model, 0, ()), (rows,), workspace.validation)["held_out"]
    assert dataset.target[validation_rows].compute_tuned_metric(dataset.metric, scores) > 0.9


@pytest.mark.slow
def test_encoder_reads_passages_longer_than_its_window(tiny_encoder):
    competition = build_long_passage_competition()
    settings = {"name": tiny_encoder, "window": 20, "epochs": 4, "learning_rate": 0.005}
    run = foldwise.cv(competition, models={"span_encoder": settings, "span_trees": {}}, folds=2, jobs=1)
    assert run.table().score[["span_encoder", "span_trees", "(blend)"]].min() > 0.9
    passage = "the old box " * 12 + "was Crimson cup, on the table"
    assert foldwise.predict(competition, [passage, ""]).answer.tolist() == ["Crimson", ""]


@pytest.mark.slow
def test_empty_answers_are_predicted_and_the_report_highlights_spans():
    train = build_span_rows()
    train.loc[train.mood == "cool", "answer"] = ""
    train.loc[train.index[train.mood == "warm"][0], "answer"] = "!"
    competition = foldwise.from_frames(train, target="answer", text="text", categories=["mood"], task="spans")
    assert foldwise.cv(competition, preset="fast", folds=2, jobs=1).score > 0.9
    assert foldwise.predict(competition, {"text": "a red  cup, olive  box", "mood": "cool"}).answer.tolist() == [""]
    (table,) = (figure for title, figure in foldwise.make_report(competition).figures.items() if "mistakes" in title)
    assert any('"\u27e6' in row[-2] or '\u27e6"!\u27e7' in row[-2] for row in table.rows)
    assert all("\u27e6" in row[-1] for row in table.rows)


def test_answers_outside_their_passage_are_dropped_unless_they_are_the_majority():
    def get_data_warnings(missing_count):
        train = build_span_rows().assign(
            answer=lambda frame: frame.answer.mask(frame.index < missing_count, "zebra " + frame.id)
        )
        competition = foldwise.from_frames(train, target="answer", text="text", metric="jaccard")
        return foldwise.cv(competition, models="prior", folds=2, jobs=1).summary()["findings"]

    assert "Training rows left out as their answer is not in their text: 7." in get_data_warnings(7)
    with pytest.raises(foldwise.UsageError, match="250 of the 400 answers in 'answer' are not in their 'text'"):
        get_data_warnings(250)


def test_decoding_maximizes_expected_overlap():
    starts, ends = np.zeros((2, 1, 64))
    starts[0, 1], ends[0, [1, 8, 9, 10]] = 1, [0.28, 0.24, 0.24, 0.24]
    task = Spans(())
    assert task.decode_scores(task.default_rule, Ragged.from_padded(np.hstack([starts, ends]), 2)).tolist() == [[1, 9]]


@pytest.mark.slow
@given(st.text(max_size=30), st.data())
def test_token_ranges_round_trip(passage, data):
    tokens = find_token_ranges(passage)
    if tokens:
        first = data.draw(st.integers(1, len(tokens)))
        last = data.draw(st.integers(first, len(tokens)))
        assert find_token_span((tokens[first - 1][0], tokens[last - 1][1]), tokens) == (first, last)


def test_match_on_word_boundaries_is_preferred():
    assert locate_answer("happy", "unhappy, then happy", as_offsets=False) == (14, 19)
    assert find_token_span(locate_answer("s fun", "it was fun", as_offsets=False), find_token_ranges("it was fun")) == (
        3,
        3,
    )


def test_quoted_passage_with_a_backslash_keeps_its_offsets():
    competition = foldwise.from_frames(
        build_span_rows(), target="answer", text="text", categories=["mood"], task="spans"
    )
    foldwise.cv(competition, models="span_trees", folds=2, jobs=1)
    row = {"text": '"old \\n box, red  cup, the door, olive  box"', "mood": "warm"}
    assert foldwise.predict(competition, row).answer.tolist() == ["red  cup"]


def test_jaccard_metric_alone_implies_the_span_task():
    train = build_span_rows(40)
    train.loc[:2, "answer"] = ["", "", "zebra"]
    adapter_fields = {"name": "toy", "text": "text", "target": "answer", "metric": "jaccard"}
    run = foldwise.cv(
        foldwise.Competition(**adapter_fields, read=lambda _: {"train": train}), models="prior", folds=2, jobs=1
    )
    assert "Training rows left out as their answer is not in their text: 1." in run.summary()["findings"]


@pytest.mark.slow
def test_stored_runs_are_compared_without_their_texts():
    competition = foldwise.from_frames(
        build_span_rows(), target="answer", text="text", categories=["mood"], task="spans"
    )
    prior, trees = (foldwise.cv(competition, models=name, folds=2, jobs=1) for name in ("prior", "span_trees"))
    comparison = foldwise.compare(competition, prior, trees)
    assert comparison.gain == trees.score - prior.score
    assert 0 < comparison.margin < 0.1


def test_passage_from_a_side_table_is_scored():
    train, test = build_span_rows(40).assign(note="a note"), build_span_rows(10, seed=1).assign(note="a note")
    write_files(train.drop(columns="text"), test.drop(columns="text"))
    pd.concat([train, test])[["id", "text"]].to_csv("files/passages.csv", index=False)
    adapter_fields = {"name": "toy", "id": "id", "text": ["note", "text"], "target": "answer", "metric": "jaccard"}
    competition = foldwise.Competition(**adapter_fields, task="spans", joins={"passages.csv": "id"})
    assert foldwise.score(competition, test[["id", "answer"]], test[["id", "answer"]], data="files") == 1


def test_model_without_the_passage_field_is_rejected():
    competition = foldwise.from_frames(
        build_span_rows(40), target="answer", text="text", categories=["mood"], task="spans"
    )
    with pytest.raises(foldwise.UsageError, match="must include text"):
        foldwise.cv(competition, models={"span_trees": {"fields": "mood"}})


@pytest.mark.slow
def test_test_passages_may_be_far_longer_than_those_of_training():
    test = build_span_rows(40, seed=1).assign(text=lambda frame: "the old box " * 40 + frame.text)
    write_files(build_span_rows(), test)
    foldwise.new("toy", "files")
    assert (
        foldwise.score("toy", foldwise.submit("toy", preset="fast", folds=2, jobs=1).submission, test[["id", "answer"]])
        > 0.8
    )


@pytest.mark.parametrize(("convert", "cell"), [(lambda frame: frame, "0 1 2"), (convert_to_offsets, "some words")])
def test_sample_of_another_format_is_rejected(convert, cell):
    test = build_span_rows(20, seed=1)
    sample = test[["id"]].assign(answer=cell)
    competition = foldwise.from_frames(
        convert(build_span_rows()), test.drop(columns="answer"), sample, metric="jaccard"
    )
    with pytest.raises(foldwise.UsageError, match="holds cells like"):
        foldwise.submit(competition, preset="fast", folds=2, jobs=1)


@pytest.mark.slow
def test_training_kernel_with_a_budget_predicts_spans():
    test = build_span_rows(20, seed=1)
    write_files(build_span_rows(), test)
    foldwise.new("toy", "files", slug="toy")
    shutil.copytree("files", "input/toy")
    run_kernel_script(foldwise.build_kernel("toy", preset="fast", budget="5m", folds=2))
    assert (toys.read_csv("working/submission.csv")[::-1].answer.to_numpy() == test.answer).mean() > 0.8


def test_encoder_rejects_unsupported_settings(tiny_encoder):
    with pytest.raises(foldwise.UsageError, match="does not support prefix="):
        foldwise.cv(
            build_long_passage_competition(), models={"span_encoder": {"name": tiny_encoder, "prefix": "query: "}}
        )


@pytest.mark.slow
def test_answer_after_thousands_of_tokens_is_learned_predicted_and_stored_without_padding():
    train, test, prefix = build_span_rows(200), build_span_rows(1, seed=1), "box " * 5000
    train.loc[0, "text"] = prefix + train.text[0]
    competition = foldwise.from_frames(train, target="answer", text="text", categories=["mood"], task="spans")
    run = foldwise.cv(competition, models="span_trees", folds=2, jobs=1)
    stored = run.load_state("predictions")
    first_token, last_token = stored["truth"][0]
    assert first_token > 5000
    assert train.text[0][slice(*find_character_range(train.text[0], first_token, last_token))] == train.answer[0]
    assert stored["out_of_fold"].instances.lengths.tolist() == [len(find_token_ranges(text)) + 1 for text in train.text]
    row = {"text": 2 * prefix + test.text[0], "mood": test.mood[0]}
    assert foldwise.predict(competition, row).answer.tolist() == test.answer.tolist()


def test_extra_row_keeps_an_answer_beyond_the_longest_training_passage():
    extra = build_span_rows(2, seed=1)
    extra.loc[0, "text"] = "box " * 200 + extra.text[0]
    extra.to_csv("extra.csv", index=False)
    competition = foldwise.from_frames(build_span_rows(40), target="answer", text="text", task="spans")
    target = Workspace.open(competition, Options(extra="extra.csv")).with_extra_rows().dataset.target
    assert target.texts[40:, 0].tolist() == extra.text.tolist()
    assert target.values[40, 0] > 200


def test_exported_span_scores_can_be_imported_again():
    competition = foldwise.from_frames(build_span_rows(100), target="answer", text="text", task="spans")
    run = foldwise.cv(competition, models="span_trees", folds=2, jobs=1)
    scores = run.out_of_fold().filter(like="span_trees:").to_numpy()
    assert foldwise.add_predictions(competition, "copy", scores, folds=2).score == pytest.approx(run.score)
