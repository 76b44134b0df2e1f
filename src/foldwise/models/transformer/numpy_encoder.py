"""The Keras encoders' forward pass in NumPy, which avoids building a network when `is_small_batch` is true."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from foldwise.core.arrays import Array
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.transformer.packing import SHARED_WINDOW_ID, PackedBatch, compute_phrase_pooling
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.pretrained.bert_weights import (
    LINEAR_LAYER_NAMES,
    NORM_LAYER_NAMES,
    get_embedding_tables,
    get_weight_and_bias,
    load_bert_weights,
)
from foldwise.pretrained.checkpoints import compute_checkpoint_checksum, resolve_checkpoint
from foldwise.pretrained.config import Config, read_config

MAX_TEXT_COUNT, MAX_TOKEN_COUNT = 4, 1500
LAYER_NAMES = (*LINEAR_LAYER_NAMES, *NORM_LAYER_NAMES)  # in the order of a block's stored weights
WeightAndBias = tuple[Array, Array]
Block = dict[str, WeightAndBias]


def is_small_batch(texts: Sequences) -> bool:
    return len(texts) <= MAX_TEXT_COUNT and len(texts.ids) <= MAX_TOKEN_COUNT


@dataclass(frozen=True)
class NumpyEncoder:
    config: Config
    embedding_tables: list[Array]
    embedding_norm: WeightAndBias
    blocks: list[Block]

    @staticmethod
    def from_pretrained(name: str) -> "NumpyEncoder":
        return _load_encoder(resolve_checkpoint(name).resolve(), compute_checkpoint_checksum(name))

    @property
    def epsilon(self) -> float:
        return float(self.config.get("layer_norm_eps", 1e-12))

    def embed_tokens(self, batch: PackedBatch) -> Array:
        tokens, positions, segments = self.embedding_tables
        return np.asarray(tokens[batch.ids] + positions[batch.positions] + segments[batch.segments])

    def compute_pooled_states(self, layers: Sequence[int], batch: PackedBatch) -> Array:
        """Return the pooled states after `layers`, as the network from `build_frozen_encoder` does."""
        (states, is_masked, pooling), pooled_states = self._prepare_inputs(batch), {}
        for layer, block in enumerate(self.blocks[: max(layers)], 1):
            states = self._apply_blocks([block], states, is_masked, exact_gelu=True)
            pooled_states[layer] = pooling @ states
        return np.hstack([pooled_states[layer] for layer in layers])

    def compute_logits(self, settings: EncoderSettings, weights: list[Array], batch: PackedBatch) -> Array:
        """Return the logits that the network from `build_encoder` computes with a fit's `weights`."""
        (*lower_blocks, top_block), (output_layer,) = self._merge_trained_weights(settings, weights)
        states, is_masked, pooling = self._prepare_inputs(batch)
        states = self._apply_blocks(lower_blocks, states, is_masked)
        context = self._apply_attention(top_block, states, is_masked)
        states = self._apply_feed_forward(top_block, pooling @ states, pooling @ context, exact_gelu=False)
        return _apply_linear(settings.head_speed * states, output_layer)

    def compute_phrase_logits(self, settings: EncoderSettings, weights: list[Array], batch: PackedBatch) -> Array:
        """Return the logits that the network from `build_phrase_encoder` computes with a fit's `weights`."""
        blocks, (hidden_layer, output_layer) = self._merge_trained_weights(settings, weights)
        states, is_masked, pooling = self._prepare_inputs(batch)
        pooling, length_features = compute_phrase_pooling(pooling)
        pooled_states = (pooling @ self._apply_blocks(blocks, states, is_masked)).reshape(len(length_features), -1)
        hidden = _apply_gelu(_apply_linear(np.hstack([pooled_states, length_features]), hidden_layer), is_exact=True)
        return _apply_linear(settings.head_speed * hidden, output_layer)

    def _merge_trained_weights(
        self, settings: EncoderSettings, weights: list[Array]
    ) -> tuple[list[Block], list[WeightAndBias]]:
        """Return all blocks and the head's layers. `weights` lists the trained blocks, and then the head."""
        pairs, blocks = zip(weights[::2], weights[1::2], strict=True), self.blocks[: settings.depth]
        trained_blocks = [{name: next(pairs) for name in LAYER_NAMES} for _ in blocks[settings.frozen_layers :]]
        return blocks[: settings.frozen_layers] + trained_blocks, list(pairs)

    def _apply_blocks(self, blocks: list[Block], states: Array, is_masked: Array, exact_gelu: bool = False) -> Array:
        for block in blocks:
            states = self._apply_feed_forward(
                block, states, self._apply_attention(block, states, is_masked), exact_gelu
            )
        return states

    def _prepare_inputs(self, batch: PackedBatch) -> tuple[Array, Array, Array]:
        """Return the embeddings, the attention mask and the pooling weights, without the padding."""
        is_token = batch.windows != 0
        rows, windows = np.nonzero(is_token)[0], batch.windows[is_token]
        is_masked = (rows[:, None] != rows) | ((windows[:, None] != windows) & (windows != SHARED_WINDOW_ID))
        embeddings = self._apply_layer_norm(self.embed_tokens(batch)[is_token], self.embedding_norm)
        return embeddings, is_masked, batch.pooling[:, is_token]

    def _apply_attention(self, block: Block, states: Array, is_masked: Array) -> Array:
        shape = (len(states), self.config["num_attention_heads"], -1)
        query, key, value = (
            _apply_linear(states, block[name]).reshape(shape).swapaxes(0, 1) for name in LAYER_NAMES[:3]
        )
        scores = query @ key.swapaxes(1, 2) * query.shape[2] ** -0.5 - np.float32(1e4) * is_masked
        weights = np.exp(scores - scores.max(axis=2, keepdims=True))
        return np.asarray((weights / weights.sum(axis=2, keepdims=True)) @ value).swapaxes(0, 1).reshape(states.shape)

    def _apply_feed_forward(self, block: Block, states: Array, context: Array, exact_gelu: bool) -> Array:
        states = states + _apply_linear(context, block["attention_output"])
        states = self._apply_layer_norm(states, block["attention_norm"])
        intermediate = _apply_gelu(_apply_linear(states, block["intermediate"]), exact_gelu)
        return self._apply_layer_norm(states + _apply_linear(intermediate, block["output"]), block["output_norm"])

    def _apply_layer_norm(self, states: Array, norm: WeightAndBias) -> Array:
        deviation = np.sqrt(states.var(axis=1, keepdims=True) + self.epsilon)
        return np.asarray((states - states.mean(axis=1, keepdims=True)) / deviation * norm[0] + norm[1])


def _apply_gelu(values: Array, is_exact: bool) -> Array:
    from scipy.special import expit, ndtr

    return np.asarray(values * (ndtr(values) if is_exact else expit(1.702 * values)))


def _apply_linear(values: Array, layer: WeightAndBias) -> Array:
    # On at most `MAX_TOKEN_COUNT` tokens, one BLAS thread is faster than synchronizing several.
    with _get_blas_controller().limit(limits=1):
        return np.asarray(values @ layer[0] + layer[1])


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@lru_cache(maxsize=2)
def _load_encoder(directory: Path, checksum: str) -> NumpyEncoder:
    """Load the checkpoint in `directory`. `checksum` only invalidates the cache."""
    config, weights = read_config(directory), load_bert_weights(str(directory))

    def build_block(index: int) -> Block:
        layers = {name: get_weight_and_bias(weights, f"{index}.{name}") for name in LAYER_NAMES}
        return {name: (weight.T, bias) for name, (weight, bias) in layers.items()}

    blocks = list(map(build_block, range(config["num_hidden_layers"])))
    embedding_norm = get_weight_and_bias(weights, "embeddings.LayerNorm")
    return NumpyEncoder(config, get_embedding_tables(weights, config), embedding_norm, blocks)
