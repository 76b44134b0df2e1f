"""Selects the dense features that the booster reads."""

from itertools import combinations

from foldwise.data.fields import Fields
from foldwise.features.base import Feature
from foldwise.features.tabular.columns import ColumnTable
from foldwise.features.tabular.similarities import Similarities
from foldwise.features.tabular.text_statistics import TextStatistics
from foldwise.features.tokenized.words import Tokens

MAX_PAIRS = 10


def build_table_features(fields: Fields) -> list[Feature]:
    """Return a `ColumnTable`, `TextStatistics` per varied text, and `Similarities` of pairs with a varied text."""
    varied = fields.varied_texts
    pairs = [pair for pair in combinations(fields.texts, 2) if set(pair) & set(varied)]
    features = [ColumnTable(fields), *(TextStatistics(Tokens(texts=(name,))) for name in varied)]
    if pairs:
        features.append(Similarities(tuple(pairs[-MAX_PAIRS:])))  # `foldwise new` lists the longest texts last
    return features
