"""Resolution of the file names in a label table to image files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from evocell.core.errors import UsageError
from evocell.data.files import IMAGE_SUFFIXES, is_image, list_files
from evocell.data.readers.label_tables.cells import normalize_cell
from evocell.data.readers.layouts.paths import PathParts
from evocell.data.split_names import Split, find_split_in_text
from evocell.data.text import decode_file_name, normalize_text

# A URL, or a path that starts at the root of a file system or drive.
_ABSOLUTE_NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9+]*:[/\\]|[/\\]")
# Label Studio serves local and uploaded files from URLs that have the path as a parameter.
_PATH_PARAMETER_PATTERN = re.compile(r"[?&](?:d|filepath)=([^&]+)")
# Label Studio stores `my photo.jpg` as `upload/3/5f183e5c-my_photo.jpg`.
_UPLOAD_PATTERN = re.compile(r"(?:.*/)?(?:upload/[0-9]+/(?:[0-9a-f]{8}-)?|[0-9a-f]{8}-)([^/]+)")


class _ImageIndex:
    """A lazily built index of the images below `root`, by the trailing parts of their paths."""

    def __init__(self, root: Path, image_files: Sequence[Path] | None) -> None:
        self._root = root
        self._image_files = image_files
        self._lookups_by_length: dict[int, dict[PathParts, list[PathParts]]] = {}

    @cached_property
    def files_by_parts(self) -> dict[PathParts, Path]:
        files = self._image_files
        if files is None:
            files = [file for file in list_files(self._root) if is_image(file)]
        return {self.get_relative_parts(file): file for file in files}

    @cached_property
    def max_path_length(self) -> int:
        return max(map(len, self.files_by_parts), default=0)

    @cached_property
    def directory_names(self) -> set[str]:
        """The normalized names of the directories that contain images."""
        names = {name for path in self.files_by_parts for name in path[:-1]}
        return set(map(normalize_text, names))

    @cached_property
    def paths_by_upload_name(self) -> dict[str, list[PathParts]]:
        """The relative paths by their file names, as is and as Label Studio sanitizes them."""
        lookup = defaultdict(list)
        for path in self.files_by_parts:
            sanitized_name = re.sub(r"[^-\w.]", "", path[-1].replace(" ", "_"))
            for name in {path[-1], sanitized_name}:
                lookup[name].append(path)
        return lookup

    def get_relative_parts(self, path: Path) -> PathParts:
        parts = path.parts[len(self._root.parts) :]
        return tuple(unicodedata.normalize("NFC", decode_file_name(part)) for part in parts)

    def find_paths(self, trailing_parts: PathParts) -> list[PathParts]:
        """Return the relative paths that end with `trailing_parts`, after normalization."""
        length = len(trailing_parts)
        if length not in self._lookups_by_length:
            lookup = defaultdict(list)
            for path in self.files_by_parts:
                lookup[_normalize_parts(path[-length:])].append(path)
            self._lookups_by_length[length] = lookup
        return self._lookups_by_length[length].get(_normalize_parts(trailing_parts), [])


class ImagePathResolver:
    """Finds the image file that a name in a label table refers to.

    A name is first tried as an exact path relative to the base directory, which defaults to
    `root`. Otherwise it is matched against the trailing parts of the image paths below `root`,
    ignoring case, the suffix and leading zeros. A URL is matched by its path, and never fetched.

    Args:
        root: The directory to search.
        image_files: The images below `root`. By default, they are listed when first needed.
    """

    def __init__(self, root: Path, image_files: Sequence[Path] | None = None) -> None:
        self.root = root
        self._base_directory = root
        self._index = _ImageIndex(root, image_files)

    def with_base(self, base_directory: Path) -> ImagePathResolver:
        """Return a resolver for paths relative to `base_directory` that shares this index."""
        resolver = copy(self)
        resolver._base_directory = base_directory
        return resolver

    def resolve_exact_name(self, name: str) -> Path | None:
        """Return the image at exactly `name`, or None, without listing the possibly huge root."""
        file = self._base_directory / name.replace("\\", "/")
        if ".." in name:
            file = Path(os.path.normpath(file))
        # `os.path.isfile` returns False for text that is not a valid file name.
        return file if os.path.isfile(file) and is_image(file) else None  # noqa: PTH113

    def has_inexact_match(self, name: str) -> bool:
        return bool(self._find_matches(name))

    def resolve_names(
        self, table_file: Path, names: Sequence[str], split: Split | None
    ) -> list[Path | None]:
        """Return the image file of every name, or None where there is no such image.

        Args:
            table_file: The table that contains `names`, for error messages.
            names: The file names of one split.
            split: That split, which decides between directories that contain the same names.

        Raises:
            UsageError: A name is ambiguous.
        """
        files = [self.resolve_exact_name(name) for name in names]
        matches_by_index = {
            index: self._find_matches(name) for index, name in enumerate(names) if not files[index]
        }
        ambiguous_directories = {
            directory
            for matches in matches_by_index.values()
            if len(matches) > 1
            for directory in matches
        }
        rejected_directories = set()
        if ambiguous_directories:
            selected = self._resolve_directory(table_file, ambiguous_directories, split)
            rejected_directories = ambiguous_directories - {selected}
        for index, matches in matches_by_index.items():
            directories = matches.keys() - rejected_directories
            if paths := [path for directory in directories for path in matches[directory]]:
                files[index] = self._select_closest_file(table_file, names[index], paths)
        return files

    def _find_matches(self, name: str) -> dict[PathParts, list[PathParts]]:
        """Return the images that `name` may refer to, by the directory it would be relative to."""
        is_absolute = bool(_ABSOLUTE_NAME_PATTERN.match(name))
        url_path = _extract_url_path(name) if is_absolute else name
        for path in dict.fromkeys((name, url_path)):
            if matches := self._match_parts(_split_name(path), is_absolute=is_absolute):
                return matches
        matches = defaultdict(list)
        if upload := _UPLOAD_PATTERN.fullmatch(url_path):
            for parts in self._index.paths_by_upload_name.get(upload[1], []):
                matches[parts[:-1]].append(parts)
        return matches

    def _match_parts(
        self, parts: PathParts, *, is_absolute: bool
    ) -> dict[PathParts, list[PathParts]]:
        """Return the images whose paths share the most trailing `parts`, as `_find_matches`."""
        # A path from another machine starts with directories that do not exist here.
        for length in range(min(len(parts), self._index.max_path_length), 0, -1):
            matches = defaultdict(list)
            # `/data/a/1.png` may be `photos/1.png`, but not if there is a directory `a` too.
            is_relocated = (
                is_absolute
                and length < len(parts)
                and normalize_text(parts[-length - 1]) not in self._index.directory_names
            )
            for path in self._index.find_paths(parts[-length:]):
                # Otherwise, either the whole name or the whole relative path must match.
                if is_relocated or length in (len(parts), len(path)):
                    matches[path[:-length]].append(path)
            if matches:
                return matches
        return {}

    def _resolve_directory(
        self, table_file: Path, directories: set[PathParts], split: Split | None
    ) -> PathParts:
        """Select one of `directories`, whose images have the same names.

        The base directory is preferred, then the only one below it, then the only one for `split`.
        """
        base = self._index.get_relative_parts(self._base_directory)
        if base in directories:
            return base
        below_base = [parts for parts in directories if base and parts[: len(base)] == base]
        if len(below_base) == 1:
            return below_base[0]
        matching_split = [
            parts
            for parts in directories
            if find_split_in_text("/".join(parts)) == (split or "train")
        ]
        if len(matching_split) == 1:
            return matching_split[0]
        first, second = (self.root.joinpath(*parts) for parts in sorted(directories)[:2])
        raise UsageError(
            f"{table_file} has names that match images in both {first} and {second}; set "
            "images (--images) to one of them, or include the directory in the names."
        )

    def _select_closest_file(self, table_file: Path, name: str, paths: list[PathParts]) -> Path:
        """Select from `paths` by exact file name, then by exact stem; raise if several remain."""
        if len(paths) > 1:
            file_name = _split_name(name)[-1]
            stem = _remove_image_suffix(file_name)
            paths = (
                [path for path in paths if path[-1] == file_name]
                or [path for path in paths if _remove_image_suffix(path[-1]) == stem]
                or paths
            )
        if len(paths) > 1:
            raise UsageError(
                f"{table_file} lists {name}, which may be {'/'.join(paths[0])} or "
                f"{'/'.join(paths[1])}; write the full file name."
            )
        return self._index.files_by_parts[paths[0]]


def has_image_suffix(name: str) -> bool:
    """Return whether `name`, or the path of the URL `name`, ends with an image suffix."""
    paths = (name, _extract_url_path(name)) if "?" in name else (name,)
    return any(_remove_image_suffix(path) != path for path in paths)


def _extract_url_path(url: str) -> str:
    parameter = _PATH_PARAMETER_PATTERN.search(url)
    path = parameter[1] if parameter else url.partition("?")[0]
    return unicodedata.normalize("NFC", unquote(path))


def _split_name(name: str) -> PathParts:
    return tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _remove_image_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if f"{dot}{suffix.lower()}" in IMAGE_SUFFIXES else name


def _normalize_parts(parts: PathParts) -> PathParts:
    return (*map(normalize_text, parts[:-1]), normalize_cell(_remove_image_suffix(parts[-1])))
