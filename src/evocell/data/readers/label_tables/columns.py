"""Lookup of table columns by name, and selection of the label column."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.data.text import normalize_text

# Conventional column names, in the form that `normalize_column_name` returns.
LABEL_COLUMN_NAMES = {"label", "labels", "class"}
FILE_COLUMN_NAMES = {
    *("file", "filename", "filepath", "filepaths", "path", "fname", "id"),
    *("image", "imageid", "imagename", "imagepath", "imagefile", "img", "imageurl"),
}
SPLIT_COLUMN_NAMES = {"split", "subset", "set", "dataset", "partition"}
NOTE_COLUMN_NAMES = {
    *("note", "notes", "comment", "comments", "remark", "remarks", "date", "timestamp"),
    *(
        "bemerkung",
        "kommentar",
        "commentaire",
        "remarque",
        "notas",
        "observaciones",
        "备注",
        "備考",
    ),
}
_MAX_COLUMNS_PER_ERROR = 12


def normalize_column_name(name: str) -> str:
    """Return a comparison key that is equal for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[ _-]", "", normalize_text(name))


def is_label_column_name(name: str) -> bool:
    return normalize_column_name(name) in LABEL_COLUMN_NAMES


def find_column_indices(name: str | None, columns: Sequence[str]) -> list[int]:
    """Return the indices of the `columns` equal to `name` or, if none, equal when normalized."""
    if not name:
        return []
    if exact_matches := [index for index, column in enumerate(columns) if column == name]:
        return exact_matches
    key = normalize_column_name(name)
    return [index for index, column in enumerate(columns) if normalize_column_name(column) == key]


def get_column_index(file: Path, name: str, columns: Sequence[str]) -> int:
    """Return the index of `name` in the `columns` of `file`; raise UsageError unless unique."""
    indices = find_column_indices(name, columns)
    if not indices:
        raise make_unknown_name_error("column", name, filter(None, columns))
    if len(indices) > 1:
        raise UsageError(f"{file} has {len(indices)} columns named {name}; rename all but one.")
    return indices[0]


def select_label_column(
    file: Path, candidates: Sequence[str], declared_columns: Collection[str] = ()
) -> str:
    """Return the label column of `file`; raise UsageError if there is none, or it is ambiguous.

    A candidate with a conventional name is preferred, then a declared column, then any candidate.

    Args:
        file: The table, for error messages.
        candidates: Names of the columns that have no other role.
        declared_columns: Names of the columns that the file's metadata declares as class labels.
    """
    named_columns = [name for name in candidates if is_label_column_name(name)]
    columns = named_columns or list(declared_columns) or list(candidates)
    if not columns:
        raise UsageError(f"{file} has no label column; add one named label.")
    if len(set(columns)) > 1:
        names = " or ".join(columns[:_MAX_COLUMNS_PER_ERROR]).replace("\n", " ")
        if len(columns) > _MAX_COLUMNS_PER_ERROR:
            names += " or others"
        raise UsageError(f"The label column of {file} may be {names}; set label (--label).")
    return columns[0]
