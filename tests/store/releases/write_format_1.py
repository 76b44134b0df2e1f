"""Runs under the code of the format-1 release. Writes adapters, stores and their summaries."""

import json
from pathlib import Path

import numpy as np
import toys
from tiny_encoders import write_encoder

import foldwise
from foldwise.training import scheduler, workers

CUSTOM_ADAPTER = """
import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import foldwise
from foldwise.tables import find_table, read_table


def pooled(words):
    import keras

    return keras.layers.GlobalAveragePooling1D()(words)


competition = foldwise.Competition(
    name="own", id="id", text="text", target="label", metric="auc", folds=2,
    read=lambda directory: {role: read_table(find_table(directory, role)) for role in ("train", "test")},
    context=lambda texts, groups, scores: np.array([len(text) for text in texts]),
    models={
        "ridge": RidgeClassifier(),
        "pipe": make_pipeline(TfidfVectorizer(), RidgeClassifier()),
        "reduced": foldwise.Estimator(RidgeClassifier(), components=5),
        "pooled": foldwise.Network(pooled, epochs=1),
    },
)
"""
ORDINAL_ADAPTER = """
from foldwise import Competition

competition = Competition(
    name="grades", id="id", text=["title", "text"], target="label", group="author", metric="qwk", repeats=True
)
"""


def write_adapter(name, source):
    Path("competitions", name).mkdir(parents=True)
    Path("competitions", name, "competition.py").write_text(source)


def main():
    # Each worker process would take seconds to import TensorFlow.
    slot_class = workers.Slot
    workers.Slot = scheduler.Slot = lambda environment: slot_class(None)
    encoder = str(write_encoder(Path("encoder").resolve()))
    toys.write_files(Path("data/own"), rows=4200)
    write_adapter("own", CUSTOM_ADAPTER)
    toys.write_files(Path("data/grades"), "ordinal")
    for name in ("train", "test"):
        frame = toys.read(f"data/grades/{name}.csv")
        frame.assign(title="['about']", author=np.arange(len(frame)) // 3).to_csv(
            f"data/grades/{name}.csv", index=False
        )
    write_adapter("grades", ORDINAL_ADAPTER)
    for task, metric in {"multiclass": "log_loss", "multilabel": "auc", "regression": "rmse"}.items():
        sample = dict.fromkeys(toys.COLOURS.tolist(), 0.3) if task == "multiclass" else None
        toys.write_files(Path("data", task), task, sample)
        foldwise.new(task, f"data/{task}", metric=metric)

    deep = {
        "bigru_table": {"table": encoder, "epochs": 1},
        "cnn_trigram": {"epochs": 1},
        "encoder": {"name": encoder, "epochs": 1},
        "frozen": {"name": encoder},
    }
    plans = {
        "own": {"models": "ridge,pipe,reduced,pooled", "blend": "stack"},
        "grades": {"models": "logreg,nb", "blend": "vote"},
        "multiclass": {"models": {name: {} for name in ("nbsvm", "svm", "lda", "xgboost")} | deep, "blend": "mean"},
        "multilabel": {"models": "logreg,nb,knn,lightgbm", "blend": "rank"},
        "regression": {"models": "logreg,forest,lightgbm", "blend": "weighted"},
    }
    summaries = {name: foldwise.submit(name, folds=2, jobs=1, **plan).summary() for name, plan in plans.items()}
    foldwise.cv("regression", models="prior", folds=2)
    Path("summaries.json").write_text(json.dumps(summaries))


if __name__ == "__main__":
    main()
