"""Files from the web, from huggingface.co and from Kaggle. Each waits out a passing fault."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

import requests
import tenacity
import urllib3
from filelock import FileLock

from bt_jax import progress, store
from bt_jax.errors import UserError, first_line

Result = TypeVar("Result")

TIMEOUTS = 5, 20  # seconds to connect, and of silence after that
ATTEMPTS, FIRST_WAIT_SECONDS = 6, 0.25  # each wait is twice the last
PASSING_STATUSES = 408, 429, 500, 502, 503, 504
# By name, because the hub's client has changed its HTTP library. Version 1 does not retry these.
DROPPED_BY_HUB = "RemoteProtocolError", "ReadError"


class BadReply(OSError):
    """The server answered, but not with the file. It may do better next time."""


def is_worth_retrying(state: tenacity.RetryCallState) -> bool:
    error = state.outcome and state.outcome.exception()
    if (response := getattr(error, "response", None)) is not None:
        return response.status_code in PASSING_STATUSES
    if isinstance(error, requests.RequestException):
        unreached = any(isinstance(x, urllib3.exceptions.MaxRetryError) for x in error.args)
        never_answered = unreached or isinstance(error, requests.Timeout)
        return not never_answered or state.attempt_number < 2  # without a network, fail soon
    return isinstance(error, BadReply) or type(error).__name__ in DROPPED_BY_HUB


def with_retries(attempt: Callable[[], Result]) -> Result:
    return tenacity.Retrying(
        retry=is_worth_retrying,
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS),
        before_sleep=lambda _: progress.say("The download failed. Trying again."),
        reraise=True,
    )(attempt)


def fetch_rest(url: str, path: Path, checksum: str) -> None:
    """Add to `path` what it still lacks, and check the whole."""
    with path.open("ab") as file:
        headers = {"Accept-Encoding": "identity"}  # a range counts the bytes as they are sent
        if start := file.tell():
            headers["Range"] = f"bytes={start}-"
        with requests.get(url, headers=headers, stream=True, timeout=TIMEOUTS) as reply:
            if reply.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
                reply.raise_for_status()
                if reply.status_code == HTTPStatus.OK:  # the server starts again
                    start = file.truncate(0)
                total = start + int(reply.headers.get("Content-Length", 0))
                size = {"total": total, "initial": start, "unit": "B", "unit_scale": True}
                with progress.bar(path.name, None, **size) as bar:
                    for chunk in reply.iter_content(2**16):
                        bar.update(file.write(chunk))
                file.flush()
                if path.stat().st_size == start:
                    raise BadReply(f"The server's reply was empty (status {reply.status_code}).")
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as written:
        found = hashlib.file_digest(written, algorithm).hexdigest()
    if found != expected.lower():
        path.unlink()
        fault = BadReply if start else OSError  # a file in pieces deserves one whole attempt
        raise fault(f"Its {algorithm.upper()} is {found}, and should be {expected}.")


def fetch(url: str, checksum: str, path: Path) -> None:
    """Write `url` to `path`. `checksum` is "md5:..." or "sha256:..."."""
    try:
        with_retries(lambda: fetch_rest(url, path, checksum))
    except OSError as error:
        raise UserError(f"Cannot download {url}: {first_line(error)}") from error


def download(url: str, checksum: str, name: str = "") -> Path:
    """The cache's copy of `url`."""
    name = name or url.rpartition("/")[2]
    return (
        store.stored("downloads", [checksum, name], lambda f: fetch(url, checksum, f / name)) / name
    )


def from_hub(repository: str, name: str) -> Path:
    """A file in the hub client's cache. One that is damaged there is downloaded again."""
    import huggingface_hub as hub

    def is_damaged(path: Path) -> bool:
        try:
            url = hub.hf_hub_url(repository, name)
            etag = with_retries(lambda: hub.get_hf_file_metadata(url)).etag or ""
        except Exception:  # without the hub, the cached file is all that there is
            return False
        # `hf_hub_url` documents a large file's ETag as its SHA-256. The client checks only sizes.
        return len(etag) == 64 and store.file_digest(path) != etag

    for afresh in (False, True):
        attempt = functools.partial(hub.hf_hub_download, repository, name, force_download=afresh)
        try:
            path = Path(str(with_retries(attempt)))
        except Exception as error:  # the client passes on those of its HTTP library
            cause = first_line(error.__cause__ or error)
            raise UserError(f"Cannot download huggingface.co/{repository}: {cause}") from error
        if not is_damaged(path):
            return path
    raise UserError(f"huggingface.co/{repository} sent a damaged {name}: its SHA-256 is wrong.")


def lost_files(folder: Path) -> list[str]:
    """Those that a folder in another program's cache held when we first saw it, at that size."""
    sizes = {name: path.stat().st_size for name, path in store.files(folder).items()}
    entry = store.stored("downloads", str(folder), lambda f: store.write_json(f / "sizes", sizes))
    return [n for n, size in store.read_json(entry / "sizes").items() if sizes.get(n) != size]


def from_kaggle(handle: str) -> Path:
    """A data set in kagglehub's cache. With a version in `handle`, that needs no network."""
    from unittest import mock

    import kagglehub
    from kagglehub.config import get_cache_folder
    from kagglehub.exceptions import DataCorruptionError

    def attempt(afresh: bool = False) -> Path:
        try:  # it resumes its partial archive
            return Path(kagglehub.dataset_download(handle, force_download=afresh))
        except DataCorruptionError as error:
            raise BadReply("The archive's MD5 is wrong.") from error

    # kagglehub takes no lock, and has no way to set a timeout.
    impatient = functools.partialmethod(requests.Session.send, timeout=TIMEOUTS)
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # a read-only cache needs no lock
            stack.enter_context(FileLock(Path(get_cache_folder(), f"{store.digest(handle)}.lock")))
        stack.enter_context(mock.patch.object(requests.Session, "send", impatient))
        folder = with_retries(attempt)
        if lost := lost_files(folder):
            progress.say(f"{folder} is damaged ({lost[0]} is missing or cut). Fetching it again.")
            folder = with_retries(lambda: attempt(afresh=True))
        return folder
