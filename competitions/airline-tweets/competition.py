from dataclasses import replace
from pathlib import Path

import polars as pl

from foldwise import Competition, read_table
from foldwise.data.sources import build_missing_data_error
from foldwise.data.tables import Table, find_table

BEST_PRESET = {
    "logreg": {},
    "nbsvm": {},
    "frozen": {"name": "intfloat/e5-base-v2"},
    "encoder": {"name": "intfloat/e5-small-v2", "epochs": 1},
}

# Columns other than `text` can leak the label. `tweet_id` is not unique, so rows are identified by index.
three_classes = Competition(
    name="airline-tweets-3",
    aliases=("airline3",),
    train="Tweets",
    test=None,
    text="text",
    target="airline_sentiment",
    metric="accuracy",
    folds=4,
    presets={"best": BEST_PRESET},
)


def read_without_neutral(directory: Path) -> dict[str, Table]:
    path = find_table(directory, "Tweets")
    if path is None:
        raise build_missing_data_error(two_classes, directory, ["Tweets.csv"])
    tweets = read_table(path, ["text", "airline_sentiment"])
    sentiment = pl.Series(tweets["airline_sentiment"]).str.strip_chars().str.to_lowercase()
    return {"train": replace(tweets, frame=tweets.frame.filter(sentiment != "neutral"))}


two_classes = replace(three_classes, name="airline-tweets", aliases=("airline",), read=read_without_neutral)
