"""Features of pairs, statistics and side columns. Each gives a row the same values alone and in a table."""

import numpy as np
import polars as pl
import pytest

from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.features.sparse.crossed import CrossedNgrams
from foldwise.features.sparse.ngrams import WordNgrams
from foldwise.features.tabular.columns import ColumnTable, Indicators
from foldwise.features.tabular.similarities import Similarities
from foldwise.features.tabular.text_statistics import TextStatistics
from foldwise.features.tokenized.words import Tokens

FIELDS = Fields(texts=("a", "b"), numbers=("n",), categories=("c",), dates=("d",))
ROWS = [
    ("red old box", "red old box", 1.0, "x", 0.0),
    ("red old box", "an old cup, an old lid", 2.0, "x", 3600.0),
    ("green cup", "nothing alike", None, "y", None),
    ("", "", 1e9, "x", 86_400.0 * 9),
    ("Printed 12 May 1999.", "x", 3.0, "", 5.0),
]
RECORDS = Records(FIELDS, pl.DataFrame(ROWS, schema=FIELDS.names, orient="row"))
SIDE = FIELDS.select(["n", "c", "d"])
PAIR = Similarities((("a", "b"),))


def fit_and_transform(feature, new):
    """Fit `feature` on RECORDS, and return its rows for RECORDS and for `new`."""
    sources = {source: fit_and_transform(source, new) for source in feature.get_sources()}
    state, rows = feature.fit_transform(*feature.get_inputs(RECORDS, lambda source: sources[source][0]))
    return rows, feature.transform(state, *feature.get_inputs(new, lambda source: sources[source][1]))


def to_dense(rows):
    return rows if isinstance(rows, np.ndarray) else rows.to_csr().toarray()


@pytest.mark.parametrize("row", range(len(ROWS)))
@pytest.mark.parametrize(
    "feature",
    [
        PAIR,
        TextStatistics(Tokens(texts=("a",))),
        ColumnTable(FIELDS),
        Indicators(SIDE),
        CrossedNgrams(WordNgrams(Tokens(texts=("a",)), (1, 2)), ("c",)),
    ],
    ids=lambda feature: type(feature).__name__,
)
def test_single_row_features_match_batch_features(feature, row):
    in_file, alone = fit_and_transform(feature, RECORDS[np.array([row])])
    np.testing.assert_allclose(to_dense(alone), to_dense(in_file)[[row]], atol=1e-5)


def test_overlap_counts_words_unseen_in_training():
    new = Records(FIELDS.select("ab"), pl.DataFrame({"a": ["zebra yak"], "b": ["yak gnu emu owl"]}))
    known, unseen = fit_and_transform(PAIR, new)
    np.testing.assert_allclose(known[:3, :2], [[1, 1], [1 / 3, 1 / 4], [0, 0]])
    np.testing.assert_allclose(unseen[0, :2], [1 / 2, 1 / 4])


def test_statistics_count_words_and_extract_numbers():
    rows, _ = fit_and_transform(TextStatistics(Tokens(texts=("a",))), RECORDS)
    assert rows[:, 0].tolist() == [3, 3, 2, 0, 5]
    assert rows[4, 2:5].tolist() == [12, 1999, 1999]


def test_splines_separate_values_despite_an_outlier():
    rows = to_dense(fit_and_transform(Indicators(FIELDS.select(["n"])), RECORDS)[0])
    np.testing.assert_allclose(rows.sum(axis=1), 1, rtol=1e-6)
    assert len(np.unique(rows, axis=0)) == 5


def test_categories_and_texts_are_frequency_encoded():
    rows, _ = fit_and_transform(ColumnTable(FIELDS.select(["a", "c"])), RECORDS)
    assert rows.tolist() == [[3, 2], [3, 2], [1, 1], [3, 1], [1, 1]]


def make_topic_records(topic, row_count):
    texts = [f"the {topic}{index % 3} is near the box{index}" for index in range(row_count)]
    return Records(FIELDS.select("ab"), pl.DataFrame({"a": texts, "b": f"where is the {topic}0"}))


@pytest.mark.parametrize("feature", [PAIR, TextStatistics(Tokens(texts=("a",)))], ids=["pairs", "statistics"])
def test_ngrams_are_recounted_only_for_a_new_topic(feature):
    def get_inputs(records):
        return feature.get_inputs(records, lambda source: source.transform({}, records.join_texts(["a"])))

    cups, lids = make_topic_records("cup", 90), make_topic_records("lid", 90)
    state, expected = feature.fit_transform(*get_inputs(cups))
    assert feature.adapt_state(state, cups[:50]) is state
    assert not np.allclose(feature.transform(state, *get_inputs(lids)), expected)
    adapted = feature.transform(feature.adapt_state(state, lids), *get_inputs(lids))
    column_count = 8 if feature is PAIR else None  # the word overlaps; stems and characters differ by topic
    np.testing.assert_allclose(adapted[:, :column_count], expected[:, :column_count], atol=1e-5)
