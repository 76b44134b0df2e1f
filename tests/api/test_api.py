import doctest
import inspect
import re
from pathlib import Path

import pytest

import foldwise

PUBLIC = {name: getattr(foldwise, name) for name in foldwise.__all__}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isfunction(value)]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if ">>>" in (value.__doc__ or "")])
def test_docstring_example_passes_doctest(name):
    (example,) = doctest.DocTestFinder(recurse=False).find(PUBLIC[name], globs={"foldwise": foldwise, **PUBLIC})
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_documented_and_typed(name):
    signature = inspect.signature(PUBLIC[name])
    assert PUBLIC[name].__doc__
    assert signature.empty not in [signature.return_annotation, *(p.annotation for p in signature.parameters.values())]


def test_command_line_imports_only_public_api():
    for file in Path(foldwise.__file__).with_name("cli").glob("*.py"):
        assert set(re.findall(r"from foldwise\.(\w+)", file.read_text())) <= {"cli", "core"}
