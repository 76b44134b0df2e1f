"""Detection of side tables and their join keys."""

import numpy as np
import pandas as pd
import pytest
import toys
from downloads import TEST, TRAIN, UNLABELLED_TEST, assert_rows, load_download

ALL_ROWS = pd.concat([TRAIN, TEST], ignore_index=True).assign(id=np.arange(340))
PRODUCT_IDS = np.arange(340) * 7 % 250
PRODUCTS = pd.DataFrame({"id": np.arange(250), "title": toys.make_frame(row_count=250, seed=2).text})


def split_rows(rows):
    return {"train.csv": rows[:300], "test.csv": rows[300:].drop(columns="label")}


def get_joined_column(dataset, name):
    return [*dataset.tables["train"][name], *dataset.tables["test"][name]]


@pytest.mark.parametrize("is_shared", [True, False])
def test_texts_are_joined_from_side_tables(is_shared):
    items = pd.concat([TRAIN, TEST])[["id", "text"]].rename(columns={"id": "item"})
    sides = {"items.csv": items} if is_shared else {"items_train.csv": items[:300], "items_test.csv": items[300:]}
    train = pd.concat([TRAIN, TRAIN]).rename(columns={"id": "item"}).assign(id=np.arange(600))
    test = UNLABELLED_TEST.rename(columns={"id": "item"}).assign(id=np.arange(40))
    files = {
        "reviews_train.csv": train.drop(columns="text"),
        "reviews_test.csv": test.drop(columns="text"),
        "sample_submission.csv": test[["id"]].assign(label="red"),
        "latest_rates.csv": pd.DataFrame({"day": [1], "rate": [2]}),
    }
    result, dataset = load_download(files | sides)
    assert_rows(dataset, train)
    assert (result["train"], result["test"]) == ("reviews_train.csv", "reviews_test.csv")
    assert result["joins"] == dict.fromkeys(sides, "item")
    assert "Files that are not used: latest_rates.csv." in result["findings"]


def test_labels_are_joined_from_separate_table():
    files = {"train_texts.csv": TRAIN[["id", "text"]], "train_labels.csv": TRAIN[["id", "label"]][::-1]}
    assert_rows(load_download(files | {"test_texts.csv": UNLABELLED_TEST})[1])


def test_test_labels_and_copies_of_the_training_table_are_not_joined():
    labels = dict.fromkeys(["test_labels.csv", "solution.csv"], TEST[["id", "label"]])
    files = {"train.csv": TRAIN, "test.csv": UNLABELLED_TEST, "everything.csv": TRAIN.assign(rater=1)}
    assert "joins" not in load_download(files | labels)[0]


@pytest.mark.parametrize("key", ["product_id", "ProductId", "product", "item_id"])
def test_foreign_key_takes_precedence_over_the_row_id(key):
    result, dataset = load_download(split_rows(ALL_ROWS.assign(**{key: PRODUCT_IDS})) | {"products.csv": PRODUCTS})
    assert result["joins"] == {"products.csv": {key: "id"}}
    assert get_joined_column(dataset, "title") == PRODUCTS.title[PRODUCT_IDS].tolist()


def test_table_with_one_row_per_main_row_is_joined_on_the_row_id():
    notes = ALL_ROWS[["id"]].assign(length=np.arange(340) % 17)
    result, _ = load_download(split_rows(ALL_ROWS.assign(user_id=PRODUCT_IDS)) | {"notes.csv": notes})
    assert result["joins"] == {"notes.csv": "id"}


def test_two_foreign_keys_to_one_table_add_qualified_columns():
    rows = ALL_ROWS.assign(product1_id=PRODUCT_IDS, product2_id=PRODUCT_IDS[::-1])
    result, dataset = load_download(split_rows(rows) | {"products.csv": PRODUCTS})
    assert {"product1_title", "product2_title"} <= set(result["text"])
    assert get_joined_column(dataset, "product2_title") == PRODUCTS.title[PRODUCT_IDS[::-1]].tolist()


def test_colliding_columns_of_two_side_tables_are_both_inputs():
    shops = PRODUCTS[:50].assign(title=toys.make_frame(row_count=50, seed=3).text)
    rows = ALL_ROWS.assign(product_id=PRODUCT_IDS, shop_id=np.arange(340) % 50)
    result, dataset = load_download(split_rows(rows) | {"products.csv": PRODUCTS, "shops.csv": shops})
    assert {"title", "shops_title"} <= set(result["text"])
    assert get_joined_column(dataset, "shops_title") == shops.title[rows.shop_id].tolist()


def test_side_column_named_like_the_target_is_an_input():
    products = PRODUCTS.assign(label=["own brand", "other"] * 125)
    rows = ALL_ROWS.assign(product_id=PRODUCT_IDS, price=np.arange(340) % 13 + 0.5)
    result, dataset = load_download(split_rows(rows) | {"products.csv": products})
    assert (result["target"], result["numbers"]) == ("label", ["price"])
    assert "products_label" in result["categories"]
    assert dataset.tables["test"].find_column("label") is None


def test_side_column_that_copies_the_target_is_ignored():
    result, _ = load_download(split_rows(ALL_ROWS) | {"meta.csv": ALL_ROWS[["id", "label"]].assign(size=PRODUCT_IDS)})
    assert result["ignore"]["meta_label"] == "a copy of label"


def test_class_descriptions_are_not_joined():
    descriptions = pd.DataFrame({"label": ["red", "green", "blue"], "about": [f"it is colour {n} of 3" for n in "abc"]})
    assert "joins" not in load_download({"train.csv": TRAIN, "test.csv": TEST, "classes.csv": descriptions})[0]
