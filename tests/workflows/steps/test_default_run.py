import shutil
from pathlib import Path

import pytest
import toys

import foldwise


def get_default_run_id(competition, **options):
    return foldwise.predict(competition, "green box", **options).attrs["run"]


@pytest.mark.slow
def test_submitted_run_takes_precedence_over_later_run(toy):
    first = foldwise.cv("toy", models="logreg")
    assert get_default_run_id("toy") == first.id
    submitted = foldwise.submit("toy", models="nb", out="elsewhere.csv")
    later = foldwise.cv("toy", models="prior")
    assert submitted.id in toys.run_cli("predict", "toy", "green box").stderr
    assert get_default_run_id("toy", run="latest") == later.id


@pytest.mark.slow
def test_run_on_other_labels_is_skipped(toy):
    original = foldwise.submit("toy", models="nb")
    shutil.copytree("files", "flipped")
    toys.make_frame().assign(label=lambda frame: 1 - frame.label).to_csv("flipped/train.csv", index=False)
    other = foldwise.submit("toy", models="nb", data="flipped")
    assert (get_default_run_id("toy"), get_default_run_id("toy", data="flipped")) == (original.id, other.id)


def test_runs_with_another_target_are_skipped(toy):
    foldwise.cv("toy", models="nb")
    adapter = Path("competitions/toy/competition.py")
    adapter.write_text(adapter.read_text().replace("label", "other"))
    with pytest.raises(foldwise.UsageError, match="No run of toy was made from this data"):
        get_default_run_id("toy")


@pytest.mark.slow
def test_frames_with_equal_names_select_matching_runs():
    first, second, untrained = (foldwise.from_frames(toys.make_frame(seed=seed)) for seed in (0, 1, 2))
    runs = [foldwise.cv(competition, models="nb").id for competition in (first, second)]
    assert [get_default_run_id(first), get_default_run_id(second)] == runs
    with pytest.raises(foldwise.UsageError, match="No run of notebook"):
        get_default_run_id(untrained)


@pytest.mark.slow
def test_run_must_be_named_after_labels_are_edited(toy):
    run = foldwise.submit("toy", models="nb")
    Path("files/train.csv").touch()
    assert get_default_run_id("toy") == run.id
    toys.make_frame().assign(label=lambda frame: 1 - frame.label).to_csv("files/train.csv", index=False)
    with pytest.raises(foldwise.UsageError, match="name one with --run"):
        get_default_run_id("toy")
    assert get_default_run_id("toy", run=run.id) == run.id
