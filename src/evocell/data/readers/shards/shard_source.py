"""Construction of a `Source` from shards: selection of labels, groups and splits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, Protocol

from evocell.core.errors import UsageError
from evocell.data.labels import format_label, sort_classes
from evocell.data.readers.base import ReadOptions
from evocell.data.readers.label_tables.columns import (
    find_column_indices,
    get_column_index,
    is_label_column_name,
    select_label_column,
)
from evocell.data.readers.shards.names import (
    assign_shard_splits,
    get_configuration_name,
    select_matching_roles,
)
from evocell.data.readers.shards.split_column import MAX_SPLIT_VALUE_COUNT, read_split_column
from evocell.data.source import Example, Exclusion, Source, exceeds_missing_limit
from evocell.data.split_names import Split, find_role_hint, list_names


class Shard(Protocol):
    """One file of records, each with an image and named values."""

    @property
    def name(self) -> str:
        """Its path relative to the data set, which may denote a split."""

    @property
    def row_count(self) -> int: ...

    @property
    def columns(self) -> list[str]:
        """The names of all values but the images."""

    @property
    def class_names(self) -> Mapping[str, tuple[str, ...]]:
        """The declared names of the integers in a column, by column."""

    def read_column(self, column: str) -> list[Any] | None:
        """Return the value of every row, or None if the values are not scalars."""

    def find_missing_images(self, splits: Sequence[Split | None]) -> dict[int, str]:
        """Locate any external image files, and return the paths of missing ones by row index."""

    def get_row_name(self, index: int) -> str: ...

    def iterate_images(self, indices: Sequence[int]) -> Iterator[tuple[Any, int]]:
        """Yield the image and the signature of the row at each of the ascending `indices`."""


@dataclass(frozen=True)
class _LabeledShard:
    """A shard with the label (None if missing) and the split of every row."""

    shard: Shard
    labels: list[str | None]
    splits: list[Split | None]
    class_names: tuple[str, ...]


def make_shard_source(path: Path, shards: Sequence[Shard], options: ReadOptions) -> Source:
    """Return the labeled rows of `shards`, whose images are read on iteration.

    Raises:
        UsageError: The labels or splits are missing or ambiguous, or the shards belong to data
            sets with different classes.
    """
    split_column, column_splits = _read_column_splits(path, shards, options)
    labeled_shards = _read_labels(path, shards, column_splits, split_column, options)
    unlabeled_names = [
        labeled.shard.get_row_name(index)
        for labeled in labeled_shards
        for index, label in enumerate(labeled.labels)
        if label is None
    ]
    labeled_shards = [labeled for labeled in labeled_shards if any(labeled.labels)]
    if not labeled_shards:
        raise UsageError(f"{path} has no labeled rows; pass the files that contain labels.")
    _check_same_classes(path, labeled_shards)
    labeled_shards = _fill_splits_from_names(path, labeled_shards, options)
    selections, missing_paths = _select_rows(path, labeled_shards)
    groups = [_read_groups(path, labeled.shard, options.group) for labeled in labeled_shards]

    def iterate_examples(step: int) -> Iterator[Example]:
        preceding_count = 0
        for labeled, indices, shard_groups in zip(labeled_shards, selections, groups, strict=True):
            sampled_indices = indices[-preceding_count % step :: step]
            preceding_count += len(indices)
            images = labeled.shard.iterate_images(sampled_indices)
            for index, (image, signature) in zip(sampled_indices, images, strict=True):
                yield Example(
                    image=image,
                    label=labeled.labels[index] or "",
                    name=labeled.shard.get_row_name(index),
                    split=labeled.splits[index],
                    group=shard_groups[index],
                    signature=signature,
                )

    split_sizes: Counter[Split | None] = Counter()
    labels: set[str] = set()
    for labeled, indices in zip(labeled_shards, selections, strict=True):
        split_sizes.update(labeled.splits[index] for index in indices)
        labels.update(labeled.labels[index] or "" for index in indices)
    warnings = []
    if unlabeled_names:
        warnings.append(f"Excluded {len(unlabeled_names):,} rows without a label.")
    if missing_paths:
        warnings.append(
            f"Excluded {len(missing_paths):,} rows without an image, such as {missing_paths[0]}."
        )
    return Source(
        name=str(path),
        split_sizes=dict(split_sizes),
        iterate_examples=iterate_examples,
        classes=sort_classes(labels, labeled_shards[0].class_names),
        warnings=warnings,
        origin=str(path.resolve()),
        exclusions=[
            *(Exclusion(name, "no label") for name in unlabeled_names),
            *(Exclusion(name, "no image") for name in missing_paths),
        ],
    )


def _list_columns(shards: Sequence[Shard]) -> list[str]:
    return list(dict.fromkeys(column for shard in shards for column in shard.columns))


def _read_column_splits(
    path: Path, shards: Sequence[Shard], options: ReadOptions
) -> tuple[str | None, list[list[Split | None]]]:
    """Return the split column, if any, and the split that it gives to the rows of every shard."""
    names = _list_columns(shards)
    if options.split_column:
        names = [names[get_column_index(path, options.split_column, names)]]
    candidates = {}
    for name in names:
        values = _read_low_cardinality_column(shards, name)
        if values is not None:
            candidates[name] = values
        elif options.split_column:
            raise UsageError(
                f"split_column (--split-column) is {name!r}, but that column of {path} has more "
                f"than {MAX_SPLIT_VALUE_COUNT} distinct values, or several per row; correct it."
            )
    result = read_split_column(path, candidates, options)
    if result is None:
        return None, [[None] * shard.row_count for shard in shards]
    column, splits = result
    split_iterator = iter(splits)
    return column, [[next(split_iterator) for _ in range(shard.row_count)] for shard in shards]


def _read_low_cardinality_column(shards: Sequence[Shard], name: str) -> list[Any] | None:
    """Return the column `name` of all `shards`, or None if it cannot be a split column."""
    values: list[Any] = []
    distinct_values: set[Any] = set()
    for shard in shards:
        cells = shard.read_column(name) if name in shard.columns else [None] * shard.row_count
        if cells is None:
            return None
        if class_names := shard.class_names.get(name):
            cells = [None if cell is None else format_label(cell, class_names) for cell in cells]
        distinct_values.update(cells)
        if len(distinct_values) > MAX_SPLIT_VALUE_COUNT:
            return None
        values += cells
    return values


def _read_labels(
    path: Path,
    shards: Sequence[Shard],
    splits: list[list[Split | None]],
    split_column: str | None,
    options: ReadOptions,
) -> list[_LabeledShard]:
    """Select one label column for all `shards`. Shards without it are unlabeled."""
    columns = _list_columns(shards)
    declared_names: dict[str, tuple[str, ...]] = {}
    for shard in shards:
        declared_names = {**shard.class_names, **declared_names}
    if options.label:
        label_column = columns[get_column_index(path, options.label, columns)]
    else:
        reserved_names = {split_column}
        reserved_names.update(
            columns[index] for index in find_column_indices(options.group, columns)
        )
        candidates = [name for name in columns if name not in reserved_names]
        # Shards may differ in the conventional name that they use.
        named_columns = [
            [name for name in shard.columns if is_label_column_name(name) and name in candidates]
            for shard in shards
        ]
        label_column = select_label_column(
            path,
            max(named_columns, key=len) or candidates,
            [name for name in declared_names if name in candidates],
        )

    labeled_shards = []
    for shard, shard_splits in zip(shards, splits, strict=True):
        names = [name for name in shard.columns if name == label_column]
        if is_label_column_name(label_column):
            names += filter(is_label_column_name, shard.columns)
        values = shard.read_column(names[0]) if names else [None] * shard.row_count
        if values is None:
            raise UsageError(
                f"{path} has several values per row in {names[0]}; provide one class per image, or "
                "select another column with label (--label)."
            )
        class_names = shard.class_names.get(names[0], ()) if names else ()
        class_names = class_names or declared_names.get(label_column, ())
        labels = _format_labels(values, class_names)
        labeled_shards.append(_LabeledShard(shard, labels, shard_splits, class_names))
    return labeled_shards


def _format_labels(values: list[Any], class_names: tuple[str, ...]) -> list[str | None]:
    """Return the class name of every value, or None for a missing label."""
    distinct_values = set(values)
    # Hugging Face replaces the labels of a hidden test set with -1.
    missing_values = (None, "", -1) if class_names or distinct_values == {-1} else (None, "")
    # Only NaN is unequal to itself.
    labels = {
        value: format_label(value, class_names)
        for value in distinct_values
        if value not in missing_values and value == value
    }
    return [labels.get(value) for value in values]


def _check_same_classes(path: Path, labeled_shards: list[_LabeledShard]) -> None:
    """Raise UsageError if two configurations, such as `digits/` and `letters/`, differ in classes.

    Without declared classes, a configuration must have splits: files may just be sorted by class.
    """
    classes_by_configuration: dict[str, set[str]] = defaultdict(set)
    shard_names: dict[str, str] = {}
    for labeled in labeled_shards:
        name = labeled.shard.name
        if labeled.class_names or find_role_hint(name):
            configuration = get_configuration_name(name)
            shard_names.setdefault(configuration, name)
            classes_by_configuration[configuration].update(
                labeled.class_names or filter(None, labeled.labels)
            )
    configurations = {
        frozenset(classes): shard_names[configuration]
        for configuration, classes in classes_by_configuration.items()
        if len(classes) > 1
    }
    for first, second in combinations(configurations, 2):
        names = [configurations[first], configurations[second]]
        # A held-out split may lack some classes, and have a name of its own.
        is_subset = first < second or second < first
        if not is_subset or find_role_hint(names[0]) == find_role_hint(names[1]):
            raise UsageError(
                f"{path} contains data sets with different classes, in {names[0]} "
                f"({list_names(sorted(first))}) and {names[1]} ({list_names(sorted(second))}); "
                "pass a directory that contains only one."
            )


def _fill_splits_from_names(
    path: Path, labeled_shards: list[_LabeledShard], options: ReadOptions
) -> list[_LabeledShard]:
    """Give the split in a shard's path to the rows that the split column does not hold out."""
    has_split_column = any(any(labeled.splits) for labeled in labeled_shards)
    names = [labeled.shard.name for labeled in labeled_shards]
    if has_split_column:
        if len(set(map(find_role_hint, names))) == 1:
            return labeled_shards
        # The user's roles may be meant for the values of the column.
        options = replace(options, split_roles=select_matching_roles(names, options))
    filled_shards = []
    for labeled, name_split in zip(
        labeled_shards, assign_shard_splits(names, options, path), strict=True
    ):
        splits = [
            name_split or split if split in (None, "train") else split for split in labeled.splits
        ]
        filled_shards.append(replace(labeled, splits=splits))
    return filled_shards


def _select_rows(
    path: Path, labeled_shards: list[_LabeledShard]
) -> tuple[list[list[int]], list[str]]:
    """Return every shard's indices of rows with a label and an image, and the missing images."""
    selections = []
    missing_paths = []
    for labeled in labeled_shards:
        missing = labeled.shard.find_missing_images(labeled.splits)
        indices = [index for index, label in enumerate(labeled.labels) if label]
        selections.append([index for index in indices if index not in missing])
        missing_paths += [missing[index] for index in indices if index in missing]
    row_count = sum(map(len, selections)) + len(missing_paths)
    if exceeds_missing_limit(len(missing_paths), row_count):
        raise UsageError(
            f"{len(missing_paths):,} of the {row_count:,} rows of {path} have no image, such as "
            f"{missing_paths[0]}; set images (--images) to the directory or archive of the images."
        )
    return selections, missing_paths


def _read_groups(path: Path, shard: Shard, column: str | None) -> list[str | None]:
    if not column:
        return [None] * shard.row_count
    values = shard.read_column(shard.columns[get_column_index(path, column, shard.columns)])
    if values is None:
        raise UsageError(
            f"group (--group) is {column!r}, but {path} has several values per row in that column; "
            "provide one group per image."
        )
    return [None if value is None else str(value) for value in values]
