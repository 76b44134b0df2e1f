"""The baseline of sweep.py: the scikit-learn and LightGBM script that an experienced competitor would write.

It vectorizes once, picks the fastest solver for the data's shape, predicts five folds and the test rows, and stacks
LightGBM on the linear model where there are few outputs and lengths or similarities can help.
Usage: sweep_expert.py DIRECTORY TASK. It writes DIRECTORY/expert.csv.
"""

import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier

MAX_KERNEL_ROW_COUNT = 8000
MAX_STACKED_OUTPUT_COUNT = 10


def vectorize_texts(texts):
    """Return the word and the character TF-IDF matrix of each column of `texts`, with one vocabulary for all."""
    all_texts = pd.concat([texts[name] for name in texts])
    is_spaced = all_texts[:200].str.count(" ").mean() > 1
    characters = {"analyzer": "char_wb", "ngram_range": (2, 5)} if is_spaced else {"analyzer": "char"}
    words = {"ngram_range": (1, 2)} if is_spaced else {"analyzer": "char", "ngram_range": (2, 3)}
    matrices = [
        TfidfVectorizer(min_df=2, sublinear_tf=True, dtype=np.float32, **settings).fit_transform(all_texts)
        for settings in (words, characters)
    ]
    starts = range(0, len(all_texts), len(texts))
    return [[matrix[start : start + len(texts)] for matrix in matrices] for start in starts]


def cross_validate(fit_predict, y_true, row_count):
    """Return out-of-fold predictions for the training rows, followed by the folds' mean for the test rows."""
    predictions, test = np.zeros((row_count, y_true.shape[1])), np.arange(len(y_true), row_count)
    for train, validation in KFold(5, shuffle=True, random_state=0).split(y_true):
        y_pred = fit_predict(train, np.concatenate([validation, test])).reshape(-1, y_true.shape[1])
        predictions[validation] = y_pred[: len(validation)]
        predictions[test] += y_pred[len(validation) :] / 5
    return predictions


def compute_gram_matrix(matrix, train_row_count):
    """Return the products of all rows with the training rows. BLAS is much faster on the frequent n-grams."""
    is_frequent = matrix.getnnz(axis=0) > 0.04 * matrix.shape[0]
    dense, rare = matrix[:, is_frequent].toarray(), matrix[:, ~is_frequent]
    return dense @ dense[:train_row_count].T + (rare @ rare[:train_row_count].T).toarray()


def build_linear_model(matrix, y_true, task):
    if y_true.shape[1] > MAX_STACKED_OUTPUT_COUNT and len(y_true) <= MAX_KERNEL_ROW_COUNT:
        from sklearn.kernel_ridge import KernelRidge

        gram, mean = compute_gram_matrix(matrix, len(y_true)), y_true.mean(axis=0)
        model = KernelRidge(alpha=1 if task == "multiclass" else 4, kernel="precomputed")
        return lambda train, rows: (
            mean + model.fit(gram[train][:, train], y_true[train] - mean).predict(gram[rows][:, train])
        )
    if task == "regression":
        model = Ridge(alpha=4, solver="sparse_cg", tol=1e-2)
        return lambda train, rows: model.fit(matrix[train], y_true[train]).predict(matrix[rows])
    model = OneVsRestClassifier(LogisticRegression(C=2, solver="liblinear", dual=True, tol=0.1))
    return lambda train, rows: model.fit(matrix[train], y_true[train]).predict_proba(matrix[rows])[
        :, -y_true.shape[1] :
    ]


def stack_lightgbm(linear_predictions, texts, matrices, y_true):
    import lightgbm

    lengths = [texts[name].str.len() for name in texts]
    cosines = [
        np.asarray(first.multiply(second).sum(axis=1))
        for pair in combinations(matrices, 2)
        for first, second in zip(*pair, strict=True)
    ]
    table = np.column_stack([linear_predictions, *lengths, *cosines])
    settings = {"learning_rate": 0.05, "num_leaves": 7, "num_threads": 1, "verbose": -1}

    def fit_predict(train, rows):
        boosters = [lightgbm.train(settings, lightgbm.Dataset(table[train], y[train]), 100) for y in y_true.T]
        return np.column_stack([booster.predict(table[rows], num_threads=1) for booster in boosters])

    return cross_validate(fit_predict, y_true, len(table))


def main(directory, task):
    train, test = (pd.read_csv(directory / f"{name}.csv") for name in ("train", "test"))
    texts, labels = pd.concat([train, test])[test.columns[1:]], train.drop(columns=test.columns)
    targets = pd.get_dummies(labels.iloc[:, 0]) if task == "multiclass" else labels
    y_true, matrices = targets.to_numpy(np.float32), vectorize_texts(texts)
    matrix = sparse.hstack([block for blocks in matrices for block in blocks], format="csr")
    predictions = cross_validate(build_linear_model(matrix, y_true, task), y_true, len(texts))
    if y_true.shape[1] <= MAX_STACKED_OUTPUT_COUNT and (len(matrices) > 1 or task == "regression"):
        predictions = stack_lightgbm(predictions, texts, matrices, y_true)
    submission = pd.DataFrame(predictions[len(train) :], columns=targets.columns)
    if task == "multiclass":
        submission = submission.idxmax(axis=1).to_frame(labels.columns[0])
    pd.concat([test["id"], submission], axis=1).to_csv(directory / "expert.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
