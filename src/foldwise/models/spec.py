"""A configured model, with the name and the number of fits that it has in a run."""

from dataclasses import dataclass

from foldwise.models.base import Model


@dataclass(frozen=True)
class ModelSpec:
    name: str
    model_type: str | None  # the catalogue name; None for a custom model
    model: Model
    key: str  # "NAME" or "NAME=TYPE", as a preset or --models lists it
    seed_count: int = 1  # fits per fold
    all_rows: bool = False  # whether new rows are predicted by an additional fit on all training rows
    has_second_round: bool = True  # whether --pseudo retrains the model with pseudo-labels
