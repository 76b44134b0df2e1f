"""Translates the Kaggle client's exceptions into transient or permanent foldwise errors that state a remedy."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from typing import Any, TypeVar

from foldwise.core.errors import FoldwiseError, UsageError

CREDENTIALS_HELP = (
    "Create a token at https://www.kaggle.com/settings, and set KAGGLE_API_TOKEN or save kaggle.json in ~/.kaggle/."
)
Response = TypeVar("Response")


class OutageError(FoldwiseError):
    """A transient failure: a connection error, a timeout, or HTTP status 429 or 5xx."""


class RefusedError(UsageError):
    """HTTP status 403 or 404."""


@contextmanager
def translate_errors(action: str, slug: str) -> Iterator[None]:
    """Raise the client's exceptions as foldwise errors. `action` completes the sentence "Could not ..."."""
    import requests

    try:
        with redirect_stdout(sys.stderr):
            yield
    except (OSError, ValueError) as error:
        # The client wraps some HTTP errors in a ValueError whose message may be wrong, so `__context__` is checked too.
        for cause in (error, error.__context__):
            if isinstance(cause, requests.HTTPError) and cause.response is not None:
                raise _build_response_error(cause.response, action, slug) from error
        transient = (requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError, TimeoutError)
        error_type = OutageError if isinstance(error, transient) else FoldwiseError
        raise error_type(f"Could not {action}: {error}") from error


def _build_response_error(response: Any, action: str, slug: str) -> FoldwiseError:
    status, reason = _parse_error_response(response)
    if status == 401:
        return UsageError(f"Kaggle did not accept the credentials. {CREDENTIALS_HELP}")
    if status == 403:
        hint = f" {format_rules_hint(slug)}" if not reason or "rules" in reason.lower() else ""
        return RefusedError(f"Kaggle refused to {action}: {reason or 'HTTP status 403'}.{hint}")
    if status == 404:
        return RefusedError(f"Could not {action}: HTTP status 404. Check the slug {slug!r}.")
    error_type = OutageError if status >= 500 or status == 429 else FoldwiseError
    return error_type(f"Could not {action}: HTTP status {status} {reason}".strip() + ".")


def _parse_error_response(response: Any) -> tuple[int, str]:
    """Return the status code and the reason. A response with status 200 can have an error code in its body."""
    try:
        body = dict(response.json())
        body = dict(body.get("error") or body)
    except (ValueError, TypeError):
        body = {"message": response.text}
    reason = " ".join(str(body.get("message") or "").split())[:300].rstrip(".")
    return int(body.get("code", response.status_code) if response.ok else response.status_code), reason


def format_rules_hint(slug: str) -> str:
    return f"Accept the rules at https://www.kaggle.com/c/{slug}/rules."


def call_with_timeout(timeout: float, request: Callable[[], Response]) -> Response:
    """Call `request` in a daemon thread, because the client sets no socket timeout."""
    future = Future[Response]()

    def send_request() -> None:
        try:
            future.set_result(request())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=send_request, daemon=True).start()
    try:
        return future.result(timeout)
    except TimeoutError as error:
        raise TimeoutError(f"Kaggle did not respond within {timeout:g} s.") from error
