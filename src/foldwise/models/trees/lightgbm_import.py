"""Imports LightGBM without its optional integrations, which take seconds to import in every process."""

import sys
from functools import cache
from importlib import import_module
from typing import Any

from foldwise.core.imports import hide_packages

INTEGRATIONS = ("sklearn", "pandas", "pyarrow", "dask", "matplotlib")


@cache
def import_lightgbm() -> Any:
    """Return `lightgbm` without `INTEGRATIONS`, unless it is already imported.

    The package is removed from `sys.modules`, so a later `import lightgbm` in user code loads the integrations.
    """
    if "lightgbm" in sys.modules:
        return sys.modules["lightgbm"]
    with hide_packages(name for name in INTEGRATIONS if name not in sys.modules):
        lightgbm = import_module("lightgbm")
    for name in [name for name in sys.modules if name.partition(".")[0] == "lightgbm"]:
        del sys.modules[name]
    return lightgbm
