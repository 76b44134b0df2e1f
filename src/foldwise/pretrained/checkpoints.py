"""A pretrained checkpoint's files, by Hugging Face name or local directory."""

import hashlib
import json
import os
from collections.abc import Collection
from functools import cache
from pathlib import Path, PureWindowsPath

import numpy as np

from foldwise.core.arrays import Array
from foldwise.core.errors import UsageError
from foldwise.core.files import copy_file
from foldwise.pretrained import hub
from foldwise.pretrained.backbones import KNOWN_CONFIGS
from foldwise.pretrained.config import (
    STATIC_MODEL_TYPE,
    Config,
    check_architecture_supported,
    count_layer_parameters,
    find_keras_limitation,
    get_context_length,
    read_config,
    require_transformers,
)

SEARCH_PATH_VARIABLE = "FOLDWISE_ENCODERS"
# File names are in order of preference. Formats other than safetensors and tokenizer.json need transformers.
SAFETENSORS_FILES = ("model.safetensors", "model.safetensors.index.json")
WEIGHT_FILES = (*SAFETENSORS_FILES, "pytorch_model.bin", "pytorch_model.bin.index.json")
TOKENIZER_FILES = (
    *("tokenizer.json", "spm.model", "sentencepiece.bpe.model", "spiece.model", "vocab.txt", "vocab.json"),
    "tokenizer.model",
)
TOKENIZER_CONFIG_FILES = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
POOLING_CONFIG_FILE = "1_Pooling/config.json"


def get_directory_name(name: str) -> str:
    """Return the name of a checkpoint's directory in a Kaggle data set or under the search path."""
    return PureWindowsPath(name).name.partition("@")[0]  # PureWindowsPath splits on both `/` and `\`


def is_version_of(name: str, original: str) -> bool:
    """Return whether `name` is a revision, a local copy or a kernel's copy of `original`, judging by its prefix."""
    return get_directory_name(name).startswith(get_directory_name(original))


def resolve_checkpoint(name: str) -> Path:
    """Return the checkpoint's directory, downloading it if needed. Raise `UsageError` if no engine can run it."""
    directory = _find_local_directory(name) or _find_cached_directory(name) or _download_checkpoint(name)
    _check_config(name, directory)
    for filenames, native_filenames in ((TOKENIZER_FILES, TOKENIZER_FILES[:1]), (WEIGHT_FILES, SAFETENSORS_FILES)):
        if not (filename := _find_first_file(directory, filenames)):
            raise UsageError(f"The encoder in {directory} lacks {filenames[0]}.")
        if filename not in native_filenames:
            require_transformers(name, f"has {filename} and no {filenames[0]}")
    if missing_shard := _find_missing_shard(directory):
        raise UsageError(f"The encoder in {directory} lacks the shard {missing_shard}.")
    return directory


def is_cached(name: str) -> bool:
    """Return whether `resolve_checkpoint` would download nothing."""
    return bool(_find_local_directory(name) or _find_cached_directory(name))


def lacks_safetensors(name: str) -> bool:
    """Return whether the checkpoint is on this machine and has none of `SAFETENSORS_FILES`."""
    directory = _find_local_directory(name) or (None if name in KNOWN_CONFIGS else _find_cached_directory(name))
    return directory is not None and not _find_first_file(directory, SAFETENSORS_FILES)


def load_config(name: str) -> Config:
    """Return the checkpoint's configuration, without downloading its weights.

    If `name` is in `KNOWN_CONFIGS` and is not a local directory, return that partial config and ignore the hub cache.
    """
    directory = _find_local_directory(name)
    if directory is None and name in KNOWN_CONFIGS:
        return KNOWN_CONFIGS[name]
    return read_config(directory or hub.find_cached_directory(name) or hub.download_config(name))


def clip_to_context_length(name: str, token_count: int) -> int:
    """Return `token_count`, limited to the checkpoint's context length minus the two special tokens."""
    return min(token_count, get_context_length(load_config(name)) - 2)


def pin_revision(name: str) -> str:
    """Return a name that resolves to the same weights later, from any working directory."""
    directory = resolve_checkpoint(name)
    if directory == Path(name):
        return str(directory.resolve())
    return name if _find_local_directory(name) else f"{name.partition('@')[0]}@{directory.name}"


def _find_local_directory(name: str) -> Path | None:
    roots = filter(None, os.environ.get(SEARCH_PATH_VARIABLE, "").split(os.pathsep))
    directories = (Path(name), *(Path(root) / get_directory_name(name) for root in roots))
    return next((directory for directory in directories if (directory / "config.json").is_file()), None)


def _find_cached_directory(name: str) -> Path | None:
    directory = hub.find_cached_directory(name)
    if not directory or not _list_weight_filenames(directory) or _find_missing_shard(directory):
        return None
    return directory if _find_first_file(directory, TOKENIZER_FILES) else None


def _find_first_file(directory: Path, filenames: tuple[str, ...]) -> str | None:
    return next((filename for filename in filenames if (directory / filename).is_file()), None)


def _list_weight_filenames(directory: Path) -> list[str]:
    """Return the single weight file, or a shard index followed by its shards."""
    filename = _find_first_file(directory, WEIGHT_FILES)
    if not filename or not filename.endswith(".json"):
        return [filename] if filename else []
    try:
        shards = json.loads((directory / filename).read_bytes())["weight_map"].values()
        return [filename, *sorted({PureWindowsPath(shard).name for shard in shards})]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{directory / filename} is not a shard index with a weight_map.") from error


def _find_missing_shard(directory: Path) -> str | None:
    return next((shard for shard in _list_weight_filenames(directory) if not (directory / shard).is_file()), None)


def _check_config(name: str, directory: Path) -> None:
    config = read_config(directory)
    if config.get("model_type") == STATIC_MODEL_TYPE:
        return
    check_architecture_supported(name, config)
    if reason := find_keras_limitation(config):
        require_transformers(name, reason)


def _download_checkpoint(name: str) -> Path:
    """Download the checkpoint `name`. The weights come last, after the check that an installed engine can run them."""
    directory, repository = hub.download_config(name), name.partition("@")[0]
    _check_config(name, directory)

    def download_file(filename: str) -> Path | None:
        return hub.download_file(repository, directory.name, filename)

    hub.complete_snapshot(repository, directory, POOLING_CONFIG_FILE)
    if not download_file(TOKENIZER_FILES[0]):
        require_transformers(name, f"has no {TOKENIZER_FILES[0]}")
        for filename in (*TOKENIZER_CONFIG_FILES, *TOKENIZER_FILES[1:]):
            download_file(filename)
    for filename in WEIGHT_FILES:
        if filename not in SAFETENSORS_FILES:
            require_transformers(name, f"has no {WEIGHT_FILES[0]}")
        if download_file(filename):
            break
    for shard in _list_weight_filenames(directory)[1:]:
        download_file(shard)
    return directory


def list_checkpoint_files(name: str) -> list[Path]:
    """Return the files that determine the model's hidden states: its config, tokenizer and weights."""
    directory = resolve_checkpoint(name)
    has_native_tokenizer = (directory / TOKENIZER_FILES[0]).is_file()
    tokenizer_filenames = TOKENIZER_FILES[:1] if has_native_tokenizer else (*TOKENIZER_FILES, *TOKENIZER_CONFIG_FILES)
    filenames = ("config.json", *tokenizer_filenames, *_list_weight_filenames(directory))
    return [directory / filename for filename in filenames if (directory / filename).is_file()]


def copy_checkpoint(name: str, destination: Path, excluded_files: Collection[Path] = ()) -> None:
    """Copy the checkpoint, so that `destination` can be used in place of `name`."""
    directory = resolve_checkpoint(name)
    _ensure_pooling_config(name)
    for file in filter(Path.is_file, (*list_checkpoint_files(name), directory / POOLING_CONFIG_FILE)):
        if file not in excluded_files:
            copy_file(file, destination / file.relative_to(directory))


def compute_checkpoint_checksum(name: str) -> str:
    """Return a digest of the checkpoint's content, independent of its directory's path and name."""
    return hashlib.sha256(b"".join(map(compute_file_digest, list_checkpoint_files(name)))).hexdigest()[:20]


def compute_file_digest(file: Path) -> bytes:
    return _compute_cached_digest(file.resolve(), file.stat().st_size, file.stat().st_mtime_ns)


@cache
def _compute_cached_digest(file: Path, byte_count: int, modification_time: int) -> bytes:
    """`byte_count` and `modification_time` only invalidate the cache."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def read_trained_pooling(name: str) -> str | None:
    """Return the pooling that a sentence model was trained with: `first`, `last` or, by default, `mean`.

    Return None if the hub is unreachable and the cache does not record whether the model has a pooling config.
    """
    if not _ensure_pooling_config(name):
        return None
    file = resolve_checkpoint(name) / POOLING_CONFIG_FILE
    config = json.loads(file.read_bytes()) if file.is_file() else {}
    if config.get("pooling_mode_cls_token") or config.get("pooling_mode") == "cls":
        return "first"
    return "last" if config.get("pooling_mode_lasttoken") or config.get("pooling_mode") == "lasttoken" else "mean"


def _ensure_pooling_config(name: str) -> bool:
    """Download `POOLING_CONFIG_FILE`, which transformers does not cache.

    Return False if the hub is unreachable and the cache has no record of the file.
    """
    directory, is_local = resolve_checkpoint(name), bool(_find_local_directory(name))
    return is_local or hub.complete_snapshot(name.partition("@")[0], directory, POOLING_CONFIG_FILE)


def count_used_layers(name: str, depth: int | None) -> int:
    layer_count: int = load_config(name)["num_hidden_layers"]
    return min(layer_count, depth or layer_count)


def estimate_parameter_count(name: str) -> int:
    """Estimate the number of parameters in the token embeddings and the layers."""
    config = load_config(name)
    if "num_hidden_layers" not in config:  # static embeddings, whose config lacks the vocabulary size
        return int(config.get("hidden_dim", 256) * 30_000)
    embedding_count = config["hidden_size"] * config.get("vocab_size", 0)
    return int(embedding_count + count_layer_parameters(config) * config["num_hidden_layers"])


def read_weights(name: str, suffix: str = "") -> dict[str, Array]:
    """Return the safetensors weights whose names end in `suffix`, as float32."""
    import ml_dtypes  # noqa: F401  (registers bfloat16 with NumPy)
    from safetensors import safe_open

    weights: dict[str, Array] = {}
    for path in (path for path in list_checkpoint_files(name) if path.suffix == ".safetensors"):
        with safe_open(path, framework="numpy") as file:
            keys = file.keys()
            weights |= {
                key: file.get_tensor(key).astype(np.float32, copy=False) for key in keys if key.endswith(suffix)
            }
    return weights
