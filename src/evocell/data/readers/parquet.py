"""Reader for Hugging Face Parquet files: images in one column, and labels in another."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReaderInput, ReadOptions
from evocell.data.readers.shards.columnar import ColumnarShard, make_columnar_source, open_shards
from evocell.data.source import Source

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

# The uncompressed size of one column in one row group.
MAX_COLUMN_CHUNK_BYTES = 8 * 2**30
_IMAGES_PER_BATCH = 256


class ParquetShard(ColumnarShard):
    format_name = "a Parquet"

    @cached_property
    def metadata(self) -> pq.FileMetaData:
        import pyarrow.parquet as pq

        with self.convert_errors():
            return pq.read_metadata(self.file)

    @cached_property
    def schema(self) -> pa.Schema:
        import pyarrow.parquet as pq

        with self.convert_errors():
            return pq.read_schema(self.file)

    @cached_property
    def row_count(self) -> int:
        return int(self.metadata.num_rows)

    def iterate_batches(self, column: str) -> Iterator[pa.Array]:
        import pyarrow.parquet as pq

        if column in self.image_columns:
            with pq.ParquetFile(self.file) as parquet_file:
                for batch in parquet_file.iter_batches(_IMAGES_PER_BATCH, columns=[column]):
                    yield batch.column(0)
        else:
            # As a dictionary, a repeated string is loaded once.
            with pq.ParquetFile(self.file, read_dictionary=[column]) as parquet_file:
                yield from parquet_file.read([column]).column(0).chunks

    def may_have_paths(self) -> bool:
        statistics = [
            chunk.statistics
            for chunk in self.iterate_column_chunks()
            if chunk.path_in_schema == f"{self.image_column}.bytes"
        ]
        return any(entry is None or entry.null_count != 0 for entry in statistics)

    def count_repeated_image_bytes(self) -> int:
        """Return an upper bound on the bytes that a row group's dictionary of images expands to.

        The bound is tight enough to compare with `MAX_COLUMN_CHUNK_BYTES`.
        """
        paths = {path for name in self.image_columns for path in (name, f"{name}.bytes")}
        byte_counts = [0]
        with self.convert_errors():
            for index in range(self.metadata.num_row_groups):
                row_group = self.metadata.row_group(index)
                for chunk in map(row_group.column, range(row_group.num_columns)):
                    bound = chunk.num_values * chunk.total_uncompressed_size
                    may_exceed_limit = chunk.has_dictionary_page and bound > MAX_COLUMN_CHUNK_BYTES
                    if may_exceed_limit and chunk.path_in_schema in paths:
                        byte_counts.append(self._count_expanded_bytes(index, chunk))
        return max(byte_counts)

    def _count_expanded_bytes(self, row_group_index: int, chunk: pq.ColumnChunkMetaData) -> int:
        """Sum the sizes of the dictionary-encoded values of `chunk`, without expanding them."""
        import pyarrow as pa
        import pyarrow.compute as pc
        import pyarrow.parquet as pq

        columns = [chunk.path_in_schema]
        byte_count = 0
        lengths = None
        with pq.ParquetFile(self.file, read_dictionary=columns) as parquet_file:
            for batch in parquet_file.iter_batches(_IMAGES_PER_BATCH, [row_group_index], columns):
                array = batch.column(0)
                if pa.types.is_struct(array.type):
                    array = array.field("bytes")
                if not pa.types.is_dictionary(array.type):
                    break
                if lengths is not None and len(array.dictionary) != len(lengths):
                    break  # The remaining pages are not dictionary-encoded.
                lengths = pc.binary_length(array.dictionary)
                bound = int(pc.max(lengths).as_py() or 0) * int(chunk.num_values)
                if bound <= MAX_COLUMN_CHUNK_BYTES:
                    return bound
                byte_count += pc.sum(lengths.take(array.indices)).as_py() or 0
                if byte_count > MAX_COLUMN_CHUNK_BYTES:
                    break
        return byte_count

    def iterate_column_chunks(self) -> Iterator[pq.ColumnChunkMetaData]:
        for row_group_index in range(self.metadata.num_row_groups):
            row_group = self.metadata.row_group(row_group_index)
            yield from map(row_group.column, range(row_group.num_columns))


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept Parquet files with an image column. Those that list file names are label tables."""
    shards = open_shards(ParquetShard, _find_shard_files(data)[:1], data, options)
    if not shards:
        return False
    may_be_table = data.image_files or options.requires_label_table or data.path.is_file()
    return bool(shards[0].image_columns) or not may_be_table


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Load the labels, groups and splits of every shard. Images are streamed on iteration."""
    shards = open_shards(ParquetShard, _find_shard_files(data), data, options)
    for shard in shards:
        sizes = (chunk.total_uncompressed_size for chunk in shard.iterate_column_chunks())
        if max(sizes, default=0) > MAX_COLUMN_CHUNK_BYTES:
            raise UsageError(
                f"{shard.file} exceeds the limit of {MAX_COLUMN_CHUNK_BYTES // 2**30} GiB for a "
                "column of a row group; write it with a smaller row_group_size."
            )
        if shard.count_repeated_image_bytes() > MAX_COLUMN_CHUNK_BYTES:
            raise UsageError(
                f"{shard.file} repeats images that expand beyond the limit of "
                f"{MAX_COLUMN_CHUNK_BYTES // 2**30} GiB for a column of a row group; remove the "
                "duplicate rows."
            )
    return make_columnar_source(data, shards, options)


def _find_shard_files(data: ReaderInput) -> list[Path]:
    return [file for file in data.find_files(".parquet") if file.name.lower() != "metadata.parquet"]
