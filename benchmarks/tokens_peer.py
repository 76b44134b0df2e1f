"""An expert's script for token labels: a logistic regression per label on token windows, with a tuned threshold.

    python benchmarks/tokens_peer.py pii DATA_DIRECTORY      # train.json with `tokens` and `labels`; F5
    python benchmarks/tokens_peer.py notes DATA_DIRECTORY    # the NBME layout; character F1

It prints the five-fold score, with each fold's threshold selected on the other folds, and its CPU seconds.
"""

import argparse
import json
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction import FeatureHasher
from sklearn.linear_model import LogisticRegression

FOLD_COUNT = 5
THRESHOLDS = np.geomspace(0.005, 0.7, 25)


def build_features(documents):
    def iter_token_features(tokens):
        words = ["<s>"] * 3 + [token.lower() for token in tokens] + ["</s>"] * 3
        shapes = [
            "<s>",
            *(re.sub(r"\d", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]", "A", t)))[:8] for t in tokens),
            "</s>",
        ]
        for index in range(len(tokens)):
            word = words[index + 3]
            window = [f"{offset}={words[index + offset]}" for offset in range(7)]
            shape_window = [f"shape{offset}={shapes[index + offset]}" for offset in range(3)]
            yield [*window, *shape_window, f"prefix={word[:4]}", f"suffix={word[-3:]}"]

    matrix = FeatureHasher(input_type="string").transform(
        row for tokens in documents for row in iter_token_features(tokens)
    )
    return matrix[:, np.unique(matrix.indices)]


def predict_out_of_fold(matrix, labels, folds):
    probabilities = np.zeros(len(labels))
    for fold in range(FOLD_COUNT):
        if labels[folds != fold].any():
            model = LogisticRegression(C=10, solver="liblinear", dual=True, tol=0.1, random_state=0)
            model.fit(matrix[folds != fold], labels[folds != fold])
            probabilities[folds == fold] = model.predict_proba(matrix[folds == fold])[:, 1]
    return probabilities


def compute_nested_f_score(counts, beta):
    """`counts` has shape (fold, threshold, 3): the matched, true and predicted units."""

    def compute_f_score(totals):
        return (1 + beta**2) * totals[..., 0] / (beta**2 * totals[..., 1] + totals[..., 2])

    best = compute_f_score(counts.sum(axis=0) - counts).argmax(axis=1)
    return compute_f_score(counts[np.arange(FOLD_COUNT), best].sum(axis=0))


def count_units(folds, matched, true, predicted):
    return np.column_stack([np.bincount(folds, units, FOLD_COUNT) for units in (matched, true, predicted)])


def evaluate_pii(directory):
    rows = json.loads((directory / "train.json").read_text())
    matrix, tags = build_features(row["tokens"] for row in rows), np.concatenate([row["labels"] for row in rows])
    folds = np.repeat(np.arange(len(rows)) % FOLD_COUNT, [len(row["tokens"]) for row in rows])
    names = np.setdiff1d(tags, ["O"])
    scores = np.column_stack([predict_out_of_fold(matrix, tags == name, folds) for name in names])
    is_correct, confidences = names[scores.argmax(axis=1)] == tags, scores.max(axis=1)
    counts = [count_units(folds, is_correct & (confidences > t), tags != "O", confidences > t) for t in THRESHOLDS]
    return compute_nested_f_score(np.stack(counts, axis=1), beta=5)


def evaluate_notes(directory):
    notes = pd.read_csv(directory / "patient_notes.csv").set_index("pn_num").pn_history
    notes = notes.str.replace(r"\r?\n", "\r\n", regex=True)  # the offsets count CRLF
    counts = np.zeros((FOLD_COUNT, len(THRESHOLDS), 3))
    for _, case in pd.read_csv(directory / "train.csv").groupby("case_num"):
        texts = notes[case.pn_num.unique()]
        text_starts = dict(zip(texts.index, np.cumsum([0, *texts.str.len()]), strict=False))
        matches = {number: list(re.finditer(r"\d+|[^\W\d]+|\S", text)) for number, text in texts.items()}
        matrix = build_features([match[0] for match in row] for row in matches.values())
        starts, ends = np.array([np.add(m.span(), text_starts[n]) for n, row in matches.items() for m in row]).T
        character_folds = np.repeat(np.arange(len(texts)) % FOLD_COUNT, texts.str.len())
        characters = np.arange(len(character_folds))
        # A character between two tokens gets the minimum of their probabilities.
        previous = (np.searchsorted(starts, characters, "right") - 1).clip(0)
        following = np.searchsorted(ends, characters, "right").clip(max=len(ends) - 1)
        for _, rows in case.groupby("feature_num"):
            y_true = np.zeros(len(characters), dtype=bool)
            for number, location in zip(rows.pn_num, rows.location, strict=True):
                for start, end in re.findall(r"(\d+) (\d+)", location):
                    y_true[text_starts[number] + int(start) : text_starts[number] + int(end)] = True
            scores = predict_out_of_fold(matrix, y_true[starts], character_folds[starts])
            scores = np.minimum(scores[previous], scores[following])
            for index, threshold in enumerate(THRESHOLDS):
                counts[:, index] += count_units(
                    character_folds, y_true & (scores > threshold), y_true, scores > threshold
                )
    return compute_nested_f_score(counts, beta=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=["pii", "notes"])
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    score = (evaluate_pii if arguments.layout == "pii" else evaluate_notes)(arguments.directory)
    print(f"CV score {score:.4f} in {time.process_time():.1f} CPU seconds")
