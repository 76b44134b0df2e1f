"""Records of Kaggle submissions and pushed kernels, which are stored outside the immutable run directories."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from foldwise.core.files import write_json
from foldwise.store.timestamps import read_timestamp, write_timestamp

log = logging.getLogger("foldwise")
FORMAT = 1
Record = TypeVar("Record")


@dataclass(frozen=True, kw_only=True)
class Upload:
    run: str  # a run's id, a kernel's name and version, or a file's name
    cv: float | None
    reference: int = 0  # Kaggle's submission id
    score: float | None = None
    kernel: str | None = None
    version: int | None = None


@dataclass(frozen=True)
class PushedKernel:
    kernel: str
    version: int
    cv: float | None = None
    run: str | None = None  # the id of an inference kernel's run; None for a training kernel
    slug: str | None = None
    folder: str | None = None  # the directory that the kernel was built in
    time: int = 0  # the push time, in nanoseconds since the Unix epoch
    is_fetched: bool = False

    @property
    def output(self) -> Path:
        return Path(self.folder or "kernels", "output")


def list_uploads(root: Path) -> list[Upload]:
    uploads = (_read_record(file, Upload) for file in root.glob("uploads/[0-9]*.json"))
    return sorted(filter(None, uploads), key=lambda upload: upload.reference)


def record_upload(root: Path, upload: Upload) -> None:
    write_json(root / "uploads" / f"{upload.reference}.json", {"format": FORMAT, **asdict(upload)})


def load_last_push(root: Path) -> PushedKernel | None:
    file = root / "kernel.json"
    pushed = _read_record(file, PushedKernel) if file.is_file() else None
    if pushed and pushed.folder is None:  # format-1 stores recorded only the version and its score
        return replace(pushed, time=file.stat().st_mtime_ns, is_fetched=pushed.cv is not None)
    return pushed


def record_push(root: Path, pushed: PushedKernel) -> None:
    write_json(root / "kernel.json", {"format": FORMAT, **asdict(pushed)})


def record_kernel_build(root: Path) -> None:
    write_timestamp(root / "kernel-built")


def get_kernel_build_time(root: Path) -> int:
    return read_timestamp(root / "kernel-built")


def _read_record(file: Path, record_type: type[Record]) -> Record | None:
    try:
        return TypeAdapter(record_type).validate_json(file.read_bytes())
    except ValueError:
        log.warning("Skipping %s, which is damaged.", file)
        return None
