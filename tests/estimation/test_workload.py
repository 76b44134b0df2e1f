import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import foldwise
from foldwise.core.options import Options
from foldwise.features.tokenized.subwords import TOKENS_PER_WORD
from foldwise.models.catalogue import CATALOGUE
from foldwise.workflows.steps.workspace import Workspace


def open_workspace(texts):
    frame = pd.DataFrame(texts).assign(label=[0, 1] * 100)
    return Workspace.open(foldwise.from_frames(frame, text=list(texts), target="label", metric="auc"), Options(folds=2))


def get_fold_size(model_type, texts, **settings):
    workspace = open_workspace(texts)
    model = replace(CATALOGUE[model_type], **settings).bind_fields(workspace.profile.fields)
    return workspace.workload.get_fold_size(model)


def test_tokens_are_counted_only_if_the_tokenizer_is_cached(tiny_encoder):
    texts = {"text": [f"red,cup,{index}" for index in range(200)]}
    assert get_fold_size("encoder", texts, name=tiny_encoder).tokens_per_row == 5
    assert get_fold_size("encoder", texts, name="not/here").tokens_per_row == 5 * TOKENS_PER_WORD


def test_preset_workload_ignores_a_cached_tokenizer(tiny_encoder):
    profile = open_workspace({"text": [f"red,cup,{index}" for index in range(200)]}).profile
    model = replace(CATALOGUE["encoder"], name=tiny_encoder).bind_fields(profile.fields)
    assert profile.workload.get_fold_size(model).tokens_per_row == 5 * TOKENS_PER_WORD


def test_corrupt_tokenizer_falls_back_to_an_estimate(tiny_encoder):
    Path(shutil.copytree(tiny_encoder, "corrupt"), "tokenizer.json").write_text("{")
    size = get_fold_size("encoder", {"text": ["red cup", "a door"] * 100}, name="corrupt")
    assert size.tokens_per_row == 2 * TOKENS_PER_WORD


def test_anchor_is_counted_once_for_non_adjacent_rows(tiny_encoder, monkeypatch):
    monkeypatch.setattr("foldwise.estimation.dataset_counter.SAMPLE_WORD_COUNT", 400)
    texts = {"anchor": [f"the old red cup {index % 20}" for index in range(200)], "target": list(map(str, range(200)))}
    assert get_fold_size("anchor_encoder", texts, name=tiny_encoder).tokens_per_row < 3.5


def test_phrases_share_the_tokens_of_their_passage(tiny_encoder):
    texts = {"text": [text for index in range(100) for text in (f"a red cup {index}", f"cup {index}")]}
    assert get_fold_size("encoder", texts, name=tiny_encoder).tokens_per_row == 3
    assert get_fold_size("phrase_encoder", texts, name=tiny_encoder).tokens_per_row <= 2


def test_prompt_token_count_reflects_truncation():
    texts = {"prompt": ["one of two long prompts", "the other long prompt here"] * 100}
    texts["answer"] = [f"answer {index}" for index in range(200)]
    assert get_fold_size("logreg", texts).words_per_row == pytest.approx(2)
    assert get_fold_size("bigru", texts).words_per_row == pytest.approx(7)
    assert get_fold_size("encoder", texts, context_tokens=1).tokens_per_row == pytest.approx(3 * TOKENS_PER_WORD)
