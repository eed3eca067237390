"""The conventions by which common tools name copies of an image and frames of a video."""

import re
from enum import Enum, auto
from typing import NamedTuple


class Convention(Enum):
    """How a file name marks its image as derived from a source."""

    # `NAME_jpg.rf.HASH`, which Roboflow gives to originals too.
    ROBOFLOW = auto()
    # `NAME_aug_3`, `NAME_rot90`, `Copy of NAME`, or Augmentor's `CLASS_original_NAME.jpg_UUID`.
    COPY = auto()
    # `NAME (2)`: a repeated download, but also Windows's batch rename of distinct photographs.
    COUNTER = auto()


class ParsedName(NamedTuple):
    """The parts of an image's path, in lowercase.

    Attributes:
        directory: The parent directory.
        stem: The file name without its extension, and without any suffix from Roboflow.
        source: `stem` without the markers of a copy.
        convention: The convention of those markers, or None if there are none.
        sequence: `source` without its last number, or None if it ends in no number.
        number: That number, or 0.
        clip: The video that `source` names as its origin, or None.
    """

    directory: str
    stem: str
    source: str
    convention: Convention | None
    sequence: str | None
    number: int
    clip: str | None

    @property
    def is_generic(self) -> bool:
        """Whether unrelated images are likely to have the same `source`."""
        return _GENERIC_SOURCE.fullmatch(self.source) is not None


_FILE_PATH = re.compile(r"(?:(.*)[/\\])?([^/\\]{1,255})\.[a-z][a-z0-9]{1,4}")
_ROBOFLOW_SUFFIX = re.compile(r"(?:_[a-z]{3,4})?[._-]rf[._-][0-9a-f]{16,}.*")
_AUGMENTOR_NAME = re.compile(r".*?_original_(.+)\.\w+_[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SEPARATORS = re.compile(r"([-_ .]+)")
_OPERATION = (
    r"aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?|ation)?|transposed?"
    r"|crop(?:ped)?|zoom(?:ed)?|shear(?:ed)?|shift(?:ed)?|translated?|resized|scaled"
    r"|nois[ey]|blur(?:red)?|bright(?:ness|ened)?|darkened|contrast|(?:color)?jitter(?:ed)?"
    r"|copy|orig(?:inal)?|\d{1,3}deg"
)
_PARAMETER = r"\d{1,6}|\(\d{1,4}\)|[hvxy]|lr|ud|tb|c?cw|deg|horizontal|vertical|left|right"
_OPERATION_TOKEN = re.compile(
    rf"(?:new|random)?(?:{_OPERATION})(?:{_OPERATION})?(?:{_PARAMETER})?(?:deg)?"
)
_PARAMETER_TOKEN = re.compile(_PARAMETER)
_COPY_PREFIX = re.compile(
    r"^(?:copy (?:\(\d+\) )?of "
    r"|(?:aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated)?)"
    r"(?:[-_]?\d{1,3}(?=[-_][a-z])|\d{0,3})[-_])+(?=.)"
)
_COUNTER_SUFFIX = re.compile(r"(?<=.) ?\(\d{1,6}\)$")
_LAST_NUMBER = re.compile(r"(?<!\d)\d{1,18}$")
# Matches the end of a sequence name. Roboflow writes `CLIP_mp4-12`.
_FRAME_MARKER = re.compile(r"(?:frame|frm|[-_.](?:mp4|mov|avi|mkv|webm)(?:[-_.]\w*)?)[-_ .]*$")
_GENERIC_SOURCE = re.compile(
    r"(?:images?|img|photo|pic(?:ture)?|download|untitled|unnamed|file|frame|screenshot|capture"
    r"|(?:max|hq|sd)(?:res)?default|index|thumb(?:nail)?)?[-_ (]*\d{0,5}[-_)]*"
)


def parse_name(name: str) -> ParsedName | None:
    """Parse the relative path `name`; return None if it does not end in a file extension."""
    path_match = _FILE_PATH.fullmatch(name.lower())
    if path_match is None:
        return None
    directory, stem = path_match.groups(default="")
    source, convention = _remove_copy_markers(stem)
    stem = _ROBOFLOW_SUFFIX.sub("", stem)
    number_match = _LAST_NUMBER.search(source)
    if number_match is None:
        return ParsedName(directory, stem, source, convention, sequence=None, number=0, clip=None)
    sequence = source[: number_match.start()]
    clip = None
    if marker_match := _FRAME_MARKER.search(sequence):
        # The frames of a clip may be named by their number alone, in a directory of their own.
        clip = sequence if marker_match.start() else f"{directory}/"
    return ParsedName(directory, stem, source, convention, sequence, int(number_match[0]), clip)


def _remove_copy_markers(stem: str) -> tuple[str, Convention | None]:
    if augmentor_match := _AUGMENTOR_NAME.fullmatch(stem):
        return augmentor_match[1], Convention.COPY
    exported_name = _ROBOFLOW_SUFFIX.sub("", stem)
    source = _remove_operations(_COPY_PREFIX.sub("", exported_name))
    if source != exported_name:
        return source, Convention.COPY
    if source != stem:
        return source, Convention.ROBOFLOW
    source = _COUNTER_SUFFIX.sub("", stem)
    return source, Convention.COUNTER if source != stem else None


def _remove_operations(stem: str) -> str:
    """Remove the operations, with their parameters, from the end of `stem`."""
    # Tokens are at the even positions, and separators at the odd ones.
    parts = _SEPARATORS.split(stem)
    kept_count = len(parts)
    for position in range(len(parts) - 1, 0, -2):
        if _OPERATION_TOKEN.fullmatch(parts[position]):
            kept_count = position - 1
        elif not _PARAMETER_TOKEN.fullmatch(parts[position]):
            break
    return "".join(parts[:kept_count])
