"""Selects a fit's backbone parameters and their learning rates. Import this only in the PyTorch process."""

import warnings

import numpy as np
import torch
from torch.nn import Parameter

from foldwise.core.imports import hide_packages
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.transformer.settings import EncoderSettings
from foldwise.models.transformer.token_batches import build_text_batch
from foldwise.models.transformer.torch.backbone import Backbone
from foldwise.models.transformer.torch.cuda_graphs import to_device
from foldwise.models.transformer.torch.loading import DEVICE, unshare_parameter


def prepare_stored_parameters(backbone: Backbone, settings: EncoderSettings) -> list[Parameter]:
    """Return the parameters that a fit stores, in their stored order, as trainable float32 copies."""
    model = backbone.model
    if rank := settings.get_lora_rank():
        _inject_lora_adapters(backbone, rank, settings)
        parameters = [parameter for name, parameter in model.named_parameters() if "lora_" in name]
    else:
        excluded_prefixes = ("pooler.",) if settings.train_embeddings else ("pooler.", "embeddings.")
        frozen = set(backbone.blocks[: settings.frozen_layers].parameters())
        if backbone.is_decoder and not settings.train_embeddings:
            frozen |= set(model.get_input_embeddings().parameters())
        parameters = [
            parameter
            for name, parameter in model.named_parameters()
            if parameter not in frozen and not name.startswith(excluded_prefixes)
        ]
    for parameter in parameters:
        unshare_parameter(parameter)
        parameter.requires_grad_(True)
    return parameters


def compute_rate_multipliers(
    backbone: Backbone, parameters: list[Parameter], settings: EncoderSettings
) -> dict[Parameter, float]:
    """Return each parameter's learning rate multiplier under `layer_decay`, or 0 if `frozen_layers` freezes it.

    A parameter outside the blocks that the first block depends on, such as DeBERTa's relative position embeddings,
    counts as one layer below that block.
    """
    multipliers = dict.fromkeys(parameters, 1.0)
    if (settings.layer_decay == 1 and not settings.frozen_layers) or not len(backbone.blocks):
        return multipliers
    block_distances = {
        parameter: distance
        for distance, block in enumerate(reversed(backbone.blocks))
        for parameter in block.parameters()
    }
    input_multiplier = 0.0 if settings.frozen_layers else settings.layer_decay ** len(backbone.blocks)
    input_parameters = _find_input_parameters(backbone, [p for p in parameters if p not in block_distances])
    for parameter in parameters:
        multipliers[parameter] = settings.layer_decay ** block_distances.get(parameter, 0)
    return multipliers | dict.fromkeys(input_parameters, input_multiplier)


def _find_input_parameters(backbone: Backbone, candidates: list[Parameter]) -> list[Parameter]:
    """Return the `candidates` that the first block's output depends on.

    Autograd finds these parameters, because their names differ between architectures.
    """
    if not candidates:
        return []
    text = Sequences.from_lengths(np.arange(4), np.array([4]), table=[0, 0, 0])
    inputs = to_device(backbone.build_arrays(build_text_batch(text, 8, "mean")), DEVICE)
    outputs = []
    first_block = backbone.blocks[0]
    # DeBERTa's forward pass calls the block's sublayers directly.
    observed = first_block.output if backbone.is_deberta_v3 else first_block
    with observed.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
        backbone.compute_states(inputs)
    states = outputs[0][0]
    if not states.requires_grad:
        return []
    gradients = torch.autograd.grad(states.sum(), candidates, allow_unused=True)
    return [parameter for parameter, gradient in zip(candidates, gradients, strict=True) if gradient is not None]


def _inject_lora_adapters(backbone: Backbone, rank: int, settings: EncoderSettings) -> None:
    """Add a LoRA adapter to every linear layer above the frozen blocks."""
    from peft import LoraConfig, inject_adapter_in_model
    from transformers.pytorch_utils import Conv1D

    adaptable = set(backbone.blocks[settings.frozen_layers :].modules())
    modules = backbone.model.named_modules()
    targets = [name for name, module in modules if module in adaptable and isinstance(module, torch.nn.Linear | Conv1D)]
    if not targets:
        return
    config = LoraConfig(r=rank, lora_alpha=2 * rank, lora_dropout=settings.dropout, target_modules=targets)
    # peft 0.21 raises ImportError if an old torchao is installed, although no layer here uses torchao.
    with warnings.catch_warnings(), hide_packages(["torchao"]):
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft corrects this option for GPT-2's transposed layers
        inject_adapter_in_model(config, backbone.model)
    for module in backbone.model.modules():
        if hasattr(module, "cast_input_dtype_enabled"):  # autocast would immediately undo peft's float32 cast
            module.cast_input_dtype_enabled = False
