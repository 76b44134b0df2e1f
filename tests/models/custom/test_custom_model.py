import json
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from kernel_runs import run_kernel_script
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from toys import run_cli, run_cli_json

import foldwise
from foldwise.models.custom.conversion import to_model
from foldwise.models.settings import configure_model, get_settings

ADAPTER_CODE = """
import json
from dataclasses import dataclass, replace

import foldwise


@dataclass
class WordMeans(foldwise.CustomModel):
    alpha: float = 1.0
    column: str = "text"

    def fit(self, train, validation):
        words = train.assign(word=train[self.column].str.split()).explode("word").groupby("word")["label"]
        self.scores = ((words.sum() - words.count() / 2) / (words.count() + self.alpha)).to_dict()

    def predict(self, rows):
        return [0.5 + sum(self.scores.get(word, 0) for word in text.split()) / 12 for text in rows.text]

    def save(self, directory):
        (directory / "nested").mkdir()
        (directory / "nested/scores.json").write_text(json.dumps(self.scores))

    def load(self, directory):
        self.scores = json.loads((directory / "nested/scores.json").read_text())


competition = replace(competition, models={"means": WordMeans()})
"""


@pytest.fixture
def adapter():
    toys.write_files(toys.FILES, sample={"label": 0.5})
    foldwise.new("toy", toys.FILES, metric="auc", slug="toy")
    file = Path("competitions/toy/competition.py")
    file.write_text(file.read_text() + ADAPTER_CODE)
    return file


@dataclass
class Recorder(foldwise.CustomModel):
    """Writes its arguments to the working directory, and predicts a constant."""

    def fit(self, train, validation):
        attributes = {name: getattr(self, name) for name in ("seed", "device", "target_columns", "labels")}
        pd.to_pickle((train, validation, attributes), f"fit-{self.fold}.pickle")

    def predict(self, rows):
        pd.to_pickle(rows, f"predict-{self.fold}.pickle")
        return np.full((len(rows), len(self.labels)), 1 / len(self.labels))

    def save(self, directory):
        pass

    def load(self, directory):
        pass


@dataclass
class Oracle(Recorder):
    """Predicts the answers in `table`, by id."""

    table: pd.DataFrame = field(default_factory=pd.DataFrame)

    def predict(self, rows):
        return self.table.loc[rows.id]


def test_fit_receives_raw_rows_and_inner_validation_split():
    train = toys.make_frame().assign(
        stars=np.arange(300) % 7, shop=np.resize(["North", "South"], 300), author=np.arange(300) // 5
    )
    competition = foldwise.from_frames(
        train, text="text", target="label", numbers="stars", categories="shop", group="author"
    )
    foldwise.cv(competition, models={"recorder": Recorder()}, folds=2, seed=3)
    for fold in (0, 1):
        fitted, validation, attributes = pd.read_pickle(f"fit-{fold}.pickle")
        scored = pd.read_pickle(f"predict-{fold}.pickle")
        assert attributes == {"seed": 300 + fold, "device": "cpu", "target_columns": ["label"], "labels": [0, 1]}
        assert list(scored) == ["id", "text", "stars", "shop"]
        assert fitted.to_dict("list") == train.set_index("id", drop=False).loc[fitted.id, [*scored, "label"]].to_dict(
            "list"
        )
        assert sorted([*fitted.id, *validation.id, *scored.id]) == list(train.id)
        assert 5 <= len(validation) <= 30
        authors = [set(train.author[train.id.isin(part.id)]) for part in (fitted, validation)]
        assert not authors[0] & authors[1]


def test_zero_validation_fraction_disables_split_and_weights_are_passed():
    class Declining(Recorder):
        validation_fraction = 0

    competition = foldwise.from_frames(toys.make_frame().assign(w=np.resize([1, 3], 300)), target="label", weight="w")
    foldwise.cv(competition, models={"declining": Declining()}, folds=2)
    train, validation, _ = pd.read_pickle("fit-0.pickle")
    assert validation is None
    assert len(train) + len(pd.read_pickle("predict-0.pickle")) == 300
    assert train.sample_weight.max() / train.sample_weight.min() == pytest.approx(3)


@pytest.mark.parametrize("task", [*toys.TASKS, "soft", "rmsle"])
def test_target_columns_equal_training_table(task):
    train = toys.make_frame({"soft": "binary", "rmsle": "regression"}.get(task, task), row_count=60)
    options = {"ordinal": {"metric": "qwk"}, "soft": {"metric": "auc"}, "rmsle": {"metric": "rmsle"}}.get(
        task, {"task": task}
    )
    if task == "soft":
        train["label"] = train.label * 0.5 + np.resize([0, 0.25], 60)
    targets = list(train)[2:]
    with suppress(foldwise.FoldwiseError):  # the constant prediction does not suit every task
        foldwise.cv(foldwise.from_frames(train, target=targets, **options), models={"recorder": Recorder()}, folds=2)
    fitted = pd.read_pickle("fit-0.pickle")[0]
    assert fitted[targets].to_dict("list") == train.set_index("id").loc[fitted.id, targets].to_dict("list")


@pytest.mark.parametrize(
    ("task", "metric", "expected"), [("multiclass", "accuracy", 1), ("regression", "rmsle", 0), ("ordinal", "qwk", 1)]
)
def test_predictions_are_in_target_units_and_matched_by_column_name(task, metric, expected):
    train = toys.make_frame(task)
    labels = train.set_index("id").label
    table = pd.get_dummies(labels)[["green", "red", "blue"]] if task == "multiclass" else labels.to_frame()
    run = foldwise.cv(foldwise.from_frames(train, metric=metric), models={"oracle": Oracle(table)}, folds=2)
    assert run.score == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("predict", "message"),
    [
        (lambda rows: np.zeros((len(rows), 3)), r"expected \(1\d\d, 2\)\. The labels are \[0, 1\]"),
        (lambda rows: np.zeros(7), "7 rows for 1"),
        (lambda rows: np.full(len(rows), 2.5), "probabilities from 0 to 1"),
        (lambda rows: None, "must be numbers for each row"),
    ],
)
def test_invalid_predictions_fail_only_that_model(predict, message):
    class Invalid(Recorder):
        def predict(self, rows):
            return predict(rows)

    run = foldwise.cv(foldwise.from_frames(toys.make_frame()), models={"prior": {}, "invalid": Invalid()}, folds=2)
    assert re.search(message, run.failed["invalid"])


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_settings_are_tunable_and_code_edit_does_not_change_stored_run(adapter):
    run = foldwise.submit("toy", models="means", folds=2)
    assert run.score > 0.99
    fits = toys.list_fits()
    assert run_cli_json("cv", "toy", "--models", "means", "--folds", 2, "--set", "means.alpha=1")["run"] == run.id
    assert toys.list_fits() == fits
    changed = foldwise.cv("toy", models="means", folds=2, settings={"means.alpha": "50"})
    assert foldwise.changes(run, changed) == ["means.alpha 1.0 -> 50.0"]
    assert not changed.test_predictions().equals(run.test_predictions())
    assert "means.alpha=x" in run_cli("cv", "toy", "--models", "means", "--set", "means.alpha=x", code=2).stderr
    assert {
        trial["settings"]["alpha"] for trial in foldwise.tune("toy", "means", {"alpha": "1,50"}, folds=2).trials
    } == {1, 50}
    assert len(toys.list_fits()) == 2 * len(fits)

    adapter.write_text(adapter.read_text().replace("/ 12", "/ 24"))
    assert not foldwise.cv("toy", models="means", folds=2).test_predictions().equals(run.test_predictions())
    predicted = foldwise.predict("toy", Path("files/test.csv"), run=run.id)
    np.testing.assert_allclose(predicted.label, toys.read_csv(run.submission).label, atol=1e-6)


def test_string_annotations_are_parsed():
    @dataclass
    class Annotated(Recorder):
        sizes: "list[int]" = field(default_factory=list)
        rate: "float | None" = 0.1
        seed: "int" = 7

    model = to_model("m", Annotated(), foldwise.Competition(name="c", text="t", target="y", metric="f1"))
    settings = get_settings(configure_model("m", model, {"sizes": "8,4", "rate": "none", "seed": "2"}))
    assert (settings["sizes"], settings["rate"], settings["seed"]) == ([8, 4], None, 2)


def test_framework_is_detected_and_requests_a_gpu():
    class Deep(Recorder):
        def fit(self, train, validation):
            __import__("torch")

    competition = foldwise.Competition(name="c", text="t", target="y", metric="f1")
    models = [to_model("m", custom, competition) for custom in (Recorder(), Deep())]
    assert [(model.get_backend(), model.is_deep) for model in models] == [(None, False), ("torch", True)]


@pytest.mark.parametrize("jobs", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_exception_names_user_file_and_line(adapter, jobs):
    run = foldwise.cv("toy", models="prior,means", settings={"means.column": "input_ids"}, folds=2, jobs=jobs)
    lines = adapter.read_text().splitlines()
    number, line = next((number, line) for number, line in enumerate(lines, 1) if "explode" in line)
    assert run.failed["means"] == f"KeyError: 'input_ids' ({adapter.resolve()}, line {number}, in fit: {line.strip()})"


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="needs the transformers extra")
def test_exception_in_torch_process_names_user_file(adapter):
    adapter.write_text(adapter.read_text().replace("    alpha: float", '    framework = "torch"\n    alpha: float'))
    run = foldwise.cv("toy", models="prior,means", settings={"means.column": "input_ids"}, folds=2, jobs=1)
    assert run.failed["means"].startswith(f"KeyError: 'input_ids' ({adapter.resolve()}, line ")


class Failing(ClassifierMixin, BaseEstimator):
    def fit(self, matrix, labels):
        return {}["input_ids"]

    def predict_proba(self, matrix):
        pass


class Untagged:
    def fit(self, matrix, labels):
        pass

    def get_params(self, deep=True):
        return {}


class Uncloneable(Failing):
    def __init__(self, depth=1):
        self.max_depth = depth


class ClassMethodLoader(Recorder):
    @classmethod
    def load(cls, directory):
        pass


def test_estimator_exception_names_user_line():
    run = foldwise.cv(foldwise.from_frames(toys.make_frame()), models={"prior": {}, "b": Failing()}, folds=2)
    assert re.fullmatch(r"KeyError: 'input_ids' \(.*test_custom_model.py, line \d+, in fit: .*\)", run.failed["b"])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Untagged(), "Untagged is not a scikit-learn estimator.*CustomModel"),
        (foldwise.Estimator(Untagged(), raw_rows=True), "Untagged is not a scikit-learn estimator"),
        (make_pipeline(MaxAbsScaler(), Untagged()), "Untagged is not a scikit-learn estimator"),
        (Uncloneable(), "must store each parameter"),
        (Ridge(), "predict_proba or decision_function"),
        (Recorder, r"Pass an instance, such as Recorder\(\)"),
        (ClassMethodLoader(), r"instance method load\(self, directory\)"),
    ],
    ids=range(7),
)
def test_invalid_model_is_rejected_before_training(model, message):
    with pytest.raises(foldwise.UsageError, match=message):
        foldwise.cv(foldwise.from_frames(toys.make_frame(row_count=40)), models={"prior": {}, "mine": model}, folds=2)
    assert not toys.list_fits("notebook")


@pytest.mark.slow
@pytest.mark.parametrize("is_inference", [True, False])
def test_kernel_reproduces_local_submission(adapter, is_inference):
    run = foldwise.submit("toy", models="means", folds=2)
    directory = foldwise.build_kernel("toy", **{"run": run} if is_inference else {"models": "means", "folds": 2})
    shutil.copytree("files", "input/toy")
    if is_inference:
        shutil.copytree(directory / "dataset", "input/run")
        assert json.loads((directory / "dataset/store/foldwise-shipment.json").read_text())["required_versions"] == {}
    run_kernel_script(directory)
    pd.testing.assert_frame_equal(toys.read_csv("working/submission.csv"), toys.read_csv(run.submission), atol=1e-6)
