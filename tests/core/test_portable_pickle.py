import importlib
import linecache
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from sklearn.linear_model import Ridge

import foldwise
from foldwise.core.portable_pickle import PYTHON_VERSION, pickle_portably, pickle_user_code
from foldwise.core.renames import unpickle

HELPER = "FACTOR = 3\ndef triple(value): return value * FACTOR\n"
MODULE = """
from __future__ import annotations
import enum, functools, re
from dataclasses import dataclass, field
from typing import ClassVar
import portable_helper

PASSWORD = "unreferenced"

class Offset(enum.Enum):
    ONE = 1

def add_one(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments) + Offset.ONE.value
    return wrapper

class Base:
    def compute(self):
        return len(
            re
            .findall("a", string="aa")
        )

@dataclass
class Scorer(Base):
    title: ClassVar[str] = "scorer"
    weight: int
    values: list[int] = field(default_factory=lambda: [1, 2])

    @add_one
    def compute(self):
        return super().compute() + sum([portable_helper.triple(value) * self.weight for value in self.values])

increment, decrement = lambda value: value + 1, lambda value: value - 1
"""


@pytest.fixture
def module(tmp_path, monkeypatch):
    Path("portable_helper.py").write_text(HELPER)
    Path("portable_module.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("portable_module")
    del sys.modules["portable_module"], sys.modules["portable_helper"]


def test_pickle_contains_only_referenced_source_and_no_path(module, tmp_path):
    content, required_versions = pickle_portably(module.Scorer(2))
    assert required_versions == {}
    assert b"def triple(value)" in content
    assert b"unreferenced" not in content
    assert str(tmp_path).encode() not in content


def test_loaded_dataclass_is_independent_and_can_be_pickled_again(module):
    loaded = unpickle(pickle_portably(module.Scorer(2)).content)
    Path("portable_module.py").unlink()
    assert type(loaded) is not module.Scorer
    assert (loaded.compute(), replace(loaded, weight=1).compute(), type(loaded)(3).values) == (21, 12, [1, 2])
    assert pickle_portably(loaded).required_versions == {}


@pytest.mark.slow
def test_pickle_loads_in_kaggle_python_without_the_modules(module):
    Path("other").mkdir()
    Path("other/value").write_bytes(pickle_portably((module.Scorer(2), module.increment, module.decrement)).content)
    code = "import pickle; a, b, c = pickle.load(open('value', 'rb')); print(a.compute(), b(5), c(5))"
    process = subprocess.run(
        [os.environ.get("FOLDWISE_KERNEL_PYTHON", sys.executable), "-c", code],
        cwd="other",
        env=os.environ | {"PYTHONPATH": str(Path(foldwise.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert process.stdout == "21 6 4\n", process.stderr


@pytest.mark.parametrize(("cached_source", "needs_python"), [("x + 7", False), ("x - 7", True), ("", True)])
def test_edited_or_missing_source_falls_back_to_bytecode(cached_source, needs_python, monkeypatch):
    name, namespace = f"cell_{len(cached_source)}_{needs_python}", {"__name__": "__main__"}
    exec(compile(f"def {name}(x): return x + 7\n", name, "exec"), namespace)
    lines = [f"def {name}(x): return {cached_source}\n"] if cached_source else []
    monkeypatch.setitem(linecache.cache, name, (0, None, lines, name))  # as a notebook registers its cells
    content, required_versions = pickle_portably(namespace[name])
    assert required_versions == ({"Python": PYTHON_VERSION} if needs_python else {})
    assert unpickle(content)(1) == 8


def test_only_estimator_instances_require_the_scikit_learn_version():
    assert list(pickle_portably(Ridge()).required_versions) == ["scikit-learn"]
    assert pickle_portably(Ridge).required_versions == {}


def test_module_with_unpicklable_global_is_referenced_by_name(module):
    module.portable_helper.rows = (row for row in ())
    assert unpickle(pickle_user_code(module.Scorer(2)).content).compute() == 21
