"""Lists the available competitions, models, settings, presets, blends and metrics."""

from typing import Any

from foldwise.api.inputs import CompetitionLike
from foldwise.core.errors import require_known
from foldwise.core.options import BLENDS, PRESETS
from foldwise.data.adapters import find_competition, iter_competitions
from foldwise.data.competition import Competition
from foldwise.models.catalogue import CATALOGUE
from foldwise.models.settings import get_settings
from foldwise.tasks.metrics.catalogue import METRICS, resolve_metric


def competitions() -> list[Competition]:
    """Return the built-in adapters, and the adapters under `competitions/` in the working directory.

    >>> "demo" in [competition.name for competition in foldwise.competitions()]
    True
    """
    return list(iter_competitions())


def metric_name(competition: CompetitionLike) -> str:
    """Return the canonical name of the competition's metric.

    >>> foldwise.metric_name("quora")
    'f1'
    """
    return resolve_metric(find_competition(competition).metric).name


def choices() -> dict[str, list[str]]:
    """Return the names of the built-in models, presets, blends and metrics.

    >>> foldwise.choices()["presets"]
    ['fast', 'standard', 'best', 'all']
    """
    return {"models": list(CATALOGUE), "presets": list(PRESETS), "blends": list(BLENDS), "metrics": list(METRICS)}


def default_settings(model: str) -> dict[str, Any]:
    """Return a built-in model's settings with their default values.

    >>> foldwise.default_settings("nb")["alpha"]
    0.3
    """
    require_known("model", model, CATALOGUE)
    return get_settings(CATALOGUE[model])
