"""Texts as the pooled hidden states of a frozen backbone."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.files import remove_path
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.core.machine import has_bfloat16, list_visible_gpus, map_in_threads
from foldwise.core.state import State
from foldwise.core.time_limit import ProgressMonitor
from foldwise.core.torch_process import map_over_devices
from foldwise.features.base import Feature, FeatureSize
from foldwise.features.cache import get_cache_path, load_or_compute_array
from foldwise.features.tokenized.sequences import Sequences
from foldwise.features.tokenized.subwords import SubwordTokens
from foldwise.models.transformer.costs import CostModel
from foldwise.models.transformer.engines import ENGINE_LIBRARIES, Engine, check_int8_supported, resolve_engine
from foldwise.models.transformer.numpy_encoder import NumpyEncoder, is_small_batch
from foldwise.models.transformer.packing import (
    PackedBatch,
    choose_window_length,
    pack_for_pooling,
    split_batches_by_length,
)
from foldwise.models.transformer.torch_calls import split_into_shards
from foldwise.pretrained.backbones import KNOWN_CONFIGS
from foldwise.pretrained.checkpoints import (
    POOLING_CONFIG_FILE,
    compute_checkpoint_checksum,
    count_used_layers,
    load_config,
    read_trained_pooling,
    resolve_checkpoint,
)
from foldwise.pretrained.config import get_context_length
from foldwise.pretrained.hub import MissingWeightsError

Pooling = Literal["auto", "mean", "first", "last"]
LENGTH_COLUMN_COUNT = 2
INT8_TIME_RATIO = 0.6  # relative to the Keras engine


@dataclass(frozen=True)
class Encodings(Feature):
    """The concatenated pooled states of `layers` upper layers, and then the log and square root of the token count."""

    tokens: SubwordTokens
    layers: int = 1
    depth: int | None = None
    pooling: Pooling = "auto"
    window: int | None = None
    engine: Engine = "auto"
    int8: bool = False

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.tokens,)

    def get_libraries(self) -> tuple[str, ...]:
        return ("onnxruntime",) if self.int8 else ENGINE_LIBRARIES[self._resolve_engine()]

    def get_external_files(self) -> list[Path]:
        """Return the pooling config if it selects a pooling other than "mean".

        The checkpoint checksum omits that file.
        """
        if self.pooling != "auto" or resolve_pooling(self.tokens.encoder, self.pooling) == "mean":
            return []
        return [resolve_checkpoint(self.tokens.encoder) / POOLING_CONFIG_FILE]

    def _resolve_engine(self) -> str:
        return resolve_engine(self.tokens.encoder, self.engine)

    def estimate_seconds(self, size: FeatureSize) -> float:
        costs = CostModel(self.tokens.encoder, self.depth, self.engine, size.hardware)
        attention_ratio = 1 + min(size.tokens_per_row, 512) / 1500
        seconds = costs.estimate_inference_seconds(size.unique_row_count * (size.tokens_per_row + 2))
        return 8 + seconds * attention_ratio * (INT8_TIME_RATIO if self.int8 else 1)

    def get_max_cores(self) -> float:
        return 1 if list_visible_gpus() else math.inf

    def fit_transform(self, tokens: Sequences) -> tuple[State, Array]:
        name = self.tokens.encoder
        state = {
            "width": min(self.window or choose_window_length(tokens), get_context_length(load_config(name))),
            "layers": select_upper_layers(count_used_layers(name, self.depth), self.layers),
            "pooling": resolve_pooling(name, self.pooling),
            "length": True,
        }
        return state, self.transform(state, tokens)

    def transform(self, state: State, tokens: Sequences) -> Array:
        # Runs of format 1 stored only the width, and runs of format 2 stored the pooling as `first_piece`.
        top_layer = load_config(self.tokens.encoder)["num_hidden_layers"]
        state = {"layers": [top_layer], "pooling": "first" if state.get("first_piece") else "mean"} | state
        unique_texts, unique_indices = tokens.deduplicate_rows()
        # If the time budget or an interrupt stops the encoding, the next run resumes from the finished batches.
        batch_directory = get_cache_path(self, compute_checkpoint_checksum(self.tokens.encoder), state)
        encodings = self._encode_texts(state, unique_texts, batch_directory)
        if batch_directory:
            remove_path(batch_directory)
        if state.get("length"):
            lengths = np.column_stack([np.log(unique_texts.lengths), np.sqrt(unique_texts.lengths)])
            encodings = np.hstack([encodings, lengths], dtype=np.float16)
        return np.asarray(encodings[unique_indices])

    def _encode_texts(self, state: State, texts: Sequences, batch_directory: Path | None) -> Array:
        directory, layers = resolve_checkpoint(self.tokens.encoder).resolve(), tuple(state["layers"])
        if self.int8:
            check_int8_supported(self.tokens.encoder)
            forward = _build_int8_forward(directory, compute_checkpoint_checksum(str(directory)), layers)
        elif self._resolve_engine() == "torch":
            shards = [texts[row_indices] for row_indices in split_into_shards(texts)]
            encode = partial(_encode_in_torch, directory, state, batch_directory)
            return np.vstack(map_over_devices(lambda process, shard: process.call(encode, shard), shards))
        elif is_small_batch(texts):
            forward = partial(NumpyEncoder.from_pretrained(str(directory)).compute_pooled_states, layers)
        else:
            forward = _build_keras_forward(directory, compute_checkpoint_checksum(str(directory)), layers)
        width, pooling = state["width"], state["pooling"]
        return encode_in_batches(
            lambda batch: forward(pack_for_pooling(batch, width, pooling)),
            texts,
            width,
            batch_directory=batch_directory,
        )


@dataclass(frozen=True)
class Comparisons(Feature):
    """The absolute differences and the products of two texts' standardized states, layer by layer."""

    first: Encodings
    second: Encodings

    def get_sources(self) -> tuple[Feature, ...]:
        return (self.first, self.second)

    def fit_transform(self, first: Array, second: Array) -> tuple[State, Array]:
        state = {"centre": (first.mean(axis=0, dtype=np.float32) + second.mean(axis=0, dtype=np.float32)) / 2}
        return state, self.transform(state, first, second)

    def transform(self, state: State, first: Array, second: Array) -> Array:
        def standardize_layers(encodings: Array) -> Array:
            centered = (encodings - state["centre"])[:, :-LENGTH_COLUMN_COUNT]
            centered = centered.reshape(len(encodings), self.first.layers, -1)
            return centered / np.maximum(centered.std(axis=2, keepdims=True), 1e-6)

        left, right = standardize_layers(first), standardize_layers(second)
        comparisons = np.concatenate([np.abs(left - right), left * right], axis=2, dtype=np.float16)
        log_lengths = first[:, -LENGTH_COLUMN_COUNT], second[:, -LENGTH_COLUMN_COUNT]
        return np.column_stack([comparisons.reshape(len(left), -1), *log_lengths])


def resolve_pooling(name: str, pooling: Pooling) -> str:
    """Return `pooling`, with "auto" replaced by the pooling that the checkpoint `name` was trained with."""
    if pooling != "auto":
        return pooling
    if name.partition("@")[0] in KNOWN_CONFIGS:
        return "mean"
    if trained_pooling := read_trained_pooling(name):
        return trained_pooling
    raise MissingWeightsError(
        f"pooling=auto needs the {POOLING_CONFIG_FILE} of {name}, which is not cached, and the hub does not respond. "
        "Go online once, or set pooling to mean, first or last."
    )


def select_upper_layers(depth: int, layer_count: int) -> list[int]:
    """Return `layer_count` evenly spaced layer numbers, from above the middle layer to the top one."""
    return [max(1, round(depth * (1 - step / (2 * layer_count)))) for step in reversed(range(layer_count))]


def encode_in_batches(
    encode: Callable[[Sequences], Array],
    texts: Sequences,
    width: int,
    batch_token_count: int | None = None,
    batch_directory: Path | None = None,
) -> Array:
    """Apply the thread-safe `encode` to batches of similar lengths, and return float16 rows in the order of `texts`.

    Finished batches are saved in `batch_directory`, and saved batches are loaded instead of encoded again.
    """
    default_token_count = 2048 if has_bfloat16() or list_visible_gpus() else 512  # 512 float32 tokens fit the CPU cache
    batches = split_batches_by_length(texts.lengths, width, batch_token_count or default_token_count)
    random.Random(0).shuffle(batches)  # long texts are slower, and the monitor extrapolates from the first batches
    paths = [batch_directory and batch_directory / f"{compute_fingerprint(texts[batch])}.npy" for batch in batches]
    monitor, pending_count = ProgressMonitor(), sum(not (path and path.exists()) for path in paths)

    def encode_batch(index: int) -> Array:
        is_pending = not ((path := paths[index]) and path.exists())
        encodings = load_or_compute_array(path, lambda: encode(texts[batches[index]]).astype(np.float16))
        if is_pending:
            monitor.record_step(step_count=pending_count)
        return encodings

    # One batch per core is faster than intra-op parallelism, especially on a busy machine.
    return np.concatenate(map_in_threads(encode_batch, range(len(batches))))[np.argsort(np.concatenate(batches))]


@lru_cache(maxsize=2)
def _build_keras_forward(directory: Path, checksum: str, layers: tuple[int, ...]) -> Callable[[PackedBatch], Array]:
    """Return the cached forward pass, because building the network is slow. `checksum` only invalidates the cache."""
    from foldwise.models.deep.keras_backend import build_predict_step, use_precision
    from foldwise.models.transformer.keras.networks import build_frozen_encoder

    with use_precision("auto"):
        network = build_frozen_encoder(str(directory), layers)
    return build_predict_step(network)


@lru_cache(maxsize=2)
def _build_int8_forward(directory: Path, checksum: str, layers: tuple[int, ...]) -> Callable[[PackedBatch], Array]:
    from foldwise.models.transformer.onnx_encoder import build_int8_forward

    return build_int8_forward(NumpyEncoder.from_pretrained(str(directory)), layers)


def _encode_in_torch(directory: Path, state: State, batch_directory: Path | None, texts: Sequences) -> Array:
    from foldwise.models.transformer.torch.frozen import BATCH_TOKEN_COUNT, open_text_encoder

    with open_text_encoder(directory, state["layers"], state["width"], state["pooling"]) as encode:
        return encode_in_batches(encode, texts, state["width"], BATCH_TOKEN_COUNT, batch_directory)
