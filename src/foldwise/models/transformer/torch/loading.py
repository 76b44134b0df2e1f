"""Loads a checkpoint once per process; its copies share parameter memory. Import this only in the PyTorch process."""

import copy
import gc
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel

from foldwise.core.errors import UsageError
from foldwise.core.machine import Precision, has_bfloat16
from foldwise.pretrained.checkpoints import list_checkpoint_files

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class LoadOptions:
    directory: Path
    weight_dtype: torch.dtype
    dropout: float = 0.0
    is_quantized: bool = False


_loaded_models: dict[Any, Any] = {}  # at most one model, keyed by `LoadOptions` and file sizes and mtimes


def choose_compute_dtype(precision: Precision) -> torch.dtype:
    """Return the dtype of mixed precision: for `auto`, the fastest that the device supports natively."""
    if precision != "auto":
        return getattr(torch, precision)
    if DEVICE.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if has_bfloat16() else torch.float32


def copy_pretrained_model(options: LoadOptions) -> Any:
    """Return a frozen model whose parameters share memory with the loaded checkpoint, until `unshare_parameter`."""
    model = _get_loaded_model(options)
    shared: dict[int, Any] = {}
    for parameter in model.parameters():
        if quantization_state := getattr(parameter, "quant_state", None):
            shared |= {id(parameter): parameter, id(quantization_state): quantization_state}
        else:
            shared[id(parameter)] = torch.nn.Parameter(parameter.data, requires_grad=False)
    return copy.deepcopy(model, shared)


def unshare_parameter(parameter: torch.nn.Parameter) -> None:
    """Copy `parameter` to separate float32 memory, so that training does not modify the loaded checkpoint."""
    parameter.data = parameter.data.to(torch.float32, copy=True)


def release_memory() -> None:
    """Return the memory of unreachable tensors to the device."""
    gc.collect()
    torch.cuda.empty_cache()


def _get_loaded_model(options: LoadOptions) -> Any:
    files = map(Path.stat, list_checkpoint_files(str(options.directory)))
    key = options, tuple((file.st_size, file.st_mtime_ns) for file in files)
    if key not in _loaded_models:
        _loaded_models.clear()
        gc.unfreeze()
        release_memory()
        _loaded_models[key] = _load_model(options)
        gc.freeze()  # excludes the libraries' objects from later garbage collections, saving about 0.3 s each
    return _loaded_models[key]


def _load_model(options: LoadOptions) -> Any:
    directory = options.directory
    try:
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
        text_config = config.get_text_config()
        rates = (key for key, value in text_config.to_dict().items() if "drop" in key and type(value) is float)
        text_config.update(
            {key: options.dropout if key.endswith(("dropout", "_prob", "pdrop")) else 0.0 for key in rates}
        )
        text_config.use_cache = False
        model, report = AutoModel.from_pretrained(
            directory,
            config=config,
            dtype=options.weight_dtype,
            trust_remote_code=False,
            output_loading_info=True,
            **_get_placement_arguments(options),
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"transformers cannot load the checkpoint in {directory}: {str(error)[:300]}") from error
    if missing_keys := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise UsageError(f"The checkpoint in {directory} has no weights for {missing_keys[0]}.")
    model = getattr(model, "language_model", model)  # without a multimodal model's other towers
    return model.requires_grad_(False) if options.is_quantized else model.requires_grad_(False).to(DEVICE)


def _get_placement_arguments(options: LoadOptions) -> dict[str, Any]:
    """Return the device and quantization arguments. A `device_map` loads weights onto the GPU one at a time."""
    if not options.is_quantized:
        return {"device_map": {"": DEVICE}} if DEVICE.type == "cuda" and find_spec("accelerate") else {}
    from transformers import BitsAndBytesConfig

    config = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=options.weight_dtype
    )
    return {"quantization_config": config, "device_map": {"": DEVICE}}
