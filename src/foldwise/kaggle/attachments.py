"""The dependencies of a PyTorch run on Kaggle: base weights in an attached model, and wheels of missing libraries."""

import json
import logging
import os
import subprocess
import sys
import zipfile
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path

from foldwise.core.code_versions import get_library_version
from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.core.files import copy_file, write_json
from foldwise.kaggle.versions import KAGGLE_VERSIONS, MISSING_LIBRARIES
from foldwise.pretrained.checkpoints import (
    compute_file_digest,
    copy_checkpoint,
    list_checkpoint_files,
    load_config,
)
from foldwise.pretrained.config import is_decoder

log = logging.getLogger("foldwise")
LARGE_WEIGHT_BYTES = 1e9
ATTACHED_WEIGHTS_FILE = "attached-weights.json"  # replaces the weight files in a bundled checkpoint
WHEEL_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_24_x86_64", "manylinux2014_x86_64")


def copy_backbone(name: str, destination: Path, has_attachments: bool) -> None:
    """Copy the checkpoint `name` to `destination`. With `has_attachments`, omit the weights of a large backbone.

    The weights are omitted for a decoder, or if their size is at least `LARGE_WEIGHT_BYTES`. Only the attachment's
    weight files must match the checkpoint, because mirrors of a model often edit the other files.
    """
    weight_files = [file for file in list_checkpoint_files(name) if file.suffix in (".safetensors", ".bin")]
    byte_count = sum(file.stat().st_size for file in weight_files)
    if has_attachments and (byte_count >= LARGE_WEIGHT_BYTES or is_decoder(load_config(name))):
        log.info("The kernel will read the weights of %s from its attachments.", name)
        copy_checkpoint(name, destination, excluded_files=weight_files)
        digests = {file.name: [file.stat().st_size, compute_file_digest(file).hex()] for file in weight_files}
        write_json(destination / ATTACHED_WEIGHTS_FILE, digests)
        return
    if byte_count >= LARGE_WEIGHT_BYTES:
        log.warning(
            "The dataset includes the %.1f GB of %s. To upload only the fits, --attach a Kaggle model that holds it.",
            byte_count / 1e9,
            name,
        )
    copy_checkpoint(name, destination)


def link_attached_weights(bundled_directory: Path, input_directory: Path, link_directory: Path) -> None:
    """Copy each bundled checkpoint that lacks weights to `link_directory`.

    Add symbolic links to the matching weight files under `input_directory`.
    """
    for listing in bundled_directory.glob(f"*/{ATTACHED_WEIGHTS_FILE}"):
        checkpoint = listing.parent
        for file in filter(Path.is_file, checkpoint.rglob("*")):
            copy_file(file, link_directory / file.relative_to(bundled_directory))
        for filename, (byte_count, digest) in json.loads(listing.read_bytes()).items():
            tree = os.walk(input_directory, followlinks=True)
            files = (Path(directory, filename) for directory, _, names in tree if filename in names)
            matches = (f for f in files if f.stat().st_size == byte_count and compute_file_digest(f).hex() == digest)
            if (match := next(matches, None)) is None:
                raise FoldwiseError(
                    f"No attached model or dataset contains the {filename} of {checkpoint.name}. Attach the revision "
                    "that the run was trained on, or a dataset from `foldwise weights`."
                )
            (link_directory / checkpoint.name / filename).symlink_to(match)


def download_wheels(libraries: Collection[str], directory: Path) -> None:
    """Download a wheel for Kaggle's image of each of `libraries` in `MISSING_LIBRARIES`, at the installed version."""
    for library in (library for library in MISSING_LIBRARIES if library in libraries):
        requirement = f"{library}=={get_library_version(library)}"
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        command += [f"--python-version={KAGGLE_VERSIONS['Python']}", *(f"--platform={tag}" for tag in WHEEL_PLATFORMS)]
        process = subprocess.run(
            [*command, f"--dest={directory}", requirement], capture_output=True, text=True, check=False
        )
        if process.returncode:
            raise UsageError(
                f"Kaggle's image lacks {library}, and pip could not download {requirement}: {process.stderr[-300:]}"
            )


def install_wheels(wheel_directory: Path, target_directory: Path) -> None:
    """Extract the wheels of libraries that are not installed to `target_directory`, which is added to `sys.path`."""
    for wheel in wheel_directory.glob("*.whl"):
        if not find_spec(wheel.name.partition("-")[0]):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(target_directory)
    if target_directory.is_dir():
        sys.path.append(str(target_directory))
