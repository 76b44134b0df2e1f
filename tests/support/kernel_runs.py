"""Runs a built kernel as Kaggle would, with `input/` as its input directory."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path


def run_kernel_script(directory, code=0):
    """Run `directory`/kernel.py in `working/`, and assert its exit `code`.

    CI sets FOLDWISE_KERNEL_PYTHON to an interpreter with Kaggle's library versions and without foldwise.
    """
    working_directory = Path("working")
    working_directory.mkdir(exist_ok=True)
    shutil.copy(directory / "kernel.py", working_directory)
    python = os.environ.get("FOLDWISE_KERNEL_PYTHON")
    environment = os.environ | {"KAGGLE_INPUT_DIR": str(Path("input").resolve())}
    if python:
        environment["PYTHONPATH"] = ""
    process = subprocess.run(
        [python or sys.executable, "kernel.py"], cwd=working_directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == code, process.stderr
    return process


def read_kernel_summary():
    return json.loads(Path("working/summary.json").read_text())
