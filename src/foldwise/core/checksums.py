"""Checksums of stored files. A crash can leave a file at its full size and filled with zeros."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class StoredFile:
    size: int
    crc32: int | None  # None for a file stored in format 1, which has no checksums

    @classmethod
    def from_path(cls, path: Path) -> "StoredFile":
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
        return cls(path.stat().st_size, checksum)

    def matches(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        if self.crc32 is not None:
            return StoredFile.from_path(path) == self
        with path.open("rb") as file:
            return file.read(1) != b"\0"  # no stored format starts with a NUL byte


def compute_checksums(directory: Path) -> dict[str, StoredFile]:
    files = filter(Path.is_file, sorted(directory.rglob("*")))
    return {file.relative_to(directory).as_posix(): StoredFile.from_path(file) for file in files}


def build_size_checks(sizes: Mapping[str, int]) -> dict[str, StoredFile]:
    return {name: StoredFile(size, None) for name, size in sizes.items()}


def are_files_intact(directory: Path, files: Mapping[str, StoredFile]) -> bool:
    return all(file.matches(directory / name) for name, file in files.items())
