"""Parser of `path label` lists, in which spaces separate the cells but may also occur in them."""

import re

from evocell.data.files import IMAGE_SUFFIXES
from evocell.data.readers.label_tables.rows import Row, format_cell
from evocell.data.split_names import is_split_name

_SUFFIXES = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
# The end of an image path, with its closing quote if it has one.
_PATH_END_PATTERN = re.compile(rf"""(?:{_SUFFIXES})["']?(?=[\s,;|]|$)""", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def count_image_paths(lines: list[str]) -> int:
    """Count the `lines` that contain a file name with an image suffix."""
    return sum(bool(_PATH_END_PATTERN.search(line)) for line in lines)


def is_path_list(lines: list[str], delimiter: str) -> bool:
    """Return whether spaces, and not `delimiter`, separate the cells of the sampled `lines`."""
    spaced_count = 0
    delimited_count = 0
    for line in lines:
        path_end = _PATH_END_PATTERN.search(line)
        remainder = line[path_end.end() :] if path_end else ""
        if re.match(r" +[^\s,;|]", remainder):
            spaced_count += 1
        elif delimiter in line:
            delimited_count += 1
        elif path_end is None and " " in line.strip():
            spaced_count += 1
    # A file that mixes tabs and spaces is a list too.
    min_spaced_count = delimited_count / 10 if delimiter == "\t" else delimited_count
    return spaced_count > max(min_spaced_count, min(delimited_count, 3))


def parse_path_list(text: str) -> list[Row]:
    """Return a row with the path and the label of every line, and any further cells."""
    lines = [
        (number, *_split_path(format_cell(line)))
        for number, line in enumerate(text.split("\n"), start=1)
        if line.strip()
    ]
    data_remainders = [
        remainder.split() for _, path, remainder in lines if _PATH_END_PATTERN.search(path)
    ]
    has_split_cell = all(len(words) > 1 and is_split_name(words[-1]) for words in data_remainders)
    has_number_cells = len({len(words) for words in data_remainders}) == 1 and all(
        _NUMBER_PATTERN.fullmatch(word) for words in data_remainders for word in words
    )
    rows = []
    for number, path, remainder in lines:
        if data_remainders and not _PATH_END_PATTERN.search(path):
            cells = f"{path} {remainder}".split()  # A header or a title.
        elif has_number_cells:
            cells = [path, *remainder.split()]
        elif data_remainders and has_split_cell:
            label, split = remainder.rsplit(maxsplit=1)
            cells = [path, _format_label(label), split]
        else:
            cells = [path, _format_label(remainder)]
        rows.append(Row(number, cells))
    return rows


def _split_path(line: str) -> tuple[str, str]:
    """Split `line` after its first image suffix or, without one, before its last word."""
    if path_end := _PATH_END_PATTERN.search(line):
        path = line[: path_end.end()]
        remainder = line[path_end.end() :].strip()
    else:
        path, *last_word = line.rsplit(maxsplit=1) or [""]
        remainder = "".join(last_word)
    # CVAT quotes only the stem of a name that has spaces: `"my photo".jpg`.
    return _remove_quotes(path).replace('"', ""), remainder


def _format_label(text: str) -> str:
    """Return the label in `text`, or a JSON list if it is several class indices."""
    words = text.split()
    if len(words) > 1 and all(word.isdecimal() for word in words):
        return format_cell(words)
    return _remove_quotes(text)


def _remove_quotes(text: str) -> str:
    match = re.fullmatch(r"""(["'])(.+)\1""", text)
    return match[2] if match else text
