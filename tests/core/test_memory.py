import resource
import runpy
import sys
from pathlib import Path

import pytest

from foldwise.core import memory


@pytest.mark.parametrize(
    ("line", "file"), [("0::/jobs/one", "jobs/memory.max"), ("4:memory:/docker/a", "memory/memory.limit_in_bytes")]
)
def test_cgroup_limits_the_memory(line, file, monkeypatch):
    Path("cgroup").write_text(f"{line}\n")
    Path(file).parent.mkdir()
    Path(file).write_text("5000\n")
    Path("memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "PROCESS_CGROUP_FILE", Path("cgroup"))
    monkeypatch.setattr(memory, "CGROUP_ROOT", Path())
    assert memory.get_memory_limit.__wrapped__() == 5000


def test_ulimit_limits_the_memory(monkeypatch):
    monkeypatch.setattr(resource, "getrlimit", lambda _: (7000, resource.RLIM_INFINITY))
    assert memory.get_memory_limit.__wrapped__() == 7000


def test_windows_has_no_known_limit(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setitem(sys.modules, "resource", None)
    assert runpy.run_path(memory.__file__)["get_memory_limit"]() == sys.maxsize
