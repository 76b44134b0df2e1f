"""The portfolio of classification and regression tasks."""

from foldwise.blending.blends import MIN_GROUP_COUNT
from foldwise.models.linear.logistic import should_use_dual
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.portfolio import PortfolioEntry, Tier
from foldwise.selection.variants import (
    get_vector_network_name,
    list_anchor_variants,
    list_fine_tuning_variants,
    list_first_encoder_variants,
    list_frozen_variants,
    list_llm_variants,
    list_static_variants,
    list_table_variants,
)
from foldwise.tasks.base import LARGE_OUTPUT_COUNT

# With all but the most frequent words masked, n-grams represent a text's style instead of its topic.
STYLE = {"features": "words", "word_ngrams": (1, 3), "max_words": 300, "min_count": 4, "lowercase": False, "C": 10}
CROSSED = {"crossed": True, "word_ngrams": (1, 3)}
SMALL_LIGHTGBM = {"max_ngrams": 2000, "column_share": 0.15, "trees": 150}
LOGREG_SEARCH = ({"features": "chars"}, {"features": "words"}, {"C": 0.4}, {"C": 20})
MIN_FAST_TREE_WORD_COUNT = 50  # per row; on shorter rows lightgbm adds nothing to the booster (docs/benchmarks.md)
MAX_TREE_WORD_COUNT = 5e6  # rows * words * outputs; above this, multi-output lightgbm moves to the `best` tier


def build_portfolio(data: DataProfile) -> list[PortfolioEntry]:
    inputs, task, text_count = InputProfile.from_profile(data), data.task, len(data.fields.varied_texts)
    has_few_outputs = task.output_count <= LARGE_OUTPUT_COUNT  # trees are grown per output
    is_small_table = text_count > 1 and task.output_count <= 2 and data.row_count <= 10_000
    has_fast_trees = is_small_table and data.words_per_row > MIN_FAST_TREE_WORD_COUNT
    tree_word_count = data.row_count * data.words_per_row * task.output_count
    lightgbm_tier: Tier = "best" if task.output_count > 2 and tree_word_count > MAX_TREE_WORD_COUNT else "standard"
    is_short_text = data.fields.is_single_text and not data.is_long
    booster_tier: Tier = "standard" if is_short_text and not data.is_regression else "fast"
    # Base models have a different bias in each unseen group. Below `MIN_GROUP_COUNT` groups, a stacker would
    # fit only those biases, so the booster is trained without base models.
    booster = {"alone": True} if data.group_count and data.group_count < MIN_GROUP_COUNT else {}
    table_tier: Tier = "standard" if len(data.fields.texts) <= 1 and not data.is_long else "budget"
    is_graded_prose = data.is_long and data.is_regression and text_count == 1
    is_dual = should_use_dual(task, data.row_count, data.words_per_row)
    aligns_texts = inputs.is_pair and not data.fields.joined
    static_settings = {"compare": True, "fields": tuple(inputs.token_counts)} if aligns_texts else {}
    return [
        # `crossed` precedes `logreg`, whose features it includes, because a short budget trains the first models.
        PortfolioEntry("crossed=logreg", "fast" if data.known_prompts else None, CROSSED),
        PortfolioEntry("logreg", "fast", {"dual": True} if is_dual else {}),
        PortfolioEntry("nbsvm", "fast" if has_few_outputs else "standard"),
        PortfolioEntry("style=logreg", "fast" if is_graded_prose else None, STYLE),
        PortfolioEntry("lightgbm", "fast" if has_fast_trees else None, SMALL_LIGHTGBM),
        PortfolioEntry("nb", "standard"),
        PortfolioEntry("static", "standard", static_settings, list_static_variants),
        PortfolioEntry("frozen", "standard", list_variants=list_frozen_variants),
        PortfolioEntry("bigru_table", table_tier, list_variants=list_table_variants),
        PortfolioEntry("encoder", "standard", list_variants=list_first_encoder_variants),
        PortfolioEntry(
            "anchor_encoder", "standard" if inputs.has_anchors else None, list_variants=list_anchor_variants
        ),
        PortfolioEntry("encoder_other=encoder", "standard" if inputs.is_pair else None, {}, list_fine_tuning_variants),
        PortfolioEntry("frozen_other=frozen", "best", list_variants=list_frozen_variants),
        PortfolioEntry("encoder_deep=encoder", "best", list_variants=list_fine_tuning_variants),
        PortfolioEntry("llm", "best", list_variants=list_llm_variants),
        PortfolioEntry("lightgbm", lightgbm_tier if has_few_outputs else None),
        PortfolioEntry("svm", "best"),
        PortfolioEntry("booster", booster_tier if has_few_outputs else None, booster),
        *(PortfolioEntry("logreg", None if is_dual else "budget", settings) for settings in LOGREG_SEARCH),
        PortfolioEntry(get_vector_network_name(data), "budget"),
    ]
