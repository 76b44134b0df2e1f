"""The retrieval task: its metrics, its decision rules, and a run from detection to kernels."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import toys
from claims import CORPUS, build_claims, build_wide_claims, drop_wide_labels, join_keys
from downloads import DATA, write_download
from kernel_runs import run_kernel_script
from sklearn.linear_model import LogisticRegression

import foldwise
from foldwise.core.ragged import Instances, Ragged
from foldwise.data.adapters import write_data_path
from foldwise.tasks.catalogue import select_labelled_rows
from foldwise.tasks.decision_rules import DecisionRule
from foldwise.tasks.external import to_row_array
from foldwise.tasks.labels import LabelColumns
from foldwise.tasks.metrics.base import Metric
from foldwise.tasks.metrics.catalogue import resolve_metric
from foldwise.tasks.retrieval.task import Retrieval

TASK = Retrieval(tuple("abcdef"))
UNSEEN_DOCUMENTS = range(100, 150)


def build_columns(*cells):
    return LabelColumns([pl.Series("keys", cells)], "toy")


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        ("map@3", (1 / 2 + 1 / 2 + 1) / 3),
        ("recall@2", (1 + 1 / 2 + 1) / 3),
        ("mrr@3", (1 / 2 + 1 + 1) / 3),
        ("ndcg@3", (1 / np.log2(3) + 1 / (1 + 1 / np.log2(3)) + 1) / 3),
        ("f2", (5 / 7 + 5 / 11 + 1) / 3),
        ("micro_f1", 6 / 11),
        ("accuracy", 1 / 3),
        (Metric("first", lambda y_true, y_pred: float(y_true[1] == ["b", "c"] and y_pred[2] == ["f"])), 1),
    ],
)
def test_metrics_give_no_credit_for_repeated_or_unknown_keys(metric, expected):
    metric, target = resolve_metric(metric), TASK.read_target(build_columns("a", "c b", "f"))
    y_pred = TASK.parse_predictions(metric, build_columns("unknown a b", "c c d", "f"))
    assert target.compute_metric(metric, y_pred) == pytest.approx(expected)


def test_decision_rules_rank_or_select_non_empty_sets():
    values = np.array([[0.3], [0.9], [0.01], [0.001], [0.0], [0.0]])
    scores = Ragged(values, Instances.from_lengths([3, 3], [0, 1, 2, 5, 4, 3]))
    target = TASK.read_target(build_columns("a b", "f"))
    for metric, expected in (("map@2", ["1 0", "5 3"]), ("f2", ["1 0", "5"])):
        rule = TASK.fit_decision_rule(resolve_metric(metric), target, scores)
        assert TASK.decode_scores(rule, scores).tolist() == expected


@pytest.mark.parametrize("metric", ["f2", "micro_f1", "accuracy", "map@2"])
def test_query_without_documents_is_unlabelled_only_in_a_ranking(metric):
    metric = resolve_metric(metric)
    labels = select_labelled_rows(build_columns("a", "", "c"), metric, "retrieval", None)
    assert len(labels.first) == (2 if metric.takes == "ranking" else 3)
    if metric.takes != "ranking":
        target = TASK.read_target(labels)
        scores = Ragged(np.array([[0.9], [0.1], [0.6]]), Instances.from_lengths([1, 1, 1], [0, 1, 2]))
        y_pred = TASK.decode_scores(TASK.fit_decision_rule(metric, target, scores), scores)
        assert (y_pred.tolist(), target.compute_metric(metric, y_pred)) == (["0", "", "2"], 1)
        assert target.compute_metric(metric, np.array(["0", "1", "2"], dtype=object)) < 0.9


def test_labels_match_keys_with_another_number_format():
    target = Retrieval(("1.0", "2", "3.0", "3.00")).read_target(build_columns("1", "2.0 1.00", "3.00"))
    assert target.values.tolist() == ["0", "0 1", "3"]


SCORES = Ragged(np.array([[0.25], [0.5], [0.75]]), Instances.from_lengths([2, 1], [0, 4, 2]))
EXTERNAL_TASK = TASK.add_unseen_labels(build_columns("unknown"))


def import_rows(rows):
    return EXTERNAL_TASK.external_format.import_rows(to_row_array(rows, "Rows"), [], "Rows")


@pytest.mark.parametrize(
    "rows",
    [
        TASK.tabulate_scores(SCORES)[0],
        [{"a": 0.25, "e": 0.5}, {"c": 0.75}],
        [["e", "a"], ["c"]],
        ["e a", "c"],
        np.array([["e", "a"], ["c", ""]]),
        [[0.25, 0, 0, 0, 0.5, 0], [0, 0, 0.75, 0, 0, 0]],
    ],
)
def test_external_predictions_identify_their_documents(rows):
    scores = import_rows(rows)
    y_pred = TASK.decode_scores(DecisionRule("threshold", (0.1, 0, 0)), scores)
    assert y_pred.tolist() == ["4 0", "2"]


@pytest.mark.parametrize("rows", [np.full((2, 3), 0.5), np.full((2, 9), 0.5), ["a z", "b"], ["a a", "b"]])
def test_external_predictions_need_a_key_or_a_column_per_document(rows):
    with pytest.raises(foldwise.UsageError, match="6 documents"):
        import_rows(rows)


def test_ranking_may_have_a_column_per_rank():
    sample = LabelColumns([pl.Series(name, ["a"]) for name in ("first", "second")], "sample")
    submission_format = TASK.infer_submission_format(resolve_metric("map@2"), sample)
    cells = TASK.format_predictions(submission_format, np.array(["2 0"], dtype=object))
    assert cells == {"first": ["c"], "second": ["a"]}


def test_repeated_query_moves_its_known_documents_to_the_front():
    known, ranking = TASK.encode_scores(np.array(["4"], dtype=object)), np.array(["0 1 2"], dtype=object)
    assert TASK.override_predictions(ranking, known, "ranking").tolist() == ["4 0 1"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_sets_of_unseen_documents_are_predicted_blended_and_reported():
    test = build_claims(30, 1, UNSEEN_DOCUMENTS, max_label_count=2)
    train = build_claims(200, max_label_count=2)
    write_download({"train.jsonl": train, "test.csv": test.drop(columns="evidence"), "papers.csv": CORPUS})
    foldwise.new("toy", DATA, metric="f2")
    run = foldwise.submit("toy", preset="fast", folds=2, jobs=1)
    assert run.score > 0.9
    assert foldwise.score("toy", run.submission, join_keys(test)[["id", "evidence"]]) > 0.9
    assert foldwise.predict("toy", DATA / "test.csv").equals(toys.read_csv(run.submission))
    assert foldwise.predict("toy", CORPUS.abstract[140]).evidence.tolist() == [f'["{CORPUS.doc_id[140]}"]']
    tables = (table[["id", "retriever:scores"]] for table in (run.out_of_fold(), run.test_predictions()))
    assert foldwise.add_predictions("toy", "copy", *tables, folds=2).score == pytest.approx(run.score)
    assert {"Recall of the candidates", "Score on seen and unseen documents"} <= set(
        foldwise.make_report("toy").figures
    )
    prior = foldwise.cv("toy", models="prior", folds=2, jobs=1)
    assert prior.score < 0.2 < 0.9 < foldwise.blend("toy", [run.id, prior.id]).score
    assert foldwise.cv("toy", budget="2m", folds=2, jobs=1).score > 0.9

    write_download({"papers.csv": CORPUS.assign(abstract=np.roll(CORPUS.abstract, 1))})
    assert foldwise.cv("toy", preset="fast", folds=2, jobs=1).score < 0.8  # no fit on the old corpus is reused


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("is_inference", [True, False])
def test_kernels_unpivot_the_hidden_test_and_rank_its_corpus(is_inference):
    def write_test(row_count, seed):
        test, solution = build_wide_claims(row_count, seed, UNSEEN_DOCUMENTS)
        write_download({"test.csv": drop_wide_labels(test), "sample.csv": solution.assign(DocId="1 2 3 4 5")})
        return solution

    write_download({"train.csv": build_wide_claims(90)[0], "papers.csv": CORPUS[:110]})
    write_test(3, seed=1)
    foldwise.new("toy", DATA, metric="map@5", slug="toy")
    options = {"preset": "fast", "folds": 2, "jobs": 1}
    directory = foldwise.build_kernel("toy", **({"run": foldwise.cv("toy", **options)} if is_inference else options))
    solution = write_test(20, seed=2)
    write_download({"papers.csv": CORPUS[:4:-1]})
    shutil.copytree(DATA, "input/competitions/toy")
    if is_inference:
        shutil.copytree(directory / "dataset", "input/run")
    run_kernel_script(directory)
    submission = toys.read_csv("working/submission.csv")
    assert submission.TopicId_Claim.tolist() == solution.TopicId_Claim.tolist()
    assert set(submission.DocId.str.split().str.len()) == {5}
    assert not set(CORPUS.doc_id[:5]) & set(submission.DocId.str.split().explode())
    assert foldwise.score("toy", Path("working/submission.csv"), solution) > 0.9
    if is_inference:
        assert foldwise.predict("toy", DATA / "test.csv").equals(submission)


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
def test_postprocess_and_predict_use_the_current_corpus(tiny_encoder):
    def keep_first_key(rows, predictions):
        return predictions.evidence.str.split().str[0]

    train, test = join_keys(build_claims(100)), build_claims(10, 1, UNSEEN_DOCUMENTS)
    competition = foldwise.from_frames(
        train, corpus=CORPUS[:100], metric="map@3", postprocess=keep_first_key, repeats=True
    )
    models = {"static_retriever": {"name": tiny_encoder, "epochs": 1, "trees": 30}, "prior": {}}
    run = foldwise.cv(competition, models=models, folds=2, jobs=1)
    assert run.score > 0.9
    replaced = replace(competition, read=lambda directory: {**competition.read(directory), "corpus": CORPUS[100:]})
    keys = foldwise.predict(replaced, [*test.claim, train.claim[0]], run=run.id).evidence
    assert keys[:10].tolist() == test.evidence.str[0].tolist()
    assert keys[10] in set(CORPUS.doc_id[100:])  # although its training label is known


def test_custom_model_is_rejected_before_training():
    competition = foldwise.from_frames(join_keys(build_claims(40)), corpus=CORPUS, metric="map@3")
    with pytest.raises(foldwise.UsageError, match="mine: the model does not support retrieval tasks"):
        foldwise.cv(competition, models={"mine": LogisticRegression()})


READ_ADAPTER = """import pandas as pd
from foldwise import Competition

def read(directory):
    frames = {file.stem: pd.read_csv(file) for file in directory.glob("*.csv")}
    return {role: frames[role] for role in ("train", "test", "corpus")}

competition = Competition(name="toy", id="id", text="claim", target="evidence", metric="map@3", task="retrieval", %s)
"""


@pytest.mark.slow
@pytest.mark.usefixtures("no_workers")
@pytest.mark.parametrize("source", ["read=read", "corpus='corpus.csv'"])
def test_predict_takes_the_corpus_of_a_data_directory_only(source):
    test = build_claims(10, 1, UNSEEN_DOCUMENTS)
    files = {"train.csv": join_keys(build_claims(100)), "test.csv": test.drop(columns="evidence"), "corpus.csv": CORPUS}
    renamed = CORPUS.assign(doc_id="new" + CORPUS.doc_id)
    write_download(files | {f"hidden/{name}": frame for name, frame in (files | {"corpus.csv": renamed}).items()})
    write_download({"other/queries.csv": files["test.csv"], "other/corpus.csv": renamed})
    Path("competitions/toy").mkdir(parents=True)
    Path("competitions/toy/competition.py").write_text(READ_ADAPTER % f"sample=None, {source}")
    write_data_path(Path("competitions/toy"), DATA)
    foldwise.cv("toy", preset="fast", folds=2, jobs=1)

    def predict_best_keys(file, **options):
        return foldwise.predict("toy", DATA / file, **options).evidence.str.split().str[0].tolist()

    expected = test.evidence.str[0]
    assert predict_best_keys("other/queries.csv") == expected.tolist()
    assert predict_best_keys("hidden/test.csv") == ("new" + expected).tolist()
    assert predict_best_keys("other/queries.csv", data=DATA / "hidden") == ("new" + expected).tolist()
