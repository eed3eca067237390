"""Parser of Hugging Face's `metadata.parquet`, which lists image files without their bytes."""

import json
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.data.labels import format_label
from evocell.data.readers.label_tables.rows import (
    ParsedTable,
    Row,
    check_table_size,
    format_cell,
    make_limit_error,
)
from evocell.data.text import MAX_TEXT_BYTES


def parse_parquet_metadata(file: Path) -> ParsedTable:
    """Return the columns of `file` that hold one value per row, with class names for indices."""
    import pyarrow as pa  # Slow to import.

    try:
        return _read_scalar_columns(file)
    except (pa.ArrowException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{file} is not a valid Parquet file ({cause}); save it again.") from None


def _read_scalar_columns(file: Path) -> ParsedTable:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pq.read_schema(file)
    columns = [field.name for field in schema if not pa.types.is_nested(field.type)]
    # Without `read_dictionary`, a long value that is stored once would be copied to every row.
    with pq.ParquetFile(file, read_dictionary=columns) as parquet_file:
        _check_declared_size(file, parquet_file.metadata, columns)
        table = parquet_file.read(columns)
    class_names = _parse_class_names(schema.metadata or {})
    cells_by_column = [_format_column(table[name], class_names.get(name, ())) for name in columns]
    cells_by_row = zip(*cells_by_column, strict=True)
    rows = [Row(number, list(cells)) for number, cells in enumerate(cells_by_row, start=1)]
    label_columns = tuple(name for name in columns if name in class_names)
    return ParsedTable(rows, columns, label_columns=label_columns, row_unit="row")


def _check_declared_size(file: Path, metadata: Any, columns: list[str]) -> None:
    row_count = metadata.num_rows
    check_table_size(file, row_count=row_count, cell_count=row_count * len(columns))
    chunks = (
        metadata.row_group(group_index).column(column_index)
        for group_index in range(metadata.num_row_groups)
        for column_index in range(metadata.num_columns)
    )
    sizes = (chunk.total_uncompressed_size for chunk in chunks if chunk.path_in_schema in columns)
    if sum(sizes) > MAX_TEXT_BYTES:
        raise make_limit_error(file, f"{MAX_TEXT_BYTES // 2**20} MiB, uncompressed")


def _parse_class_names(metadata: dict[bytes, bytes]) -> dict[str, tuple[str, ...]]:
    """Return the class names of every column that Hugging Face declares as a ClassLabel."""
    try:
        features = json.loads(metadata[b"huggingface"])["info"]["features"]
        return {
            column: tuple(map(str, feature["names"]))
            for column, feature in features.items()
            if "names" in feature
        }
    except ValueError, LookupError, TypeError, AttributeError:
        return {}


def _format_column(column: Any, class_names: tuple[str, ...]) -> list[str]:
    cells: list[str] = []
    for chunk in column.chunks:
        if hasattr(chunk, "dictionary"):
            texts = [_format_value(value, class_names) for value in chunk.dictionary.to_pylist()]
            cells += ("" if index is None else texts[index] for index in chunk.indices.to_pylist())
        else:
            cells += (_format_value(value, class_names) for value in chunk.to_pylist())
    return cells


def _format_value(value: Any, class_names: tuple[str, ...]) -> str:
    # A ClassLabel of -1 marks an unlabeled image.
    if value is None or (class_names and value == -1):
        return ""
    return format_cell(format_label(value, class_names))
