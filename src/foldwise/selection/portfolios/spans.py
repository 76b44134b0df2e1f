"""The portfolio of tasks whose answer is a span of a passage."""

from foldwise.pretrained.backbones import E5_SMALL, MINILM, MULTILINGUAL_MINILM
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.portfolio import PortfolioEntry
from foldwise.selection.settings import Settings
from foldwise.selection.variants import list_fine_tuning_backbones

LEARNING_RATES = {MINILM: 2e-4, MULTILINGUAL_MINILM: 2e-4, E5_SMALL: 1.2e-4}


def build_portfolio(data: DataProfile) -> list[PortfolioEntry]:
    return [
        PortfolioEntry("span_trees", "fast"),
        PortfolioEntry("encoder=span_encoder", "standard", list_variants=_list_encoder_variants),
        PortfolioEntry("encoder_deep=span_encoder", "best", list_variants=_list_encoder_variants),
    ]


def _list_encoder_variants(inputs: InputProfile) -> list[Settings]:
    return [
        {"name": name, "learning_rate": LEARNING_RATES.get(name)} for name in list_fine_tuning_backbones(inputs.data)
    ]
