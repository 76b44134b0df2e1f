"""The options of a run, shared by the command line, the Python API and kernels."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

from foldwise.core.errors import UsageError, require_known

PRESETS = ("fast", "standard", "best", "all")
BLENDS = ("mean", "stack", "weighted", "rank", "vote")  # a tie in CV score selects the earlier method
SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
# These options control where and how a run is executed, and do not affect the run's models.
EXECUTION_OPTIONS = ("data", "runs", "out", "jobs", "scheduler", "refit", "name", "in_kernel")
NO_SETTINGS: Mapping[str, Any] = MappingProxyType({})

PathLike = str | Path
Models = str | Sequence[str] | Mapping[str, Any]  # names, or a mapping of names to settings or custom models
Files = PathLike | Sequence[PathLike]


@dataclass(frozen=True, kw_only=True)
class Options:
    data: PathLike | None = None
    preset: str | None = None
    models: Models = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    vectors: Files = ()
    blend: str | None = None
    folds: int | None = None
    fold_seed: int | None = None
    seed: int = 0
    seeds: int = 1
    extra: Files = ()
    pseudo: bool = False
    all_rows: bool = False
    jobs: int | None = None
    scheduler: str | None = None
    budget: str | float | None = None
    replay: str | None = None
    allow_external: bool = False
    repeats: bool = True
    refit: bool = False
    name: str | None = None
    runs: PathLike = "runs"
    out: PathLike | None = None
    in_kernel: bool = False  # continue after errors and always write a submission, as a kernel cannot be rerun

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Build options from a function's `arguments`, ignoring the names that are not fields of `Options`."""
        return cls(**{option.name: arguments[option.name] for option in fields(cls) if option.name in arguments})

    def __post_init__(self) -> None:
        if self.preset and self.models:
            raise UsageError("Pass either --preset or --models, not both.")
        if self.replay and (self.preset or self.models or self.settings):
            raise UsageError("--replay trains the models of a stored run. Remove --preset, --models and --set.")
        if self.name is not None and (self.name.strip() in ("", "latest") or not self.name.isprintable()):
            raise UsageError(f"--name {self.name!r}: the name must be one line of text, and not 'latest'.")
        if self.blend:
            require_known("blend", self.blend, BLENDS)
        integers = [
            ("jobs", self.jobs, 1),
            ("seeds", self.seeds, 1),
            ("seed", self.seed, 0),
            ("fold-seed", self.fold_seed, 0),
        ]
        for name, value, minimum in integers:
            if value is not None and not minimum <= value <= 1_000_000:
                raise UsageError(f"--{name} is {value}; it must be between {minimum} and 1000000.")
        if self.budget_seconds is not None and self.budget_seconds < 5:
            raise UsageError(
                f"--budget {self.budget} is too short to read the data and write a file. Pass at least 5s."
            )

    def get_training_choices(self) -> dict[str, Any] | None:
        """Return the non-default options that affect training, as JSON values, or None if `models` is a mapping."""
        if isinstance(self.models, Mapping) and self.models:
            return None
        names = (option.name for option in fields(self) if option.name not in EXECUTION_OPTIONS)
        values = {name: getattr(self, name) for name in names} | {
            "vectors": self.vector_paths or (),
            "extra": self.extra_paths or (),
        }
        values = {name: value for name, value in values.items() if value != getattr(Options(), name)}
        return dict(
            json.loads(json.dumps(values, default=lambda item: dict(item) if isinstance(item, Mapping) else str(item)))
        )

    @property
    def round_count(self) -> int:
        """The number of training rounds. Each round adds one blend member per model."""
        return 2 if self.pseudo else 1

    @property
    def uses_planner(self) -> bool:
        return self.budget is not None and not self.models and not self.replay

    @property
    def is_preset(self) -> bool:
        """Whether the run trains exactly a preset's models."""
        return self.budget is None and not self.models and not self.replay

    @property
    def vector_paths(self) -> list[Path]:
        return _resolve_paths(self.vectors)

    @property
    def extra_paths(self) -> list[Path]:
        return _resolve_paths(self.extra)

    @property
    def budget_seconds(self) -> float | None:
        if not isinstance(self.budget, str):
            return self.budget
        term = r"(\d+(?:\.\d+)?)\s*(h|m|s)(?:ours?|in|inutes?|ec|econds?)?\s*"
        if not re.fullmatch(f"({term})+", text := self.budget.strip().lower()):
            raise UsageError(f"--budget {self.budget!r} is not a duration. Write it like 90s, 30m or 1h30m.")
        return sum(float(amount) * SECONDS_PER_UNIT[unit] for amount, unit in re.findall(term, text))


def _resolve_paths(files: Files) -> list[Path]:
    paths = [files] if isinstance(files, str | Path) else files or []
    return [Path(path).expanduser().resolve() for path in paths if path]


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
