"""Downloads of weight files into the Hugging Face cache, verified by their SHA-256 digests."""

import hashlib
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from evocell.backbones.backbone import WEIGHTS_FILENAME
from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver

_CONNECTION_TIMEOUT_SECONDS = 4.0
_CLIENT_CONSTANTS = {
    "HF_HUB_DISABLE_TELEMETRY": True,
    # The Xet client has its own telemetry. The hub serves the same files over plain HTTPS.
    "HF_HUB_DISABLE_XET": True,
    # Progress is reported once per chunk, and the default of 10 MiB exceeds the smallest files.
    "DOWNLOAD_CHUNK_SIZE": 2**20,
}


class WeightsUnavailableError(UsageError):
    """Weights are not cached and cannot be downloaded, for the `reason` in the attribute."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


@dataclass(frozen=True)
class WeightsFile:
    """A file on disk and its hexadecimal SHA-256 digest."""

    path: Path
    sha256: str

    @classmethod
    def read(cls, path: Path) -> Self:
        """Compute the digest of the file at `path`."""
        with path.open("rb") as file:
            return cls(path, hashlib.file_digest(file, "sha256").hexdigest())


class HubClient:
    """Fetches weights anonymously. After one connection failure, it makes no further request."""

    def __init__(self, observer: ProgressObserver) -> None:
        self._observer = observer

    def fetch_weights(
        self, repository: str, revision: str = "main", sha256: str | None = None
    ) -> WeightsFile:
        """Return the weights of `repository`, downloading them unless an intact copy is cached.

        Args:
            repository: The ID of a model on the hub, such as "timm/resnet18.a1_in1k".
            revision: A branch or a commit.
            sha256: The expected digest; by default, the one that the hub states.

        Raises:
            WeightsUnavailableError: The download failed, or has another digest.
        """
        import httpx2
        from huggingface_hub import errors

        try:
            if cached := _find_cached_weights(repository, revision, sha256):
                return cached
            with _configure_client():
                if self._connection_failure:
                    raise _make_unavailable_error(repository, self._connection_failure)
                return self._download_weights(repository, revision, sha256)
        except errors.RemoteEntryNotFoundError as error:
            reason = f"the repository has no {WEIGHTS_FILENAME}, and pickle files are never loaded"
            raise _make_unavailable_error(repository, reason) from error
        except errors.HfHubHTTPError as error:
            reason = f"the Hugging Face Hub returned HTTP status {error.response.status_code}"
            raise _make_unavailable_error(repository, reason) from error
        # With `force_download`, the client wraps a failed request for metadata in a ValueError.
        except (httpx2.HTTPError, OSError, ValueError) as error:
            if isinstance(error, WeightsUnavailableError):
                raise
            reason = f"the download failed with {_describe_error(error)}"
            if isinstance(error, httpx2.TransportError):
                self._connection_failure = reason
            raise _make_unavailable_error(repository, reason) from error

    @cached_property
    def _connection_failure(self) -> str | None:
        """The reason why the hub cannot be reached, or None if it responds."""
        from huggingface_hub import constants, get_session

        if constants.is_offline_mode():
            return "HF_HUB_OFFLINE is set"
        response: Future[object] = Future()

        def send_request() -> None:
            try:
                response.set_result(
                    get_session().head(
                        constants.ENDPOINT,
                        timeout=_CONNECTION_TIMEOUT_SECONDS,
                        follow_redirects=False,
                    )
                )
            except Exception as error:
                response.set_exception(error)

        # The client's timeout covers neither DNS resolution nor the total over a host's addresses.
        threading.Thread(target=send_request, daemon=True).start()
        try:
            error = response.exception(_CONNECTION_TIMEOUT_SECONDS)
        except TimeoutError:
            return f"{constants.ENDPOINT} did not respond in {_CONNECTION_TIMEOUT_SECONDS:g} s"
        if error is None:
            return None
        return f"connecting to {constants.ENDPOINT} failed with {_describe_error(error)}"

    def _download_weights(self, repository: str, revision: str, sha256: str | None) -> WeightsFile:
        from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

        self._observer.start_stage(f"Downloading {repository}")
        # Unlike `hf_hub_download`, this request fails without retries.
        url = hf_hub_url(repository, WEIGHTS_FILENAME, revision=revision)
        metadata = get_hf_file_metadata(url, token=False)
        # The ETag of a large file is its SHA-256 digest.
        expected_sha256 = sha256 or metadata.etag
        path = hf_hub_download(
            repository,
            WEIGHTS_FILENAME,
            revision=revision,
            token=False,
            force_download=True,  # Replaces a corrupt copy.
            tqdm_class=_make_progress_bar_class(self._observer),
        )
        weights = WeightsFile.read(Path(path))
        if weights.sha256 != expected_sha256:
            weights.path.resolve().unlink()
            weights.path.unlink(missing_ok=True)
            reason = f"the download has SHA-256 {weights.sha256}, expected {expected_sha256}"
            raise _make_unavailable_error(repository, reason)
        return weights


def _find_cached_weights(repository: str, revision: str, sha256: str | None) -> WeightsFile | None:
    """Return the cached weights if they have the expected digest, without a network request."""
    from huggingface_hub import try_to_load_from_cache

    # timm downloads the main branch, whose later commits usually have the same weights.
    for cached_revision in dict.fromkeys([revision, "main"]):
        path = try_to_load_from_cache(repository, WEIGHTS_FILENAME, revision=cached_revision)
        if not isinstance(path, str):
            continue
        weights = WeightsFile.read(Path(path))
        # The cache links to a blob named by its digest. Where it cannot create links, the digest
        # was only verified after the download.
        is_link = weights.path.is_symlink()
        stored_sha256 = weights.path.readlink().name if is_link else weights.sha256
        if weights.sha256 == (sha256 or stored_sha256):
            return weights
    return None


@contextmanager
def _configure_client() -> Iterator[None]:
    """Apply `_CLIENT_CONSTANTS` and silence huggingface_hub's log, then restore both.

    The library reads its environment variables once, on import, which may precede this call.
    """
    from huggingface_hub import constants
    from huggingface_hub.utils import logging as hub_logging

    previous_constants = {name: getattr(constants, name) for name in _CLIENT_CONSTANTS}
    previous_verbosity = hub_logging.get_verbosity()
    vars(constants).update(_CLIENT_CONSTANTS)
    hub_logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        vars(constants).update(previous_constants)
        hub_logging.set_verbosity(previous_verbosity)


def _make_progress_bar_class(observer: ProgressObserver) -> Any:
    """Return a class with the part of tqdm's interface that an HTTP download uses."""

    class ProgressBar:
        def __init__(self, total: int | None, initial: int, **_options: object) -> None:
            self._total_bytes = total
            self._completed_bytes = initial

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *_exception: object) -> None:
            pass

        def update(self, byte_count: int) -> None:
            self._completed_bytes += byte_count
            if self._total_bytes:
                observer.report_progress(self._completed_bytes / self._total_bytes)

    return ProgressBar


def _describe_error(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0].rstrip(".")
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__


def _make_unavailable_error(repository: str, reason: str) -> WeightsUnavailableError:
    return WeightsUnavailableError(
        f"The weights of {repository} have no intact cached copy and cannot be downloaded "
        f"({reason}); choose another model, or pass a directory with its config.json and "
        f"{WEIGHTS_FILENAME}.",
        reason,
    )
