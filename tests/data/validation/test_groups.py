"""The folds hold out whole groups of each column that is new in the test rows and leaks."""

import re

import numpy as np
import pandas as pd
import pytest
import toys
from shifted import IS_TEST, compute_leaked_fraction, draw_groups, draw_integers, generate_rows, open_workspace
from toys import FILES

import foldwise

AUTHORS, PRODUCTS = draw_groups(60, seed=1), draw_groups(40, seed=2)
YEARS = np.where(IS_TEST, 2024, 2021 + draw_integers(3, seed=3))
AUTHOR_LABELS = draw_integers(2, seed=4)[AUTHORS]


def build_tables(**columns):
    train, test = toys.make_frame(), toys.make_frame(row_count=60, seed=1).drop(columns="label")
    for name, (train_values, test_values) in columns.items():
        train[name], test[name] = np.resize(train_values, len(train)), np.resize(test_values, len(test))
    return train, test


def create_adapter(train, test, **overrides):
    FILES.mkdir(exist_ok=True)
    train.to_csv(FILES / "train.csv", index=False)
    test.to_csv(FILES / "test.csv", index=False)
    return foldwise.new("toy", FILES, force=True, **overrides)


@pytest.mark.parametrize(
    "values", [["a1", "b2", "c3", "d4"], [1, 2, 3, 4], ["on cups", "on doors", "a box", "the end"]]
)
def test_fold_count_is_limited_to_group_count(values):
    fields = create_adapter(*build_tables(prompt=(values[:3], values[3:]), writer_id=(range(50), range(50, 60))))
    assert (fields["group"], fields["folds"]) == ("prompt", 3)
    assert not {"numbers", "categories"} & set(fields)
    assert foldwise.export_folds("toy").fold.groupby(np.arange(300) % 3).nunique().tolist() == [1, 1, 1]


def test_column_with_seen_test_values_is_not_selected_as_group():
    assert "group" not in create_adapter(*build_tables(prompt=(["a1", "b2", "c3"], ["a1", "b2", "d4"])))


def test_empty_group_setting_disables_grouping():
    assert create_adapter(*build_tables(prompt=(["a1", "b2", "c3"], ["d4"])), group="")["group"] == ""
    assert foldwise.export_folds("toy").fold.groupby(np.arange(300) % 3).nunique().tolist() == [5, 5, 5]


@pytest.mark.parametrize(("query_count", "seen_count", "group"), [(60, 20, "query"), (60, 40, None), (20, 20, None)])
def test_high_cardinality_column_with_mostly_unseen_values_is_selected_as_group(query_count, seen_count, group):
    test_values = [f"q{row % query_count}" if row < seen_count else f"new{row}" for row in range(60)]
    tables = build_tables(query=([f"q{index}" for index in range(query_count)], test_values))
    assert create_adapter(*tables).get("group") == group


@pytest.mark.parametrize(
    ("labels", "metric"),
    [(AUTHOR_LABELS, "auc"), (draw_integers(3, seed=5)[AUTHORS], "accuracy"), (None, "rmse")],
    ids=["binary", "multiclass", "regression"],
)
def test_group_detection_prefers_leaking_column_to_coarsest(labels, metric):
    rows = generate_rows(labels, author=AUTHORS, year=YEARS)
    if metric == "rmse":
        rows["label"] += np.random.default_rng(0).normal(size=120)[AUTHORS]
    workspace = open_workspace(rows, metric=metric)
    assert workspace.dataset.validation.plan.groups == ("author",)
    assert workspace.profile.fields.names == ("text",)


def test_folds_separate_both_crossed_group_columns():
    labels = AUTHOR_LABELS + draw_integers(2, seed=6)[PRODUCTS]
    workspace = open_workspace(generate_rows(labels, author_id=AUTHORS, product_id=PRODUCTS), metric="accuracy")
    folds = workspace.folds
    assert (compute_leaked_fraction(folds, AUTHORS), compute_leaked_fraction(folds, PRODUCTS)) == (0, 0)
    assert len(folds.scored_indices) > 150
    assert min(len(folds.get_training_indices(fold)) for fold in range(5)) > 330
    assert "Linked rows cross the 5 folds" in workspace.dataset.validation.messages[-1]


def test_crossed_groups_in_small_components_validate_all_rows():
    teams = draw_groups(40, seed=7)
    authors, products = 2 * teams + draw_integers(2, seed=8), 3 * teams + draw_integers(3, seed=9)
    folds = open_workspace(generate_rows(teams % 2, author_id=authors, product_id=products)).folds
    assert (compute_leaked_fraction(folds, authors), compute_leaked_fraction(folds, products)) == (0, 0)
    assert len(folds.scored_indices) == 600


def test_declared_group_takes_precedence_with_warning():
    validation = open_workspace(
        generate_rows(AUTHOR_LABELS, author_id=AUTHORS, year=YEARS), group="year"
    ).dataset.validation
    assert validation.plan.groups == ("year",)
    assert "author_id values are mostly new, but the folds are not grouped by it" in validation.messages[-1]


@pytest.mark.parametrize("sentinel", [-1, 0, 999_999, "unknown"])
def test_column_with_sentinel_test_value_is_not_selected_as_group(sentinel):
    authors = pd.Series(AUTHORS + 1, dtype=object).mask(IS_TEST, sentinel)
    workspace = open_workspace(generate_rows(AUTHOR_LABELS, author_id=authors))
    assert (workspace.dataset.validation.plan.groups, workspace.profile.fields.names) == ((), ("text",))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "test_row_count"), [("author_id", 3), ("author", 100)])
def test_placeholder_test_table_selects_leaking_column_as_group(name, test_row_count):
    columns = {
        name: AUTHORS,
        "shop": np.array(["north", "south"])[AUTHOR_LABELS],
        "age": draw_integers(30, seed=5) + 20 * AUTHOR_LABELS,
    }
    train = generate_rows(AUTHOR_LABELS, **columns)[~IS_TEST]
    assert create_adapter(train, train[:test_row_count].drop(columns="label"), metric="auc")["group"] == name


@pytest.mark.slow
def test_group_trial_scores_include_side_columns():
    train = generate_rows(author_id=AUTHORS, shop_id=PRODUCTS % 7)[~IS_TEST].assign(label=AUTHOR_LABELS[~IS_TEST])
    findings = create_adapter(train, train[:3].drop(columns="label"), metric="auc")["findings"]
    scores = {line.split()[0]: list(map(float, re.findall(r"\d\.\d+", line))) for line in findings[-2:]}
    assert min(*scores["shop_id"], scores["author_id"][0]) > 0.95
    assert scores["author_id"][1] < 0.6


@pytest.mark.parametrize(("column", "group"), [("essay_id", "essay_id"), ("shop", None)])
def test_unseen_id_in_placeholder_selects_group_column(column, group):
    train, test = build_tables(**{column: ([f"e{index}" for index in range(40)], ["example"])})
    assert create_adapter(train, test[:10]).get("group") == group
