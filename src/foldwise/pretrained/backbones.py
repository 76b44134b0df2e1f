"""The backbones that foldwise selects automatically, with the config values needed to plan a run offline."""

from typing import Any

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5_SMALL = "intfloat/e5-small-v2"
E5_BASE = "intfloat/e5-base-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
POTION = "minishlab/potion-base-8M"  # static token embeddings
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ROBERTA_BASE = "FacebookAI/roberta-base"
DEBERTA_BASE = "microsoft/deberta-v3-base"
DEBERTA_LARGE = "microsoft/deberta-v3-large"
MULTILINGUAL_DEBERTA = "microsoft/mdeberta-v3-base"
QWEN3_SMALL = "Qwen/Qwen3-0.6B"
QWEN3_MEDIUM = "Qwen/Qwen3-1.7B"
QWEN3_LARGE = "Qwen/Qwen3-4B"


def _build_config(model_type: str, layer_count: int, hidden_size: int, vocab_size: int) -> dict[str, Any]:
    return {
        "model_type": model_type,
        "num_hidden_layers": layer_count,
        "hidden_size": hidden_size,
        "intermediate_size": 4 * hidden_size,
        "num_attention_heads": max(12, hidden_size // 64),
        "vocab_size": vocab_size,
        "max_position_embeddings": 514 if model_type == "roberta" else 512,
    }


def _build_qwen3_config(layer_count: int, hidden_size: int, intermediate_size: int, head_count: int) -> dict[str, Any]:
    return _build_config("qwen3", layer_count, hidden_size, 151_936) | {
        "architectures": ["Qwen3ForCausalLM"],
        "intermediate_size": intermediate_size,
        "num_attention_heads": head_count,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40_960,
    }


KNOWN_CONFIGS = {
    MINILM: _build_config("bert", 6, 384, 30_522),
    E5_SMALL: _build_config("bert", 12, 384, 30_522),
    E5_BASE: _build_config("bert", 12, 768, 30_522),
    MULTILINGUAL_MINILM: _build_config("bert", 12, 384, 250_037),
    CROSS_ENCODER: _build_config("bert", 6, 384, 30_522),
    ROBERTA_BASE: _build_config("roberta", 12, 768, 50_265),
    DEBERTA_BASE: _build_config("deberta-v2", 12, 768, 128_100),
    DEBERTA_LARGE: _build_config("deberta-v2", 24, 1024, 128_100),
    MULTILINGUAL_DEBERTA: _build_config("deberta-v2", 12, 768, 251_000),
    QWEN3_SMALL: _build_qwen3_config(28, 1024, 3072, 16),
    QWEN3_MEDIUM: _build_qwen3_config(28, 2048, 6144, 16),
    QWEN3_LARGE: _build_qwen3_config(36, 2560, 9728, 32),
}
