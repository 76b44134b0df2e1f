"""The baseline of the retrieval task: the scikit-learn script that an experienced competitor would write for Eedi.

A document's score is its character TF-IDF cosine to the query, plus the votes of the most similar training queries.
The script tunes the weight of the votes on five folds by question, and predicts the test rows.
Usage: retrieval_expert.py DIRECTORY SUBMISSION
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GroupKFold

K = 25
VOTE_WEIGHTS = (0.25, 0.5, 1, 2)


def build_queries(wide):
    """Return a row per wrong answer."""
    parts = []
    for letter in "ABCD":
        rows = wide[wide.CorrectAnswer != letter]
        text = rows.SubjectName + " " + rows.ConstructName + " " + rows.QuestionText + " " + rows[f"Answer{letter}Text"]
        columns = {"id": rows.QuestionId.astype(str) + f"_{letter}", "question": rows.QuestionId, "text": text}
        parts.append(pd.DataFrame(columns | {"label": rows.get(f"Misconception{letter}Id")}))
    return pd.concat(parts, ignore_index=True).fillna({"text": ""})


def compute_votes(similarities, labels, document_count):
    """Return, for each document, a soft maximum of the similarities of its training queries."""
    one_hot = sparse.csr_matrix((np.ones(len(labels), np.float32), (range(len(labels)), labels)))
    one_hot.resize(len(labels), document_count)
    return np.sqrt(similarities**4 @ one_hot)


def rank_documents(scores):
    top = np.argpartition(-scores, K, axis=1)[:, :K]
    return np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, axis=1), axis=1), axis=1)


def compute_map(scores, labels):
    return ((rank_documents(scores) == labels[:, None]) / np.arange(1, K + 1)).sum(axis=1).mean()


def main(directory, submission):
    corpus = pd.read_csv(directory / "misconception_mapping.csv")
    train = build_queries(pd.read_csv(directory / "train.csv")).dropna(subset="label")
    test = build_queries(pd.read_csv(directory / "test.csv"))
    labels = pd.Index(corpus.MisconceptionId).get_indexer(train.label.astype(int))
    vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True, dtype=np.float32)
    vectors = vectorizer.fit_transform(pd.concat([corpus.MisconceptionName, train.text, test.text]))
    documents, queries = vectors[: len(corpus)], vectors[len(corpus) :]
    cosines, similarities = (queries @ documents.T).toarray(), (queries @ queries[: len(train)].T).toarray()

    votes = np.zeros_like(cosines)
    for training, validation in GroupKFold(5).split(train, groups=train.question):
        votes[validation] = compute_votes(similarities[np.ix_(validation, training)], labels[training], len(corpus))
    votes[len(train) :] = compute_votes(similarities[len(train) :], labels, len(corpus))
    scores = {weight: compute_map((cosines + weight * votes)[: len(train)], labels) for weight in VOTE_WEIGHTS}
    weight = max(scores, key=scores.get)
    print(f"CV MAP@{K} {scores[weight]:.4f}, with a vote weight of {weight}")
    keys = corpus.MisconceptionId.to_numpy()[rank_documents((cosines + weight * votes)[len(train) :])]
    cells = [" ".join(map(str, row)) for row in keys]
    pd.DataFrame({"QuestionId_Answer": test.id, "MisconceptionId": cells}).to_csv(submission, index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
