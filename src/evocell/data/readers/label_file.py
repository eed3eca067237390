"""Reader for one label table that the user passes by its path."""

from pathlib import Path

from evocell.data.readers.base import ReaderInput, ReadOptions
from evocell.data.readers.label_tables.examples import make_table_source
from evocell.data.readers.label_tables.formats.registry import PARSERS
from evocell.data.readers.label_tables.path_resolver import ImagePathResolver
from evocell.data.readers.label_tables.table import (
    infer_table_split,
    make_no_file_column_error,
    read_label_table,
)
from evocell.data.source import Source


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept a file with the suffix of a label table format."""
    return not data.path.is_dir() and data.path.suffix.lower() in PARSERS


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Read the table. Images are in `options.images_directory`, or else the table's directory."""
    file = data.path
    images_directory = options.images_directory or file.parent
    table = read_label_table(
        file,
        split=infer_table_split(Path(file.name)),
        resolver=ImagePathResolver(images_directory),
        options=options,
    )
    if table is None:
        raise make_no_file_column_error(file, images_directory)
    return make_table_source(file, [table], options)
