import itertools
import json
import shutil
from dataclasses import replace

import pytest
from toys import list_fits

import foldwise
from foldwise.data.adapters import find_competition
from foldwise.models.transformer.encoder import Encoder
from foldwise.workflows.tune import _build_default_search


@pytest.mark.slow
def test_grid_search_finds_the_best_trial_and_stores_its_fits(toy):
    tuning = foldwise.tune("toy", "tree", {"max_depth": "1,20", "min_leaf": [1, 200]}, folds=2)
    assert {tuple(trial["settings"].values()) for trial in tuning.trials} == set(itertools.product((1, 20), (1, 200)))
    assert tuning.best == {"tree.max_depth": 20, "tree.min_leaf": 1}
    stored_fits = list_fits()
    assert foldwise.cv("toy", models="tree", settings=tuning.best, folds=2).score == tuning.trials[0]["score"]
    assert list_fits() == stored_fits


def test_random_search_samples_within_the_range(toy):
    trials = foldwise.tune("toy", "logreg", {"C": "0.1..10"}, trials=3, folds=2).trials
    assert [0.1 <= trial["settings"]["C"] <= 10 for trial in trials] == [True] * 3


def test_scalar_search_value_is_constant_across_trials(toy):
    tuning = foldwise.tune("toy", "tree", {"max_depth": 20, "min_leaf": [1, 200]}, folds=2)
    assert tuning.best == {"tree.max_depth": 20, "tree.min_leaf": 1}


@pytest.mark.slow
def test_search_starts_from_the_preset_settings(toy):
    presets = {"standard": {"stump=tree": {"max_depth": 1}}, "best": {"stump=tree": {"max_depth": 20}}}
    competition = replace(find_competition("toy"), presets=presets, folds=2)
    for preset in presets:
        tuning = foldwise.tune(competition, "stump", {"min_leaf": [5]}, preset=preset)
        assert tuning.trials[0]["score"] == foldwise.cv(competition, preset=preset).score


@pytest.mark.parametrize(("learning_rate", "center"), [(None, 2e-5), (1e-3, 1e-3)])
def test_default_search_is_centered_on_the_backbone_learning_rate(tiny_encoder, tmp_path, learning_rate, center):
    config_path = shutil.copytree(tiny_encoder, tmp_path / "large") / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | {"hidden_size": 1024}))
    search = _build_default_search(Encoder(name=str(config_path.parent), learning_rate=learning_rate))
    assert search["learning_rate"] == pytest.approx([center / 4, center / 2, center, 2 * center, 4 * center])
