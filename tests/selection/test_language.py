import polars as pl
import pytest

from foldwise.selection.data_profile import DataProfile


@pytest.mark.parametrize(
    ("texts", "is_english"),
    [
        (["hydraulic pump", "rotating shaft", "opening valve", "electrode layer"], True),
        (["lol @sam_42 u see that game?? sooo good http://t.co/xkzq"], True),
        (["pompe hydraulique", "arbre tournant", "couche isolante"], False),
        (["Het is niet wat ik had verwacht, de levering was te laat"], False),
        (["我喜欢这部电影 good"], False),
    ],
)
def test_english_is_detected(texts, is_english):
    assert DataProfile(sample=pl.Series(texts)).is_english == is_english


@pytest.mark.parametrize(("foreign_count", "is_english"), [(1, True), (3, False)])
def test_high_foreign_row_fraction_is_detected_as_non_english(foreign_count, is_english):
    english = "The children walked home through the forest before their evening meal."
    german = "Die Kinder gingen vor dem Abendessen durch den dunklen Wald nach Hause."
    sample = pl.Series([german] * foreign_count + [english] * (10 - foreign_count))
    assert DataProfile(sample=sample).is_english == is_english
