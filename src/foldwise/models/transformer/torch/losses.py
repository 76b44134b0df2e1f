"""The tasks' losses in PyTorch. Import this only in the PyTorch process."""

import torch
from torch import Tensor
from torch.nn import functional

from foldwise.models.deep.learner import Loss


def compute_instance_losses(loss: Loss, logits: Tensor, y_true: Tensor, row_ids: Tensor) -> Tensor:
    """Return each instance's loss, summed over the outputs.

    `logits` and `y_true` have shape (instance_count, output_count). `row_ids` numbers each instance's row from 1.
    """
    match loss.name:
        case "squared_error":
            losses = (logits - y_true).square() / 2
        case "binary_cross_entropy":
            losses = functional.binary_cross_entropy_with_logits(logits, y_true, reduction="none")
        case "cross_entropy":
            losses = -y_true * logits.log_softmax(1)
        case "block_cross_entropy":
            losses = -y_true * torch.cat([logits[:, block].log_softmax(1) for block in loss.blocks], dim=1)
        case "instance_cross_entropy":
            losses = -y_true * compute_segment_log_softmax(logits, row_ids, len(logits) + 1)
        case _:
            raise ValueError(f"The PyTorch backend does not implement loss_name={loss.name!r}.")
    return losses.sum(1)


def compute_segment_log_softmax(logits: Tensor, segment_ids: Tensor, segment_count: int) -> Tensor:
    """Normalize each column of `logits` over the entries that share a segment id."""
    zeros = logits.new_zeros(segment_count, logits.shape[1])
    indices = segment_ids[:, None].expand_as(logits)
    maxima = zeros.scatter_reduce(0, indices, logits.detach(), "amax", include_self=False)
    shifted = logits - maxima.index_select(0, segment_ids)
    return shifted - zeros.index_add(0, segment_ids, shifted.exp()).index_select(0, segment_ids).log()
