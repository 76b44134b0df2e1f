"""Padding-free attention for transformers' models. Import this only in the PyTorch process.

The model receives all tokens of a batch as one sequence, so its dense layers compute no padding. Attention alone
gathers the tokens into a grid, whose rows hold several windows under a block-diagonal mask.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import AttentionInterface

ATTENTION_NAME = "foldwise_grid"
# Architectures whose tokens interact through attention only. The tests compare each with its padded forward pass.
PADDING_FREE_MODEL_TYPES = (
    *("bert", "camembert", "distilbert", "electra", "modernbert", "roberta", "xlm-roberta"),
    *("gemma", "gemma2", "gemma3_text", "llama", "mistral", "qwen2", "qwen3"),
)


class AttentionGrid:
    """Converts between a batch's flat token axis and its attention grid, and caches the attention masks."""

    def __init__(self, inputs: dict[str, Tensor], dtype: torch.dtype) -> None:
        """`inputs` holds the tensors of `build_backbone_inputs`."""
        self.token_indices, self.cell_indices = inputs["grid_tokens"], inputs["token_cells"]
        self.window_ids, self.dtype = inputs["grid_windows"], dtype
        self.width: int = self.window_ids.shape[1]
        self._masks: dict[tuple[bool, int | None], Tensor] = {}

    def gather_tokens(self, values: Tensor) -> Tensor:
        """Convert (token_count, head_count, head_size) to (grid_row_count, head_count, width, head_size)."""
        cells = values.to(self.dtype).index_select(0, self.token_indices.flatten())
        return cells.unflatten(0, (-1, self.width)).transpose(1, 2)

    def flatten_cells(self, values: Tensor) -> Tensor:
        """Convert (grid_row_count, head_count, width, head_size) to (token_count, head_count, head_size)."""
        return values.transpose(1, 2).flatten(0, 1).index_select(0, self.cell_indices)

    def get_mask(self, is_causal: bool = False, sliding_window: int | None = None) -> Tensor:
        """Return the additive mask, of shape (grid_row_count, 1, width, width)."""
        if (is_causal, sliding_window) not in self._masks:
            columns = torch.arange(self.width, device=self.window_ids.device)
            distances = columns[:, None] - columns
            is_masked = self.window_ids[:, None, :, None] != self.window_ids[:, None, None, :]
            if is_causal:
                is_masked = is_masked | (distances < 0)
            if sliding_window:
                is_masked = is_masked | (distances.abs() >= sliding_window)
            mask = torch.zeros_like(is_masked, dtype=self.dtype).masked_fill(is_masked, -torch.inf)
            self._masks[is_causal, sliding_window] = mask
        return self._masks[is_causal, sliding_window]


def compute_grid_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, *, grid: AttentionGrid, **options: Any
) -> tuple[Tensor, None]:
    """Implement transformers' attention interface for inputs of shape (1, head_count, token_count, head_size)."""
    query, key, value = (grid.gather_tokens(tensor.squeeze(0).transpose(0, 1)) for tensor in (query, key, value))
    if (group_size := query.shape[1] // key.shape[1]) > 1:  # fused kernels take either a mask or grouped queries
        key, value = (tensor[:, :, None].expand(-1, -1, group_size, -1, -1).flatten(1, 2) for tensor in (key, value))
    mask = grid.get_mask(module.is_causal, options.get("sliding_window"))
    context = functional.scaled_dot_product_attention(
        query, key, value, mask, options.get("dropout", 0.0), scale=options.get("scaling")
    )
    return grid.flatten_cells(context)[None], None


AttentionInterface.register(ATTENTION_NAME, compute_grid_attention)
