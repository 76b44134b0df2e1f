"""A toy retrieval download: each claim shares two words with each of its documents."""

import numpy as np
import pandas as pd

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abdefghiklmnoprstu"), 7)) for _ in range(900)]
DOCUMENT_COUNT = 150
DOCUMENT_WORDS = np.reshape(WORDS[:750], (DOCUMENT_COUNT, 5))
CORPUS = pd.DataFrame(
    {"doc_id": [str(7 * index + 1000) for index in range(DOCUMENT_COUNT)], "abstract": map(" ".join, DOCUMENT_WORDS)}
)


def build_claims(row_count, seed=0, documents=range(100), max_label_count=1):
    """Return `id`, `claim` and `evidence`, which holds lists of keys of the `documents`."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(row_count):
        relevant = rng.choice(documents, 1 + index % max_label_count, replace=False)
        words = [word for document in relevant for word in rng.choice(DOCUMENT_WORDS[document], 2, replace=False)]
        rows.append((f"c{seed}x{index}", " ".join([*words, *rng.choice(WORDS[750:], 3)]), [*CORPUS.doc_id[relevant]]))
    return pd.DataFrame(rows, columns=["id", "claim", "evidence"])


def join_keys(claims, separator=" "):
    return claims.assign(evidence=claims.evidence.map(separator.join))


def build_wide_claims(row_count, seed=0, documents=range(100)):
    """Return a wide table with three claims per row, one of which needs no evidence, and its long solution."""
    parts = {suffix: join_keys(build_claims(row_count, 3 * seed + i, documents)) for i, suffix in enumerate("ABC")}
    wide = pd.DataFrame({"TopicId": 1000 * seed + np.arange(row_count), "Proven": np.resize([*"ABC"], row_count)})
    solution = []
    for suffix, claims in parts.items():
        wide[f"Claim{suffix}Text"] = claims.claim
        wide[f"Doc{suffix}Id"] = claims.evidence.where(wide.Proven != suffix, "")
        rows = pd.DataFrame({"TopicId_Claim": wide.TopicId.astype(str) + f"_{suffix}", "DocId": claims.evidence})
        solution.append(rows[wide.Proven != suffix])
    return wide, pd.concat(solution).sort_values("TopicId_Claim", ignore_index=True)


def drop_wide_labels(wide):
    return wide.drop(columns=wide.filter(like="Doc").columns)
