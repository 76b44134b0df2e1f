"""The process that hosts PyTorch. These calls do not import it."""

import os
import signal

import pytest
from joblib.externals.loky.process_executor import TerminatedWorkerError

from foldwise.core.errors import UsageError
from foldwise.core.time_limit import call_with_time_limit, get_remaining_seconds
from foldwise.core.torch_process import TorchProcess

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def process():
    child = TorchProcess(0)
    yield child
    child.close()


def test_process_survives_user_errors_and_output(process):
    def raise_usage_error():
        print("not part of the response")
        raise UsageError("name=missing")

    process_id = process.call(os.getpid)
    with pytest.raises(UsageError, match="name=missing"):
        process.call(raise_usage_error)
    assert process.call(os.getpid) == process_id != os.getpid()


def test_time_limit_propagates_to_child_process(process):
    assert 0 < call_with_time_limit(500, process.call, get_remaining_seconds) <= 500


def test_killed_process_raises_a_worker_error_and_restarts(process):
    with pytest.raises(TerminatedWorkerError):
        process.call(signal.raise_signal, signal.SIGKILL)
    assert process.call(sum, [1, 2]) == 3
