"""Defines a preset as the entries of a task's portfolio up to that preset's tier, plus a time limit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Literal

from foldwise.selection.data_profile import DataProfile
from foldwise.selection.input_profile import InputProfile
from foldwise.selection.settings import Settings

Tier = Literal["fast", "standard", "best", "budget"]

# The estimated wall-clock seconds allowed for all models of each preset. Each preset extends the previous preset.
PRESET_SECONDS: dict[str, float] = {"fast": 0, "standard": 15 * 60, "best": 75 * 60}


@dataclass(frozen=True)
class PortfolioEntry:
    """One model of a portfolio.

    Attributes:
        key: "TYPE" or "NAME=TYPE". Of several entries with one key, a preset uses the first entry in its tiers.
        tier: The first preset with this entry; "budget" for --budget only; None if the model does not suit the data.
        settings: The settings that all variants share.
        list_variants: Returns alternative settings, such as backbones. The selector then picks at most one variant,
            in a size that fits the time limit. An entry without variants, or any shallow model, is
            included regardless of its estimated time.
    """

    key: str
    tier: Tier | None
    settings: Settings = field(default_factory=dict)
    list_variants: Callable[[InputProfile], Iterable[Settings]] | None = None

    def is_in_preset(self, preset: str) -> bool:
        tiers = [*PRESET_SECONDS, "budget"]
        return self.tier is not None and tiers.index(self.tier) <= tiers.index(preset)

    def expand_settings(self, inputs: InputProfile) -> list[Settings]:
        """Return the complete settings of each variant."""
        return [self.settings | variant for variant in (self.list_variants(inputs) if self.list_variants else [{}])]


def load_portfolio(data: DataProfile, preset: str = "budget") -> list[PortfolioEntry]:
    """Return the entries up to `preset`, from the module in `portfolios/` that `Task.portfolio` names."""
    entries = import_module(f"foldwise.selection.portfolios.{data.task.portfolio}").build_portfolio(data)
    return [entry for entry in entries if entry.is_in_preset(preset)]
