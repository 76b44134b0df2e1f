"""Checks of CUDA graphs and of out-of-memory recovery, which run in the PyTorch process."""

from dataclasses import replace
from typing import Any

import numpy as np

from foldwise.api.gpu_check.fixtures import SPECIAL_TOKENS
from foldwise.core.errors import FoldwiseError
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.deep.learner import Labels, Loss
from foldwise.models.transformer.encoder import Encoder

MAX_LOSS_DIFFERENCE = 0.01


def require(condition: object, message: str) -> None:
    if not condition:
        raise FoldwiseError(message)


def compare_graphs_with_eager(model: Encoder) -> None:
    """Require the same loss with and without CUDA graphs, over batches of varying size."""
    row_counts = [8, 8, 12, 5, 20, 9] * 5
    (learner, loss), (_, expected) = (
        _run_training_steps(replace(model, cuda_graphs=flag), row_counts) for flag in (True, False)
    )
    require(learner.graphed_backward.graph_count, "no CUDA graph was captured")
    require(abs(loss - expected) < MAX_LOSS_DIFFERENCE, f"the loss is {loss} with CUDA graphs and {expected} without")


def recover_from_out_of_memory(model: Encoder) -> None:
    """Require the same loss, within `MAX_LOSS_DIFFERENCE`, when only half of a batch's activations fit in memory."""
    import torch

    from foldwise.models.transformer.torch.learner import GPU_MICRO_BATCH_TOKEN_COUNT
    from foldwise.models.transformer.torch.loading import release_memory

    row_counts = [60] * 3
    expected = _run_training_steps(replace(model, cuda_graphs=False), row_counts, max_length=500)[1]
    release_memory()
    memory_limit = (torch.cuda.memory_reserved() + torch.cuda.max_memory_allocated()) / 2
    torch.cuda.set_per_process_memory_fraction(memory_limit / torch.cuda.get_device_properties(0).total_memory)
    try:
        learner, loss = _run_training_steps(model, row_counts, max_length=500)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    require(learner.micro_batch_token_count < GPU_MICRO_BATCH_TOKEN_COUNT, "the memory limit was never reached")
    require(abs(loss - expected) < MAX_LOSS_DIFFERENCE, f"the loss is {loss} after recovery, and {expected} without")


def _run_training_steps(model: Encoder, row_counts: list[int], max_length: int = 30) -> tuple[Any, float]:
    """Return the learner and its mean loss after one step per entry of `row_counts`."""
    rng, shape = np.random.default_rng(0), {"width": 16 * (max_length // 16 + 1), "in_torch": True}
    batches = []
    for row_count in row_counts:
        lengths, ones = rng.integers(3, max_length, row_count), np.ones(row_count, dtype=np.int64)
        classes = rng.integers(2, size=row_count)
        token_ids = len(SPECIAL_TOKENS) + rng.integers(10, size=lengths.sum()) + 4 * np.repeat(classes, lengths)
        batches.append((Sequences.from_lengths(token_ids, lengths, [2, 3, 0]), Labels(np.eye(2)[classes], ones, ones)))
    learner = model.build_learner(batches[0][0], shape, 2, model.precision)
    learner.start_training(Loss("cross_entropy"), np.zeros(2))
    for rows, labels in batches:
        learner.train_batch(rows, labels, learning_rate=5e-4)
    return learner, learner.get_epoch_loss()
