"""The choice task and its models, from detection to kernels."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import toys
from choices import LETTERS, build_exam, build_option, build_rows, write_files
from kernel_runs import run_kernel_script

import foldwise
from foldwise.core.ragged import Instances, Ragged
from foldwise.data.dataset import load_dataset
from foldwise.data.fields import Fields
from foldwise.data.instances import expand_records
from foldwise.data.records import Records
from foldwise.tasks.choice.task import INSTANCE_COUNT_FIELD, OPTION_FIELD, Choice
from foldwise.tasks.metrics.catalogue import METRICS
from foldwise.tasks.target import Target

pytestmark = pytest.mark.usefixtures("no_workers")
TASK = Choice((*LETTERS, "tie"), tuple(LETTERS), 3)
QUICK = {"folds": 2, "jobs": 1}
PROBABILITIES = [f"p({letter})" for letter in LETTERS]


@pytest.fixture
def exam():
    test = build_exam(30, seed=1)
    write_files(build_exam(150), test, ["answer"])
    assert foldwise.new("toy", "files", metric="accuracy", slug="toy")["task"] == "choice"
    return test


def predict_rows(rows):
    return foldwise.predict("toy", rows, probabilities=True)


def test_empty_options_are_no_candidates():
    candidates = TASK.expand_rows(pl.DataFrame({"A": ["x", ""], "B": [" ", ""], "C": ["z", ""]}))
    assert candidates.instances.ids.tolist() == [0, 2, 3, 0, 1, 2, 3]
    assert candidates.columns[OPTION_FIELD][:3].to_list() == ["x", "z", ""]
    assert candidates.columns[INSTANCE_COUNT_FIELD].to_list() == [3] * 3 + [4] * 4


def test_list_keeps_indices_and_line_breaks_and_rejects_excess_options():
    task = Choice(tuple(LETTERS), ("choices",), 3)
    candidates = task.expand_rows(pl.DataFrame({"choices": ['["x\\ny", null, "z"]', "['u' 'v']"]}))
    assert candidates.instances.ids.tolist() == [0, 2, 0, 1]
    assert candidates.columns[OPTION_FIELD].to_list() == ["x\ny", "z", "u", "v"]
    with pytest.raises(foldwise.UsageError, match="4 options"):
        task.expand_rows(pl.DataFrame({"choices": ["[1, 2, 3, 4]"]}))


def test_side_columns_are_paired_with_their_options():
    texts = {"prompt": "p", "context_a": "c", "context_b": "d", "response_a": "x", "response_b": "y"}
    frame = pl.DataFrame([texts | {"model_a": "m", "model_b": "n", "A_rank": 1.0, "B_rank": 2.0, "turn_a": 3.0}])
    fields = Fields(tuple(texts), numbers=("A_rank", "B_rank", "turn_a"), categories=("model_a", "model_b"))
    records, _ = expand_records(Choice(("a", "b", "tie"), ("response_a", "response_b")), Records(fields, frame))
    assert records.fields.texts == ("prompt", "context_a", "context_b", OPTION_FIELD)
    assert records.fields.categories == ("model_(option)",)
    assert records.frame.select("model_(option)", "(option)_rank", "turn_a").rows() == [
        ("m", 1, 3),
        ("n", 2, 3),
        ("", None, 3),
    ]


@pytest.mark.parametrize(
    ("counts", "expected"), [((310, 300, 290, 300), [0.25] * 4), ((600, 150, 150, 300), [0.5, 0.125, 0.125, 0.25])]
)
def test_position_bias_is_fitted_only_where_the_labels_have_one(counts, expected):
    target = Target.from_values(TASK, np.repeat(np.arange(4), counts))
    scores = Ragged(np.full((4 * len(target), 1), 0.25), Instances.from_lengths(np.full(len(target), 4)))
    rule = TASK.fit_decision_rule(METRICS["log_loss"], target, scores)
    assert TASK.decode_scores(rule, scores)[0] == pytest.approx(expected, abs=2e-3)


@pytest.mark.slow
def test_option_models_and_classifiers_serve_the_task_from_detection_to_report(exam, tiny_encoder):
    models = {name: {} for name in ("option_logreg", "logreg", "nb", "option_booster")}
    models |= {name: {"name": tiny_encoder, "C": 0.01} for name in ("option_static", "option_frozen")}
    run = foldwise.submit("toy", models=models, **QUICK)
    assert run.table().score.min() > 0.9
    assert min(scores["score"] for scores in run.summary()["blends"].values()) > 0.95
    assert foldwise.score("toy", run.submission, exam[["id", "answer"]]) > 0.95
    out_of_fold = run.out_of_fold()[[f"logreg:{letter}" for letter in LETTERS]].to_numpy()
    assert out_of_fold.sum(axis=1) == pytest.approx(np.ones(150))
    assert np.array_equal(out_of_fold == 0, build_exam(150)[LETTERS] == "")
    assert {"Most confident mistakes", "By option"} <= set(foldwise.make_report("toy").figures)

    rows = exam.drop(columns="answer").to_dict("records")
    predicted = predict_rows(rows)
    assert predicted.answer.tolist() == toys.read_csv(run.submission).answer.tolist()
    assert (predicted[PROBABILITIES].to_numpy()[exam[LETTERS] == ""] == 0).all()
    rotated = predict_rows([row | {"A": row["B"], "B": row["C"], "C": row["A"]} for row in rows])
    assert np.roll(rotated[PROBABILITIES], 1, axis=1) == pytest.approx(predicted[PROBABILITIES].to_numpy(), abs=1e-4)
    single = predict_rows(rows[1:2])
    assert single[PROBABILITIES].to_numpy() == pytest.approx(predicted[PROBABILITIES][1:2].to_numpy(), abs=1e-4)
    assert foldwise.blend("toy", [run.id], drop=["nb"]).score > 0.95


@pytest.mark.slow
def test_presets_pseudo_labels_and_changed_test_rows(exam):
    assert foldwise.submit("toy", preset="fast", **QUICK).score > 0.95
    run = foldwise.submit("toy", models={"option_logreg": {"max_rows": 100}}, pseudo=True, **QUICK)
    assert run.table().score["option_logreg-pseudo"] > 0.9
    changed = build_exam(20, seed=2)
    changed.drop(columns="answer").to_csv("files/test.csv", index=False)
    reused = foldwise.submit("toy", preset="fast", **QUICK)
    assert any("Only the test rows" in note for note in reused.summary()["notes"])
    assert toys.read_csv(reused.submission).answer.tolist() == changed.answer.tolist()


@pytest.mark.slow
def test_budget_trains_the_option_models():
    competition = foldwise.from_frames(build_exam(150), metric="map@3", rules=foldwise.Rules(pretrained=False))
    run = foldwise.cv(competition, budget=60, **QUICK)
    assert "option_logreg" in run.table().index
    assert run.score > 0.95


@pytest.mark.slow
def test_booster_finds_the_answer_near_the_question_in_a_long_passage():
    rng = np.random.default_rng(0)

    def build_row(answer):
        subjects, objects = rng.choice([f"w{index}" for index in range(200)], (2, 3), replace=False)
        facts = [f"{s} has {o} {' '.join(rng.choice(toys.FILLER, 30))}" for s, o in zip(subjects, objects, strict=True)]
        row = {"question": f"what has {subjects[answer]}", "passage": ". ".join(rng.permutation(facts))}
        return row | dict(zip(LETTERS, objects, strict=True)) | {"answer": LETTERS[answer]}

    train = pd.DataFrame(map(build_row, rng.integers(3, size=120)))
    assert foldwise.cv(foldwise.from_frames(train, metric="accuracy"), preset="fast", **QUICK).score > 0.95


@dataclass
class CueModel(foldwise.CustomModel):
    def fit(self, train, validation):
        (target,) = self.target_columns
        self.cues = list(set(train[OPTION_FIELD][train[target] == 1].str.split().str[0]))

    def predict(self, rows):
        return 0.1 + 0.8 * rows[OPTION_FIELD].str.split().str[0].isin(self.cues)

    def save(self, directory):
        (directory / "cues.json").write_text(json.dumps(self.cues))

    def load(self, directory):
        self.cues = json.loads((directory / "cues.json").read_text())


@pytest.mark.slow
def test_custom_model_postprocess_and_imported_scores():
    def postprocess(rows, predictions):
        return predictions.assign(answer=predictions.answer.where(rows.level > 0, "A"))

    train, test = build_exam(90), build_exam(30, seed=1)
    competition = foldwise.from_frames(train, test.drop(columns="answer"), metric="accuracy", postprocess=postprocess)
    run = foldwise.submit(competition, models={"cues": CueModel()}, **QUICK)
    assert toys.read_csv(run.submission).answer.tolist() == test.answer.where(test.level > 0, "A").tolist()
    assert run.score == pytest.approx(((train.level > 0) | (train.answer == "A")).mean())
    out_of_fold, test_scores = (pd.get_dummies(rows.answer, dtype=float) for rows in (train, test))
    imported = foldwise.add_predictions(competition, "exact", out_of_fold, test_scores, folds=2)
    assert imported.out_of_fold().filter(like="exact:").to_numpy() == pytest.approx(out_of_fold.to_numpy())


@pytest.mark.slow
def test_vote_fractions_are_fitted():
    train = build_rows(150, option_count=2)
    votes = 0.2 + 0.6 * train.pop("answer")
    run = foldwise.cv(
        foldwise.from_frames(train.assign(votes_a=1 - votes, votes_b=votes), metric="log_loss"), preset="fast", **QUICK
    )
    assert run.score == pytest.approx(-0.2 * np.log(0.2) - 0.8 * np.log(0.8), abs=0.02)


def test_turns_are_decoded_where_the_labels_are_option_texts():
    train = build_rows(60)
    train[LETTERS] = train[LETTERS].map(lambda text: json.dumps([text, "end"]))
    train["answer"] = train[LETTERS].to_numpy()[train.index, train.answer]
    records = load_dataset(foldwise.from_frames(train, options=LETTERS, target="answer"), None).records
    assert all(records.get_column(letter).str.ends_with("\nend").all() for letter in LETTERS)


@pytest.mark.slow
@pytest.mark.parametrize("is_list", [False, True])
def test_option_texts_are_written_back(is_list):
    def build_table(rows):
        options = rows[LETTERS].to_numpy()
        rows = rows.assign(answer=options[rows.index, rows.answer])
        return rows.drop(columns=LETTERS).assign(choices=list(map(json.dumps, options.tolist()))) if is_list else rows

    test = build_table(build_rows(20, seed=1))
    write_files(build_table(build_rows(90)), test, ["answer"])
    foldwise.new("toy", "files", metric="accuracy")
    run = foldwise.submit("toy", models="option_logreg", **QUICK)
    assert toys.read_csv(run.submission).answer.tolist() == test.answer.tolist()
    assert foldwise.predict("toy", Path("files/test.csv")).answer.tolist() == test.answer.tolist()
    assert foldwise.score("toy", run.submission, test[["id", "answer"]]) == 1
    out_of_fold = run.out_of_fold()
    assert (out_of_fold["(blend)"] == out_of_fold.answer).mean() > 0.95


@pytest.mark.slow
def test_ties_are_predicted_from_both_responses():
    def build_table(row_count, seed):
        rng = np.random.default_rng(seed)
        winners = rng.integers(3, size=row_count)
        table = build_rows(row_count, seed)[["id", "prompt"]]
        for index, name in enumerate(["response_a", "response_b"]):
            table[name] = [json.dumps([build_option(rng, winner in (index, 2)), "and so on"]) for winner in winners]
        return pd.concat([table, pd.DataFrame(np.eye(3, dtype=int)[winners], columns=targets)], axis=1)

    targets = ["winner_model_a", "winner_model_b", "winner_tie"]
    test = build_table(30, seed=1)
    write_files(build_table(600, seed=0), test, targets)
    foldwise.new("toy", "files", metric="log_loss")
    run = foldwise.submit("toy", preset="fast", **QUICK)
    assert toys.read_csv(run.submission).columns.tolist() == ["id", *targets]
    assert foldwise.score("toy", run.submission, test[["id", *targets]]) < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("is_trained_here", [True, False])
def test_kernel_predicts_hidden_rows(exam, is_trained_here):
    plan = {"preset": "fast", **QUICK}
    directory = foldwise.build_kernel("toy", **({"run": foldwise.cv("toy", **plan)} if is_trained_here else plan))
    hidden = build_exam(40, seed=2)
    write_files(build_exam(150), hidden, ["answer"], "input/toy")
    if is_trained_here:
        shutil.copytree(directory / "dataset", "input/run")
    run_kernel_script(directory)
    assert toys.read_csv("working/submission.csv").answer.tolist() == hidden.answer.tolist()
