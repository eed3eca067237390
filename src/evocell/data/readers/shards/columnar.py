"""Shards in Hugging Face's schema, in either of Arrow's file formats.

pyarrow is slow to import, so it is imported only once such a file has been found.
"""

import json
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evocell.core.errors import UsageError
from evocell.data.files import compute_file_signature
from evocell.data.readers.base import ReaderInput, ReadOptions, make_read_error
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver
from evocell.data.readers.masks import is_mask_name
from evocell.data.readers.shards.shard_source import make_shard_source
from evocell.data.readers.unused_files import format_relative_path, report_unused_files
from evocell.data.source import Source
from evocell.data.split_names import Split, list_names

if TYPE_CHECKING:
    import pyarrow as pa

MAX_ROW_COUNT = 20_000_000


class ColumnarShard(ABC):
    """A file whose image column has encoded images, or the paths of image files.

    Args:
        file: Path of the shard.
        root: The file or directory that the user passed.
        resolver: Finds the image files that rows refer to.
    """

    format_name: str

    def __init__(self, file: Path, root: Path, resolver: ImagePathResolver) -> None:
        self.file = file
        self.name = format_relative_path(file, root)
        self.image_files: dict[int, Path] = {}
        self._resolver = resolver

    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @property
    @abstractmethod
    def row_count(self) -> int: ...

    @abstractmethod
    def iterate_batches(self, column: str) -> Iterator[pa.Array]:
        """Yield consecutive parts of `column`."""

    def may_have_paths(self) -> bool:
        """Return whether a row may lack the bytes of its image."""
        return True

    def read_features(self) -> Any:
        """Return Hugging Face's description of every column."""
        metadata = json.loads((self.schema.metadata or {}).get(b"huggingface", b"{}"))
        return metadata.get("info", {}).get("features", {})

    @cached_property
    def image_columns(self) -> list[str]:
        """The `Image` features (structs of `bytes` and `path`), or else the binary columns."""
        import pyarrow as pa

        features = [
            field.name
            for field in self.schema
            if pa.types.is_struct(field.type) and "bytes" in field.type.names
        ]
        binary_types = (pa.binary(), pa.large_binary(), pa.binary_view())
        return features or [field.name for field in self.schema if field.type in binary_types]

    @cached_property
    def image_column(self) -> str:
        """The first of `image_columns`, preferring those that are not masks."""
        return min(self.image_columns, key=is_mask_name)

    @cached_property
    def columns(self) -> list[str]:
        return [name for name in self.schema.names if name not in self.image_columns]

    @cached_property
    def class_names(self) -> Mapping[str, tuple[str, ...]]:
        """The names of every `ClassLabel` column."""
        try:
            return {
                name: tuple(map(str, feature["names"]))
                for name, feature in self.read_features().items()
                if isinstance(feature, dict) and feature.get("names")
            }
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(
                f"{self.file} has a malformed description of its features; write it again."
            ) from error

    def read_column(self, column: str) -> list[Any] | None:
        import pyarrow as pa

        values = []
        with self.convert_errors():
            if pa.types.is_nested(self.schema.field(column).type):
                return None
            for batch in self.iterate_batches(column):
                values += _convert_to_list(batch)
        return values

    def find_missing_images(self, splits: Sequence[Split | None]) -> dict[int, str]:
        paths = self._read_image_paths()
        for split in {splits[index] for index in paths}:
            indices = [index for index in paths if splits[index] == split and paths[index]]
            names = [paths[index] for index in indices]
            files = self._resolver.resolve_names(self.file, names, split)
            self.image_files.update(
                (index, file) for index, file in zip(indices, files, strict=True) if file
            )
        return {
            index: path or self.get_row_name(index)
            for index, path in paths.items()
            if index not in self.image_files
        }

    def get_row_name(self, index: int) -> str:
        file = self.image_files.get(index)
        if file is None:
            return f"{self.name} row {index}"
        root = self._resolver.root
        return format_relative_path(file, root) if file.is_relative_to(root) else file.as_posix()

    def iterate_images(self, indices: Sequence[int]) -> Iterator[tuple[Any, int]]:
        if not indices:
            return
        file_signature = compute_file_signature(self.file, str(self.file.resolve()))
        batch_start = 0
        with self.convert_errors():
            for batch in self.iterate_batches(self.image_column):
                batch_end = batch_start + len(batch)
                selection = slice(
                    bisect_left(indices, batch_start), bisect_left(indices, batch_end)
                )
                for index in indices[selection]:
                    if file := self.image_files.get(index):
                        yield file, compute_file_signature(file, self.get_row_name(index))
                        continue
                    cell = batch[index - batch_start].as_py()
                    content = cell["bytes"] if isinstance(cell, dict) else cell
                    yield content or b"", file_signature ^ index
                batch_start = batch_end

    @contextmanager
    def convert_errors(self) -> Iterator[None]:
        """Convert pyarrow's read errors in the context to UsageError."""
        import pyarrow as pa

        try:
            yield
        except MemoryError as error:
            raise UsageError(
                f"{self.file} has a part that does not fit in memory; write it in smaller shards."
            ) from error
        except (pa.ArrowException, OSError, KeyError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise make_read_error(self.file, error) from error
            raise UsageError(
                f"{self.file} is corrupt or is not {self.format_name} file; download or write it "
                "again."
            ) from error

    def _read_image_paths(self) -> dict[int, str]:
        """Return the path in every row without image bytes, by row index."""
        import pyarrow as pa

        column_type = self.schema.field(self.image_column).type
        has_path_field = pa.types.is_struct(column_type) and "path" in column_type.names
        paths: dict[int, str] = {}
        batch_start = 0
        with self.convert_errors():
            if not has_path_field or not self.may_have_paths():
                return {}
            for batch in self.iterate_batches(self.image_column):
                fields = dict(zip(column_type.names, batch.flatten(), strict=True))
                for offset, is_null in enumerate(fields["bytes"].is_null().to_pylist()):
                    if is_null:
                        paths[batch_start + offset] = str(fields["path"][offset].as_py() or "")
                batch_start += len(batch)
        return paths


def open_shards[ShardType: ColumnarShard](
    shard_type: type[ShardType], files: list[Path], data: ReaderInput, options: ReadOptions
) -> list[ShardType]:
    """Return a shard for each of `files`, which share one index of the image files."""
    if options.images_directory:
        resolver = ImagePathResolver(options.images_directory)
        return [shard_type(file, data.path, resolver) for file in files]
    if data.path.is_dir():
        resolver = ImagePathResolver(data.path, data.image_files)
    else:
        resolver = ImagePathResolver(data.path.parent)
    return [shard_type(file, data.path, resolver.with_base(file.parent)) for file in files]


def make_columnar_source(
    data: ReaderInput, shards: Sequence[ColumnarShard], options: ReadOptions
) -> Source:
    """Return the source of `shards`; raise UsageError if one lacks images or a limit is hit."""
    if options.file_column:
        raise UsageError(
            f"file_column (--file-column) is {options.file_column!r}, but {data.path} has an "
            "image column; omit it."
        )
    row_count = 0
    for shard in shards:
        if not shard.image_columns:
            raise UsageError(
                f"{shard.file} has no column of encoded images, only {list_names(shard.columns)}; "
                "pass a Hugging Face image data set."
            )
        row_count += shard.row_count
        if row_count > MAX_ROW_COUNT:
            raise UsageError(
                f"{data.path} exceeds the limit of {MAX_ROW_COUNT:,} rows; pass fewer shards."
            )
    source = make_shard_source(data.path, shards, options)
    used_files = [file for shard in shards for file in (shard.file, *shard.image_files.values())]
    return report_unused_files(source, data, used_files)


def _convert_to_list(array: pa.Array) -> list[Any]:
    """Return the values of `array`. Those of a dictionary are shared, and so cannot expand."""
    import pyarrow as pa

    if not pa.types.is_dictionary(array.type):
        return list(array.to_pylist())
    dictionary = array.dictionary.to_pylist()
    return [None if index is None else dictionary[index] for index in array.indices.to_pylist()]
