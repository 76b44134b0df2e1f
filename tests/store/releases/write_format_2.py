"""Runs under the code and test helpers of the format-2 release. Writes adapters, stores and expected predictions."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import toys
from tiny_encoders import write_encoder
from torch_side import write_backbone

import foldwise
from foldwise.core.processes import WorkerProcess, in_torch_process
from foldwise.training import scheduler, workers

CUSTOM_ADAPTER = """
import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline

import foldwise
from foldwise.core.files import require_room
from foldwise.data.sources import missing_data
from foldwise.data.tables import find_table, name_key, read_table


def pooled(words):
    import keras

    return keras.layers.GlobalAveragePooling1D()(words)


def read(directory):
    frames = {role: read_table(find_table(directory, role)).frame.to_pandas() for role in ("train", "test")}
    return {role: frame.assign(length=frame.text.str.len()) for role, frame in frames.items()}


columns = make_column_transformer((TfidfVectorizer(), "text"), ("passthrough", ["length"]))
competition = foldwise.Competition(
    name="custom", id="id", text="text", numbers=["length"], target="label", metric="auc", read=read,
    context=lambda texts, groups, scores: np.array([len(name_key(text)) for text in texts]),
    models={
        "ridge": RidgeClassifier(),
        "pipe": make_pipeline(TfidfVectorizer(), RidgeClassifier()),
        "reduced": foldwise.Estimator(RidgeClassifier(), components=5),
        "rows": make_pipeline(columns, LogisticRegression()),
        "pooled": foldwise.Network(pooled, epochs=1),
    },
)
"""
COLUMNS_ADAPTER = """
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from foldwise import Competition

columns = make_column_transformer((OneHotEncoder(), ["shop"]), ("passthrough", ["price", "mass"]))
competition = Competition(
    name="columns", id="id", text=["prompt", "text"], target="label", metric="log_loss", group="user",
    numbers=["price", "mass"], categories=["shop", "user"], dates=["sold"], joins={"prompts.csv": "prompt_id"},
    replacements={"crimson": "red"}, models={"rows": make_pipeline(columns, LogisticRegression(max_iter=500))},
)
"""
TASK_METRICS = {
    "multiclass": "log_loss",
    "multilabel": "auc",
    "multitarget": "accuracy",
    "ordinal": "qwk",
    "regression": "rmse",
}


def make_column_rows(row_count, seed):
    """Rows whose label depends on numbers with units, mixed-case categories and dates with the day first."""
    rng, frame = np.random.default_rng(seed), toys.frame(rows=row_count, seed=seed)
    cue = frame.label.to_numpy() ^ (rng.random((4, row_count)) < 0.25)
    return frame.assign(
        text=toys.frame(rows=row_count, seed=seed + 10).text,
        prompt_id=rng.integers(3, size=row_count),
        price=np.array(["1,250", "7,5"])[cue[0]],
        mass=np.array(["2 kg", "30 g"])[cue[1]],
        shop=np.array(["North", "SOUTH"])[cue[2]],
        sold=np.array(["01/02/2024", "25/01/2024"])[cue[3]],
        user=[f"u{seed}-{user}" for user in rng.integers(row_count // 4, size=row_count)],
    )


def make_span_rows(row_count, seed):
    """The answer is the colour word for the row's mood, with the word after it."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(row_count):
        spans = [f"{rng.choice(cues)}  {rng.choice(toys.FILLER)}" for cues in toys.CUES[:2]]
        parts, mood = [*spans, " ".join(rng.choice(toys.FILLER, 4))], rng.integers(2)
        rows.append((f"{seed}-{index}", ", ".join(rng.permutation(parts)), ["warm", "cool"][mood], spans[mood]))
    return pd.DataFrame(rows, columns=["id", "text", "mood", "label"])


def make_offset_rows(row_count, seed):
    frame = make_span_rows(row_count, seed)
    starts = [text.find(span) for text, span in zip(frame.text, frame.label, strict=True)]
    return frame.assign(label=[f"[{i}, {i + len(span)}]" for i, span in zip(starts, frame.label, strict=True)])


def make_pair_rows(row_count, seed):
    """Each seed has its own anchors, because `anchor_encoder` encodes the rows of one anchor together."""
    return toys.frame(rows=row_count, seed=seed).assign(anchor=np.resize(toys.FILLER[seed::3], row_count))


def make_toy_rows(task):
    return lambda row_count, seed: toys.frame(task, row_count, seed)


def write_store(name, make_rows, adapter, train_row_count=300, **options):
    """Submit a run, and record what it predicts for unseen rows. `adapter` is source, or arguments of `new`."""
    directory = Path("data", name)
    directory.mkdir(parents=True)
    train, test, unseen = make_rows(train_row_count, 0), make_rows(60, 1), make_rows(40, 2)
    targets = [column for column in train if column in ("label", "tone", *toys.COLOURS)]
    train.to_csv(directory / "train.csv", index=False)
    test.drop(columns=targets).to_csv(directory / "test.csv", index=False)
    answers = dict.fromkeys(toys.COLOURS.tolist(), 0.3) if name == "multiclass" else train[targets].iloc[0]
    test[["id"]].assign(**answers).to_csv(directory / "sample_submission.csv", index=False)
    if name == "columns":
        (directory / "prompts.csv").write_text("prompt_id,prompt\n0,Is it red?\n1,Is it a box?\n2,Where is it?\n")
    if isinstance(adapter, str):
        Path("competitions", name).mkdir(parents=True)
        Path("competitions", name, "competition.py").write_text(adapter)
    else:
        foldwise.new(name, directory, **adapter)
    run = foldwise.submit(name, folds=2, jobs=1, **options)
    Path("unseen").mkdir(exist_ok=True)
    unseen = unseen.assign(length=unseen.text.str.len()).drop(columns=targets)
    unseen.to_csv(f"unseen/{name}.csv", index=False)
    foldwise.predict(name, Path(f"unseen/{name}.csv"), probabilities=True, out=f"unseen/{name}-expected.csv")
    return run.summary()


def main():
    # Each worker process would take seconds to import TensorFlow.
    workers.WorkerProcess = scheduler.WorkerProcess = lambda environment: WorkerProcess(None)
    encoder = {"name": str(write_encoder(Path("encoder").resolve()))}
    tuned = encoder | {"epochs": 2, "learning_rate": 3e-3}
    networks = {"bigru_table": {"table": encoder["name"], "epochs": 1}, "cnn_trigram": {"epochs": 1}}
    span_fields = {"text": "text", "categories": "mood", "task": "spans"}
    plans = {
        "multiclass": {"models": "nbsvm,svm,lda,xgboost,booster", "blend": "mean"},
        "multilabel": {"models": "logreg,nb,knn,lightgbm", "blend": "rank"},
        "multitarget": {"models": "logreg,tree", "blend": "mean"},
        "ordinal": {"models": "logreg,svm", "blend": "vote"},
        "regression": {"models": "logreg,svm,forest,lightgbm,booster", "blend": "weighted"},
    }
    stores = {task: (make_toy_rows(task), {"metric": metric, "task": task}) for task, metric in TASK_METRICS.items()}
    stores |= {
        "custom": (make_toy_rows("binary"), CUSTOM_ADAPTER, 3000),
        "columns": (make_column_rows, COLUMNS_ADAPTER),
        "deep": (make_toy_rows("binary"), {"metric": "log_loss"}, 100),
        "pairs": (make_pair_rows, {"metric": "auc", "text": ["anchor", "text"]}, 100),
        "spans": (make_span_rows, span_fields, 100),
        "offsets": (make_offset_rows, span_fields, 100),
    }
    plans |= {
        "custom": {"models": "ridge,pipe,reduced,rows,pooled", "blend": "stack"},
        "columns": {"models": "logreg,lightgbm,rows,booster", "settings": {"logreg.crossed": True}, "blend": "mean"},
        "deep": {"models": networks | {"encoder": tuned, "frozen": encoder, "phrase_encoder": tuned}, "blend": "mean"},
        "pairs": {"models": {"anchor_encoder": tuned, "booster": {}}, "blend": "mean"},
        "spans": {"models": {"span_trees": {}, "span_encoder": tuned, "prior": {}}, "blend": "weighted"},
        "offsets": {"models": "span_trees,prior", "blend": "stack"},
    }
    if "--torch" in sys.argv:
        backbone = in_torch_process(write_backbone, Path("deberta").resolve(), "deberta-v2")
        stores = {"torch": (make_toy_rows("binary"), {"metric": "log_loss"}, 100)}
        plans["torch"] = {"models": {"encoder": tuned | {"name": backbone}, "frozen": {"name": backbone}}}
    summaries = {name: write_store(name, *store, **plans[name]) for name, store in stores.items()}
    Path("summaries.json").write_text(json.dumps(summaries))


if __name__ == "__main__":
    main()
