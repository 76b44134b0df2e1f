"""Any encoder or decoder that transformers loads, on flat token batches. Import this only in the PyTorch process."""

from collections.abc import Sequence
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from foldwise.core.machine import Precision
from foldwise.models.transformer.token_batches import Arrays, TokenBatch, build_backbone_inputs
from foldwise.models.transformer.torch.attention import ATTENTION_NAME, PADDING_FREE_MODEL_TYPES, AttentionGrid
from foldwise.models.transformer.torch.deberta import compute_deberta_states, is_deberta_v3
from foldwise.models.transformer.torch.loading import DEVICE, LoadOptions, choose_compute_dtype, copy_pretrained_model
from foldwise.pretrained.config import get_position_offset, is_decoder, read_config

GRID_WIDTH_MULTIPLE = 16 if DEVICE.type == "cuda" else 1  # fused GPU attention needs aligned masks

# cuDNN's attention compiles a kernel for each batch shape, so it is disabled. The setting is process-wide, as gradient
# checkpointing must recompute with the kernel of the forward pass.
torch.backends.cuda.enable_cudnn_sdp(False)


class Backbone:
    """The lowest `depth` layers of a pretrained model, frozen, on the GPU if there is one.

    An encoder keeps float32 weights under mixed precision. A decoder's weights are held in the compute dtype, or in
    4 bits if `is_quantized`.
    """

    def __init__(
        self, directory: Path, depth: int | None, precision: Precision, dropout: float = 0, is_quantized: bool = False
    ) -> None:
        stored_config = read_config(directory)
        self.is_decoder, self.position_offset = is_decoder(stored_config), get_position_offset(stored_config)
        self.dtype = choose_compute_dtype(precision)
        weight_dtype = self.dtype if self.is_decoder else torch.float32
        self.model = copy_pretrained_model(LoadOptions(directory, weight_dtype, dropout, is_quantized))
        config = self.model.config
        module_lists = (module for module in self.model.modules() if isinstance(module, torch.nn.ModuleList))
        # `blocks` is empty for a model that reuses one layer, such as ALBERT.
        self.blocks = next(
            (modules for modules in module_lists if len(modules) == config.num_hidden_layers), torch.nn.ModuleList()
        )
        if depth and depth < config.num_hidden_layers:
            del self.blocks[depth:]
            config.num_hidden_layers = depth
        self.accepts_segments = "token_type_ids" in signature(self.model.forward).parameters and not self.is_decoder
        self.is_deberta_v3 = is_deberta_v3(config)
        self.is_padding_free = self.is_deberta_v3 or config.model_type in PADDING_FREE_MODEL_TYPES
        if config.model_type in PADDING_FREE_MODEL_TYPES:
            self.model.set_attn_implementation(ATTENTION_NAME)
        self.uses_checkpointing = False

    def enable_checkpointing(self) -> None:
        """Recompute each block's activations in the backward pass instead of storing them."""
        self.uses_checkpointing = True
        for block in self.blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def build_arrays(self, batch: TokenBatch, min_grid_width: int = 0) -> Arrays:
        """Return the inputs of `compute_states` and of the head."""
        longest_length = int(batch.windows.lengths.max())
        if min_grid_width:  # power-of-two multiples of `min_grid_width` limit the CUDA graph count
            width = min_grid_width << ((longest_length - 1) // min_grid_width).bit_length()
        else:
            width = longest_length
        if self.is_padding_free:
            width += -width % GRID_WIDTH_MULTIPLE
        return build_backbone_inputs(batch.windows, width, not self.is_padding_free) | batch.head_inputs

    def compute_states(self, inputs: dict[str, Tensor], layers: Sequence[int] = ()) -> list[Tensor]:
        """Return float32 hidden states of shape (token_count, hidden_size) after `layers`, or after the last layer."""
        model_inputs = {"input_ids": inputs["token_ids"]}
        if self.accepts_segments:
            has_segments = getattr(self.model.config, "type_vocab_size", 0) > 1
            model_inputs["token_type_ids"] = inputs["segment_ids"] * has_segments
        compute = self._compute_padding_free_states if self.is_padding_free else self._compute_padded_states
        with torch.autocast(DEVICE.type, self.dtype, self.dtype != torch.float32):
            return [states.float() for states in compute(inputs, model_inputs, layers)]

    def _compute_padding_free_states(
        self, inputs: dict[str, Tensor], model_inputs: dict[str, Tensor], layers: Sequence[int]
    ) -> list[Tensor]:
        grid = AttentionGrid(inputs, self.dtype)
        model_inputs = model_inputs | {"position_ids": inputs["positions"] + self.position_offset}
        model_inputs = {name: tensor[None] for name, tensor in model_inputs.items()}
        if self.is_deberta_v3:
            hidden_states = compute_deberta_states(self.model, model_inputs, grid, self.uses_checkpointing)
            return [hidden_states[layer].squeeze(0) for layer in layers or [-1]]
        return [states.squeeze(0) for states in self._call_model(layers, grid=grid, **model_inputs)]

    def _compute_padded_states(
        self, inputs: dict[str, Tensor], model_inputs: dict[str, Tensor], layers: Sequence[int]
    ) -> list[Tensor]:
        mask = (inputs["grid_windows"] != 0).long()
        padded_inputs = {name: tensor[inputs["grid_tokens"]] * mask for name, tensor in model_inputs.items()}
        hidden_states = self._call_model(layers, attention_mask=mask, **padded_inputs)
        return [states.flatten(0, 1)[inputs["token_cells"]] for states in hidden_states]

    def _call_model(self, layers: Sequence[int], **model_inputs: Any) -> list[Tensor]:
        output = self.model(**model_inputs, output_hidden_states=bool(layers))
        return [output.hidden_states[layer] for layer in layers] or [output.last_hidden_state]
