"""Downloads a competition's files."""

import logging
import sys
import zipfile
from pathlib import Path

from foldwise.core.errors import FoldwiseError
from foldwise.core.files import PARTIAL_PREFIX, remove_path
from foldwise.data.adapters import resolve_data_directory
from foldwise.data.competition import Competition
from foldwise.kaggle.client import KaggleClient
from foldwise.kaggle.script import require_slug

log = logging.getLogger("foldwise")


def download_data(competition: Competition, data: str | Path | None) -> Path:
    """Download and extract the competition's files, and return the data directory. Existing files are kept."""
    client, directory = KaggleClient(require_slug(competition)), resolve_data_directory(competition, data)
    staging = directory / f"{PARTIAL_PREFIX}download"  # kept after a failure, so that the download can resume
    client.download_files(staging, quiet=not sys.stderr.isatty())
    try:
        with zipfile.ZipFile(next(staging.glob("*.zip"))) as archive:
            archive.extractall(staging / "files")
    except (zipfile.BadZipFile, StopIteration, EOFError) as error:
        remove_path(staging)
        raise FoldwiseError("The downloaded archive is damaged. Run the command again.") from error
    # The training file is moved last, so that an interrupted move is not mistaken for complete data.
    for file in sorted((staging / "files").iterdir(), key=lambda file: "train" in file.name.lower()):
        if (directory / file.name).exists():
            log.info("Keeping the existing %s.", file.name)
        else:
            file.replace(directory / file.name)
    remove_path(staging)
    return directory
