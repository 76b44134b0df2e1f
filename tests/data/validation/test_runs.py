"""The shift check in adapters, stored runs and kernels."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys
from kernel_runs import read_kernel_summary, run_kernel_script
from shifted import IS_TEST, TRAIN_ROW_COUNT, build_competition, draw_groups, draw_integers, generate_rows, split_rows
from sklearn.metrics import roc_auc_score
from toys import FILES

import foldwise
from foldwise import Competition
from foldwise.core.options import Options
from foldwise.workflows.steps.workspace import Workspace

AUTHORS = draw_groups(60, seed=1)
LABELS = draw_integers(2, seed=2)[AUTHORS]
VOTES = 10 * LABELS + draw_integers(5, seed=3)
ROWS = generate_rows(LABELS, author=AUTHORS, year=np.where(IS_TEST, 2024, 2021 + draw_integers(3, seed=4)), votes=VOTES)
ROWS = ROWS.assign(text=ROWS.text + " signed" + ROWS.author.astype(str), votes=ROWS.votes.mask(IS_TEST, 0))
ADAPTER = {"name": "toy", "id": "id", "text": "text", "target": "label", "metric": "auc", "sample": None}


def write_tables(rows, test_row_count=400):
    FILES.mkdir(exist_ok=True)
    for name, table in zip(("train", "test"), split_rows(rows, test_row_count), strict=True):
        table.to_csv(FILES / f"{name}.csv", index=False)


@pytest.mark.parametrize(
    ("declared", "groups", "numbers"),
    [
        ({"format": 2, "group": "year"}, ("author",), ()),
        ({"format": 2, "group": "year", "match_test": False}, ("year",), ("votes",)),
        ({"group": "year"}, ("year",), ("votes",)),
        ({"detected": ["votes"]}, ("author",), ()),
    ],
    ids=["written by an earlier new", "check disabled", "written by hand", "detected column"],
)
def test_shift_check_overrides_only_detected_adapter_columns(declared, groups, numbers):
    write_tables(ROWS)
    workspace = Workspace.open(Competition(**ADAPTER, numbers=["votes"], **declared), Options(data=FILES))
    assert (workspace.dataset.validation.plan.groups, workspace.profile.fields.numbers) == (groups, numbers)
    assert "votes: '0' in 100% of the test rows" in " ".join(workspace.dataset.validation.messages)


@pytest.mark.slow
def test_cv_score_matches_test_score_under_shift():
    run = foldwise.submit(
        build_competition(ROWS, sample=ROWS[IS_TEST][["id"]].assign(label=0.5)), models="logreg", jobs=1
    )
    test_score = roc_auc_score(LABELS[IS_TEST], pd.read_csv(run.submission).label)
    assert test_score > 0.75
    assert run.score == pytest.approx(test_score, abs=0.07)
    assert run.summary()["validation"]["groups"] == ("author",)
    assert set(run.summary()["shift"]) <= set(run.summary()["findings"])


def test_side_column_joined_on_reused_ids_is_excluded():
    rows = generate_rows(id=np.arange(1000) % TRAIN_ROW_COUNT)
    write_tables(rows)
    rows[~IS_TEST][["id"]].assign(grade=draw_integers(5, seed=1, size=TRAIN_ROW_COUNT)).to_csv(
        FILES / "notes.csv", index=False
    )
    adapter = Competition(**ADAPTER, joins={"notes.csv": "id"}, numbers=["grade"], detected=["grade"])
    assert Workspace.open(adapter, Options(data=FILES)).profile.fields.names == ("text",)


@pytest.mark.slow
def test_stored_run_keeps_its_folds_and_columns():
    write_tables(ROWS)
    adapter, options = Competition(**ADAPTER, numbers=["votes"], format=2), {"data": FILES, "jobs": 1}
    unchecked = foldwise.cv(replace(adapter, match_test=False), models="logreg", **options)
    checked = foldwise.cv(adapter, models="logreg", **options)
    assert checked.score < 0.92 < 0.99 < unchecked.score
    assert checked.manifest.folds_key != unchecked.manifest.folds_key
    for run in (unchecked, checked):
        assert foldwise.cv(adapter, replay=run.id, **options).manifest.models == run.manifest.models
        assert foldwise.blend(adapter, [run], data=FILES).score == pytest.approx(run.score)
    predictions = foldwise.predict(
        adapter, [{"text": "plain", "votes": votes} for votes in (0, 14)], run=unchecked.id, data=FILES
    )
    assert np.ptp(predictions.iloc[:, -1]) > 0.3


@pytest.mark.slow
def test_new_test_file_with_equal_validation_plan_reuses_fits():
    originals = np.where(IS_TEST, np.arange(1000), np.arange(1000) % 200)
    rows = generate_rows().iloc[originals].reset_index(drop=True)
    rows = rows.assign(id=ROWS.id, text=rows.text + " " + ROWS.id, votes=ROWS.votes)
    write_tables(rows)
    foldwise.new("toy", FILES, metric="auc")
    run, fits = foldwise.submit("toy", models="logreg", jobs=1), toys.list_fits()
    write_tables(rows, test_row_count=250)
    assert run.manifest.data.validation_plan.duplicate_fraction == 1
    assert foldwise.submit("toy", models="logreg", jobs=1).manifest.data.test_rows == 250
    assert toys.list_fits() == fits


@pytest.mark.slow
def test_kernel_reports_shift_in_hidden_test_set():
    write_tables(ROWS.assign(votes=VOTES).drop(columns="year"), test_row_count=3)
    foldwise.new("toy", FILES, metric="auc", slug="toy")
    run = foldwise.submit("toy", models="logreg", folds=2, jobs=1)
    directory = foldwise.build_kernel("toy", run=run.id)
    shutil.copytree(directory / "dataset", "input/datasets/me/models")
    Path("input/toy").mkdir()
    split_rows(ROWS)[1].to_csv("input/toy/test.csv", index=False)
    log = run_kernel_script(directory).stdout
    message = read_kernel_summary()["shift"][-1]
    assert message.startswith("votes: '0' in 100% of the test rows")
    assert message in log
