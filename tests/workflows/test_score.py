import shutil
from pathlib import Path

import pandas as pd
import pytest
import toys

import foldwise

ADAPTER = """
from foldwise import Competition
competition = Competition(name="mail", id="id", text="text", target="label", metric="{}")
"""


def write_mail_competition(metric):
    """Spam is rare in training and common in the test set. Return the solution."""
    train, test = toys.make_frame(), toys.make_frame(row_count=80, seed=1)
    train, test = train[(train.label == 0) | (train.index % 3 == 0)], test[(test.label == 1) | (test.index % 3 == 0)]
    train, test = (frame.assign(label=frame.label.map({0: "ham", 1: "spam"})) for frame in (train, test))
    for directory in ("data/mail", "competitions/mail"):
        Path(directory).mkdir(parents=True)
    train.to_csv("data/mail/train.csv", index=False)
    test[["id", "text"]].to_csv("data/mail/test.csv", index=False)
    test[["id"]].assign(label=0).to_csv("data/mail/sample_submission.csv", index=False)
    Path("competitions/mail/competition.py").write_text(ADAPTER.format(metric))
    return test[["id", "label"]]


def test_positive_class_comes_from_training_file_or_run():
    solution = write_mail_competition("auc")
    submission = foldwise.submit("mail", models="logreg").submission
    assert foldwise.score("mail", submission, solution, runs="none") == 1
    shutil.rmtree("data")
    assert foldwise.score("mail", submission, solution) == 1
    with pytest.raises(foldwise.UsageError, match="Only the training file tells"):
        foldwise.score("mail", submission, solution, runs="none")


def test_f1_uses_positive_class_of_training_file():
    solution = write_mail_competition("f1")
    spam = (solution.label == "spam").sum()
    all_spam = foldwise.score("mail", solution.assign(label="spam"), solution)
    assert all_spam == pytest.approx(2 * spam / (spam + len(solution)))


def test_solution_may_have_missing_or_unseen_classes():
    train = toys.make_frame("multiclass")
    solution = pd.DataFrame({"id": ["1", "2"], "label": ["red", "blue"]})
    one_hot = pd.DataFrame({"id": ["1", "2"], "red": [1, 0], "green": [0, 0], "blue": [0, 1]})
    assert foldwise.score(foldwise.from_frames(train, metric="log_loss"), one_hot, solution) == 0
    by_label = foldwise.from_frames(train, metric="accuracy")
    assert foldwise.score(by_label, solution, solution.assign(label=["red", "pink"])) == 0.5


def test_duplicate_ranked_prediction_counts_once():
    competition = foldwise.from_frames(toys.make_frame("multiclass"), metric="map@3")
    rankings = pd.DataFrame({"id": ["1", "2", "3"], "label": ["red red red", "blue blue red", "green pink"]})
    assert foldwise.score(competition, rankings, rankings.assign(label="red")) == pytest.approx((1 + 1 / 3 + 0) / 3)


def test_rows_match_by_position_only_if_neither_table_has_an_id():
    competition = foldwise.from_frames(toys.make_frame(row_count=30).drop(columns="id"), metric="accuracy")
    solution = pd.DataFrame({"label": [0, 0, 1, 1]})
    assert foldwise.score(competition, solution.assign(label=[0, 1, 1, 1]), solution) == 0.75
    with_ids = solution.assign(test_id=range(4))
    assert foldwise.score(competition, with_ids[::-1], with_ids) == 1
    for submission, message in [(solution[1:], "They must match"), (with_ids, "no id column like 'test_id'")]:
        with pytest.raises(foldwise.UsageError, match=message):
            foldwise.score(competition, submission, solution)
