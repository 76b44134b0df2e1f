import re
import tarfile
from pathlib import Path

import polars as pl

from foldwise import Competition, UsageError
from foldwise.core.files import require_fits_in_memory
from foldwise.data.sources import build_missing_data_error
from foldwise.data.tables import decode_text

REVIEW_PATH = re.compile(r"(?:^|/)(pos|neg)/(cv(\d)\d\d_\d+)\.txt$")


def read_review_files(directory: Path) -> dict[str, bytes]:
    """Return each review file by path, from the extracted directory or else from the published archive."""
    if extracted := {file.as_posix(): file.read_bytes() for file in directory.rglob("cv*.txt")}:
        return extracted
    path = directory if directory.is_file() else next(directory.glob("*.tar.gz"), None)
    if path is None:
        raise build_missing_data_error(competition, directory, ["review_polarity.tar.gz"])
    try:
        with tarfile.open(path) as archive:
            require_fits_in_memory(path, sum(member.size for member in archive))
            return {member.name: file.read() for member in archive if (file := archive.extractfile(member))}
    except (tarfile.TarError, EOFError) as error:
        raise UsageError(f"{path} is damaged or incomplete. Download it again.") from error


def read_reviews(directory: Path) -> dict[str, pl.DataFrame]:
    matches = ((REVIEW_PATH.search(name), content) for name, content in read_review_files(directory).items())
    rows = sorted((match[2], match[1], match[3], decode_text(content).read()) for match, content in matches if match)
    if not rows:
        raise build_missing_data_error(competition, directory, ["the pos and neg directories"])
    return {"train": pl.DataFrame(rows, schema=["id", "label", "fold", "review"], orient="row")}


competition = Competition(
    name="review-polarity",
    aliases=("polarity",),
    read=read_reviews,
    test=None,
    id="id",
    text="review",
    target="label",
    metric="accuracy",
    fold_column="fold",
)
