"""An expert's script for multiple choice and preference, the peer of `--preset fast` on a choice task.

One scorer serves all options: a linear model of TF-IDF minus the row's mean, and then LightGBM with lengths,
punctuation and cosines relative to the other options. Short options also get character n-grams.
It writes submission.csv, and prints its CPU time.

    python benchmarks/choice_expert.py science-exam DIRECTORY
    python benchmarks/choice_expert.py chatbot-arena DIRECTORY
"""

import json
import sys
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_union

competition, directory = sys.argv[1], Path(sys.argv[2])
train, test = (pd.read_csv(next(directory.glob(f"{name}.csv*")), keep_default_na=False) for name in ("train", "test"))
has_ties = competition == "chatbot-arena"
options = ["response_a", "response_b"] if has_ties else list("ABCDE")
labels = ["winner_model_a", "winner_model_b", "winner_tie"] if has_ties else options
y_true = train[labels].to_numpy() if has_ties else (train.answer.to_numpy()[:, None] == np.array(options)).astype(int)
rows, train_count, option_count = pd.concat([train, test]), len(train), len(options)
if has_ties:
    for name in ("prompt", *options):
        rows[name] = [
            "\n".join(filter(None, json.loads(cell))).encode(errors="replace").decode() for cell in rows[name]
        ]

# Arrays have one entry per (row, option), in row-major order.
texts = pd.Series(rows[options].to_numpy().ravel()).astype(str)
shared = {"min_df": 5 if has_ties else 2, "sublinear_tf": True, "dtype": np.float32}
vectorizer = make_union(
    TfidfVectorizer(ngram_range=(1, 2), token_pattern=r"\w+|[^\w\s]", **shared),
    *([] if has_ties else [TfidfVectorizer(ngram_range=(3, 4), analyzer="char_wb", **shared)]),
)
terms = vectorizer.fit_transform(texts).tocsr()
row_indices = np.repeat(np.arange(len(rows)), option_count)
row_means = (sparse.kron(sparse.identity(len(rows)), np.ones((1, option_count)), "csr") @ terms)[row_indices]
row_means /= option_count
centered, is_test = (terms - row_means).tocsr(), row_indices >= train_count
is_correct = y_true[:, :option_count].ravel()
centered_labels = is_correct - np.repeat(y_true[:, :option_count].mean(axis=1), option_count)

linear_scores = np.zeros(len(texts))
for train_rows, validation_rows in KFold(5, shuffle=True, random_state=0).split(train):
    is_train, is_validation = np.isin(row_indices, train_rows), np.isin(row_indices, validation_rows)
    model = Ridge(alpha=3 if has_ties else 6, fit_intercept=False, tol=1e-2).fit(
        centered[is_train], centered_labels[is_train[~is_test]]
    )
    linear_scores[is_validation] = model.predict(centered[is_validation])
    linear_scores[is_test] += model.predict(centered[is_test]) / 5

prompts = vectorizer.transform(rows.prompt)[row_indices]
cosines = [np.ravel(terms.multiply(other).sum(axis=1)) for other in (prompts, row_means)]
counts = [[text.count(string) for text in texts] for string in (" ", ",", ".", "\n", "(", "**", "?", "!")]
lengths = np.log1p([texts.str.len(), terms.getnnz(axis=1), *counts])
values = np.column_stack([linear_scores, *cosines, *lengths]).reshape(len(rows), option_count, -1)
ranks = np.sign(values[:, :, None] - values[:, None]).sum(axis=2)
table = np.concatenate([values, values - values.mean(axis=1, keepdims=True), ranks], axis=2)

settings = {"n_estimators": 250, "learning_rate": 0.03, "num_leaves": 8, "colsample_bytree": 0.4, "reg_lambda": 10}
booster = lightgbm.LGBMClassifier(**settings, n_jobs=1, verbose=-1)
submission = test[["id"]].copy()
if has_ties:  # each row is also used with its responses swapped
    forward, swapped = table.reshape(len(rows), -1), table[:, ::-1].reshape(len(rows), -1)
    classes = np.concatenate([y_true.argmax(axis=1), y_true[:, [1, 0, 2]].argmax(axis=1)])
    booster.fit(np.vstack([forward[:train_count], swapped[:train_count]]), classes)
    first, second = (booster.predict_proba(features[train_count:]) for features in (forward, swapped))
    submission[labels] = (first + second[:, [1, 0, 2]]) / 2
else:
    table = table.reshape(len(texts), -1)
    scores = booster.fit(table[~is_test], is_correct).predict_proba(table[is_test])[:, 1].reshape(-1, option_count)
    submission["prediction"] = list(map(" ".join, np.array(options)[np.argsort(-scores, axis=1)[:, :3]]))
submission.to_csv("submission.csv", index=False)
print(f"{time.process_time():.1f} CPU seconds")
