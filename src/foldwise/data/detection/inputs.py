"""The argument of each task's `detect_task`. See `Task.detector`."""

from dataclasses import dataclass

from foldwise.data.detection.overrides import Overrides
from foldwise.data.tables import Table


@dataclass(frozen=True)
class DetectionInputs:
    train: Table
    test: Table | None
    sample: Table | None
    overrides: Overrides
    targets: list[str]  # the declared or most likely label columns; empty if there is no clear candidate
