"""The pooled hidden states of a frozen backbone. Import this only in the PyTorch process."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foldwise.core.arrays import Array
from foldwise.core.errors import FoldwiseError
from foldwise.features.tokenized.sequences import Sequences
from foldwise.models.transformer.token_batches import build_text_batch
from foldwise.models.transformer.torch.backbone import Backbone
from foldwise.models.transformer.torch.cuda_graphs import to_device
from foldwise.models.transformer.torch.heads import pool_tokens
from foldwise.models.transformer.torch.loading import DEVICE, release_memory

BATCH_TOKEN_COUNT = 16_384 if DEVICE.type == "cuda" else None


@contextmanager
def open_text_encoder(
    directory: Path, layers: list[int], window_length: int, pooling: str
) -> Iterator[Callable[[Sequences], Array]]:
    """Yield a thread-safe function from texts to their pooled states after `layers`, concatenated."""
    backbone, thread_count = Backbone(directory, max(layers), "auto"), torch.get_num_threads()
    device_lock = threading.Lock() if DEVICE.type == "cuda" else nullcontext()

    def compute_encodings(inputs: dict[str, Tensor]) -> Array:
        hidden_states = backbone.compute_states(inputs, layers)
        # A decoder's first token has outlier activations, which would dominate a mean without normalization.
        if backbone.is_decoder:
            hidden_states = [functional.rms_norm(states, states.shape[1:]) for states in hidden_states]
        return torch.cat([pool_tokens(states, inputs) for states in hidden_states], dim=1).half().cpu().numpy()

    def encode_batch(texts: Sequences) -> Array:
        """Encode `texts`. If the hidden states overflow float16, as Gemma 3's do, reload `backbone` in float32."""
        nonlocal backbone
        arrays = backbone.build_arrays(build_text_batch(texts, window_length, pooling))
        with device_lock, torch.no_grad():
            encodings = compute_encodings(inputs := to_device(arrays, DEVICE))
            if backbone.dtype == torch.float16 and not np.isfinite(encodings).all():
                backbone = Backbone(directory, max(layers), "float32")
                encodings = compute_encodings(inputs)
            return encodings

    def encode_texts(texts: Sequences) -> Array:
        """Encode `texts`. On an out-of-memory error, encode each half of `texts` separately."""
        try:
            return encode_batch(texts)
        except torch.OutOfMemoryError as error:
            if len(texts) == 1:
                raise FoldwiseError("one text does not fit in the GPU's memory; lower its max_tokens") from error
        release_memory()
        return np.vstack([encode_texts(texts[half]) for half in np.array_split(np.arange(len(texts)), 2)])

    torch.set_num_threads(1)  # the caller encodes one batch per core
    try:
        yield encode_texts
    finally:
        torch.set_num_threads(thread_count)
