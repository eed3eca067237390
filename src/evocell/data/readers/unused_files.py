"""Reporting of the files in a data directory that its reader did not use."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from evocell.data.readers.base import ReaderInput
from evocell.data.source import Exclusion, Source
from evocell.data.split_names import list_names
from evocell.data.text import decode_file_name

# Annotations, documentation, code and system files, which hold no images.
_SIDECAR_SUFFIXES = {
    *(".txt", ".xml", ".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".xlsm", ".labels", ".cls"),
    *(".cls2", ".class", ".label"),
    *(".yaml", ".yml", ".toml", ".ini", ".cfg", ".names", ".md", ".rst", ".html", ".htm", ".log"),
    *(".py", ".ipynb", ".sh", ".cff", ".bib", ".md5", ".sha256", ".lock", ".cache", ".url"),
    *(".xmp", ".thm", ".aae", ".pp3", ".dop", ".tfw", ".jgw", ".pgw", ".prj", ".ovr", ".lnk"),
}
_SIDECAR_NAMES = {
    *("thumbs.db", "ehthumbs.db", "icon\r", "dicomdir", "metadata.parquet", "makefile"),
    *("license", "licence", "readme", "copying", "notice", "citation", "authors", "version"),
    *("md5sums", "sha256sums", "_success", "_metadata", "_common_metadata"),
}
# These are other versions of an image if one has their name.
_TWIN_SUFFIXES = {
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".pef", ".srw", ".orf", ".raf", ".rw2"),
    *(".bak", ".mov"),
}
_SIDECAR_DIRECTORY_NAMES = {
    *("annotations", "annotation", "labels", "meta", "metadata", "docs", "doc", "lists", "splits"),
    *("imagesets", "scripts", "code", "src", "notebooks", "logs", "attributes", "parts"),
}
_MIN_CLASS_FILE_COUNT = 3


def report_unused_files(
    source: Source, data: ReaderInput, used_files: Iterable[Path], *, reason: str = ""
) -> Source:
    """Add the files of `data` that are neither used nor sidecars to the exclusions of `source`.

    Args:
        source: The result of reading `data`.
        data: The reader's input.
        used_files: The files that were read, or that `source` already reports as excluded.
        reason: Why the others are not used. By default, they are not in the data set's format.
    """
    unused_files = _find_unused_files(data, used_files)
    if not unused_files:
        return source
    reason = reason or "not in the format of the data set"
    names = [format_relative_path(file, data.path) for file in unused_files]
    warning = (
        f"Excluded {len(names):,} files that are {reason} "
        f"({describe_file_types(unused_files)}), such as {names[0]}."
    )
    return replace(
        source,
        warnings=[*source.warnings, warning],
        exclusions=[*source.exclusions, *(Exclusion(name, reason) for name in names)],
    )


def report_classes_without_images(
    source: Source, data: ReaderInput, class_directories: Iterable[Path]
) -> Source:
    """Warn of the directories that lie beside `class_directories` but have no images."""
    parents = {directory.parts[:-1] for directory in class_directories}
    parent_lengths = set(map(len, parents))
    image_directories = {
        file.parts[: length + 1] for file in data.image_files for length in parent_lengths
    }
    image_stems = {file.stem for file in data.image_files}
    files_by_directory: dict[tuple[str, ...], list[Path]] = {}
    for file in data.files:
        for length in parent_lengths:
            directory = file.parts[: length + 1]
            is_sibling = len(file.parts) > length + 1 and directory[:-1] in parents
            if is_sibling and directory not in image_directories:
                files_by_directory.setdefault(directory, []).append(file)
    descriptions = []
    for directory, files in files_by_directory.items():
        has_data_files = not all(map(_is_sidecar, files))
        has_annotations = any(file.stem in image_stems for file in files) and not has_data_files
        is_class_sized = has_data_files or len(files) >= _MIN_CLASS_FILE_COUNT
        is_auxiliary = directory[-1].lower() in _SIDECAR_DIRECTORY_NAMES or has_annotations
        if is_class_sized and not is_auxiliary:
            name = format_relative_path(Path(*directory), data.path)
            descriptions.append(f"{name} ({describe_file_types(files)})")
    if not descriptions:
        return source
    warning = (
        f"Excluded directories that have no supported images: {list_names(descriptions)}. If they "
        "are classes, convert their files to JPEG or PNG."
    )
    return replace(source, warnings=[*source.warnings, warning])


def describe_file_types(files: Iterable[Path]) -> str:
    """Return the counts of the most frequent suffixes of `files`, as in "20 .mp4, 1 .pdf"."""
    counts = Counter(decode_file_name(file.suffix.lower()) or "without a suffix" for file in files)
    return list_names(f"{count:,} {suffix}" for suffix, count in counts.most_common())


def format_relative_path(file: Path, root: Path) -> str:
    """Return the path of `file` below `root` with forward slashes, or its name if it is `root`."""
    return decode_file_name("/".join(file.parts[len(root.parts) :]) or file.name)


def _find_unused_files(data: ReaderInput, used_files: Iterable[Path]) -> list[Path]:
    used = set(used_files)
    files = [file for file in data.files if file not in used and not _is_sidecar(file)]
    if not any(file.suffix.lower() in _TWIN_SUFFIXES for file in files):
        return files
    twin_names = {(file.parent, name) for file in used for name in (file.stem, file.name)}
    return [
        file
        for file in files
        if file.suffix.lower() not in _TWIN_SUFFIXES or (file.parent, file.stem) not in twin_names
    ]


def _is_sidecar(file: Path) -> bool:
    return file.suffix.lower() in _SIDECAR_SUFFIXES or file.name.lower() in _SIDECAR_NAMES
