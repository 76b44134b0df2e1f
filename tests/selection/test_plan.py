from dataclasses import replace
from pathlib import Path

import pytest

from foldwise import Rules, UsageError
from foldwise.core.options import Options
from foldwise.data.adapters import find_competition
from foldwise.workflows.steps.workspace import Workspace


def test_rules_exclude_external_models_unless_allowed(toy, tiny_encoder):
    presets = {"standard": {"nb": {}, "frozen": {"name": tiny_encoder}}}
    strict = Workspace.open(replace(find_competition("toy"), rules=Rules(pretrained=False), presets=presets), Options())
    plan = strict.build_plan(Options())
    assert ("frozen" in plan.diagnostics.left_out, plan.diagnostics.outside_rules) == (True, False)
    assert strict.build_plan(Options(allow_external=True)).diagnostics.outside_rules
    Path("v.txt").write_text("red 1 2\n")
    assert strict.build_plan(Options(models="bigru", vectors="v.txt")).diagnostics.outside_rules
    with pytest.raises(UsageError, match="--allow-external"):
        strict.build_plan(Options(models="encoder"))


def test_missing_weights_fail_a_named_model_but_not_a_preset(toy):
    workspace = Workspace.open(find_competition("toy"), Options(folds=2))
    plan = workspace.build_plan(Options())
    assert "encoder" in plan.diagnostics.left_out
    assert {"logreg", "bigru"} <= {spec.name for spec in plan.models}
    with pytest.raises(UsageError, match="could not be downloaded"):
        workspace.build_plan(Options(models="encoder"))
