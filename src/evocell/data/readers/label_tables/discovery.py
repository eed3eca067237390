"""Detection of the label tables among the files of a directory."""

import re
from pathlib import Path

from evocell.data.readers.base import ReaderInput
from evocell.data.readers.label_tables.formats.path_list import count_image_paths
from evocell.data.readers.label_tables.formats.registry import PARSERS
from evocell.data.split_names import is_split_name

# Files with these suffixes are always parsed. Others are recognized by name or by their start.
_TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".xlsx", ".xlsm"}
_EXPORT_NAMES = {
    *("metadata.csv", "metadata.jsonl", "metadata.parquet"),  # Hugging Face
    "_classes.csv",  # Roboflow
    "info.labels",  # Edge Impulse
}
_LABEL_STUDIO_PATTERN = re.compile(r'\s*\[.*"(annotations|completions|annotation_id)"\s*:', re.S)
_EXPORT_PATTERNS = {
    ".json": _LABEL_STUDIO_PATTERN,
    ".csv": re.compile(r"(?=.*\bannotation_id\b)(?=.*\bannotator\b)"),
    ".tsv": re.compile(r"(?=.*\bannotation_id\b)(?=.*\bannotator\b)"),
    ".xml": re.compile(r".*<annotations>", re.S),
}
# The first columns that `audit` and `evaluate` write, and those of `predict`.
_RESULT_HEADERS = ("issue,path,label,suggested_label,", "path,label,predicted_label,probability,")
_PREDICTION_HEADER = "path,label,probability,novelty_score,"
_LIST_WORDS = {"labels", "label", "annotations", "default"}
# With more tables than this, those named after an image are taken to be per-image annotations.
_MAX_TABLE_COUNT = 10
# Of the files whose suffix does not identify them, only this many of the shallowest are examined.
_MAX_EXAMINED_FILE_COUNT = 200
_HEAD_BYTES = 2**16


def find_table_files(data: ReaderInput) -> list[Path]:
    """Return the files that may be label tables, in a fixed order with CSV files first.

    Per-image annotations, Kaggle's placeholder submissions and evocell's results are omitted.
    """
    files = [
        file
        for file in data.files
        if file.suffix.lower() in PARSERS and "submission" not in file.name.lower()
    ]
    if len(files) > _MAX_TABLE_COUNT:
        image_stems = {file.stem for file in data.image_files}
        files = [file for file in files if file.stem not in image_stems]
    tables = _remove_result_tables([file for file in files if _has_table_name(file)])
    tables.sort(key=lambda file: file.suffix.lower() not in (".csv", ".tsv", ".jsonl"))
    other_files = [file for file in files if not _has_table_name(file)]
    other_files.sort(key=lambda file: len(file.parts))
    examined_files = other_files[:_MAX_EXAMINED_FILE_COUNT]
    tables += [file for file in examined_files if is_tool_export(file) or _is_image_list(file)]
    return tables or [file for file in examined_files if _is_json_table(file)]


def is_tool_export(file: Path) -> bool:
    """Return whether `file` is Hugging Face metadata, or was exported by an annotation tool."""
    if file.name.lower() in _EXPORT_NAMES:
        return True
    pattern = _EXPORT_PATTERNS.get(file.suffix.lower())
    return pattern is not None and pattern.match(_read_head(file)) is not None


def _remove_result_tables(tables: list[Path]) -> list[Path]:
    """Omit what evocell wrote beside the data. Predictions can be labels if there are no others."""
    heads = {file: _read_head(file) for file in tables}
    tables = [file for file in tables if not heads[file].startswith(_RESULT_HEADERS)]
    return [file for file in tables if not heads[file].startswith(_PREDICTION_HEADER)] or tables


def _has_table_name(file: Path) -> bool:
    return file.suffix.lower() in _TABLE_SUFFIXES or file.name.lower() in _EXPORT_NAMES


def _is_image_list(file: Path) -> bool:
    """Return whether `file` is a text file that is named like a list, or consists of paths."""
    if file.suffix.lower() != ".txt":
        return False
    lines = [line for line in _read_head(file).splitlines() if line.strip()]
    if 2 * count_image_paths(lines) > len(lines):
        return True
    words = re.findall("[a-z]+", file.stem.lower())
    # With one word per line, `labels.txt` lists classes and not images.
    has_cells = all(re.search(r"[\s,;]", line.strip()) for line in lines)
    return any(map(is_split_name, words)) or (has_cells and not _LIST_WORDS.isdisjoint(words))


def _is_json_table(file: Path) -> bool:
    """Return whether `file` starts like a list of records with image paths, or a map from them."""
    if file.suffix.lower() != ".json":
        return False
    head = _read_head(file)
    strings = re.findall(r'"([^"]*)"', head)
    return count_image_paths(strings if head.lstrip().startswith("[") else strings[:1]) > 0


def _read_head(file: Path) -> str:
    """Return the ASCII characters at the start of `file`, which are alike in every encoding."""
    try:
        with file.open("rb") as stream:
            return stream.read(_HEAD_BYTES).decode("ascii", "ignore").replace("\0", "")
    except OSError:
        return ""
