"""Reader for WebDataset: tar shards in which an image and its label share a base name.

Shards are extracted into the cache like any archive, so a single shard arrives as a directory.
The `webdataset` package is not used: it only streams, and its decoders unpickle.
"""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from evocell.core.errors import UsageError
from evocell.data.files import IMAGE_SUFFIXES
from evocell.data.labels import format_label
from evocell.data.readers.base import TAR_ENDINGS, ReaderInput, ReadOptions
from evocell.data.readers.label_tables.columns import is_label_column_name
from evocell.data.readers.label_tables.discovery import find_table_files
from evocell.data.readers.shards.samples import (
    ANNOTATION_SUFFIXES,
    CLASS_SUFFIXES,
    Sample,
    SampleShard,
    list_samples,
    read_record,
)
from evocell.data.readers.shards.shard_source import make_shard_source
from evocell.data.readers.unused_files import format_relative_path, report_unused_files
from evocell.data.source import Source
from evocell.data.split_names import find_role_hint, is_split_name, list_names

MAX_SHARD_COUNT = 10_000
_EXAMINED_SHARD_COUNT = 3
_EXAMINED_MEMBER_COUNT = 100
_EXAMINED_SAMPLE_COUNT = 200
# Matches a YOLO box or polygon, which is not a label.
_COORDINATES_PATTERN = re.compile(r"\d+(\s+[\d.e-]+){4}")


def accepts_input(data: ReaderInput, options: ReadOptions) -> bool:
    """Accept a directory of shards, or of images that mostly have a label file of their own."""
    if options.requires_label_table or not data.path.is_dir():
        return False
    return _has_shards(data) or _has_extracted_samples(data, options)


def read_source(data: ReaderInput, options: ReadOptions) -> Source:
    """Read labels from `.cls` files, else from `.json` or `.txt` files or `options.label`."""
    archives = data.find_files(*TAR_ENDINGS) if _has_shards(data) else []
    if archives:
        contents = _extract_shards(data.path, archives)
        shards = [
            SampleShard(name, list_samples(content, name_prefix=f"{name}/"))
            for name, content in contents.items()
        ]
    else:
        contents = {}
        shards = _group_by_directory(data)
    label = options.label or _select_label_field(data.path, shards)
    source = make_shard_source(data.path, shards, replace(options, label=label))

    # Unused members are reported below their shard's path, not the cache's.
    used_files = {sample.image for shard in shards for sample in shard.samples}.union(archives)
    unused_members = [
        data.path / name / file.relative_to(content.path)
        for name, content in contents.items()
        for file in content.files
        if file not in used_files
    ]
    all_files = replace(data, files=data.files + unused_members)
    return report_unused_files(source, all_files, used_files, reason="not the image of a sample")


def _has_shards(data: ReaderInput) -> bool:
    """Return whether `data` mainly consists of tar files with annotated images."""
    archives = data.find_files(*TAR_ENDINGS)
    if not archives or len(data.image_files) > _EXAMINED_MEMBER_COUNT:
        return False
    # An archive beside class directories is usually their backup.
    if len({file.parent for file in data.image_files}) > 1:
        return False
    step = max(1, len(archives) // _EXAMINED_SHARD_COUNT)
    return any(map(_starts_with_samples, archives[::step]))


def _starts_with_samples(archive: Path) -> bool:
    from evocell.data.readers.archives import list_first_tar_members  # Slow to import.

    image_keys = set()
    annotation_keys = set()
    for name in list_first_tar_members(archive, _EXAMINED_MEMBER_COUNT):
        path = Path(name.lower())
        key = path.parent / path.name.partition(".")[0]
        if path.suffix in IMAGE_SUFFIXES:
            image_keys.add(key)
        elif path.suffix in ANNOTATION_SUFFIXES:
            annotation_keys.add(key)
    return 2 * len(image_keys & annotation_keys) > len(image_keys)


def _has_extracted_samples(data: ReaderInput, options: ReadOptions) -> bool:
    """Return whether per-image files give the labels, and neither directories nor a table do."""
    if 2 * len(data.find_files(*ANNOTATION_SUFFIXES)) <= len(data.image_files):
        return False
    samples = [sample for sample in list_samples(data) if sample.annotations]
    if 2 * len(samples) <= len({file.name.partition(".")[0] for file in data.image_files}):
        return False
    examined_samples = samples[:: max(1, len(samples) // _EXAMINED_SAMPLE_COUNT)]
    directory_names = {sample.image.parent.name for sample in samples}
    are_flat = len(directory_names) == 1 or all(map(find_role_hint, directory_names))
    has_class_files = any(
        file.suffix.lower() in CLASS_SUFFIXES
        for sample in examined_samples
        for file in sample.annotations.values()
    )
    if has_class_files:
        return are_flat or not _are_sorted_by_class(examined_samples)
    if not are_flat and not options.label:
        return False
    annotation_files = {file for sample in samples for file in sample.annotations.values()}
    other_files = [file for file in data.files if file not in annotation_files]
    if find_table_files(replace(data, files=other_files)):
        return False
    # The only directory of images may be a class, whose sidecars describe something else.
    may_be_class = len(directory_names) == 1 and samples[0].image.parent != data.path
    if options.label or not may_be_class:
        return True
    return bool(_list_label_candidates([SampleShard("", examined_samples)]))


def _are_sorted_by_class(samples: list[Sample]) -> bool:
    """Return whether the directories correspond to the class files, and so name the classes."""
    pairs = set()
    for sample in samples:
        values = read_record(sample)
        label = next((values[name] for name in values if _is_class_file_field(name)), None)
        pairs.add((sample.image.parent.name, label))
    return len(pairs) == len({name for name, _ in pairs}) == len({label for _, label in pairs})


def _is_class_file_field(name: str) -> bool:
    return f".{name}".endswith(CLASS_SUFFIXES)


def _group_by_directory(data: ReaderInput) -> list[SampleShard]:
    """Return the samples of every directory as one shard, so that its path may name a split."""
    samples_by_directory = defaultdict(list)
    for sample in list_samples(data):
        samples_by_directory[sample.name.rpartition("/")[0]].append(sample)
    return [
        SampleShard(f"{directory}/data".lstrip("/"), samples)
        for directory, samples in samples_by_directory.items()
    ]


def _extract_shards(root: Path, archives: list[Path]) -> dict[str, ReaderInput]:
    """Extract `archives`, and return their contents by shard name.

    Raises:
        UsageError: There are too many shards, or together they exceed the limits of an archive.
    """
    from evocell.data.readers.archives import check_extraction_limits, extract_archive

    if len(archives) > MAX_SHARD_COUNT:
        raise UsageError(
            f"{root} has {len(archives):,} shards and the limit is {MAX_SHARD_COUNT:,}; pass fewer."
        )
    archive_bytes = sum(archive.stat().st_size for archive in archives)
    check_extraction_limits(root, archive_bytes, len(archives), extracted_bytes=archive_bytes)
    member_count = 0
    extracted_bytes = 0
    contents = {}
    for archive in archives:
        name = format_relative_path(archive, root)
        content = ReaderInput.from_path(extract_archive(archive))
        member_count += len(content.files)
        extracted_bytes += sum(file.stat().st_size for file in content.files)
        check_extraction_limits(root, archive_bytes, member_count, extracted_bytes)
        contents[name] = content
    return contents


def _select_label_field(root: Path, shards: list[SampleShard]) -> str:
    """Return the only field that may be the label, or else raise UsageError."""
    candidates = _list_label_candidates(shards)
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        raise UsageError(
            f"The label of the samples in {root} may be any of {list_names(candidates)}; set "
            "label (--label)."
        )
    names = _list_fields(shards)
    raise UsageError(
        f"The files beside the images of {root} ({list_names(names)}) contain no class labels; "
        "add a .cls file for every image, or set label (--label) to one of their fields."
    )


def _list_fields(shards: list[SampleShard]) -> list[str]:
    return list(dict.fromkeys(name for shard in shards for name in shard.columns))


def _list_label_candidates(shards: list[SampleShard]) -> list[str]:
    """Return the field `cls`, else those named like labels, else the categorical ones."""
    names = _list_fields(shards)
    candidates = [name for name in names if name == "cls"]
    candidates = candidates or list(filter(is_label_column_name, names))
    candidates = candidates or list(filter(_is_class_file_field, names))
    return candidates or [name for name in names if _is_categorical(shards, name)]


def _is_categorical(shards: list[SampleShard], name: str) -> bool:
    """Return whether the field `name` has a few repeated values that are not splits or boxes."""
    values: list[Any] = []
    for shard in shards:
        column = shard.read_column(name)
        if column is None:
            return False
        values += (value for value in column if value not in (None, ""))
    labels = set(map(format_label, set(values)))
    if any(map(_COORDINATES_PATTERN.match, labels)) or any("\n" in label for label in labels):
        return False
    is_split = all(map(is_split_name, labels))
    return 1 < len(labels) <= len(values) / 2 and not is_split
