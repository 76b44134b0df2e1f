"""Selects the library that runs a transformer. Keras is faster on a CPU; PyTorch supports more architectures."""

from importlib.util import find_spec
from typing import Literal

from foldwise.core.errors import UsageError
from foldwise.core.hardware import Hardware
from foldwise.core.machine import get_keras_backend, list_usable_gpus, list_visible_gpus
from foldwise.pretrained.checkpoints import WEIGHT_FILES, lacks_safetensors, load_config, resolve_checkpoint
from foldwise.pretrained.config import (
    check_architecture_supported,
    find_keras_limitation,
    has_transformers,
    require_transformers,
)

Engine = Literal["auto", "keras", "torch"]
ENGINE_LIBRARIES = {"keras": ("keras", "tensorflow"), "torch": ("torch", "transformers")}


def resolve_engine(name: str, requested: Engine) -> str:
    """Download the checkpoint `name` and return its engine. Raise `UsageError` if `requested` cannot run it."""
    resolve_checkpoint(name)
    check_architecture_supported(name, load_config(name))
    if requested == "keras" and (requirement := _find_torch_requirement(name)):
        raise UsageError(f"{name} {requirement}, which engine=keras does not implement.")
    if requested == "torch":
        require_transformers(name, "is to run with engine=torch")
    return predict_engine(name, requested)


def predict_engine(name: str, requested: Engine, hardware: Hardware | None = None) -> str:
    """Return the engine on `hardware`, by default this machine, without downloading any weights."""
    if requested != "auto":
        return requested
    if _find_torch_requirement(name):
        return "torch"
    has_gpu = is_torch_gpu_available() if hardware is None else hardware.count_gpus("torch") and has_transformers()
    return "torch" if has_gpu else "keras"


def check_int8_supported(name: str) -> None:
    resolve_checkpoint(name)
    if requirement := _find_torch_requirement(name):
        raise UsageError(f"{name} {requirement}, which precision=int8 does not implement.")
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise UsageError('precision=int8 needs ONNX Runtime. In the foldwise checkout, run: pip install ".[int8]"')


def _find_torch_requirement(name: str) -> str | None:
    return f"has no {WEIGHT_FILES[0]}" if lacks_safetensors(name) else find_keras_limitation(load_config(name))


def is_torch_gpu_available() -> bool:
    return bool(list_visible_gpus() and has_transformers() and list_usable_gpus("torch"))


def get_engine_backend(engine: str) -> str:
    return "torch" if engine == "torch" else get_keras_backend()
