"""Runs the docs' `python` and `sh` examples. Those fenced as `text` need Kaggle, a cluster or real data.

A comment after a command is part of its output. Examples that import PyTorch run in a test of their own.
"""

import linecache
import re
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest
from kernel_runs import run_kernel_script
from toys import read_csv, run_cli

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLE = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("in_process_commands")]


def read_examples(page, needs_torch):
    examples = EXAMPLE.findall((DOCS / page).read_text())
    return [(language, code) for language, code in examples if ("import torch" in code) == needs_torch]


def list_pages(needs_torch):
    return [page.name for page in sorted(DOCS.glob("*.md")) if read_examples(page.name, needs_torch)]


def run_examples(examples, monkeypatch):
    """Run Python examples as a notebook does: in a `__main__` module, with their source in the line cache."""
    monkeypatch.setitem(sys.modules, "__main__", module := ModuleType("__main__"))
    for index, (language, code) in enumerate(examples):
        if language == "python":
            filename = f"example_{index}.py"
            monkeypatch.setitem(linecache.cache, filename, (len(code), None, code.splitlines(True), filename))
            exec(compile(code, filename, "exec"), vars(module))
            continue
        for line in code.splitlines():
            command, _, expected = line.partition("  # ")
            program, *arguments = shlex.split(command)
            output = run_cli(*arguments).stdout
            assert program == "foldwise"
            assert output
            assert expected in output


@pytest.mark.parametrize("page", list_pages(needs_torch=False))
def test_documentation_examples_run(page, monkeypatch):
    run_examples(read_examples(page, needs_torch=False), monkeypatch)


@pytest.mark.skipif(not find_spec("torch"), reason="needs the transformers extra")
@pytest.mark.parametrize("page", list_pages(needs_torch=True))
def test_torch_documentation_examples_run(page, monkeypatch):
    """An example that builds a kernel for its submission must get the same submission from that kernel."""
    run_examples(read_examples(page, needs_torch=True), monkeypatch)
    for script in Path().glob("*/kernel.py"):
        shutil.copytree(script.with_name("dataset"), Path("input", script.parent))
        run_kernel_script(script.parent)
        assert (read_csv("working/submission.csv") == read_csv("submissions/demo/submission.csv")).mean(
            axis=None
        ) > 0.995
