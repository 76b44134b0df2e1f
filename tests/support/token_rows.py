"""Synthetic sentences with person and location entities, labelled as BIO tags and as character spans."""

import numpy as np
import pandas as pd

RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abdefghiklmnoprstu"), RNG.integers(2, 7))) for _ in range(60)]
ENTITIES = {"PER": [["Ann"], ["Bo", "Lee"], ["Cy", "De", "Witt"]], "LOC": [["Rome"], ["New", "York"]]}


def build_sentences(row_count, seed=0):
    """Return `id`, `tokens`, BIO `tags`, `text`, and `spans`, which are (start, end, type) in characters."""
    rng, rows = np.random.default_rng(seed), []
    for index in range(row_count):
        tokens, tags, spans = rng.choice(WORDS, rng.integers(2, 9)).tolist(), [], []
        tags += ["O"] * len(tokens)
        for name in rng.choice(list(ENTITIES), rng.integers(0, 3)).tolist():
            words, start = ENTITIES[name][rng.integers(len(ENTITIES[name]))], len(" ".join(tokens)) + 1
            spans.append((start, start + len(" ".join(words)), name))
            filler = rng.choice(WORDS, rng.integers(1, 4)).tolist()
            tokens += words + filler
            tags += [f"B-{name}", *[f"I-{name}"] * (len(words) - 1), *["O"] * len(filler)]
        rows.append((1000 * seed + 7 + index, tokens, tags, " ".join(tokens), spans))
    return pd.DataFrame(rows, columns=["id", "tokens", "tags", "text", "spans"])


def build_prompted_rows(sentences):
    """Return a row per sentence and type, whose `location` lists the spans of that type."""
    rows = [
        (f"{row.id}_{name}", row.id, name, row.text, ";".join(f"{a} {b}" for a, b, other in row.spans if other == name))
        for row in sentences.itertuples()
        for name in ENTITIES
    ]
    return pd.DataFrame(rows, columns=["id", "note", "feature", "text", "location"])
