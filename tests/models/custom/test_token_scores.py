"""Custom models and imported predictions for token labels and multiple spans."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from token_rows import build_sentences

import foldwise

TRAIN, TEST = build_sentences(40), build_sentences(10, seed=1)


@dataclass
class TagLookup(foldwise.CustomModel):
    def fit(self, train, validation):
        self.tags = dict(zip(train.tokens.sum(), train.tags.sum(), strict=True))

    def predict(self, rows):
        return [[[self.tags.get(t, "O") == label for label in self.labels] for t in tokens] for tokens in rows.tokens]

    def save(self, directory):
        (directory / "tags.json").write_text(json.dumps(self.tags))

    def load(self, directory):
        self.tags = json.loads((directory / "tags.json").read_text())


@dataclass
class PhraseLookup(TagLookup):
    def fit(self, train, validation):
        self.tags = {row.text[start:end]: name for row in train.itertuples() for start, end, name in row.spans}

    def predict(self, rows):
        arrays = [np.zeros((len(text), len(self.labels))) for text in rows.text]
        for text, scores in zip(rows.text, arrays, strict=True):
            for phrase, name in self.tags.items():
                for start in (index for index in range(len(text)) if text.startswith(phrase, index)):
                    scores[start : start + len(phrase), self.labels.index(name)] = 1
        return arrays


def build_competition(text, target):
    train = TRAIN[["id", text, target]].assign(**{target: TRAIN[target].map(json.dumps)})
    return foldwise.from_frames(train, TEST[["id", text]], target=target, metric="entity_f1")


@pytest.mark.parametrize(
    ("model", "text", "target"), [(TagLookup(), "tokens", "tags"), (PhraseLookup(), "text", "spans")]
)
def test_custom_model_scores_each_position(model, text, target):
    run = foldwise.submit(build_competition(text, target), models={"lookup": model}, folds=2, jobs=1)
    assert run.score == 1
    assert pd.read_csv(run.submission)[target].tolist() == TEST[target].map(json.dumps).tolist()


def test_imported_arrays_and_json_cells_are_validated_and_scored():
    competition, labels = build_competition("tokens", "tags"), sorted(set(TRAIN.tags.sum()))
    train, test = ([np.eye(5)[list(map(labels.index, tags))] for tags in rows.tags] for rows in (TRAIN, TEST))
    table = pd.DataFrame({"id": TEST.id, "scores": [json.dumps(array.tolist()) for array in test]})[::-1]
    run = foldwise.add_predictions(competition, "external", train, table, folds=2)
    assert run.score == 1
    blended = foldwise.blend(competition, [run])
    assert pd.read_csv(blended.submission).tags.map(json.loads).tolist() == TEST.tags.tolist()
    with pytest.raises(foldwise.UsageError, match=r"row 1: expected an array of shape \(\d+, 5\).* each token"):
        foldwise.add_predictions(competition, "external", [array[1:] for array in train], test, folds=2)
