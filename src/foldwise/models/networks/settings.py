"""The sizes of a catalogue network's layers."""

from dataclasses import dataclass
from typing import Literal

from foldwise.models.base import declare_fraction, declare_minimum


@dataclass(kw_only=True)
class LayerSettings:
    units: int | None = declare_minimum(1, None)
    cell: Literal["lstm", "gru", "simple"] = "lstm"
    filters: tuple[int, ...] = declare_minimum(1, ())
    kernels: tuple[int, ...] = declare_minimum(1, ())
    pool: int = declare_minimum(1, 4)
    dense: int | None = declare_minimum(1, None)
    dropout: float = declare_fraction(0.2)
