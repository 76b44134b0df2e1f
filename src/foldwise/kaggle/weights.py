"""Exports pretrained encoders for Kaggle, where a kernel identifies each encoder by checksum."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from foldwise.core.errors import FoldwiseError
from foldwise.core.files import remove_path
from foldwise.core.fingerprint import compute_fingerprint
from foldwise.kaggle.script import build_title
from foldwise.pretrained.checkpoints import compute_checkpoint_checksum, copy_checkpoint, get_directory_name


def get_portable_name(encoder: str) -> str:
    """Return a name that contains no local path and differs between revisions of one model."""
    return f"{get_directory_name(encoder)}-{compute_checkpoint_checksum(encoder)[:8]}"


def replace_encoder_names(settings: Mapping[str, Any], encoders: Collection[str]) -> dict[str, Any]:
    return {key: get_portable_name(str(value)) if str(value) in encoders else value for key, value in settings.items()}


def compute_encoder_checksums(encoders: Collection[str]) -> dict[str, str]:
    """Return each encoder's checksum by its portable name."""
    return {get_portable_name(name): compute_checkpoint_checksum(name) for name in encoders}


def build_weights_title(encoders: Collection[str]) -> str:
    """Return a dataset title that includes a fingerprint of the weights, so that other weights get another title."""
    return build_title("weights", f"-{compute_fingerprint(set(map(compute_checkpoint_checksum, encoders)))[:10]}")


def copy_encoders(encoders: Collection[str], directory: Path) -> None:
    for name in encoders:
        copy_checkpoint(name, directory / get_portable_name(name))


def remove_stale_encoders(encoders: Collection[str], directory: Path) -> None:
    """Remove the exported encoders in `directory` that are not in `encoders`.

    The directory name of an exported encoder ends with a prefix of its checksum.
    """
    expected = compute_encoder_checksums(encoders)
    for config in directory.glob("*/config.json"):
        name, checksum = config.parent.name, find_encoder_checksum(config.parent)
        if checksum and name.endswith(f"-{checksum[:8]}") and name not in expected:
            remove_path(config.parent)


def find_encoder_checksum(directory: Path) -> str | None:
    """Return the checksum of the encoder in `directory`, or None if its config.json does not belong to an encoder."""
    with suppress(FoldwiseError, ValueError, KeyError, TypeError, AttributeError):
        return compute_checkpoint_checksum(str(directory))
    return None
