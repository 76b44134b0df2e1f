import shlex
from pathlib import Path

import numpy as np
import pytest
import toys
from toys import run_cli_json

import foldwise

pytestmark = pytest.mark.usefixtures("without_data_sections")

PRESETS = """
from dataclasses import replace

FAST = {"small=forest": {"trees": 5}, "prior": {}}
competition = replace(competition, presets={"fast": FAST, "standard": FAST | {"nb": {}}})
"""


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_each_command_runs_as_printed(toy):
    with Path("competitions/toy/competition.py").open("a") as adapter:
        adapter.write(PRESETS)
    directories = {"data": toys.FILES.rename("it's my data"), "runs": "my runs"}
    foldwise.cv("toy", models="prior", **directories)
    run = foldwise.cv("toy", preset="fast", folds=2, fold_seed=7, settings={"small.word_ngrams": (1, 1)}, **directories)
    preset, tuning, seed, drop, comparison = (
        [run_cli_json(*shlex.split(command)[1:]) for command in advice.commands]
        for advice in foldwise.make_report("toy", **directories).advice
    )
    assert [
        (difference["what"], difference["after"])
        for difference in preset[1]["differences"]
        if difference["what"] != "blend"
    ] == [
        ("preset", "standard"),
        ("model", "nb"),
    ]
    assert run.table().score["small"] in [trial["score"] for trial in tuning[0]["trials"]]
    assert sum(name.startswith("small") for name in seed[1]["models"]) == 2
    assert list(drop[0]["models"]) == ["small"]
    assert comparison[0]["runs"][1] == run.id


@pytest.mark.slow
def test_advice_uses_python_calls_without_adapter():
    competition = foldwise.from_frames(toys.make_frame())
    foldwise.cv(competition, models="strict=logreg,prior", folds=2)
    tuning, blend = (
        eval(advice.commands[0], {"foldwise": foldwise, "competition": competition})
        for advice in foldwise.make_report(competition).advice
    )
    assert (tuning.model, list(blend.manifest.models)) == ("strict", ["strict"])


@pytest.mark.slow
def test_tuning_advice_explains_zero_blend_weight():
    train = toys.make_frame().assign(price=np.arange(300) % 7)
    train["label"] *= train.price
    competition = foldwise.from_frames(train, text="text", target="label", numbers="price", metric="rmse")
    foldwise.cv(competition, models="logreg,booster", settings={"logreg.fields": "text"}, folds=2, blend="weighted")
    report = foldwise.make_report(competition)
    weight = next(row[4] for row in report.figures["Models"].rows if row[0] == "logreg")
    assert weight == "0%"
    assert "logreg, the best of the models that booster stacks on" in report.advice[0].text
