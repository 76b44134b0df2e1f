"""A task that is defined here, and registered in `TASKS` only, works with every workflow."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from toys import FILLER

import foldwise
from foldwise.core.ragged import Instances, Ragged
from foldwise.tasks.catalogue import TASKS
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.instances import Candidates, CandidateTask
from foldwise.tasks.submission_format import SubmissionFormat
from foldwise.tasks.target import Target

SOURCE = Path(foldwise.__file__).parent
TASK_TEST = re.compile(r'isinstance\([\w.]*task\b|task\.(is|has)_|task(\.name|\.family)? (==|!=|in) ["(A-Z]')


@dataclass(frozen=True)
class SentenceSelection(CandidateTask):
    """The label is the index of one of the text's sentences."""

    name = "sentence"

    @classmethod
    def supports_metric(cls, metric):
        return metric.name == "accuracy"

    @classmethod
    def from_training_labels(cls, columns, metric):
        return cls(columns.names)

    def read_target(self, columns):
        return Target.from_values(self, self.parse_predictions(None, columns))

    def compute_strata(self, values):
        return values

    def expand_rows(self, frame):
        sentences = frame["text"].str.split(". ")
        instances = Instances.from_lengths(sentences.list.len().to_numpy())
        return Candidates(instances, sentences.explode().to_frame("sentence"), ("text",))

    def encode_scores(self, values):
        return Ragged(np.ones((len(values), 1), dtype=np.float32), Instances.from_lengths(np.ones(len(values)), values))

    @property
    def default_rule(self):
        return DecisionRule("argmax")

    def fit_decision_rule(self, metric, target, scores):
        return self.default_rule

    def decode_scores(self, rule, scores):
        return scores.to_padded().argmax(axis=1)

    def infer_submission_format(self, metric, sample):
        return SubmissionFormat(list(sample.names), None, [])

    def format_predictions(self, submission_format, y_pred, texts=()):
        return {submission_format.columns[0]: y_pred}

    def parse_predictions(self, metric, submission):
        return submission.first.cast(pl.Int64).to_numpy()

    def format_value(self, value):
        return f"sentence {value}"


def make_passages(row_count, seed):
    rng, rows = np.random.default_rng(seed), []
    for index in range(row_count):
        sentences = [" ".join(rng.choice(FILLER, 6)) for _ in range(rng.integers(2, 6))]
        label = rng.integers(len(sentences))
        sentences[label] += " crimson"
        rows.append({"id": f"{seed}-{index}", "text": ". ".join(sentences), "label": label})
    return pd.DataFrame(rows)


@pytest.mark.slow
def test_new_task_needs_only_its_registration(monkeypatch, no_chart_rendering):
    monkeypatch.setitem(TASKS, SentenceSelection.name, SentenceSelection)
    Path("files").mkdir()
    solution = make_passages(60, seed=1)
    make_passages(200, seed=0).to_csv("files/train.csv", index=False)
    solution[["id", "text"]].to_csv("files/test.csv", index=False)
    foldwise.new("toy", "files", task="sentence", metric="accuracy")

    run = foldwise.submit("toy", models="logreg,nbsvm,booster", jobs=1)
    assert not run.failed
    assert run.score == foldwise.score("toy", run.submission, solution[["id", "label"]]) == 1
    assert foldwise.predict("toy", ["the box. a crimson cup. it is old"])["label"].tolist() == [1]
    assert foldwise.blend("toy", [run], drop="booster").score == 1
    assert "booster" in foldwise.make_report("toy", run=run).render_html()


@pytest.mark.parametrize(
    "package", ["blending", "estimation", "features", "kaggle", "report", "store", "training", "workflows"]
)
def test_shared_packages_do_not_branch_on_the_task_type(package):
    assert [path.name for path in (SOURCE / package).rglob("*.py") if TASK_TEST.search(path.read_text())] == []
