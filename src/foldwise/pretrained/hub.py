"""Files from the Hugging Face hub or its cache, by `owner/model` or `owner/model@revision`."""

import threading
import time
from contextlib import suppress
from pathlib import Path

from foldwise.core.errors import UsageError

PROBE_TIMEOUT_SECONDS = 3
PROBE_RETRY_SECONDS = 60
_unreachable_until: dict[str, float] = {}  # by endpoint, the `time.monotonic()` until which probes are skipped


class MissingWeightsError(UsageError):
    """A checkpoint is neither on this machine nor downloadable."""


def find_cached_directory(name: str) -> Path | None:
    """Return the cached snapshot directory of `name`, which may be incomplete, or None if config.json is not cached."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        config = try_to_load_from_cache(repository, "config.json", revision=revision or None)
    except ValueError:  # not a valid repository id
        return None
    return Path(config).parent if isinstance(config, str) else None


def download_config(name: str) -> Path:
    """Download config.json, and return its snapshot directory, which is named after the commit."""
    if not is_hub_reachable():
        raise _build_missing_weights_error(name, "the hub does not respond. Go online once")
    repository, _, revision = name.partition("@")
    config = download_file(repository, revision or None, "config.json")
    if config is None:
        raise _build_missing_weights_error(name, "the hub has no such model. Check the name")
    return config.parent


def download_file(repository: str, revision: str | None, filename: str) -> Path | None:
    """Return the file's path in the cache, or None if the repository has no such file."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import GatedRepoError

    try:
        return Path(hf_hub_download(repository, filename, revision=revision))
    except Exception as error:  # the client's HTTP library, and so its exceptions, differ between versions
        status_code = getattr(getattr(error, "response", getattr(error.__cause__, "response", None)), "status_code", 0)
        if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
            reason = "it is gated. Accept its licence on its hub page and set HF_TOKEN to your access token"
        elif status_code == 401:  # the hub does not reveal whether a private repository exists
            reason = "the hub has no such public model. Check the name, set HF_TOKEN for a private model"
        elif status_code in (403, 404):  # mirrors return either status for a missing file
            return None
        else:
            reason = f"{type(error).__name__}. Check the name and the connection"
        raise _build_missing_weights_error(repository, reason) from error


def complete_snapshot(repository: str, directory: Path, filename: str) -> bool:
    """Download the optional `filename` into the snapshot `directory`, unless the cache has it or records its absence.

    Return False if the download is needed and the hub is unreachable.
    """
    absence_marker = directory.parents[1] / ".no_exist" / directory.name / filename  # the hub client's cache layout
    if (directory / filename).is_file() or absence_marker.is_file():
        return True
    if not is_hub_reachable():
        return False
    if download_file(repository, directory.name, filename) is None:
        with suppress(OSError):  # the client records an absence only for the hub's own 404 response
            absence_marker.parent.mkdir(parents=True, exist_ok=True)
            absence_marker.touch()
    return True


def _build_missing_weights_error(name: str, reason: str) -> MissingWeightsError:
    return MissingWeightsError(
        f"The encoder {name!r} is not a local directory, is not cached and could not be downloaded: {reason}, "
        "or name a directory that holds it."
    )


def is_hub_reachable() -> bool:
    """Probe the endpoint with one short request. Without a network, the hub's client retries for over a minute."""
    from huggingface_hub import constants, get_session

    endpoint, has_responded = constants.ENDPOINT, threading.Event()
    if constants.HF_HUB_OFFLINE or time.monotonic() < _unreachable_until.get(endpoint, 0):
        return False

    session = get_session()  # outside the timeout, because creating it is slow on a busy machine

    def probe_endpoint() -> None:
        with suppress(Exception):
            if session.head(endpoint, timeout=PROBE_TIMEOUT_SECONDS).status_code not in (502, 503, 504):
                has_responded.set()

    # The probe runs in a thread, because the client's timeouts do not cover the DNS lookup.
    thread = threading.Thread(target=probe_endpoint, daemon=True)
    thread.start()
    thread.join(PROBE_TIMEOUT_SECONDS)
    if not has_responded.is_set():
        _unreachable_until[endpoint] = time.monotonic() + PROBE_RETRY_SECONDS
    return has_responded.is_set()
