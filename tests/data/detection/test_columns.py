"""Classification of the input columns."""

import numpy as np
import pandas as pd
import pytest
import toys

import foldwise
from foldwise import UsageError

ROW_COUNT = 400
RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(ROW_COUNT)]
COLUMNS = {
    "search": ("text", [f"{WORDS[i % 90]} {WORDS[i % 7]}" if i % 3 else WORDS[i % 90] for i in range(ROW_COUNT)]),
    "synonym": ("text", WORDS),
    "ingredients": ("text", [WORDS[i : i + i % 4] for i in range(ROW_COUNT)]),
    "question": ("text", [f"Why is the {WORDS[i % 4]} near the old door?" for i in range(ROW_COUNT)]),
    "gist": ("text", [f"{word[:3]}的红色{i}" for i, word in enumerate(WORDS)]),
    "age": ("numbers", [f"{i / 7:.2f}" if i % 9 else "" for i in range(ROW_COUNT)]),
    "stars": ("numbers", [f"{1 + i % 40 / 10} out of 5 stars" for i in range(ROW_COUNT)]),
    "reviews": ("numbers", [f"{(i % 50) ** 2:,} review{'s' * (i % 50 != 1)}" for i in range(ROW_COUNT)]),
    "cost": ("numbers", [f"${i * 11 % 300}.50" for i in range(ROW_COUNT)]),
    "mass": ("numbers", [f"{i % 90} g" if i % 3 else f"{i % 7} kg" for i in range(ROW_COUNT)]),
    "embedding": ("numbers", [[i % 9 / 8, i % 5 / 4] for i in range(ROW_COUNT)]),
    "token_ids": ("text", [list(range(i % 9, i % 9 + 1 + i % 4)) for i in range(ROW_COUNT)]),
    "verified": ("numbers", [i % 3 == 0 for i in range(ROW_COUNT)]),
    "context": ("categories", [f"A{i % 60:02}" for i in range(ROW_COUNT)]),
    "shelf": ("categories", [["Crime, Thriller & Mystery", "Humour"][i % 2] for i in range(ROW_COUNT)]),
    "TopicId": ("categories", [31000 + i % 11 for i in range(ROW_COUNT)]),
    "zip_code": ("categories", [10000 + i % 13 for i in range(ROW_COUNT)]),
    "day": ("dates", [f"{1 + i % 28} Mar {2000 + i % 9}" for i in range(ROW_COUNT)]),
    "created_utc": ("dates", [1_300_000_000 + i * 7919 % 1000 for i in range(ROW_COUNT)]),
    "post_id": ("ignore", [f"t3_{word}" for word in WORDS]),
    "user_name": ("ignore", WORDS),
    "link": ("ignore", [f"https://example.org/{i}" for i in range(ROW_COUNT)]),
    "serial": ("ignore", list(range(ROW_COUNT))),
    "token": ("ignore", [f"{i * 2654435761:x}z" for i in range(ROW_COUNT)]),
    "source": ("ignore", ["web"] * ROW_COUNT),
    "either_way": ("ignore", [f"0{1 + i % 9}/0{1 + i % 5}/2024" for i in range(ROW_COUNT)]),
}


def build_frames(**columns):
    rows = toys.make_frame(row_count=ROW_COUNT).assign(**columns).sample(frac=1, random_state=0)
    return rows[:300], rows[300:].drop(columns="label")


@pytest.mark.parametrize("name", COLUMNS)
def test_column_kind_is_detected(name):
    kind, cells = COLUMNS[name]
    competition = foldwise.from_frames(*build_frames(**{name: cells}))
    kinds = {"text": competition.text_columns} | {
        kind: getattr(competition, kind) for kind in ("numbers", "categories", "dates", "ignore")
    }
    assert [kind for kind, names in kinds.items() if name in names] == [kind]
    assert competition.group is None


def test_columns_missing_from_the_test_table_are_ignored():
    train, test = build_frames(age=COLUMNS["age"][1], later=COLUMNS["cost"][1], blank=COLUMNS["cost"][1])
    competition = foldwise.from_frames(train, test.drop(columns="later").assign(blank=None))
    assert competition.numbers == ["age"]
    assert competition.ignore == {"later": "not in the test file", "blank": "empty in the test file"}


@pytest.mark.parametrize("has_labelled_test", [False, True])
def test_side_columns_must_be_declared_without_an_unlabelled_test(has_labelled_test):
    train = toys.make_frame(row_count=ROW_COUNT).assign(
        age=COLUMNS["age"][1], verdict=lambda rows: toys.COLOURS[rows.label]
    )
    frames = [train[:300], train[300:]] if has_labelled_test else [train]
    assert foldwise.from_frames(*frames).fields.names == ("text",)
    assert foldwise.from_frames(*frames, numbers="age").fields.names == ("text", "age")


def test_overrides_take_precedence():
    frames = build_frames(**{name: COLUMNS[name][1] for name in ("age", "stars", "context", "search", "day")})
    fields = foldwise.from_frames(*frames, text="text", categories="Age,stars", ignore=["context"]).fields
    assert (fields.texts, fields.numbers, fields.categories, fields.dates) == (
        ("text",),
        (),
        ("age", "stars"),
        ("day",),
    )
    with pytest.raises(UsageError, match="'label' cannot be both among the numbers and the target"):
        foldwise.from_frames(*frames, target="label", numbers="label")


def test_only_column_of_short_phrases_is_the_text():
    assert foldwise.from_frames(pd.DataFrame({"name": WORDS, "label": [0, 1] * (ROW_COUNT // 2)})).text == "name"


def test_category_is_not_a_fallback_for_a_missing_text():
    with pytest.raises(UsageError, match="cannot tell which column is the text"):
        foldwise.from_frames(*build_frames(text="", shop=["north", "south"] * (ROW_COUNT // 2)))


def test_prose_with_occasional_delimiters_is_text():
    train = toys.make_frame(row_count=ROW_COUNT)
    train.loc[:4, "text"] += " | read more; it is new, too"
    assert foldwise.from_frames(train.assign(body=train.text[::-1].tolist())).text == ["text", "body"]
