"""Runs under the code of the format-2 release. Writes a run whose cells the current readers return differently."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import foldwise

TIMEDELTA_READ = """
import pandas as pd


def read(directory):
    frames = {role: pd.read_csv(directory / f"{role}.csv", dtype=str) for role in ("train", "test")}
    return {role: frame.assign(wait=pd.to_timedelta(frame.wait)) for role, frame in frames.items()}
"""
ADAPTERS = {
    "files": ("", 'text=["text", "codes"], joins={"codes.jsonl": "id"}'),
    "timedelta": (TIMEDELTA_READ, 'text="text", numbers=["wait"], read=read'),
}


def generate_rows(row_count, seed):
    """Each of the line breaks, the codes and the waiting time agrees with the label in 80% of the rows."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=row_count)
    cues = labels ^ (rng.random((3, row_count)) < 0.2)
    ids = [f"{seed}-{row}" for row in range(row_count)]
    texts = [["-------", "\r\n" * 4][cue].join(map(str, rng.integers(10**6, size=3))) for cue in cues[0]]
    codes = [[[2, 17], [2, 1.5], "[3, 17]"][cue * rng.integers(1, 3)] for cue in cues[1]]
    waits = np.array(["1 days 23:00:00", "2 days 01:00:00"])[cues[2]]
    return pd.DataFrame({"id": ids, "text": texts, "wait": waits, "label": labels, "codes": codes})


def main():
    train, test = generate_rows(200, 0), generate_rows(40, 1)
    for name, (preamble, fields) in ADAPTERS.items():
        data, adapter = Path("data", name), Path("competitions", name)
        data.mkdir(parents=True)
        adapter.mkdir(parents=True)
        train.drop(columns="codes").to_csv(data / "train.csv", index=False)
        test.drop(columns=["codes", "label"]).to_csv(data / "test.csv", index=False)
        test[["id"]].assign(label=0.5).to_csv(data / "sample_submission.csv", index=False)
        codes = pd.concat([train, test])[["id", "codes"]].to_dict("records")
        (data / "codes.jsonl").write_text("\n".join(map(json.dumps, codes)))
        (adapter / "competition.py").write_text(
            f"from foldwise import Competition\n{preamble}\n"
            f'competition = Competition(name="{name}", id="id", target="label", metric="log_loss", {fields})\n'
        )
        foldwise.submit(name, models="logreg,booster", blend="mean", folds=2, jobs=1)


if __name__ == "__main__":
    main()
