"""A kernel for DataFrames is built only if it can reproduce them from the competition's files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toys

import foldwise

DOWNLOAD = Path("data/real")


@pytest.fixture
def frames():
    """The training and test tables as pandas loads them, which changes missing markers and number formats."""
    DOWNLOAD.mkdir(parents=True)
    for role, frame in {
        "train": toys.make_frame(row_count=60, seed=1),
        "test": toys.make_frame(row_count=6, seed=2)[["id", "text"]],
    }.items():
        frame = frame.assign(price=np.resize(["1.50", "", "3", "0.1234567890123456789"], len(frame)))
        frame.loc[0, "text"] = "n/a"
        frame.to_csv(DOWNLOAD / f"{role}.csv", index=False)
    return [pd.read_csv(DOWNLOAD / f"{role}.csv") for role in ("train", "test")]


def build_competition(train, test, **fields):
    return foldwise.from_frames(train, test, text="text", target="label", numbers="price", slug="real", **fields)


def build_kernel(competition, is_inference, **options):
    plan = {"run": foldwise.cv(competition, models="prior", folds=2)} if is_inference else {"models": "prior"}
    return foldwise.build_kernel(competition, **plan, **options)


@pytest.mark.parametrize("is_inference", [True, False])
def test_unmodified_frames_are_accepted_in_any_order(frames, is_inference):
    assert (build_kernel(build_competition(frames[0][::-1], frames[1]), is_inference) / "kernel.py").is_file()


@pytest.mark.parametrize("is_inference", [True, False])
@pytest.mark.parametrize(
    ("preprocess", "message"),
    [
        (lambda frame: frame.assign(text=frame.text.str.replace("e", "")), "column 'text' differs"),
        (lambda frame: frame.assign(text=frame.text.str.replace("e", "")).drop(columns="id"), "column 'text' differs"),
        (lambda frame: frame.assign(price=frame.price.fillna(0)), "column 'price' differs"),
    ],
)
def test_preprocessed_frames_are_rejected(frames, preprocess, message, is_inference):
    with pytest.raises(foldwise.UsageError, match=f"{message}.*`read`"):
        build_kernel(build_competition(*map(preprocess, frames)), is_inference)
    assert not Path("kernels").exists()


def test_run_trained_on_other_frames_is_rejected(frames):
    cleaned = build_competition(*(frame.assign(text=frame.text.str.replace("e", "")) for frame in frames))
    with pytest.raises(foldwise.UsageError, match="other DataFrames"):
        foldwise.build_kernel(build_competition(*frames), run=foldwise.cv(cleaned, models="prior", folds=2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "message"),
    [(lambda train: train[:40], "has 40 rows"), (lambda train: train.assign(label=1 - train.label), "'label' differs")],
)
def test_edited_training_rows_are_accepted_only_for_inference(frames, edit, message):
    competition = build_competition(edit(frames[0]), frames[1])
    assert (build_kernel(competition, is_inference=True) / "kernel.py").is_file()
    with pytest.raises(foldwise.UsageError, match=message):
        build_kernel(competition, is_inference=False)


@pytest.mark.slow
def test_builder_requires_downloaded_files_and_accepts_their_path(frames):
    DOWNLOAD.rename("elsewhere")
    with pytest.raises(foldwise.UsageError, match="download as data="):
        build_kernel(build_competition(*frames), is_inference=True)
    assert build_kernel(build_competition(*frames), is_inference=True, data="elsewhere").is_dir()
    assert build_kernel(build_competition("elsewhere/train.csv", "elsewhere/test.csv"), is_inference=True).is_dir()


def test_submission_header_must_match_the_downloaded_sample(frames):
    frames[1][["id"]].assign(prediction=0).to_csv(DOWNLOAD / "sample_submission.csv", index=False)
    with pytest.raises(foldwise.UsageError, match="sample="):
        build_kernel(build_competition(*frames), is_inference=True)


def test_adapter_read_that_ignores_its_directory_is_rejected(toy):
    competition = next(entry for entry in foldwise.competitions() if entry.name == "toy")
    competition = replace(competition, read=lambda _: {"train": toys.read_csv("files/train.csv")})
    with pytest.raises(foldwise.UsageError, match="does not use its directory"):
        build_kernel(competition, is_inference=False)
