"""One long-lived PyTorch process per device, which keeps its checkpoint loaded from one call to the next.

PyTorch and TensorFlow each load thread pools and CUDA libraries, which conflict within one process.
"""

import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from foldwise.core.machine import list_visible_gpus
from foldwise.core.processes import JOB_REDUCERS, initialize_worker
from foldwise.core.time_limit import call_with_time_limit, get_remaining_seconds

ENVIRONMENT = {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "USE_TF": "0"}


class TorchProcess:
    """A child process that starts on first use and runs one call at a time."""

    def __init__(self, device_index: int) -> None:
        self.device_index = device_index
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)`, computed in the child under the caller's time limit."""
        from joblib.externals.loky.backend.reduction import dumps
        from joblib.externals.loky.process_executor import TerminatedWorkerError

        request = bytes(dumps((get_remaining_seconds(), function, *arguments), JOB_REDUCERS))
        with self._lock:
            try:
                result, error = pickle.loads(self._send_request(request))
            except (EOFError, OSError, pickle.UnpicklingError) as cause:
                self.close()
                raise TerminatedWorkerError("The PyTorch process died, most likely from lack of memory.") from cause
            except BaseException:  # after an interrupt, the next call would read this call's pending response
                self.close()
                raise
            if isinstance(error, RuntimeError):  # a CUDA error persists for the life of its process
                self.close()
        if error:
            raise error
        return result

    def close(self) -> None:
        """Stop the child, which releases its memory. The next call starts a new one."""
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:
                process.kill()

    def _send_request(self, request: bytes) -> bytes:
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = self._start_child_process()
        requests, responses = self._process.stdin, self._process.stdout
        assert requests and responses
        pickle.dump(request, requests)
        requests.flush()
        return bytes(pickle.load(responses))

    def _start_child_process(self) -> subprocess.Popen[bytes]:
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        if gpus := list_visible_gpus():
            environment["CUDA_VISIBLE_DEVICES"] = gpus[self.device_index]
        command = [sys.executable, "-P", "-c", f"import {__name__} as module; module.serve_requests({os.getpid()})"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


_processes: dict[int, TorchProcess] = {}


def get_torch_process(device_index: int = 0) -> TorchProcess:
    """Return the process of the visible GPU at `device_index`, or a CPU process if no GPU is visible."""
    return _processes.setdefault(device_index, TorchProcess(device_index))


def call_in_torch_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Return `function(*arguments)`, computed in the first device's process."""
    return get_torch_process().call(function, *arguments)


def map_over_devices(function: Callable[[TorchProcess, Any], Any], shards: Sequence[Any]) -> list[Any]:
    """Call `function(process, shard)` concurrently, with one device's process per shard."""
    if len(shards) == 1:
        return [function(get_torch_process(), shards[0])]
    timeout = get_remaining_seconds()
    with ThreadPoolExecutor(len(shards)) as threads:
        futures = [
            threads.submit(call_with_time_limit, timeout, function, get_torch_process(index), shard)
            for index, shard in enumerate(shards)
        ]
        try:
            return [future.result() for future in futures]
        except KeyboardInterrupt:
            close_torch_processes()
            raise


def close_torch_processes() -> None:
    for process in list(_processes.values()):
        process.close()


def serve_requests(parent_id: int) -> None:
    """The child's main loop. It ends when the parent closes the pipe or dies."""
    with os.fdopen(os.dup(1), "wb") as responses, suppress(EOFError, BrokenPipeError):
        initialize_worker(parent_id)
        while True:
            pickle.dump(_handle_request(pickle.load(sys.stdin.buffer)), responses)
            responses.flush()
    os._exit(0)  # unloading PyTorch would take a second


def _handle_request(request: bytes) -> bytes:
    try:
        return pickle.dumps((call_with_time_limit(*pickle.loads(request)), None), protocol=5)
    except Exception as raised:
        # Unpickling a library's own exception class would import that library in the parent.
        is_portable = type(raised).__module__.partition(".")[0] in ("builtins", "foldwise")
        error = raised if is_portable else RuntimeError(f"{type(raised).__name__}: {raised}")
        if not type(error).__module__.startswith("foldwise"):
            error.add_note(f"In the PyTorch process:\n{traceback.format_exc()}")
        return pickle.dumps((None, error))
