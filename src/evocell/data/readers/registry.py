"""The list of readers, and `open_source`, which selects one for the user's data."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.data.labels import merge_label_spellings
from evocell.data.readers import (
    arrow,
    cifar,
    idx,
    image_directory,
    label_file,
    npz,
    parquet,
    webdataset,
)
from evocell.data.readers.base import (
    ARCHIVE_ENDINGS,
    Reader,
    ReaderInput,
    ReadOptions,
    make_read_error,
)
from evocell.data.readers.in_memory import read_in_memory_data
from evocell.data.readers.unused_files import describe_file_types
from evocell.data.source import Source
from evocell.data.split_names import list_names, parse_split_roles

# The first reader that accepts an input reads it, so specific formats precede general ones.
READERS: tuple[Reader, ...] = (
    parquet,
    arrow,
    npz,
    cifar,
    idx,
    webdataset,
    image_directory,
    label_file,
)

SAMPLE_PATH = Path(__file__).parent.parent / "sample" / "fashion-mnist.npz"
_ALL_ARCHIVE_ENDINGS = (".7z", ".rar", *ARCHIVE_ENDINGS)
# Hints for inputs that no reader accepts, by the endings of their file names.
_HINTS = {
    (".xls", ".ods", ".numbers"): "save {file} as .xlsx or CSV UTF-8",
    _ALL_ARCHIVE_ENDINGS: "extract {file} and pass the directory",
    (".npz",): "pass a single file, such as {file}, or name the files after their splits",
    ("batches.meta", "_batch", "_batch_1", ".pkl", ".pickle", ".pt"): (
        "{file} is a pickle, which can execute code, so save its arrays as .npz or use CIFAR's "
        "binary version"
    ),
    (".npy",): (
        ".npy files such as {file} are not read, so save each image as PNG or TIFF, or all in one "
        ".npz with the arrays images and labels"
    ),
}


def open_source(
    data: Any,
    label: str | None = None,
    group: str | None = None,
    *,
    images: str | os.PathLike[str] | None = None,
    file_column: str | None = None,
    splits: str | None = None,
    split_column: str | None = None,
) -> Source:
    """List the examples of `data` without decoding their images.

    Args:
        data: The path of a file, directory or archive; in-memory data, as described in
            `read_in_memory_data`; or None for the packaged sample.
        label: Name of the label column.
        group: Name of the group column, or a regular expression for image paths.
        images: The directory or archive that a label table's file names are relative to.
        file_column: Name of a label table's column of file names.
        splits: Roles of split names, such as "dev=valid,eval=test"; or "none" if the top-level
            directories are classes although they resemble splits.
        split_column: Name of the column that assigns rows to splits.

    Raises:
        UsageError: `data` is missing, malformed, ambiguous or in an unsupported format.
    """
    if data is not None and not isinstance(data, str | os.PathLike):
        if label or group or images or file_column or splits or split_column:
            raise UsageError(
                "label, group, images, file_column, splits and split_column apply to files only; "
                "pass in-memory data as (images, labels, groups), or a dict of these by split."
            )
        return merge_label_spellings(read_in_memory_data(data))

    has_top_level_classes = (splits or "").strip().lower() == "none"
    split_roles = {} if has_top_level_classes else parse_split_roles(splits or "")
    with ExitStack() as stack:
        stack.enter_context(_convert_os_errors(Path(data or SAMPLE_PATH)))
        provided_path = SAMPLE_PATH if data is None else _require_existing_path(data)
        path = stack.enter_context(_extract_if_archive(provided_path))
        images_directory = None
        if images:
            images_path = _require_existing_path(images)
            images_directory = stack.enter_context(_extract_if_archive(images_path))
            if not images_directory.is_dir():
                raise UsageError(
                    f"images (--images) is {images}, which is not a directory or an archive; "
                    "pass the directory that contains the images."
                )
        options = ReadOptions(
            label=label,
            group=group,
            file_column=file_column,
            images_directory=images_directory,
            split_roles=split_roles,
            split_column=split_column,
            has_top_level_classes=has_top_level_classes,
        )
        reader_input = ReaderInput.from_path(path)
        source = select_reader(reader_input, options).read_source(reader_input, options)
    source = merge_label_spellings(source)
    return replace(source, name="the packaged sample" if data is None else str(provided_path))


def select_reader(data: ReaderInput, options: ReadOptions) -> Reader:
    """Return the first of `READERS` that accepts `data`, or raise UsageError with a hint."""
    for reader in READERS:
        if reader.accepts_input(data, options):
            return reader
    if options.requires_label_table:
        raise UsageError(
            "images (--images) and file_column (--file-column) apply to label tables, not to "
            f"{data.path}; omit them."
        )
    cause = "holds no images" if data.path.is_dir() else "is not a supported data set"
    if len(archives := data.find_files(*_ALL_ARCHIVE_ENDINGS)) > 1:
        raise UsageError(
            f"{data.path} {cause}; extract each of its archives "
            f"({list_names(file.name for file in archives)}) into its own subdirectory of one "
            "directory, and pass that directory."
        )
    for endings, hint in _HINTS.items():
        if files := data.find_files(*endings):
            raise UsageError(f"{data.path} {cause}; {hint.format(file=files[0])}.")
    if data.path.is_dir() and data.files:
        cause += f" (its files: {describe_file_types(data.files)})"
    raise UsageError(
        f"{data.path} {cause}; pass a directory with one subdirectory of images per class."
    )


def _require_existing_path(value: str | os.PathLike[str]) -> Path:
    path = Path(value).expanduser()
    if value == "" or not path.exists():
        raise UsageError(f"{value!s} does not exist; pass the path of your images.")
    return path


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise make_read_error(path, error) from error


@contextmanager
def _extract_if_archive(path: Path) -> Iterator[Path]:
    """Yield the extracted directory if `path` is an archive, and otherwise `path` itself.

    A UsageError raised in the context is reworded to name the archive, not its cache directory.
    """
    if path.is_dir() or not path.name.lower().endswith(ARCHIVE_ENDINGS):
        yield path
        return
    from evocell.data.readers.archives import extract_archive  # Slow to import.

    directory = extract_archive(path)
    try:
        yield directory
    except UsageError as error:
        raise UsageError(str(error).replace(str(directory), str(path))) from error
