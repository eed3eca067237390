"""Reader for the Arrow directories that Hugging Face's `save_to_disk` writes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReaderInput, ReadOptions
from evocell.data.readers.shards.columnar import ColumnarShard, make_columnar_source, open_shards
from evocell.data.readers.shards.small_files import read_json
from evocell.data.source import Source

if TYPE_CHECKING:
    import pyarrow as pa

MAX_JSON_BYTES = 16 * 2**20
_RANDOM_ACCESS_MAGIC = b"ARROW1\0\0"
# A compressed buffer has an 8-byte length, and then the magic number of LZ4 or Zstandard.
_COMPRESSION_MAGICS = (b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd")


class ArrowShard(ColumnarShard):
    """An Arrow IPC file. It is memory-mapped, so reading one column does not load the others."""

    format_name = "an Arrow"

    @cached_property
    def schema(self) -> pa.Schema:
        with self.convert_errors():
            return self._open_reader().schema

    @cached_property
    def row_count(self) -> int:
        with self.convert_errors():
            self._reject_compression()
            return sum(batch.num_rows for batch in self._iterate_record_batches())

    def iterate_batches(self, column: str) -> Iterator[pa.Array]:
        for batch in self._iterate_record_batches():
            array = batch.column(column)
            # pyarrow trusts the offsets in a file unless they are validated.
            array.validate(full=True)
            yield array

    def read_features(self) -> Any:
        info = _read_json_object(self.file.with_name("dataset_info.json"))
        return info.get("features") or super().read_features()

    def _reject_compression(self) -> None:
        """Raise UsageError for compressed batches, whose size pyarrow cannot limit."""
        import pyarrow as pa

        stream = pa.memory_map(str(self.file))
        if stream.read(len(_RANDOM_ACCESS_MAGIC)) != _RANDOM_ACCESS_MAGIC:
            stream.seek(0)
        for message in pa.ipc.MessageReader.open_stream(stream):
            if message.body and message.body[8:12].to_pybytes() in _COMPRESSION_MAGICS:
                raise UsageError(
                    f"{self.file} is compressed, which save_to_disk never does; write it without "
                    "compression, or as Parquet."
                )

    def _open_reader(self) -> Any:
        import pyarrow as pa

        stream = pa.memory_map(str(self.file))
        is_random_access = stream.read(len(_RANDOM_ACCESS_MAGIC)) == _RANDOM_ACCESS_MAGIC
        stream.seek(0)
        return pa.ipc.open_file(stream) if is_random_access else pa.ipc.open_stream(stream)

    def _iterate_record_batches(self) -> Iterator[pa.RecordBatch]:
        import pyarrow as pa

        reader = self._open_reader()
        if isinstance(reader, pa.RecordBatchFileReader):
            yield from map(reader.get_batch, range(reader.num_record_batches))
        else:
            yield from reader


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept `.arrow` files. If image files accompany them, they must have an image column."""
    shards = open_shards(ArrowShard, _find_shard_files(data)[:1], data, options)
    return bool(shards) and (not data.image_files or bool(shards[0].image_columns))


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Read a `Dataset`, or a `DatasetDict`, whose directories are its splits."""
    shards = open_shards(ArrowShard, _find_shard_files(data), data, options)
    files = [file for file in data.files if not _is_cache_file(file)]
    return make_columnar_source(replace(data, files=files), shards, options)


def _is_cache_file(file: Path) -> bool:
    """Return whether `file` is a result that `Dataset.map` or `shuffle` left beside the data."""
    return file.suffix == ".arrow" and file.name.startswith("cache-")


def _find_shard_files(data: ReaderInput) -> list[Path]:
    """Return the Arrow files that `state.json` lists or, in a directory without it, all of them."""
    files = [file for file in data.find_files(".arrow") if not _is_cache_file(file)]
    if not data.path.is_dir():
        return files
    files.sort(key=attrgetter("parent"))
    shard_files = []
    for directory, directory_files in groupby(files, key=attrgetter("parent")):
        state_file = directory / "state.json"
        state = _read_json_object(state_file)
        if state.get("_indices_data_files"):
            raise UsageError(
                f"{state_file} selects rows by an indices file; load the data set and call "
                "save_to_disk with a current version of datasets."
            )
        files_by_name = {file.name: file for file in directory_files}
        try:
            names = [str(entry["filename"]) for entry in state.get("_data_files", ())]
        except (KeyError, TypeError) as error:
            raise UsageError(f"{state_file} is malformed; save the data set again.") from error
        for name in names or files_by_name:
            if name not in files_by_name:
                raise UsageError(
                    f"{state_file} lists {name}, which is missing; copy the whole directory."
                )
            shard_files.append(files_by_name[name])
    return shard_files


def _read_json_object(file: Path) -> dict[str, Any]:
    """Return the object in `file`, or an empty one if there is no such file."""
    content = read_json(file, MAX_JSON_BYTES) if file.is_file() else {}
    return content if isinstance(content, dict) else {}
