import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from foldwise.core.imports import hide_packages


def test_hidden_packages_are_restored():
    with hide_packages(["json", "tabnanny"]):
        assert find_spec("json") is find_spec("tabnanny") is None
    assert sys.modules["json"] is json
    assert find_spec("tabnanny")


@pytest.mark.slow
def test_lightgbm_loads_without_scikit_learn_and_stays_complete_for_user_code():
    script = """
import sys
from foldwise.models.trees.lightgbm_import import import_lightgbm
assert import_lightgbm().train and not {"sklearn", "pandas"} & set(sys.modules)
import lightgbm
assert len(lightgbm.LGBMClassifier(n_estimators=1, verbose=-1).fit([[0], [1]] * 5, [0, 1] * 5).predict([[0]])) == 1
"""
    subprocess.run([sys.executable, "-c", script], check=True)
