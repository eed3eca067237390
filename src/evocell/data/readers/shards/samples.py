"""WebDataset samples: an image and the `.cls`, `.json` and `.txt` files that share its key."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from evocell.data.files import compute_file_signature
from evocell.data.readers.base import ReaderInput
from evocell.data.readers.masks import is_mask_name
from evocell.data.readers.shards.small_files import read_json, read_limited_bytes
from evocell.data.readers.unused_files import format_relative_path
from evocell.data.split_names import Split

MAX_ANNOTATION_BYTES = 2**20
CLASS_SUFFIXES = (".cls", ".cls2", ".class", ".label")
ANNOTATION_SUFFIXES = (*CLASS_SUFFIXES, ".json", ".txt")
# Longer text is a caption, and is truncated to save memory.
_MAX_VALUE_LENGTH = 200
_MAX_FIELD_COUNT = 100
_NOT_SCALAR = object()


class Sample(NamedTuple):
    """An image, its name in messages, and its annotation files by lowercase extension."""

    image: Path
    name: str
    annotations: dict[str, Path]


def list_samples(data: ReaderInput, name_prefix: str = "") -> list[Sample]:
    """Group the files of `data` by key, which is a path up to its name's first dot.

    An annotation that has an image's whole stem belongs to that image, even if the stem has dots.
    Of the images of one key, such as `7.jpg` and `7.seg.png`, one is returned.
    """
    annotations_by_key: dict[tuple[str, ...], dict[str, Path]] = defaultdict(dict)
    image_stems = {(*file.parts[:-1], file.stem) for file in data.image_files}
    for file in data.find_files(*ANNOTATION_SUFFIXES):
        key = (*file.parts[:-1], file.stem)
        if key not in image_stems:
            key = _get_key(file)
        annotations_by_key[key][file.name[len(key[-1]) + 1 :].lower()] = file
    images_by_key: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for file in data.image_files:
        key = (*file.parts[:-1], file.stem)
        if key not in annotations_by_key and _get_key(file) in annotations_by_key:
            key = _get_key(file)
        images_by_key[key].append(file)
    samples = []
    for key, images in images_by_key.items():
        image = min(images, key=_rank_image)
        name = name_prefix + format_relative_path(image, data.path)
        samples.append(Sample(image, name, annotations_by_key.get(key, {})))
    return samples


def read_record(sample: Sample) -> dict[str, Any]:
    """Return the values of `sample`, named by the extension of their file or by their JSON key."""
    record: dict[str, Any] = {}
    for extension, file in sample.annotations.items():
        if file.suffix.lower() == ".json":
            content = read_json(file, MAX_ANNOTATION_BYTES)
            fields = content if isinstance(content, dict) else {extension: content}
            record.update(islice(fields.items(), _MAX_FIELD_COUNT))
        else:
            text = read_limited_bytes(file, MAX_ANNOTATION_BYTES).decode("utf-8-sig", "replace")
            is_hidden_label = file.suffix.lower() in CLASS_SUFFIXES and text.strip() == "-1"
            record[extension] = None if is_hidden_label else text.strip()
    return {name: _limit_value(value) for name, value in record.items()}


@dataclass(frozen=True)
class SampleShard:
    """The samples of one extracted shard, as a `Shard`."""

    name: str
    samples: list[Sample]
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        return list(map(read_record, self.samples))

    @property
    def row_count(self) -> int:
        return len(self.samples)

    @cached_property
    def columns(self) -> list[str]:
        names = dict.fromkeys(name for record in self.records for name in record)
        return list(islice(names, _MAX_FIELD_COUNT))

    def read_column(self, column: str) -> list[Any] | None:
        values = [record.get(column) for record in self.records]
        return None if any(value is _NOT_SCALAR for value in values) else values

    def find_missing_images(self, splits: Sequence[Split | None]) -> dict[int, str]:
        return {}

    def get_row_name(self, index: int) -> str:
        return self.samples[index].name

    def iterate_images(self, indices: Sequence[int]) -> Iterator[tuple[Any, int]]:
        for index in indices:
            sample = self.samples[index]
            yield sample.image, compute_file_signature(sample.image, sample.name)


def _get_key(file: Path) -> tuple[str, ...]:
    return (*file.parts[:-1], file.name.partition(".")[0])


def _rank_image(file: Path) -> tuple[bool, int]:
    """Prefer an image that is not a mask, and then one with a simple extension."""
    return is_mask_name(file.name.partition(".")[2]), file.name.count(".")


def _limit_value(value: Any) -> Any:
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if isinstance(value, list | dict):
        return _NOT_SCALAR
    return value[:_MAX_VALUE_LENGTH] if isinstance(value, str) else value
