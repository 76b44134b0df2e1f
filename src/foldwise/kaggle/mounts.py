"""Locates the competition's data and the attached datasets of a running kernel."""

import os
from collections.abc import Mapping
from pathlib import Path

from foldwise.core.errors import FoldwiseError
from foldwise.data.competition import Competition
from foldwise.kaggle.bundle import METADATA_FILE, BundleMetadata
from foldwise.kaggle.weights import find_encoder_checksum
from foldwise.pretrained.checkpoints import SEARCH_PATH_VARIABLE


def get_input_directory() -> Path:
    return Path(os.environ.get("KAGGLE_INPUT_DIR", "/kaggle/input")).resolve()


def find_attached_files(name: str) -> list[Path]:
    """Return all files called `name` under the input directory."""
    tree = os.walk(get_input_directory(), followlinks=True)
    return sorted(Path(directory) / name for directory, _, files in tree if name in files)


def list_mount_candidates(competition: Competition) -> list[Path]:
    """Return the directories at which Kaggle may mount the competition's data."""
    slug = competition.slug or competition.name
    return [get_input_directory() / slug, get_input_directory() / "competitions" / slug]


def find_data_directory(competition: Competition, temporary_directory: Path) -> Path:
    candidates = list_mount_candidates(competition)
    if mounted := next(filter(Path.is_dir, candidates), None):
        return mounted
    if competition.generate:
        (generated := temporary_directory / "data").mkdir()
        competition.generate(generated)
        return generated
    raise FoldwiseError(
        f"The data is in neither {candidates[0]} nor {candidates[1]}. Add the competition to the kernel's inputs."
    )


def find_bundle(run_id: str, key: str) -> Path:
    """Return the directory of the attached inference bundle whose checksum is `key`."""
    bundles = {file.parent: BundleMetadata.from_directory(file.parent) for file in find_attached_files(METADATA_FILE)}
    if match := next((directory for directory, metadata in bundles.items() if metadata.key == key), None):
        return match
    others = "".join(f" {path} contains another build, of run {metadata.run}." for path, metadata in bundles.items())
    raise FoldwiseError(
        f"No attached dataset contains run {run_id}.{others} Attach the dataset/ that was built with this kernel."
    )


def link_encoders(checksums: Mapping[str, str], link_directory: Path) -> None:
    """In `link_directory`, link each name in `checksums` to the attached encoder with that checksum.

    `link_directory` becomes the checkpoint search path.
    """
    link_directory.mkdir()
    os.environ[SEARCH_PATH_VARIABLE] = str(link_directory)
    attached = _find_attached_encoders() if checksums else {}
    for name, checksum in checksums.items():
        if checksum not in attached:
            others = "".join(f" {directory} contains other weights." for directory in attached.values())
            raise FoldwiseError(
                f"No attached dataset or model contains the weights of {name}.{others} "
                "Prepare a dataset with `foldwise weights`."
            )
        (link_directory / name).symlink_to(attached[checksum])


def _find_attached_encoders() -> dict[str, Path]:
    """Return the directories of the attached encoders by checksum."""
    directories = (config.parent for config in find_attached_files("config.json"))
    return {checksum: directory for directory in directories if (checksum := find_encoder_checksum(directory))}


def find_vectors(name: str) -> Path:
    """Return the attached vector file `name`. Kaggle extracts uploaded archives, so an extracted member matches too."""
    file_name, _, member = name.partition("/")
    if matches := find_attached_files(file_name):
        return matches[0] / member
    stem = Path(file_name).stem
    for candidate in [Path(member).name] if member else [f"{stem}.txt", f"{stem}.vec", f"{stem}.bin", stem]:
        if matches := find_attached_files(candidate):
            return matches[0]
    raise FoldwiseError(f"No attached dataset contains the vectors {name}.")
