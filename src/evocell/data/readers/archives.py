"""Extraction of zip and tar archives into the cache, from where any reader can read them.

Only regular files are written, under names without `..` or a root, so no member can be written
outside the cache entry.
"""

import gzip
import lzma
import posixpath
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import IO

from evocell.core.errors import UsageError
from evocell.data.cache_directory import (
    CACHE_VARIABLE,
    check_free_space,
    get_archive_entry_path,
    lock_cache_entry,
    prune_cache,
)
from evocell.data.files import compute_file_signature, is_ignored_name

MAX_EXTRACTED_BYTES = 500 * 2**30
MAX_MEMBER_COUNT = 5_000_000
# Applies only to archives that extract to more than 1 GiB.
MAX_COMPRESSION_RATIO = 200
_MAX_LISTED_BYTES = 2**28
_ZIP_ENCRYPTED_FLAG = 0x1
_ZIP_UTF8_NAME_FLAG = 0x800
_CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    UnicodeError,
)

# The name and content of every file in an archive.
_Members = Iterator[tuple[str, IO[bytes]]]


def extract_archive(archive: Path) -> Path:
    """Return the cache directory with the files of `archive`, extracting it if new or changed.

    Raises:
        UsageError: `archive` is corrupt, encrypted or too large, or the cache cannot store it.
    """
    entry = get_archive_entry_path(archive)
    signature = compute_file_signature(archive, name="")
    output_directory = entry / f"{signature >> 32:08x}"
    partial_directory = entry / "partial"
    try:
        with lock_cache_entry(entry):
            if not output_directory.exists():
                prune_cache()
                for stale_directory in filter(Path.is_dir, list(entry.iterdir())):
                    shutil.rmtree(stale_directory)
                try:
                    _extract_members(archive, partial_directory)
                    partial_directory.rename(output_directory)
                finally:
                    shutil.rmtree(partial_directory, ignore_errors=True)
    except _CORRUPT_ARCHIVE_ERRORS as error:
        raise UsageError(
            f"{archive} is corrupt or is not a zip or tar file; download or create it again."
        ) from error
    except NotImplementedError as error:
        raise UsageError(
            f"{archive} uses a compression method that Python does not support; extract it and "
            "pass the directory."
        ) from error
    except OSError as error:
        raise UsageError(
            f"{archive} cannot be extracted to {entry.parent} ({error.strerror or error}); extract "
            f"it and pass the directory, or set {CACHE_VARIABLE} to another directory."
        ) from error
    return output_directory


def check_extraction_limits(
    path: Path, archive_bytes: int, member_count: int, extracted_bytes: int
) -> None:
    """Raise UsageError if the archives at `path` expand beyond the limits, as a zip bomb does."""
    max_bytes = min(MAX_EXTRACTED_BYTES, max(2**30, MAX_COMPRESSION_RATIO * archive_bytes))
    if extracted_bytes > max_bytes or member_count > MAX_MEMBER_COUNT:
        raise UsageError(
            f"{path} exceeds its extraction limit of {max_bytes / 2**30:,.0f} GiB and "
            f"{MAX_MEMBER_COUNT:,} files; if you trust it, extract it and pass the directory."
        )


def list_first_tar_members(archive: Path, max_count: int) -> list[str]:
    """Return the names of up to `max_count` leading members, fewer if `archive` is corrupt."""
    names = []
    with suppress(*_CORRUPT_ARCHIVE_ERRORS), tarfile.open(archive) as tar_file:
        for member in islice(tar_file, max_count):
            names.append(member.name)
            # Reaching the next member of a compressed tar decompresses this one.
            if member.offset_data + member.size > _MAX_LISTED_BYTES:
                break
    return names


def _extract_members(archive: Path, output_directory: Path) -> None:
    output_directory.mkdir()
    is_zip = archive.suffix.lower() == ".zip"
    iterate_members = _iterate_zip_members if is_zip else _iterate_tar_members
    for name, member_stream in iterate_members(archive, output_directory):
        with member_stream:
            if output_file := _get_output_path(output_directory, name):
                output_file.parent.mkdir(parents=True, exist_ok=True)
                with output_file.open("wb") as output_stream:
                    shutil.copyfileobj(member_stream, output_stream)


def _get_output_path(output_directory: Path, member_name: str) -> Path | None:
    """Return a path for `member_name` inside `output_directory`, or None for an ignored name."""
    # Windows path rules recognize both separators, and drive letters.
    path = PureWindowsPath(member_name)
    parts = [part for part in path.parts if part not in (path.anchor, "..")]
    if not parts or any(map(is_ignored_name, parts)):
        return None
    # Join as strings: on Windows, `/` discards its left operand before a part such as `C:x`.
    return Path(f"{output_directory}/{'/'.join(parts)}")


def _check_limits(archive: Path, member_count: int, extracted_bytes: int) -> None:
    check_extraction_limits(archive, archive.stat().st_size, member_count, extracted_bytes)


def _iterate_zip_members(archive: Path, output_directory: Path) -> _Members:
    with zipfile.ZipFile(archive) as zip_file:
        members = [
            member for member in zip_file.infolist() if not member.filename.endswith(("/", "\\"))
        ]
        # zipfile never returns more bytes than a member declares.
        extracted_bytes = sum(member.file_size for member in members)
        _check_limits(archive, len(members), extracted_bytes)
        check_free_space(output_directory, extracted_bytes)
        for member in members:
            if member.flag_bits & _ZIP_ENCRYPTED_FLAG:
                raise UsageError(
                    f"{archive} is password-protected; extract it and pass the directory."
                )
            name = member.filename
            if not member.flag_bits & _ZIP_UTF8_NAME_FLAG:
                # macOS and Info-ZIP write UTF-8 names without setting the flag.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            yield name, zip_file.open(member)


def _iterate_tar_members(archive: Path, output_directory: Path) -> _Members:
    """Yield regular files in one pass, since a compressed tar cannot seek, and then links.

    A link is yielded as a copy of its target, so the caller must write every member to
    `output_directory` before requesting the next.
    """
    extracted_bytes = 0
    links = []
    with tarfile.open(archive) as tar_file:
        for member_count, member in enumerate(tar_file, start=1):
            extracted_bytes += member.size
            _check_limits(archive, member_count, extracted_bytes)
            if member.issym() or member.islnk():
                links.append(member)
            elif member.isfile() and (stream := tar_file.extractfile(member)):
                check_free_space(output_directory, member.size)
                yield member.name, stream
        # gzip verifies its checksum only at the end of the stream, just after the last member.
        if tar_file.fileobj:
            tar_file.fileobj.read(2**20)

    for link in links:
        base_directory = posixpath.dirname(link.name) if link.issym() else ""
        target_name = posixpath.normpath(posixpath.join(base_directory, link.linkname))
        is_external = link.issym() and target_name.startswith(("/", "../"))
        is_cycle = link.name.startswith(f"{target_name}/")
        target_path = None if is_external else _get_output_path(output_directory, target_name)
        link_path = _get_output_path(output_directory, link.name)
        if target_path and target_path.is_file():
            target_bytes = target_path.stat().st_size
            extracted_bytes += target_bytes
            _check_limits(archive, len(links), extracted_bytes)
            check_free_space(output_directory, target_bytes)
            if target_path != link_path:
                yield link.name, target_path.open("rb")
        elif is_external or (target_path and target_path.is_dir() and not is_cycle):
            if link_path:
                raise UsageError(
                    f"{archive} links {link.name} to a directory or to a path outside the archive; "
                    "create it again with tar --dereference."
                )
        else:
            # An empty file is reported as an unreadable image, like a broken link in a directory.
            yield link.name, BytesIO()
