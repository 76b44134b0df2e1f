"""Runs a command, then prints its wall time and the peak memory of all its processes together."""

import contextlib
import sys
import time

import psutil


def measure_memory_bytes(process):
    """Return the proportional set size of the process tree, in which shared pages count once."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_full_info().pss
    return total


if __name__ == "__main__":
    started, command, peak = time.perf_counter(), psutil.Popen(sys.argv[1:]), 0
    while command.poll() is None:
        peak = max(peak, measure_memory_bytes(command))
        with contextlib.suppress(psutil.TimeoutExpired):
            command.wait(2)  # reading the memory maps is itself costly
    print(f"{time.perf_counter() - started:.1f} s, peak {peak / 1e9:.2f} GB", file=sys.stderr)
    sys.exit(command.returncode)
