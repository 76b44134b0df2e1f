"""Downloads checkpoints in a process that can be killed, since a download counts against the budget."""

import logging
import time
from collections.abc import Callable, Iterable
from contextlib import closing

from foldwise.core.errors import UsageError
from foldwise.core.processes import WorkerProcess
from foldwise.pretrained.checkpoints import estimate_parameter_count, is_cached, resolve_checkpoint
from foldwise.pretrained.hub import MissingWeightsError

log = logging.getLogger("foldwise")
TIMEOUT_MESSAGE = "The time limit for downloads was reached."


def download_uncached_checkpoints(
    download: Callable[[str], object], names: Iterable[str], timeout: float
) -> dict[str, UsageError]:
    """Call `download` for each name that is not cached, within a total `timeout`. Return the errors by name."""
    missing_names = [name for name in sorted(names) if not is_cached(name)]
    errors: dict[str, UsageError] = {name: MissingWeightsError(TIMEOUT_MESSAGE) for name in missing_names}
    with closing(WorkerProcess({})) as process:
        deadline = time.monotonic() + timeout
        for name in missing_names:
            try:
                process.submit(download, name).result(timeout=max(deadline - time.monotonic(), 0))
                del errors[name]
            except UsageError as error:
                errors[name] = error
            except TimeoutError:
                break
    return errors


class WeightDownloader:
    """Estimates a download's time from the previous download, and skips a download that would time out."""

    def __init__(self) -> None:
        self.seconds_per_parameter = 0.0

    def download_weights(self, name: str, timeout: float) -> UsageError | None:
        """Return the error if the weights of `name` cannot be downloaded within `timeout` seconds."""
        if self.seconds_per_parameter * estimate_parameter_count(name) > timeout:
            return MissingWeightsError(TIMEOUT_MESSAGE)
        log.info("Downloading %s.", name)
        start_time = time.monotonic()
        if error := download_uncached_checkpoints(resolve_checkpoint, [name], timeout).get(name):
            return error
        self.seconds_per_parameter = (time.monotonic() - start_time) / estimate_parameter_count(name)
        return None
