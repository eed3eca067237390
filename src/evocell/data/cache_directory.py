"""Location, locking and expiry of cache entries: decoded images and extracted archives."""

import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

import platformdirs
from filelock import FileLock

CACHE_VARIABLE = "EVOCELL_CACHE"
_RESERVED_DISK_BYTES = 2**30
_MAX_UNUSED_SECONDS = 30 * 86_400
_DECODED_SUBDIRECTORY = "decoded-images"
_ARCHIVE_SUBDIRECTORY = "unpacked"


def get_cache_directory(subdirectory: str = _DECODED_SUBDIRECTORY) -> Path:
    """Return `subdirectory` of `$EVOCELL_CACHE` or, if that is unset, of the user's cache."""
    root = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("evocell", appauthor=False)
    return Path(root).expanduser() / subdirectory


def get_decoded_entry_path(key: object) -> Path:
    """Return the directory for the decoded images that `repr(key)` identifies."""
    return get_cache_directory(_DECODED_SUBDIRECTORY) / sha256(repr(key).encode()).hexdigest()[:24]


def get_archive_entry_path(archive: Path) -> Path:
    """Return the directory for `archive`. Its name is short, to leave room for member paths."""
    name = sha256(bytes(archive.resolve())).hexdigest()[:12]
    return get_cache_directory(_ARCHIVE_SUBDIRECTORY) / name


@contextmanager
def lock_cache_entry(entry: Path) -> Iterator[None]:
    """Create the directory `entry`, lock it against other processes, and mark it as used."""
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    entry.mkdir(exist_ok=True)
    with FileLock(entry / "lock"):
        os.utime(entry)
        yield


def check_free_space(directory: Path, byte_count: int) -> None:
    """Raise OSError if writing `byte_count` bytes to `directory` would leave under 1 GiB free."""
    available_bytes = shutil.disk_usage(directory).free - _RESERVED_DISK_BYTES
    if available_bytes < byte_count:
        raise OSError(f"only {max(0, available_bytes) / 2**30:.1f} GiB is available")


def prune_cache() -> None:
    """Delete the entries that have not been used for 30 days."""
    for subdirectory in (_DECODED_SUBDIRECTORY, _ARCHIVE_SUBDIRECTORY):
        for entry in get_cache_directory(subdirectory).glob("*"):
            with suppress(OSError):
                if time.time() - entry.stat().st_mtime > _MAX_UNUSED_SECONDS:
                    shutil.rmtree(entry)
