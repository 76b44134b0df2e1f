import pytest

from foldwise import UsageError
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.settings import configure_model


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("epoch", "2", "Did you mean 'epochs'"),
        ("epochs", "two", "integer"),
        ("epochs", "0", "at least 1"),
        ("cell", "x", "'lstm'"),
        ("dropout", "2", "between"),
    ],
)
def test_invalid_setting_raises_usage_error(key, value, message):
    with pytest.raises(UsageError, match=message):
        configure_model("bilstm", CATALOGUE["bilstm"], {key: value})


def test_settings_are_parsed_from_strings():
    model = configure_model(
        "logreg", CATALOGUE["logreg"], {"word_ngrams": "1,3", "lowercase": "false", "C": "4", "remove": "urls"}
    )
    assert (model.word_ngrams, model.lowercase, model.C, model.remove) == ((1, 3), False, 4, ("urls",))
