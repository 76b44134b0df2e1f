from dataclasses import replace

import pytest

import foldwise
from foldwise.core.hardware import Hardware
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.selection import presets
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.model_specs import build_model_specs, get_requested_models
from foldwise.selection.plan import choose_models

DEMO = replace(find_competition("demo"), presets={})


def resolve_models(competition, data=None, **options):
    options, data = Options(**options), data or DataProfile.from_competition(competition)
    plan = choose_models(competition, options, get_requested_models(competition, options, data), data)
    return {spec.name: spec.model for spec in plan.models}


def test_model_name_inherits_its_preset_settings():
    quora = find_competition("quora")
    assert resolve_models(DEMO, models="frozen")["frozen"] == resolve_models(DEMO)["frozen"]
    wide = resolve_models(quora)["wide"]
    assert resolve_models(quora, models="wide")["wide"] == wide
    assert resolve_models(quora, models="large")["large"].units == 128
    assert resolve_models(quora, models={"other=wide": {"units": 7}})["other"] == replace(wide, units=7)
    assert resolve_models(quora, models="wide=lstm")["wide"].body == "lstm"


def test_model_without_variants_does_not_run_the_selector(monkeypatch):
    monkeypatch.setattr(presets, "select_candidates", pytest.fail)
    assert list(resolve_models(DEMO, models="logreg,svm,knn")) == ["logreg", "svm", "knn"]


def test_configured_model_stays_in_preset_on_slow_hardware():
    data = DataProfile(5000, words_per_row=400, hardware=Hardware(cpu_time_ratio=10))
    assert "encoder" not in resolve_models(DEMO, data)
    assert resolve_models(DEMO, data, settings={"encoder.epochs": 7})["encoder"].epochs == 7


@pytest.mark.parametrize(("key", "message"), [("wdie.units", "Did you mean 'wide'"), ("units", "MODEL.KEY")])
def test_adapter_setting_must_name_a_model(key, message):
    quora = find_competition("quora")
    assert list(resolve_models(replace(quora, settings={"wide.units": 9, "svm.C": 1}), models="nb")) == ["nb"]
    with pytest.raises(foldwise.UsageError, match=message):
        resolve_models(replace(quora, settings={key: 9}), models="nb")


@pytest.mark.parametrize(
    ("overrides", "learning_rate", "max_fits"),
    [({"name": "small", "max_rows": "500"}, 0.1, 2), ({"name": "large"}, None, 2), ({"max_rows": "none"}, 0.1, None)],
)
def test_override_drops_the_dependent_preset_setting(overrides, learning_rate, max_fits):
    preset = {"encoder": {"name": "small", "learning_rate": 0.1, "max_rows": 500, "max_fits": 2}}
    competition = replace(DEMO, presets={"standard": preset})
    settings = {f"encoder.{key}": value for key, value in overrides.items()}
    for options in ({"settings": settings}, {"models": {"encoder": overrides}}):
        model = resolve_models(competition, **options)["encoder"]
        assert (model.learning_rate, model.max_fits) == (learning_rate, max_fits)


@pytest.mark.parametrize(("name", "depth"), [("other/large", None), ("some/base@1f3a", 8), ("/models/base", 8)])
def test_only_a_different_backbone_drops_the_preset_depth(name, depth):
    models, options = {"frozen": {"name": "some/base", "depth": 8}}, Options(settings={"frozen.name": name})
    (spec,) = build_model_specs(DEMO, options, models, DataProfile())
    assert (spec.model.name, spec.model.depth) == (name, depth)
