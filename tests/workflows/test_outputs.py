from pathlib import Path

import pytest
import toys
from toys import list_fits, run_cli

import foldwise

WRITERS = {
    "submit": lambda out: foldwise.submit("toy", models="nb", out=out),
    "blend": lambda out: foldwise.blend("toy", ["latest"], out=out),
    "folds": lambda out: foldwise.export_folds("toy", out=out),
    "predict": lambda out: foldwise.predict("toy", "red", out=out),
    "report": lambda out: foldwise.make_report("toy", out=out),
    "kernel": lambda out: foldwise.build_kernel("toy", preset="fast", out=out),
}


@pytest.mark.parametrize("command", WRITERS)
def test_no_command_overwrites_data_adapters_or_runs(toy, command):
    run = foldwise.cv("toy", models="prior")
    Path("files/solution.csv").write_text("id,label")
    Path("link.csv").symlink_to("files/train.csv")
    for out in (
        "files/train.csv",
        "files/solution.csv",
        "link.csv",
        "competitions/toy/competition.py",
        run.directory / "run.json",
    ):
        before = Path(out).read_bytes()
        with pytest.raises(foldwise.UsageError, match="--out"):
            WRITERS[command](out)
        assert Path(out).read_bytes() == before


@pytest.mark.slow
def test_previous_output_in_data_directory_can_be_overwritten(toy):
    for model in ("prior", "nb"):
        run = foldwise.submit("toy", models=model, out="files/mine.csv")
    assert Path("files/mine.csv").read_bytes() == (run.directory / "submission.csv").read_bytes()


@pytest.mark.usefixtures("in_process_commands")
def test_unwritable_output_is_rejected_before_training(toy):
    assert "Cannot write" in run_cli("submit", "toy", "--models", "nb", "--out", "/proc/submission.csv", code=2).stderr
    assert not list_fits()


@pytest.mark.slow
def test_models_directory_contains_only_latest_run(toy):
    foldwise.submit("toy", models="logreg,nb")
    foldwise.submit("toy", models="nb,prior")
    assert {file.stem for file in Path("submissions/toy/models").iterdir()} == {"nb", "prior"}


def test_files_given_to_from_frames_are_never_overwritten():
    toys.make_frame().to_csv("reviews.csv", index=False)
    before = Path("reviews.csv").read_bytes()
    with pytest.raises(foldwise.UsageError, match="own data"):
        foldwise.export_folds(foldwise.from_frames("reviews.csv", target="label"), out="reviews.csv")
    assert Path("reviews.csv").read_bytes() == before
