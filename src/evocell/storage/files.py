"""Atomic file writes, and validation of output file paths."""

import os
from pathlib import Path

from evocell.core.errors import UsageError


def write_atomically(file: Path, content: bytes) -> None:
    """Replace `file` with `content`, so that a reader sees the old or the new content in full."""
    # The name includes the process ID because `report` may write while a search does.
    partial_file = file.with_name(f".{file.name}.{os.getpid()}.partial")
    try:
        with partial_file.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial_file.replace(file)
    finally:
        partial_file.unlink(missing_ok=True)


def is_partial_file(file: Path) -> bool:
    """Return whether `file` is a temporary file left by a killed `write_atomically`."""
    return file.match(".*.partial")


def check_new_file(path: str | os.PathLike[str], parameter_name: str) -> Path:
    """Return `path` if it does not exist and its parent directory does.

    Args:
        path: The requested output file.
        parameter_name: The API parameter that supplied it, such as `out`, for error messages.
    """
    file = Path(path).expanduser()
    parameter = f"{parameter_name} (--{parameter_name})"
    if path == "-":
        raise UsageError(f"{parameter} cannot write to standard output; give it a file name.")
    if os.path.lexists(file):
        raise UsageError(f"{file} already exists; set {parameter} to a new file.")
    if not file.parent.is_dir():
        raise UsageError(f"{file.parent} is not a directory; create it, or change {parameter}.")
    return file
