"""The portfolio of token labels and multiple spans."""

from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.portfolio import PortfolioEntry
from foldwise.selection.portfolios.spans import LEARNING_RATES
from foldwise.selection.settings import Settings
from foldwise.selection.variants import list_fine_tuning_backbones

LARGE_TREES = {"passes": 6, "candidates": 4.5, "trees": 100, "learning_rate": 0.1, "leaves": 31}
# If `labelled_fraction` is below `MAX_SPARSE_FRACTION`, each epoch trains on only a sample of the unlabelled windows.
MAX_SPARSE_FRACTION = 0.3
SHORT_WINDOW_LENGTH, SHORT_WINDOW_WORD_COUNT = 128, 80


def build_portfolio(data: DataProfile) -> list[PortfolioEntry]:
    return [
        PortfolioEntry("token_trees", "fast"),
        PortfolioEntry("large_trees=token_trees", "standard", LARGE_TREES),
        PortfolioEntry("encoder=token_encoder", "standard", list_variants=_list_encoder_variants),
        PortfolioEntry("encoder_deep=token_encoder", "best", list_variants=_list_encoder_variants),
    ]


def _list_encoder_variants(inputs: InputProfile) -> list[Settings]:
    """Return the settings for each backbone.

    If the prompts are categories, `rows_per_passage` makes the model encode each passage once for all rows of that
    passage.
    """
    data = inputs.data
    is_shared = len(data.fields.texts) == 1 and data.fields.categories
    rows_per_passage = max(1, int(data.rows_per_first_text)) if is_shared else 1
    settings: Settings = {"rows_per_passage": rows_per_passage} if is_shared else {}
    # An upper bound on the fraction of short windows with a label, since labelled tokens are often adjacent.
    word_count = min(data.words_per_row, SHORT_WINDOW_WORD_COUNT)
    labelled_fraction = rows_per_passage * data.labelled_instances_per_row * word_count / data.words_per_row
    if labelled_fraction < MAX_SPARSE_FRACTION:
        settings |= {"window": SHORT_WINDOW_LENGTH, "unlabelled_fraction": max(round(labelled_fraction, 2), 0.02)}
    names = list_fine_tuning_backbones(data)
    return [{"name": name, "learning_rate": LEARNING_RATES.get(name)} | settings for name in names]
