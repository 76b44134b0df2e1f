"""The portfolio of the retrieval task."""

from foldwise.models.retrieval.embeddings import DENSE_PAIR_SECONDS
from foldwise.pretrained import backbones
from foldwise.pretrained.config import has_transformers
from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.portfolio import PRESET_SECONDS, PortfolioEntry, Tier
from foldwise.selection.settings import Settings
from foldwise.selection.variants import list_fine_tuning_backbones, list_llm_variants

GPU_RERANKED_FRACTION = 0.4  # the fraction of `candidates` that a cross-encoder scores on a GPU
CPU_RERANKED_FRACTION = 1 / 6
STATIC_TIME_FRACTION = 0.5  # the fraction of a preset's time limit that `static_retriever` may use


def build_portfolio(data: DataProfile) -> list[PortfolioEntry]:
    """The fine-tuned models share the embeddings of the smallest `frozen_retriever`."""
    candidate_count = data.task.estimate_scores_per_row(data.words_per_row)
    settings: Settings = {"candidates": candidate_count}
    fine_tuning = settings | {"retriever": data.smallest_backbone}
    fraction = GPU_RERANKED_FRACTION if data.hardware.count_gpus("torch") else CPU_RERANKED_FRACTION
    reranking = fine_tuning | {"reranked": round(fraction * candidate_count)}
    static = settings | {"name": backbones.POTION if data.is_english else backbones.MULTILINGUAL_MINILM}
    return [
        PortfolioEntry("retriever", "fast", settings),
        PortfolioEntry("static_retriever", _select_static_tier(data), static),
        PortfolioEntry("frozen_retriever", "standard", settings, lambda _: [{"name": data.smallest_backbone}]),
        PortfolioEntry("frozen_deep=frozen_retriever", "standard", settings, _list_frozen_deep_variants),
        PortfolioEntry("bi_encoder", "standard", fine_tuning, _list_bi_encoder_variants),
        PortfolioEntry("cross_encoder", "standard", reranking, _list_cross_encoder_variants),
        PortfolioEntry("llm=llm_reranker", "best", reranking, _list_llm_variants),
    ]


def _select_static_tier(data: DataProfile) -> Tier:
    """The selector does not limit a shallow model, and exact dense search takes quadratic time."""
    query_count, document_count = data.row_count + data.test_row_count, data.corpus_size[0]
    seconds = query_count * (data.row_count + (1 + data.fold_count) * document_count) * DENSE_PAIR_SECONDS
    tiers: tuple[Tier, ...] = ("standard", "best")
    return next((tier for tier in tiers if seconds <= STATIC_TIME_FRACTION * PRESET_SECONDS[tier]), "budget")


def _list_frozen_deep_variants(inputs: InputProfile) -> list[Settings]:
    return [{"name": backbones.E5_BASE}] if inputs.data.is_english else []


def _list_bi_encoder_variants(inputs: InputProfile) -> list[Settings]:
    """Return the backbones that were pretrained to embed a text."""
    names = (backbones.E5_BASE, backbones.E5_SMALL) if inputs.data.is_english else ()
    return [{"name": name} for name in (*names, inputs.data.smallest_backbone) if has_transformers()]


def _list_cross_encoder_variants(inputs: InputProfile) -> list[Settings]:
    names = list_fine_tuning_backbones(inputs.data, is_pair=True)
    return [{"name": name} for name in names if name not in (backbones.E5_BASE, backbones.E5_SMALL)]


def _list_llm_variants(inputs: InputProfile) -> list[Settings]:
    """The lengths and fields of `list_llm_variants` cover only the query, so use the model's defaults instead."""
    keys = ("name", "quantization", "lora_rank")
    variants = [{key: variant[key] for key in keys if key in variant} for variant in list_llm_variants(inputs)]
    return [variant for index, variant in enumerate(variants) if variant not in variants[:index]]
