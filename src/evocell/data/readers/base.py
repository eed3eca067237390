"""The interface between the registry and the readers."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from evocell.core.errors import UsageError
from evocell.data.files import is_image, list_files
from evocell.data.source import Source
from evocell.data.split_names import Split

TAR_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
ARCHIVE_ENDINGS = (".zip", *TAR_ENDINGS)


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading data.

    Attributes:
        label: Name of the label column.
        group: Name of the group column, or a regular expression for image paths.
        file_column: Name of a label table's column of file names.
        images_directory: The directory that a label table's file names are relative to.
        split_roles: The user's roles for split names or wildcard patterns.
        split_column: Name of the column that assigns rows to splits.
        has_top_level_classes: Whether the user stated that the top-level directories are classes.
    """

    label: str | None = None
    group: str | None = None
    file_column: str | None = None
    images_directory: Path | None = None
    split_roles: Mapping[str, Split] = field(default_factory=dict)
    split_column: str | None = None
    has_top_level_classes: bool = False

    @property
    def requires_label_table(self) -> bool:
        """Whether an option is set that only applies to a table of image file names."""
        return bool(self.file_column or self.images_directory)


@dataclass(frozen=True)
class ReaderInput:
    """A path and its contents, listed once for all readers.

    Attributes:
        path: A file or a directory. For an archive, the directory that it was extracted to.
        files: All files below a directory, or `path` alone if it is a file.
        image_files: The images among a directory's `files`. Empty if `path` is a file.
    """

    path: Path
    files: list[Path]
    image_files: list[Path]

    @classmethod
    def from_path(cls, path: Path) -> ReaderInput:
        if not path.is_dir():
            return cls(path, files=[path], image_files=[])
        files = list(list_files(path))
        return cls(path, files=files, image_files=[file for file in files if is_image(file)])

    def find_files(self, *endings: str) -> list[Path]:
        """Return the files whose lowercase name ends with one of `endings`."""
        return [file for file in self.files if file.name.lower().endswith(endings)]


class Reader(Protocol):
    """One data format. A module that defines these two functions implements the protocol.

    The registry imports every reader, so import slow or optional libraries inside functions.
    """

    def accepts_input(self, data: ReaderInput, options: ReadOptions) -> bool:
        """Return whether `data` is in this format, from file names alone where possible."""

    def read_source(self, data: ReaderInput, options: ReadOptions) -> Source:
        """List the examples of an accepted `data`, without decoding their images.

        Raises:
            UsageError: `data` is malformed or ambiguous, or an option does not apply to it.
        """


def reject_option(path: Path, name: str, value: str | None) -> None:
    """Raise UsageError if the option `name`, which does not apply to `path`, has a `value`."""
    if value:
        flag = name.replace("_", "-")
        raise UsageError(f"{name} (--{flag}) is {value!r}, but {path} has no columns; omit it.")


def make_read_error(path: Path, error: OSError) -> UsageError:
    """Return the user's version of an `error` that occurred while reading `path`."""
    cause = os.strerror(error.errno) if error.errno else error
    return UsageError(
        f"{error.filename or path} cannot be read ({cause}); check that it exists and that you "
        "have permission to read it."
    )


def make_multiple_datasets_error(root: Path, first_file: Path, second_file: Path) -> UsageError:
    return UsageError(
        f"{root} contains more than one data set ({first_file} and {second_file}); pass a "
        "directory that contains only one."
    )
