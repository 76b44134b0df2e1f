"""The portfolio of the choice task, whose cross-encoders read the prompt together with the options."""

from foldwise.pretrained.backbones import KNOWN_CONFIGS
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.portfolio import PortfolioEntry
from foldwise.selection.settings import Settings
from foldwise.selection.variants import (
    list_fine_tuning_variants,
    list_frozen_variants,
    list_llm_variants,
    list_static_variants,
)
from foldwise.tasks.choice.task import OPTION_FIELD, OptionScoring

LONG_OPTION_WORD_COUNT = 80
MAX_JOINT_OPTION_TOKEN_COUNT = 400
OPENING_SETTINGS = {"features": "words", "weighting": "binary", "min_count": 5, "first_characters": 60, "C": 0.02}
FROZEN_DEPTH_FRACTIONS = (2 / 3, 1 / 2, 1 / 3)  # a sentence encoder's top layers discard an option's style


def build_portfolio(data: DataProfile) -> list[PortfolioEntry]:
    word_count = max(data.word_counts.get(OPTION_FIELD, data.words_per_row), 2)
    is_long = word_count > LONG_OPTION_WORD_COUNT
    # Binary n-grams are not normalized, so longer options need stronger regularization. `C` is rounded, so that other
    # test rows do not change the model.
    presence = {"features": "words", "weighting": "binary", "C": float(f"{(0.5 if is_long else 1) / word_count:.1g}")}
    return [
        PortfolioEntry(
            "option_logreg", "fast", presence | {"word_ngrams": (1, 1), "min_count": 5} if is_long else {"C": 1.0}
        ),
        PortfolioEntry("option_opening=option_logreg", "fast" if is_long else "standard", OPENING_SETTINGS),
        PortfolioEntry("option_presence=option_logreg", "standard", presence | ({"min_count": 10} if is_long else {})),
        PortfolioEntry("option_tfidf=option_logreg", "standard" if is_long else None, {"min_count": 10}),
        PortfolioEntry("option_static", "standard", list_variants=list_static_variants),
        PortfolioEntry("option_frozen", "standard", list_variants=list_frozen_option_variants),
        PortfolioEntry("option_encoder", "standard", list_variants=list_cross_encoder_variants),
        PortfolioEntry("frozen_deep=option_frozen", "best", list_variants=list_frozen_option_variants),
        PortfolioEntry("encoder_deep=option_encoder", "best", list_variants=list_cross_encoder_variants),
        PortfolioEntry("option_llm", "best", list_variants=list_decoder_variants),
        PortfolioEntry("option_booster", "fast"),
    ]


def list_frozen_option_variants(inputs: InputProfile) -> list[Settings]:
    """Return each backbone at each `max_tokens`, truncated to its middle layers."""
    pairs = dict.fromkeys((variant["name"], variant["max_tokens"]) for variant in list_frozen_variants(inputs))
    return [
        {
            "name": name,
            "max_tokens": min(length, 510),
            "depth": round(fraction * KNOWN_CONFIGS[name]["num_hidden_layers"]),
        }
        for name, length in pairs
        for fraction in FROZEN_DEPTH_FRACTIONS
    ]


def list_cross_encoder_variants(inputs: InputProfile) -> list[Settings]:
    """All options share one sequence, unless their total length exceeds MAX_JOINT_OPTION_TOKEN_COUNT."""
    data, variants = inputs.data, []
    assert isinstance(data.task, OptionScoring)
    instance_count, option_length = data.task.max_instance_count, inputs.token_counts.get(OPTION_FIELD, 0)
    for variant in list_fine_tuning_variants(inputs):
        is_joint = instance_count * min(option_length, variant["max_tokens"] / 2) <= MAX_JOINT_OPTION_TOKEN_COUNT
        variants.append(
            {"name": variant["name"], "max_tokens": variant["max_tokens"]}
            | {"options_per_sequence": instance_count if is_joint else 1}
        )
    return variants


def list_decoder_variants(inputs: InputProfile) -> list[Settings]:
    """A repeated prompt is not truncated, and all fields are kept."""
    excluded = inputs.settings
    return [{key: variant[key] for key in variant if key not in excluded} for variant in list_llm_variants(inputs)]
