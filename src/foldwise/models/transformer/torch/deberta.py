"""A padding-free forward pass over the modules of DeBERTa-v3. Import this only in the PyTorch process.

transformers' implementation has no attention interface, materializes the attention matrix several times and copies
scalars to the device in every layer, which rules out CUDA graphs.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from foldwise.models.transformer.torch.attention import AttentionGrid


def is_deberta_v3(config: Any) -> bool:
    """Return whether `config` has the attention variant that `compute_deberta_states` implements."""
    return bool(
        config.model_type == "deberta-v2"
        and getattr(config, "relative_attention", False)
        and getattr(config, "share_att_key", False)
        and getattr(config, "position_buckets", 0) > 0
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and not getattr(config, "conv_kernel_size", 0)
    )


def compute_deberta_states(
    model: Any, inputs: dict[str, Tensor], grid: AttentionGrid, checkpointing: bool
) -> list[Tensor]:
    """Return the embeddings and each layer's output, of shape (1, token_count, hidden_size)."""
    encoder = model.encoder
    buckets = _get_distance_buckets(
        grid.width, encoder.position_buckets, encoder.max_relative_positions, inputs["input_ids"].device
    )
    distance_embeddings = encoder.get_rel_embedding().index_select(0, buckets)
    hidden_states = [model.embeddings(**inputs)]
    for layer in encoder.layer:
        arguments = (layer, hidden_states[-1], distance_embeddings, grid)
        if checkpointing:
            hidden_states.append(checkpoint(_apply_layer, *arguments, use_reentrant=False))
        else:
            hidden_states.append(_apply_layer(*arguments))
    return hidden_states


@cache
def _get_distance_buckets(width: int, bucket_count: int, max_distance: int, device: torch.device) -> Tensor:
    """Return the relative embedding index of each query-minus-key distance from `1 - width` to `width`."""
    from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

    buckets = make_log_bucket_position(torch.arange(1 - width, width + 1), bucket_count, max_distance).long()
    return (buckets + bucket_count).clamp(0, 2 * bucket_count - 1).to(device)


def _apply_layer(layer: Any, hidden_states: Tensor, distance_embeddings: Tensor, grid: AttentionGrid) -> Tensor:
    context = _apply_attention(layer.attention.self, hidden_states.squeeze(0), distance_embeddings, grid)
    attended = layer.attention.output(context[None], hidden_states)
    return layer.output(layer.intermediate(attended), attended)


def _apply_attention(attention: Any, tokens: Tensor, distance_embeddings: Tensor, grid: AttentionGrid) -> Tensor:
    """Compute disentangled attention as fused attention whose bias is the two position terms."""
    head_shape = (attention.num_attention_heads, -1)
    tokens = tokens.to(grid.dtype)
    projections = (attention.query_proj, attention.key_proj, attention.value_proj)
    query, key, value = (grid.gather_tokens(project(tokens).unflatten(1, head_shape)) for project in projections)
    scale = (3 * query.shape[-1]) ** -0.5
    distances = attention.pos_dropout(distance_embeddings).to(grid.dtype)
    distance_queries = attention.query_proj(distances).unflatten(1, head_shape)
    distance_keys = attention.key_proj(distances).unflatten(1, head_shape).flip(0).roll(-1, 0)
    content_to_position = _score_distances(query, scale * distance_keys)
    position_to_content = _score_distances(key, scale * distance_queries).transpose(2, 3)
    bias = (grid.get_mask() + content_to_position + position_to_content).contiguous()
    if bias.requires_grad and not value.requires_grad:  # CUDA's fused backward fails if only `bias` has a gradient
        value = value.detach().requires_grad_()
    dropout = attention.dropout.p if attention.training else 0.0
    context = functional.scaled_dot_product_attention(query, key, value, bias, dropout, scale=scale)
    return grid.flatten_cells(context).flatten(1)


def _score_distances(content: Tensor, distances: Tensor) -> Tensor:
    """Return scores whose entry [row, head, i, j] is `content[row, head, i] @ distances[j - i + width - 1, head]`.

    Reading the product with a row stride of `2 * width - 1` shifts row i by i columns, which replaces a gather.
    """
    row_count, _, width, _ = content.shape
    scores = content.transpose(0, 1).flatten(1, 2) @ distances.permute(1, 2, 0)
    scores = scores.unflatten(1, (row_count, width)).flatten(2)[..., width - 1 : -1]
    return scores.unflatten(2, (width, 2 * width - 1))[..., :width].transpose(0, 1)
