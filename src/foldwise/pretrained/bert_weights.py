"""A BERT-style checkpoint's weights, under one naming scheme."""

import re

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.pretrained.checkpoints import read_weights
from foldwise.pretrained.config import Config, get_position_offset

Weights = dict[str, Array]
LINEAR_LAYER_NAMES = ("query", "key", "value", "attention_output", "intermediate", "output")
NORM_LAYER_NAMES = ("attention_norm", "output_norm")

# Checkpoints differ in their prefix, and DistilBERT in its layer names.
WEIGHT_NAME_PATTERNS = {
    r"^(bert|roberta|distilbert)\.": "",
    r"^(encoder|transformer)\.layer\.": "",
    r"attention\.(self\.query|q_lin)": "query",
    r"attention\.(self\.key|k_lin)": "key",
    r"attention\.(self\.value|v_lin)": "value",
    r"attention\.(output\.dense|out_lin)": "attention_output",
    r"attention\.output\.LayerNorm|sa_layer_norm": "attention_norm",
    r"intermediate\.dense|ffn\.lin1": "intermediate",
    r"output\.dense|ffn\.lin2": "output",
    r"output\.LayerNorm|output_layer_norm": "output_norm",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
}


def load_bert_weights(name: str) -> Weights:
    """Return the weights under names such as `3.query.weight`."""
    weights = read_weights(name)
    for pattern, replacement in WEIGHT_NAME_PATTERNS.items():
        weights = {re.sub(pattern, replacement, key): value for key, value in weights.items()}
    return weights


def get_weight_and_bias(weights: Weights, layer_name: str) -> tuple[Array, Array]:
    if (weight := weights.get(f"{layer_name}.weight")) is None:
        raise UsageError(f"The encoder's model.safetensors has no weights for {layer_name}.")
    return weight, weights.get(f"{layer_name}.bias", np.zeros(len(weight)))


def get_embedding_tables(weights: Weights, config: Config) -> list[Array]:
    """Return the token, position and segment embeddings."""
    positions = weights["embeddings.position_embeddings.weight"][get_position_offset(config) :]
    # DistilBERT has no segment embedding and RoBERTa has one row, so the table is resized to two segment ids.
    segments = weights.get("embeddings.token_type_embeddings.weight", np.zeros_like(positions[:1]))
    return [weights["embeddings.word_embeddings.weight"], positions, np.resize(segments, (2, segments.shape[1]))]
