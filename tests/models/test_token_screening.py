"""The word lookup that precedes the token trees, and the contexts of the tokens that it keeps."""

import numpy as np
import pandas as pd

from foldwise.data.fields import Fields
from foldwise.data.records import Records
from foldwise.data.tables import to_table
from foldwise.features.tokens.attributes import TokenAttributes
from foldwise.models.tokens import screening
from foldwise.models.tokens.context import TokenContexts

FIELDS = Fields(texts=("text",), passage="text")


def build_tokens(texts):
    records = Records.from_tables([to_table(pd.DataFrame({"text": texts}), "toy")], FIELDS, {})
    return TokenAttributes(FIELDS).fit_transform(records)[1]


def test_screen_keeps_labelled_words_unseen_words_of_same_shape_and_neighbors(monkeypatch):
    monkeypatch.setattr(screening, "MIN_TOKEN_COUNT", 0)
    names = [f"{letter}ob" for letter in "ABCDEFGHIJKLMNOPQRSTUVWXYZ"]
    texts = [f"we sat in the hall and saw cats by the old gate of {name}" for name in names]
    tokens = build_tokens(texts)
    train, test = tokens[np.arange(24)], tokens[np.arange(24, 26)]
    positions = np.tile(np.arange(14), 24)
    state, _ = screening.fit_screen(train, np.isin(positions, (7, 13)), np.repeat(np.arange(24) % 3, 14), 3)
    kept = screening.screen_tokens(state, test, screening.look_up_rates(state, test))
    assert {6, 7, 8, 12, 13} <= set(kept) and not {14, 15, 16} & set(kept)


def test_contexts_locate_tokens_in_their_lines_and_sentences():
    contexts = TokenContexts.from_indices(build_tokens(["a . b c\nd", "", "e"]), np.arange(6))
    assert contexts.rows.tolist() == [0, 0, 0, 0, 0, 2]
    assert contexts.sentence_starts.tolist() == [0, 0, 2, 2, 4, 5]
    assert contexts.layouts.T.tolist() == [[0, 0, 0, 0, 1, 0], [1, 1, 1, 1, 0, 0], [0, 0, 1, 1, 0, 0]]
    assert (contexts.read_terms(contexts.indices + 1) == -1).tolist() == [False] * 4 + [True] * 2
