"""Near-duplicates stay in one fold, to the extent that the test rows have fewer of them in training."""

import numpy as np
import polars as pl
import pytest
import toys
from shifted import IS_TEST, ROW_COUNT, TRAIN_ROW_COUNT, WORDS, compute_leaked_fraction, generate_rows, open_workspace

import foldwise
from foldwise.core.options import Options
from foldwise.data.validation.near_duplicates import SimilarPairs
from foldwise.workflows.steps.workspace import Workspace

INDICES = np.arange(ROW_COUNT)
TRIPLES = np.where(IS_TEST, INDICES, INDICES % 200)
EDITS = {
    "link": lambda words, row: [*words, f"https://t.example/{row}"],
    "retweet": lambda words, row: ["RT", f"@user{row}:", *words],
    "case and punctuation": lambda words, row: [word.upper() + "!" * (row % 7) for word in words],
    "deleted word": lambda words, row: np.delete(words, row % 11),
    "replaced words": lambda words, row: [*words[:-2], WORDS[row % 479], WORDS[row % 467]],
    "typo": lambda words, row: [*words[:5], f"{words[5]}{row}", *words[6:]],
    "shuffled": lambda words, row: np.random.default_rng(row).permutation(words),
    "truncated": lambda words, row: words[: 8 + row % 3 * 2],
    "boilerplate": lambda words, row: [*words, *(f"footer{index}" for index in range(30)), str(row)],
}


def copy_rows(originals, edit="typo"):
    """Return rows that each have the label and an edited text of the row that `originals` gives."""
    rows = generate_rows()
    texts = [" ".join(EDITS[edit](rows.text[original].split(), row)) for row, original in enumerate(originals)]
    return rows.assign(text=texts, label=rows.label[originals].to_numpy())


@pytest.mark.parametrize("edit", EDITS)
def test_near_duplicates_stay_in_one_fold(edit):
    folds = open_workspace(copy_rows(TRIPLES, edit)).folds
    assert compute_leaked_fraction(folds, TRIPLES) < 0.03
    assert len(folds.scored_indices) == TRAIN_ROW_COUNT


@pytest.mark.parametrize("test_rate", [0.5, 1])
def test_validation_near_duplicate_rate_matches_test_rate(test_rate):
    originals = np.where(IS_TEST & (2 * test_rate <= INDICES % 2), INDICES, INDICES % 200)
    assert compute_leaked_fraction(open_workspace(copy_rows(originals)).folds, originals) == pytest.approx(
        test_rate, abs=0.1
    )


def test_near_duplicates_stay_in_one_fold_with_a_placeholder():
    assert compute_leaked_fraction(open_workspace(copy_rows(TRIPLES), 5).folds, TRIPLES) < 0.03


def test_near_duplicates_do_not_leak_across_declared_groups():
    folds = open_workspace(copy_rows(TRIPLES).assign(shop=INDICES % 47), group="shop").folds
    assert compute_leaked_fraction(folds, TRIPLES) < 0.03
    assert compute_leaked_fraction(folds, INDICES % 47) == 0


def test_unrelated_texts_keep_their_folds():
    workspace = open_workspace(generate_rows())
    assert workspace.dataset.validation.messages == ()
    assert (workspace.folds.assignment == open_workspace(generate_rows(), match_test=False).folds.assignment).all()


def test_screening_sample_detects_near_duplicates_in_large_dataset(monkeypatch):
    monkeypatch.setattr("foldwise.data.validation.duplicate_rates.SCREENING_WORD_COUNT", 0)
    monkeypatch.setattr("foldwise.data.validation.duplicate_rates.MIN_SCREENING_ROW_COUNT", 200)
    assert compute_leaked_fraction(open_workspace(copy_rows(TRIPLES)).folds, TRIPLES) < 0.03


@pytest.mark.parametrize("texts", [["", ""], ["a b", "a b", "!"], ["one two three"]])
def test_short_and_empty_texts_have_no_near_duplicates(texts):
    assert len(SimilarPairs.from_texts(pl.Series(texts)).similarities) == 0


def test_scripts_without_spaces_are_compared_by_character():
    texts = pl.Series(["今天的天气非常好我们去公园", "这家餐厅服务很差", "今天的天气非常好我们去公园吧"])
    assert SimilarPairs.from_texts(texts).find_clusters(0.75).tolist() == [0, 1, 0]


@pytest.mark.parametrize("link", ["id", "text"])
def test_extra_row_is_excluded_from_same_folds_as_its_original(link):
    rows = copy_rows(TRIPLES)
    train = rows[~IS_TEST]
    copies = (
        train.assign(text=generate_rows(seed=1).text)
        if link == "id"
        else train.assign(id="x" + train.id, text=train.text.str[:-6])
    )
    copies.to_csv("extra.csv", index=False)
    competition = open_workspace(rows).competition
    folds = Workspace.open(competition, Options(extra="extra.csv")).with_extra_rows().folds
    assert compute_leaked_fraction(folds, np.tile(TRIPLES[~IS_TEST], 2)) < 0.03
    assert len(folds.get_training_indices(0)) == pytest.approx(2 * 0.8 * TRAIN_ROW_COUNT, rel=0.05)


def test_message_reports_validated_fraction_for_chained_near_duplicates():
    train = toys.make_frame()
    run = foldwise.cv(foldwise.from_frames(train, train[["id", "text"]][:5]), models="prior")
    validated_fraction = len(run.out_of_fold()) / len(train)
    assert validated_fraction < 1
    assert f"{validated_fraction:.0%} of the training rows are validated" in run.summary()["shift"][-1]
