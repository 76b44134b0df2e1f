import numpy as np
import pytest
import toys
from toys import run_cli, run_cli_json

import foldwise
from foldwise.workflows.compare import Difference


@pytest.mark.slow
@pytest.mark.usefixtures("in_process_commands")
def test_named_runs_list_changes_and_compare(toy):
    baseline = foldwise.cv(
        "toy", models="prior,nb", folds=2, blend="mean", settings={"nb.alpha": 1e9}, name="the baseline"
    )
    run_cli("cv", "toy", "--models", "nb,logreg", "--folds", "2", "--blend", "mean", "--name", "two")
    listed = run_cli_json("runs", "toy")["runs"]
    assert [run["name"] for run in listed] == ["the baseline", "two"]
    assert listed[1]["changes"] == ["-prior", "+logreg", "nb.alpha 1000000000.0 -> 0.3"]

    gain = foldwise.compare("toy", "the baseline", "two")
    assert (gain.is_paired, gain.is_beyond_noise, gain.gain) == (True, True, listed[1]["score"] - baseline.score)
    assert "worse by" in run_cli("compare", "toy", "two", "the baseline").stdout
    same = foldwise.compare("toy", "two", "latest")
    assert (same.differences, same.gain, same.is_beyond_noise) == ([], 0, False)

    toys.read_csv("files/train.csv")[:-10].to_csv("files/train.csv", index=False)
    moved = foldwise.cv("toy", models="nb,logreg", folds=2, blend="mean", name="two")
    fewer = foldwise.compare("toy", listed[1]["run"], "two")
    assert (fewer.runs[1], fewer.is_paired, fewer.is_beyond_noise) == (moved.id, False, False)
    assert str(fewer.differences[0]) == "training rows 300 -> 290"

    foldwise.prune("toy", drop="the baseline")
    assert [run.names for run in foldwise.history("toy")] == [[], ["two"]]


def test_reserved_run_name_is_rejected(toy):
    with pytest.raises(foldwise.UsageError, match="--name"):
        foldwise.cv("toy", name="latest")


@pytest.mark.slow
def test_prediction_frames_have_ids_and_folds_without_data(toy):
    run = foldwise.submit("toy", models="logreg,nb", folds=2)
    train, folds = toys.read_csv("files/train.csv"), foldwise.export_folds("toy", folds=2)
    toys.FILES.rename("gone")
    out_of_fold, test = run.out_of_fold(), run.test_predictions()
    blend_columns = ["(blend):0", "(blend):1", "(blend)"]
    assert list(out_of_fold) == ["id", "fold", "logreg:0", "logreg:1", "nb:0", "nb:1", *blend_columns, "label"]
    assert out_of_fold[["id", "fold"]].equals(folds)
    assert np.mean((out_of_fold["nb:1"] > 0.5) == train.label) > 0.95
    assert list(test.id) == list(toy.id)
    assert np.mean((test["logreg:1"] > 0.5) == toy.label) > 0.95


@pytest.mark.slow
def test_stacker_is_refitted_without_dropped_base_model(toy):
    run, without = (foldwise.cv("toy", models=models, folds=2) for models in ("logreg,nb,booster", "nb,booster"))
    dropped = foldwise.blend("toy", [run], drop="logreg")
    assert dropped.manifest.models["booster"].stacks_on == ["nb"]
    assert dropped.test_predictions().equals(without.test_predictions())


@pytest.mark.slow
def test_edited_number_is_reported_as_data_change():
    train = toys.make_frame().assign(stars=1)
    runs = [
        foldwise.cv(
            foldwise.from_frames(train.assign(stars=np.arange(300) % n), target="label", numbers="stars"), models="nb"
        )
        for n in (2, 3)
    ]
    assert foldwise.changes(*runs) == ["training rows edited"]


@pytest.mark.slow
def test_blend_drops_models(toy):
    run = foldwise.cv("toy", models="logreg,nb,prior", folds=2)
    assert list(foldwise.blend("toy", [run], drop="nb,prior").manifest.models) == ["logreg"]
    for drop, message in (("logreg,nb,prior", "leaves no model"), ("lgreg", "Did you mean")):
        with pytest.raises(foldwise.UsageError, match=message):
            foldwise.blend("toy", [run], drop=drop)


@pytest.mark.parametrize("task", toys.TASKS)
def test_every_task_has_prediction_frames_and_compares(task):
    train = toys.make_frame(task)
    targets, metric = list(train)[2:], "qwk" if task == "ordinal" else None
    test = train[["id", "text"]][:5]
    competition = foldwise.from_frames(train, test, task=task, target=targets, metric=metric, match_test=False)
    baseline, run = (foldwise.cv(competition, models=name, folds=2) for name in ("prior", "logreg"))
    assert run.out_of_fold().shape == (300, 2 + 2 * run.task.output_count + 2 * len(targets))
    assert run.test_predictions().shape == (5, 1 + run.task.output_count)
    comparison = foldwise.compare(competition, baseline, run)
    assert comparison.gain > comparison.margin > 0


@pytest.mark.slow
def test_extra_rows_are_reported_as_data_change(toy):
    toys.make_frame(row_count=20, seed=7).to_csv("more.csv", index=False)
    runs = [foldwise.cv("toy", models="nb", folds=2, extra=extra) for extra in ((), "more.csv")]
    assert foldwise.changes(*runs) == ["extra files 0 -> 1"]
    assert foldwise.compare("toy", *runs).is_paired


def test_change_to_or_from_unset_value_is_described_in_words():
    changes = [Difference("plan", "preset", "fast", None), Difference("plan", "preset", None, "fast")]
    assert list(map(str, changes)) == ["preset not set (was fast)", "preset fast (was not set)"]
