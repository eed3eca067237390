"""Detecting whether a live process is writing to a directory.

The writer locks a new file and only then renames it to `LIVENESS_FILE`. A reader can therefore
never hold a lock that a starting writer needs. The operating system releases the lock of a killed
process, and unlike a process ID, a lock is also valid across containers.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LIVENESS_FILE = ".running"

if sys.platform == "win32":

    @contextmanager
    def hold_liveness_file(directory: Path) -> Iterator[None]:
        """Mark `directory` as having a live writer. The caller holds the directory's lock."""
        # Windows deletes an O_TEMPORARY file when its last handle is closed, even by a kill.
        descriptor = os.open(directory / LIVENESS_FILE, os.O_CREAT | os.O_WRONLY | os.O_TEMPORARY)
        try:
            yield
        finally:
            os.close(descriptor)

    def has_live_writer(directory: Path) -> bool:
        """Return whether a process is inside `hold_liveness_file(directory)`."""
        # A listing opens no handle to the file, so it cannot delay the deletion.
        return any(path.name == LIVENESS_FILE for path in directory.glob(".*"))

else:
    import fcntl

    @contextmanager
    def hold_liveness_file(directory: Path) -> Iterator[None]:
        """Mark `directory` as having a live writer. The caller holds the directory's lock."""
        file = directory / LIVENESS_FILE
        partial_file = directory / f"{LIVENESS_FILE}.{os.getpid()}.partial"
        with partial_file.open("wb") as stream:
            # Some network file systems have no locks.
            with suppress(OSError):
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial_file.replace(file)
            try:
                yield
            finally:
                with suppress(OSError):
                    file.unlink()

    def has_live_writer(directory: Path) -> bool:
        """Return whether a process is inside `hold_liveness_file(directory)`."""
        try:
            with (directory / LIVENESS_FILE).open("rb") as stream:
                # A shared lock, so that two readers do not take each other for a writer.
                fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except OSError:
            # The file is locked or, without support for locks, its existence is the only evidence.
            return True
        return False
