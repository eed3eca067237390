"""Detection of the column that assigns the rows of a table to splits."""

import re
import unicodedata
from collections import Counter
from pathlib import Path

from evocell.core.errors import UsageError
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.cells import is_missing_value, normalize_cell
from evocell.data.readers.label_tables.columns import (
    SPLIT_COLUMN_NAMES,
    find_column_indices,
    get_column_index,
    is_label_column_name,
    normalize_column_name,
)
from evocell.data.readers.label_tables.layout import TableLayout
from evocell.data.split_names import (
    find_role_hint,
    get_assigned_role,
    is_split_name,
    parse_split_name,
)

# Columns with these names hold splits even if their values are codes, such as 0, 1 and 2.
_CODED_SPLIT_COLUMN_NAMES = {"split", "partition"}
_MAX_SPLIT_CODE_COUNT = 3
_MAX_SPLIT_NAME_COUNT = 20
_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "y", "x", "*", "✓", "✔"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
}
_SPLITS_BY_ABBREVIATION = {
    "tr": "train",
    **dict.fromkeys(("va", "vl"), "valid"),
    **dict.fromkeys(("te", "ts"), "test"),
}
# Matches fastai's `is_valid`, `is_training_image` and so on, after normalization.
_FLAG_COLUMN_PATTERN = re.compile("(?:is)?([a-z]+?)(?:image|img|set)?")


def find_split_column(file: Path, layout: TableLayout, options: ReadOptions) -> int | None:
    """Return the index of the column whose values are split names, whatever its header.

    Raises:
        UsageError: Several columns define different splits.
    """
    if find_column_indices(options.split_column, layout.columns):
        return get_column_index(file, options.split_column or "", layout.columns)
    if options.has_top_level_classes:  # The user set `splits` to "none".
        return None
    reserved_indices = {
        layout.file_column_index,
        *find_column_indices(options.label, layout.columns),
    }
    # Beside a label column, a column such as `train` is not a one-hot class.
    has_label_column = bool(options.label) or any(map(is_label_column_name, layout.columns))
    indices = [
        index
        for index, name in enumerate(layout.columns)
        if index not in reserved_indices
        and not is_label_column_name(name)
        and _is_split_column(
            name, _read_cells(layout, index), options, has_label_column=has_label_column
        )
    ]
    named_indices = [index for index in indices if _has_split_header(layout.columns[index])]
    indices = named_indices or indices
    assignments = {
        tuple(parse_split_name(name) or name for name in read_split_names(layout, index, options))
        for index in indices
    }
    if len(assignments) > 1 and not options.split_column:
        names = " or ".join(layout.columns[index] for index in indices)
        raise UsageError(
            f"The split column of {file} may be {names}; set split_column (--split-column)."
        )
    return indices[0] if indices else None


def read_split_names(layout: TableLayout, column_index: int, options: ReadOptions) -> list[str]:
    """Return the split name of every row, or an empty string if it has none."""
    cells = _read_cells(layout, column_index)
    names = _decode_flags(layout.columns[column_index], set(cells))
    names = names or {
        cell: split
        for cell, split in _decode_abbreviations(set(cells)).items()
        if not get_assigned_role(cell, options.split_roles)
    }
    return [names.get(cell, "" if is_missing_value(cell) else cell) for cell in cells]


def _read_cells(layout: TableLayout, column_index: int) -> list[str]:
    """Return the cells of a column, with full-width letters as ASCII."""
    return [unicodedata.normalize("NFKC", row.get_cell(column_index)) for row in layout.data_rows]


def _has_split_header(column: str) -> bool:
    return normalize_column_name(column) in SPLIT_COLUMN_NAMES


def _is_split_column(
    column: str, cells: list[str], options: ReadOptions, *, has_label_column: bool
) -> bool:
    counts = {cell: count for cell, count in Counter(cells).items() if not is_missing_value(cell)}
    if _has_split_header(column):
        has_codes = normalize_column_name(column) in _CODED_SPLIT_COLUMN_NAMES
        if has_codes and 1 < len(counts) <= _MAX_SPLIT_CODE_COUNT:
            return True
        has_abbreviations = bool(_decode_abbreviations(set(counts)))
        return has_abbreviations or any(is_known_split(cell, options) for cell in counts)
    if len(counts) > _MAX_SPLIT_NAME_COUNT:
        return False
    if names := _decode_flags(column, {cell for cell in cells if cell in counts or not cell}):
        # If most rows are flagged, `is_valid` is about quality.
        training_count = sum(names.get(cell) == "train" for cell in cells)
        is_flag_name = normalize_column_name(column).startswith("is")
        return (is_flag_name or has_label_column) and len(cells) / 2 <= training_count < len(cells)
    names_in_use = [cell for cell in counts if is_known_split(cell, options)]
    # `PublicTest` is a split beside `Training`, but `test tube` is a class beside `train station`.
    whole_names = {
        name.lower()
        for name in names_in_use
        if is_split_name(name) or get_assigned_role(name, options.split_roles)
    }
    if len(whole_names) > 1:
        return True
    if whole_names and len({name.lower() for name in names_in_use}) > 1:
        return 2 * sum(counts[name] for name in names_in_use) > sum(counts.values())
    # A column that marks only the test rows.
    is_partial = len(counts) == 1 and 0 < 2 * sum(counts.values()) < len(cells)
    return is_partial and any(parse_split_name(name) == "test" for name in names_in_use)


def is_known_split(name: str, options: ReadOptions) -> bool:
    """Return whether `name` contains a conventional split name, or the user gave it a role."""
    return bool(get_assigned_role(name, options.split_roles) or find_role_hint(name))


def _decode_flags(column: str, cells: set[str]) -> dict[str, str]:
    """Return the split for each of the Boolean `cells` of a `column` such as `is_valid`."""
    match = _FLAG_COLUMN_PATTERN.fullmatch(normalize_column_name(column))
    name = match[1] if match else ""
    split = "test" if name in ("holdout", "heldout") else parse_split_name(name)
    flags = {cell: _BOOLEANS.get(normalize_cell(cell)) for cell in cells if cell}
    if split is None or None in flags.values():
        return {}
    if "" in cells and set(flags.values()) == {True}:
        flags[""] = False
    other_split = "test" if split == "train" else "train"
    return {cell: split if flag else other_split for cell, flag in flags.items()}


def _decode_abbreviations(cells: set[str]) -> dict[str, str]:
    """Return the split of each abbreviation in `cells`, if they include `tr` and another."""
    names = {cell: split for cell in cells if (split := _SPLITS_BY_ABBREVIATION.get(cell.lower()))}
    splits = set(names.values())
    return names if "train" in splits and len(splits) > 1 else {}


def suggest_split_roles(names: list[str], options: ReadOptions) -> str:
    """Return a value of `splits` for the unknown ones of `names`, which has one entry per row."""
    counts = Counter(filter(None, names))
    known_roles = {
        name: get_assigned_role(name, options.split_roles) or find_role_hint(name)
        for name in counts
    }
    unknown_names = sorted(name for name in counts if known_roles[name] is None)
    roles = dict.fromkeys(unknown_names[:_MAX_SPLIT_NAME_COUNT], "train")
    most_frequent_name = counts.most_common(1)[0][0]
    held_out_names = [name for name in roles if name != most_frequent_name]
    unused_roles = [role for role in ("test", "valid") if role not in known_roles.values()]
    roles.update(zip(reversed(held_out_names), unused_roles, strict=False))
    return ",".join(f"{name}={role}" for name, role in {**options.split_roles, **roles}.items())
