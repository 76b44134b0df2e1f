"""Cross-validated, blended submissions for text competitions."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from foldwise.api.gpu_check.runner import check_gpu
    from foldwise.api.kaggle import build_kernel, download, export_weights, push_kernel, upload, wait
    from foldwise.api.names import choices, competitions, default_settings, metric_name
    from foldwise.api.new import from_frames, new
    from foldwise.api.results import changes, compare, history, make_report, predict, prune, score, store_sizes, uploads
    from foldwise.api.training import add_predictions, blend, cv, export_folds, submit, tune
    from foldwise.core.errors import FoldwiseError, UsageError
    from foldwise.data.competition import Competition, Rules
    from foldwise.data.tables import read_table
    from foldwise.features.embeddings.vectors import load_vectors
    from foldwise.models.custom.base import CustomModel
    from foldwise.models.custom.estimator import Estimator
    from foldwise.models.networks.network import Network
    from foldwise.store.runs import Run
    from foldwise.tasks.metrics.base import Metric
else:
    # Each name is loaded on first use, so that `foldwise --help` and workers start quickly.
    _MODULES = {
        "api.gpu_check.runner": "check_gpu",
        "api.kaggle": "build_kernel download export_weights push_kernel upload wait",
        "api.names": "choices competitions default_settings metric_name",
        "api.new": "from_frames new",
        "api.results": "changes compare history make_report predict prune score store_sizes uploads",
        "api.training": "add_predictions blend cv export_folds submit tune",
        "core.errors": "FoldwiseError UsageError",
        "data.competition": "Competition Rules",
        "data.tables": "read_table",
        "features.embeddings.vectors": "load_vectors",
        "models.networks.network": "Network",
        "models.custom.base": "CustomModel",
        "models.custom.estimator": "Estimator",
        "store.runs": "Run",
        "tasks.metrics.base": "Metric",
    }

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names.split():
                return getattr(import_module(f"foldwise.{module}"), name)
        raise AttributeError(f"module 'foldwise' has no attribute {name!r}")


__all__ = [
    "Competition",
    "CustomModel",
    "Estimator",
    "FoldwiseError",
    "Metric",
    "Network",
    "Rules",
    "Run",
    "UsageError",
    "add_predictions",
    "blend",
    "build_kernel",
    "changes",
    "check_gpu",
    "choices",
    "compare",
    "competitions",
    "cv",
    "default_settings",
    "download",
    "export_folds",
    "export_weights",
    "from_frames",
    "history",
    "load_vectors",
    "make_report",
    "metric_name",
    "new",
    "predict",
    "prune",
    "push_kernel",
    "read_table",
    "score",
    "store_sizes",
    "submit",
    "tune",
    "upload",
    "uploads",
    "wait",
]


def __dir__() -> list[str]:
    return __all__
