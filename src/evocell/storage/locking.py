"""Exclusive access to an output directory."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.storage.files import is_partial_file
from evocell.storage.liveness import LIVENESS_FILE, hold_liveness_file
from evocell.storage.run_metadata import RUN_METADATA_FILE

_LOCK_FILE = ".lock"


@contextmanager
def lock_output_directory(directory: Path, resume_file: str | None = None) -> Iterator[None]:
    """Create `directory` if needed, and lock it against other processes.

    Directories that this call created are removed on exit if they are still empty.

    Args:
        directory: The output directory. It must be new or empty, or contain `resume_file`.
        resume_file: The name of a file that marks the directory's content as resumable.
    """
    from filelock import FileLock, Timeout  # Slow to import.

    new_directories = [
        path for path in (directory, *directory.parents) if not os.path.lexists(path)
    ]
    lock = FileLock(directory / _LOCK_FILE, timeout=0)
    liveness_context = ExitStack()
    try:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            # The first check keeps the lock file out of a foreign directory; the second is atomic.
            _check_directory_is_usable(directory, resume_file)
            lock.acquire()
            _check_directory_is_usable(directory, resume_file)
            liveness_context.enter_context(hold_liveness_file(directory))
        except Timeout:
            raise UsageError(
                f"Another evocell process is writing to {directory}; wait for it, or use another "
                "directory."
            ) from None
        except FileExistsError:
            is_run = (directory / RUN_METADATA_FILE).exists()
            alternative = ", or continue that run with evocell resume" if is_run else ""
            raise UsageError(
                f"{directory} exists and is not an empty directory; set out (--out) to a new "
                f"directory{alternative}."
            ) from None
        except OSError as error:
            raise UsageError(
                f"{directory} is not writable ({error.strerror}); use another directory."
            ) from None
        yield
    finally:
        liveness_context.close()
        with suppress(OSError):
            if lock.is_locked:
                lock.release()
                (directory / _LOCK_FILE).unlink(missing_ok=True)
                for path in new_directories:
                    path.rmdir()


def _check_directory_is_usable(directory: Path, resume_file: str | None) -> None:
    """Raise `FileExistsError` if `directory` has content that is not resumable."""
    names = {path.name for path in directory.iterdir() if not is_partial_file(path)}
    names -= {_LOCK_FILE, LIVENESS_FILE}
    if names and resume_file not in names:
        raise FileExistsError
