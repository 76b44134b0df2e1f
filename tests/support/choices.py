"""Toy multiple-choice data, in which the correct option has a cue word of the first class."""

from pathlib import Path

import numpy as np
import pandas as pd
import toys

LETTERS = ["A", "B", "C"]


def build_option(rng, is_correct):
    return " ".join([rng.choice(toys.CUES[int(not is_correct)]), *rng.choice(toys.FILLER, 4)])


def build_rows(row_count, seed=0, option_count=3):
    """Return `id`, `prompt`, the options under their letters, and the index of the correct one as `answer`."""
    rng = np.random.default_rng(seed)
    answers = rng.integers(option_count, size=row_count)
    prompts = [" ".join(rng.choice(toys.FILLER, 8)) for _ in answers]
    options = {LETTERS[i]: [build_option(rng, i == answer) for answer in answers] for i in range(option_count)}
    return pd.DataFrame({"id": np.arange(row_count) + 1000 * seed, "prompt": prompts, **options, "answer": answers})


def build_exam(row_count, seed=0):
    """Return rows whose `answer` is a letter. In every third row, one incorrect option is empty."""
    rows = build_rows(row_count, seed)
    for row in range(0, row_count, 3):
        rows.loc[row, LETTERS[(rows.answer[row] + 1) % 3]] = ""
    return rows.assign(level=rows.id % 7, answer=np.array(LETTERS)[rows.answer])


def write_files(train, test, targets, directory="files"):
    Path(directory).mkdir(parents=True, exist_ok=True)
    train.to_csv(Path(directory, "train.csv"), index=False)
    test.drop(columns=targets).to_csv(Path(directory, "test.csv"), index=False)
