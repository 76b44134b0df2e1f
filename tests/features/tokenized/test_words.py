import numpy as np
import pytest
from fitting import fit_feature

from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.words import Tokens


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "Don\u2019t, it's Café!", "do n't , it 's café !"),
        ({}, "我喜欢abc", "我 喜 欢 abc"),
        ({}, "हिन्दी भाषा", "हिन्दी भाषा"),
        ({"lowercase": False}, "Big", "Big"),
        ({"remove": ("html", "urls", "mentions", "emoji", "digits")}, "<b>a</b> http://x.y/z @me 😀 42", "a"),
        ({"remove": ("punctuation", "stopwords")}, "This is not the end!", "not end"),
        ({"reduce": "stem"}, "running cats", "run cat"),
        ({"tokenizer": "tweet"}, "#so good :-)", "#so good :-)"),
        ({"tokenizer": "treebank"}, "can't stop", "ca n't stop"),
        ({"tokenizer": "whitespace"}, "a,b c", "a,b c"),
    ],
)
def test_preprocessing_settings_give_expected_tokens(settings, text, expected):
    tokens = fit_feature(Tokens(**settings), ["", text, " "])[1]
    assert [tokens.table[i] for i in tokens.ids] == expected.split()
    assert tokens.lengths.tolist() == [0, len(expected.split()), 0]


def test_truncation_keeps_start_and_end():
    rows = Sequences.from_lengths(np.arange(23), np.array([20, 3])).truncate_rows(8)
    assert rows.ids.tolist() == [0, 1, 14, 15, 16, 17, 18, 19, 20, 21, 22]
