"""Data passed to the Python API as objects: arrays, tensors and torch data sets."""

from collections.abc import Mapping
from typing import Any

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.data.readers.array_source import (
    ArrayDataset,
    make_array_source,
    make_unsupported_data_error,
)
from evocell.data.source import Source
from evocell.data.split_names import Split, is_split_name, resolve_split_roles


def read_in_memory_data(data: Any) -> Source:
    """List the examples of `data`.

    Args:
        data: `(images, labels)`, `(images, labels, groups)`, a map-style data set of
            `(image, label)`, or a mapping from split names to any of these.
    """
    values_by_split = _assign_split_roles(data) if isinstance(data, Mapping) else {None: data}
    datasets: dict[Split | None, Any] = {}
    for split, value in values_by_split.items():
        if isinstance(value, tuple) and len(value) in (2, 3):
            datasets[split] = ArrayDataset.from_arrays(value)
        elif hasattr(value, "__len__") and hasattr(value, "__getitem__"):
            datasets[split] = value
        else:
            raise make_unsupported_data_error(value)
    class_names = next(filter(None, map(_get_class_names, datasets.values())), ())
    return make_array_source("the data", datasets, class_names)


def _assign_split_roles(data: Mapping[Any, Any]) -> dict[Split | None, Any]:
    """Return the values of `data` by the role of their keys, such as "valid" for "dev"."""
    names = [str(name) for name in data]
    for name in names:
        if not is_split_name(name):
            raise make_unknown_name_error("split", name, ("train", "val", "test"))
    try:
        roles = resolve_split_roles(names, {}, location="data")
    except UsageError:
        roles = {}
    if len(set(roles.values())) < len(names):
        raise UsageError(
            f"data has the keys {', '.join(names)}, whose roles are ambiguous or repeated; name "
            "them train, val and test."
        )
    return {roles[str(name)]: value for name, value in data.items()}


def _get_class_names(dataset: Any) -> tuple[str, ...]:
    """Return torchvision's `classes` attribute of `dataset`, unwrapping any `Subset`."""
    if hasattr(dataset, "dataset"):
        return _get_class_names(dataset.dataset)
    return tuple(map(str, getattr(dataset, "classes", ())))
