"""After code or files change, a run's predictions are unchanged, or it raises an error that names the cause."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import toys

import foldwise


@pytest.mark.slow
def test_run_uses_its_stored_context():
    train = toys.make_frame(row_count=3000).assign(label=lambda frame: frame.text.str.len() % 2)
    odd = foldwise.from_frames(train, context=lambda texts, groups, scores: np.array([len(t) % 2 for t in texts]))
    foldwise.cv(odd, models="prior", blend="stack", folds=2)
    even = replace(odd, context=lambda texts, groups, scores: np.array([1 - len(t) % 2 for t in texts]))
    assert foldwise.predict(even, ["a", "ab"]).label.tolist() == ["1", "0"]


def test_changed_word_tokenizer_is_rejected(toy, monkeypatch):
    foldwise.cv("toy", models="logreg")
    monkeypatch.setattr("foldwise.features.tokenized.words.WORD", r"\S+")
    with pytest.raises(foldwise.FoldwiseError, match="have changed since run"):
        foldwise.predict("toy", "red box")


@pytest.mark.usefixtures("no_workers")
@pytest.mark.slow
def test_changed_encoder_tokenizer_is_rejected(toy, tiny_encoder):
    directory = Path(shutil.copytree(tiny_encoder, "encoder"))
    foldwise.cv("toy", models={"frozen": {"name": "encoder"}}, folds=2)
    tokenizer = json.loads((directory / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["red"], vocabulary["green"] = vocabulary["green"], vocabulary["red"]
    (directory / "tokenizer.json").write_text(json.dumps(tokenizer))
    with pytest.raises(foldwise.FoldwiseError, match="have changed since run"):
        foldwise.predict("toy", "red box")
