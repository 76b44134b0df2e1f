"""A checkpoint's config.json, and which engine implements the architecture that it describes."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldwise.core.errors import UsageError

Config = dict[str, Any]
BERT_FAMILY = ("bert", "distilbert", "roberta", "xlm-roberta")
DECODER_FAMILIES = ("gemma", "gpt", "llama", "mistral", "mixtral", "olmo", "phi", "qwen", "smollm")
STATIC_MODEL_TYPE = "model2vec"  # a token embedding table without layers
GELU_ACTIVATIONS = ("gelu", "gelu_new", "gelu_fast", "gelu_python", "gelu_pytorch_tanh")
KEY_ALIASES = {  # of DistilBERT and GPT-2
    **dict.fromkeys(("dim", "n_embd"), "hidden_size"),
    **dict.fromkeys(("n_layers", "n_layer"), "num_hidden_layers"),
    **dict.fromkeys(("n_heads", "n_head"), "num_attention_heads"),
    "n_positions": "max_position_embeddings",
    "activation": "hidden_act",
}


def read_config(directory: Path) -> Config:
    """Return the configuration under BERT's key names. For a multimodal model, `text_config` takes precedence."""
    try:
        config = json.loads((directory / "config.json").read_bytes())
        config = config | (config.get("text_config") or {})
        return {KEY_ALIASES.get(key, key): value for key, value in config.items()}
    except (ValueError, AttributeError) as error:
        raise UsageError(f"{directory / 'config.json'} is not a model's configuration: {error}.") from error


def is_decoder(config: Config) -> bool:
    """Return whether the model is a causal language model."""
    is_causal_lm = any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in config.get("architectures") or ())
    return is_causal_lm or str(config.get("model_type")).startswith(DECODER_FAMILIES)


def check_architecture_supported(name: str, config: Config) -> None:
    """Raise UsageError unless an engine implements the architecture."""
    model_type, position_type = config.get("model_type"), config.get("position_embedding_type", "absolute")
    is_bert_variant = model_type in (*BERT_FAMILY, "electra", "albert", "camembert")
    if config.get("is_encoder_decoder") or (is_bert_variant and config.get("is_decoder")):
        raise UsageError(f"{name} is a {model_type!r} with an encoder-decoder or decoder setup, which is unsupported.")
    if "num_hidden_layers" not in config:
        raise UsageError(f"{name} is a {model_type!r}, which is not a transformer for text.")
    # transformers 5 also lacks non-absolute position embeddings, and would silently run such a model as plain BERT.
    if is_bert_variant and position_type != "absolute":
        raise UsageError(f"{name} has position_embedding_type={position_type}, which foldwise does not implement.")
    if config.get("auto_map") and not is_decoder(config):  # transformers implements most decoders with `auto_map`
        raise UsageError(f"{name} needs its own code (auto_map in config.json), which foldwise does not run.")


def find_keras_limitation(config: Config) -> str | None:
    """Describe the part of the architecture that the Keras engine does not implement, if there is one."""
    if config.get("model_type") not in BERT_FAMILY:
        return f"is a {config.get('model_type')!r}"
    if config.get("hidden_act", "gelu") not in GELU_ACTIVATIONS:
        return f"has hidden_act={config['hidden_act']}"
    return None


def has_transformers() -> bool:
    return bool(find_spec("torch") and find_spec("transformers"))


def require_transformers(name: str, reason: str) -> None:
    if not has_transformers():
        raise UsageError(
            f"The encoder {name} {reason}, which needs PyTorch and transformers. "
            'In the foldwise checkout, run: pip install ".[transformers]"'
        )


def get_position_offset(config: Config) -> int:
    """Return the first token's position id. RoBERTa and its variants count from their padding id plus one."""
    is_roberta_variant = "roberta" in config["model_type"] or config["model_type"] in (
        "mpnet",
        "camembert",
        "longformer",
    )
    return int(config.get("pad_token_id", 1)) + 1 if is_roberta_variant else 0


def get_context_length(config: Config) -> int:
    """Return the maximum number of tokens in one window, special tokens included."""
    return int(config.get("max_position_embeddings", 512)) - get_position_offset(config)


def count_layer_parameters(config: Config) -> int:
    """Estimate the number of parameters in one transformer layer."""
    hidden_size, head_count = config["hidden_size"], config.get("num_attention_heads", 1)
    if "num_key_value_heads" not in config:
        return int(12 * hidden_size**2)
    attention_size = (
        2 * (config.get("head_dim") or hidden_size // head_count) * (head_count + config["num_key_value_heads"])
    )
    return int(hidden_size * (attention_size + 3 * config.get("intermediate_size", 4 * hidden_size)))
