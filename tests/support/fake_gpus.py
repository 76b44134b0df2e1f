"""A fake NVIDIA driver, and fake backends that can or cannot use its GPUs."""

import os

from foldwise.core import machine

BACKENDS = {
    "tensorflow": "class config:\n    list_physical_devices = lambda kind: {usable} * ['gpu']",
    "torch": "class cuda:\n    is_available = lambda: {usable}",
}


def clear_gpu_caches():
    machine.list_visible_gpus.cache_clear()
    machine._can_use_gpu.cache_clear()
    for backend in BACKENDS:
        os.environ.pop(f"FOLDWISE_{backend.upper()}_HAS_GPU", None)


def install_fake_gpus(directory, monkeypatch, gpu_count, **usable):
    directory.mkdir()
    driver = directory / "nvidia-smi"
    driver.write_text("#!/bin/sh\n" + "".join(f"echo 'GPU {number}: Fake GPU'\n" for number in range(gpu_count)))
    driver.chmod(0o755)
    for backend, is_usable in usable.items():
        (directory / f"{backend}.py").write_text(BACKENDS[backend].format(usable=is_usable))
    monkeypatch.setenv("PATH", str(directory), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    clear_gpu_caches()
