"""The options that say how to read a data set."""

from dataclasses import dataclass

from evocell.core.types import PathLike


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """The keyword arguments of `open_source`, as one value. None means detected, or unused.

    Attributes:
        label: Name of the label column.
        group: Name of the group column, or a regular expression for image paths.
        images: The directory or archive that a label table's file names are relative to.
        file_column: Name of a label table's column of file names.
        splits: The roles of split names, such as "dev=valid,eval=test".
        split_column: Name of the column of split names.
    """

    label: str | None = None
    group: str | None = None
    images: PathLike | None = None
    file_column: str | None = None
    splits: str | None = None
    split_column: str | None = None
