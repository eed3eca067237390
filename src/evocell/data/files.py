"""Directory listing, image file detection and file change detection."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.decoders.registry import has_image_header

IMAGE_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff"),
    *(".webp", ".avif", ".pgm", ".ppm", ".pbm", ".jp2", ".heic", ".heif", ".hif"),
    *(".dcm", ".dicom"),
}
# Files that accompany images and are never opened: annotations, and camera raw files and
# thumbnails, which have a TIFF or JPEG header.
_SIDECAR_SUFFIXES = {
    *(".txt", ".xml", ".json", ".csv", ".xmp", ".thm", ".bak"),
    *(".dng", ".cr2", ".nef", ".arw", ".pef", ".srw"),
}
_IGNORED_PREFIXES = (".", "~$")
# DICOMDIR, the index of a DICOM export, has a DICOM header but no image.
_IGNORED_NAMES = {
    "DICOMDIR",
    "__MACOSX",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
}


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is a hidden file, an Office lock file or a system directory."""
    return name.startswith(_IGNORED_PREFIXES) or name in _IGNORED_NAMES


def list_files(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory` recursively, sorted by name, except ignored names.

    Symbolic links are followed unless they form a cycle.

    Raises:
        UsageError: A directory cannot be listed.
    """
    return _walk_directory(directory, ancestors=frozenset())


def _walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    resolved = directory.resolve()
    if any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
        return
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError as error:
        raise UsageError(
            f"{directory} cannot be listed ({error.strerror}); grant read permission, or move it "
            "out of the data directory."
        ) from error
    for entry in entries:
        if is_ignored_name(entry.name):
            continue
        is_regular_file = entry.is_file(follow_symlinks=False)
        # `entry.is_dir()` raises on a link to itself; `os.path.isdir` returns False.
        if not is_regular_file and os.path.isdir(entry):  # noqa: PTH112
            yield from _walk_directory(directory / entry.name, ancestors | {resolved})
        else:
            yield directory / entry.name


def is_image(file: Path) -> bool:
    """Return whether `file` is an image, by its suffix or, if that is unknown, by its header."""
    suffix = file.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return True
    return suffix not in _SIDECAR_SUFFIXES and file.is_file() and has_image_header(file)


def compute_file_signature(file: Path, name: str) -> int:
    """Return a 64-bit hash of `name` and the size and timestamps of `file`, or 0 on an OSError.

    The hash includes ctime, which changes even when a copy preserves the modification time.
    """
    try:
        status = file.stat()
    except OSError:
        return 0
    metadata = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {name}"
    content = metadata.encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
