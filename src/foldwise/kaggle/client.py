"""Requests to Kaggle, made through its official client."""

import io
import json
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from foldwise.core.errors import FoldwiseError, UsageError
from foldwise.kaggle.client_errors import (
    CREDENTIALS_HELP,
    OutageError,
    RefusedError,
    Response,
    call_with_timeout,
    format_rules_hint,
    translate_errors,
)

log = logging.getLogger("foldwise")
INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30
REQUEST_TIMEOUT_SECONDS = 60
DOWNLOAD_TIMEOUT_SECONDS = 900
LONG_RETRY_SECONDS = 1800  # for requests that poll a kernel or a dataset
SHORT_RETRY_SECONDS = 5  # for requests that precede an upload
SCORING_TIMEOUT_SECONDS = 600
DATASET_TIMEOUT_SECONDS = 3600
CREDENTIAL_FILES = ("kaggle.json", "access_token", "access_token.txt", "credentials.json")


def has_credentials() -> bool:
    """Return whether a token is configured, without contacting Kaggle."""
    directories = [
        Path(os.environ.get("KAGGLE_CONFIG_DIR", "~/.kaggle")),
        Path("~/.kaggle"),  # the client reads this directory even if KAGGLE_CONFIG_DIR is set
        Path(os.environ.get("XDG_CONFIG_HOME", "~/.config")) / "kaggle",
    ]
    files = (directory.expanduser() / name for directory in directories for name in CREDENTIAL_FILES)
    return any(map(os.environ.get, ("KAGGLE_KEY", "KAGGLE_API_TOKEN"))) or any(file.is_file() for file in files)


def _retry_with_backoff(timeout: float = float("inf")) -> Iterator[None]:
    """Yield immediately, and then with exponential backoff until `timeout` seconds have passed."""
    deadline, delay = time.monotonic() + timeout, INITIAL_BACKOFF_SECONDS
    yield
    while time.monotonic() < deadline:
        time.sleep(delay)
        delay = min(delay * 1.5, MAX_BACKOFF_SECONDS)
        yield


class KaggleClient:
    """An authenticated session for the competition `slug`."""

    def __init__(self, slug: str) -> None:
        self.slug = slug
        if not has_credentials():
            raise UsageError(f"No Kaggle credentials were found. {CREDENTIALS_HELP}")
        try:
            with redirect_stdout(io.StringIO()):  # the import authenticates, and prints help on failure
                import kaggle
        except ImportError as error:
            raise UsageError(
                'The package `kaggle` is not installed. In the foldwise checkout, run: pip install ".[kaggle]"'
            ) from error
        self.api = kaggle.api
        self.username = self.api.config_values.get("username")
        if not self.username:
            raise UsageError(f"Kaggle did not accept the credentials, or could not be reached. {CREDENTIALS_HELP}")

    def _request_with_retries(
        self, action: str, request: Callable[[], Response], retry_seconds: float, timeout: float | None = None
    ) -> Response:
        """Call an idempotent `request`, and retry transient failures for `retry_seconds`."""
        last_error = None
        for _ in _retry_with_backoff(retry_seconds):
            try:
                with translate_errors(action, self.slug):
                    return call_with_timeout(timeout or REQUEST_TIMEOUT_SECONDS, request)
            except OutageError as error:
                if last_error is None and retry_seconds:
                    log.warning("%s Retrying.", error)
                last_error = error
        raise OutageError(str(last_error)) from last_error

    def download_files(self, directory: Path, quiet: bool) -> None:
        with translate_errors("download the data", self.slug):
            self.api.competition_download_files(self.slug, str(directory), quiet=quiet)

    def is_kernel_only(self) -> bool | None:
        """Return whether the competition accepts only kernels, or None if the request fails."""
        from kagglesdk.competitions.types.competition_api_service import ApiGetCompetitionRequest

        def send_request() -> bool:
            request = ApiGetCompetitionRequest()
            request.competition_name = self.slug
            with self.api.build_kaggle_client() as client:
                competition = client.competitions.competition_api_client.get_competition(request)
            return bool(competition.is_kernels_submissions_only)

        with suppress(FoldwiseError):
            return self._request_with_retries("read the competition's rules", send_request, SHORT_RETRY_SECONDS)
        return None

    def push_dataset(self, directory: Path, name: str, version_notes: str) -> None:
        """Create or update the private dataset `name`, and wait until the new version is ready."""
        try:
            previous_version = self._get_dataset_state(name, SHORT_RETRY_SECONDS)[1]
        except RefusedError:  # the dataset does not exist
            previous_version = None
        upload_options = {"quiet": True, "convert_to_csv": False, "dir_mode": "zip"}
        with translate_errors("upload the dataset", self.slug):
            if previous_version is None:
                response = self.api.dataset_create_new(str(directory), public=False, **upload_options)
            else:
                response = self.api.dataset_create_version(str(directory), version_notes, **upload_options)
        if response is None or response.error or str(response.status).lower() == "error":
            raise FoldwiseError(f"Kaggle rejected the dataset: {response and response.error}")
        for _ in _retry_with_backoff(DATASET_TIMEOUT_SECONDS):
            with suppress(RefusedError):  # a new dataset is not visible immediately
                status, version = self._get_dataset_state(name, LONG_RETRY_SECONDS)
                if status in ("failed", "deleted"):
                    raise FoldwiseError(f"Kaggle could not unpack the dataset {name}: its status is {status}.")
                if status == "ready" and (previous_version is None or version > previous_version):
                    return
        raise FoldwiseError(f"The dataset {name} is still not ready, so the kernel was not pushed. Push again later.")

    def _get_dataset_state(self, name: str, retry_seconds: float) -> tuple[str, int]:
        """Return the dataset's status and its current version number."""
        body = self._request_with_retries(
            "read the dataset's status", lambda: self.api.dataset_status(name, "json"), retry_seconds
        )
        state = json.loads(body)
        return state["status"], state["current_version_number"] or 0

    def push_kernel(self, directory: Path) -> int:
        """Return the kernel's new version number. `kernels_push` does not raise on rejection or invalid sources."""
        with translate_errors("push the kernel", self.slug):
            response = self.api.kernels_push(str(directory))
        if response is None or response.error:
            raise FoldwiseError(f"Kaggle rejected the kernel: {response and response.error}")
        if response.invalid_competition_sources:
            raise UsageError(f"Kaggle dropped the competition's data from the kernel. {format_rules_hint(self.slug)}")
        if invalid := [*(response.invalid_dataset_sources or ()), *(response.invalid_model_sources or ())]:
            raise UsageError(f"Kaggle dropped the attachments {', '.join(invalid)} from the kernel. Check their names.")
        return int(response.version_number)

    def wait_for_kernel(self, kernel: str, version: int) -> None:
        """Poll until `version` of `kernel` has finished. On failure, raise FoldwiseError with the end of the log."""
        name, previous_status = f"{kernel}/{version}", None
        for _ in _retry_with_backoff():
            response = self._request_with_retries(
                "read the kernel's status", lambda: self.api.kernels_status(name), LONG_RETRY_SECONDS
            )
            if (status := response.status.name) != previous_status:
                log.info("Version %d of %s is %s.", version, kernel, status.lower())
            if status == "COMPLETE":
                return
            if status in ("ERROR", "CANCEL_ACKNOWLEDGED"):
                details = f"{response.failure_message or ''}\n{self._fetch_log(name)[-4000:]}"
                raise FoldwiseError(f"The kernel ended with status {status}. {details}")
            previous_status = status

    def _fetch_log(self, kernel: str) -> str:
        text: str = self._request_with_retries(
            "fetch the kernel's log", lambda: self.api.kernels_logs(kernel), LONG_RETRY_SECONDS
        )
        try:
            return "".join(entry["data"] for entry in json.loads(text))
        except (ValueError, KeyError, TypeError):
            return text

    def fetch_output(self, kernel: str, version: int, directory: Path) -> None:
        def download_output() -> None:
            self.api.kernels_output(f"{kernel}/{version}", str(directory), force=True)

        self._request_with_retries(
            "fetch the kernel's output", download_output, LONG_RETRY_SECONDS, DOWNLOAD_TIMEOUT_SECONDS
        )

    def create_submission(self, file: Path, message: str, kernel: tuple[str, int] | None = None) -> int:
        """Submit `file`, or the output `file.name` of `kernel` (name, version). Return the submission's id."""
        self._check_submission_limits()
        with translate_errors("submit", self.slug):  # no retry: each attempt may count against the submission limit
            if kernel:
                response = self.api.competition_submit_code(file.name, message, self.slug, *kernel, quiet=True)
            else:
                response = self.api.competition_submit(str(file), message, self.slug, quiet=True)
        if not response.ref:
            raise FoldwiseError(f"Kaggle did not accept the submission: {response.message}")
        return int(response.ref)

    def _check_submission_limits(self) -> None:
        """Raise UsageError if the daily or total submission limit is reached.

        All counts in `limits` are zero until the first submission creates a team.
        """
        limits = self._request_with_retries(
            "submit", lambda: self.api.competition_get_submission_limits(self.slug), SHORT_RETRY_SECONDS
        )
        if limits.num_allowed_now:
            return
        if limits.limited_by_total:
            raise UsageError(
                f"Your team has reached the total limit of submissions to {self.slug}, with {limits.num_total}."
            )
        if limits.num_today:
            raise UsageError(
                f"Your team has reached the daily limit of submissions to {self.slug}, with {limits.num_today}. "
                "It resets at midnight UTC."
            )

    def get_public_score(self, reference: int, wait: bool = True) -> float | None:
        """Return the public score of the submission `reference`, or None if the score is absent or still pending.

        With `wait`, poll for up to `SCORING_TIMEOUT_SECONDS`.
        """
        timeout = SCORING_TIMEOUT_SECONDS if wait else 0
        for _ in _retry_with_backoff(timeout):
            submissions: list[Any] = self._request_with_retries(
                "read the score", lambda: self.api.competition_submissions(self.slug), timeout
            )
            submission = next((entry for entry in submissions or () if entry.ref == reference), None)
            if submission and submission.status.name == "ERROR":
                raise FoldwiseError(f"Kaggle could not score the submission: {submission.error_description}")
            if submission and submission.status.name == "COMPLETE":
                return float(submission.public_score) if submission.public_score else None
        return None
