"""`evocell.inspect`. This module does not import torch."""

from dataclasses import asdict
from typing import Any

from evocell.core.types import PathLike
from evocell.data.readers.registry import open_source
from evocell.pipeline.inspection import Inspection, inspect_source
from evocell.reporting.console import open_progress_display
from evocell.settings.schema import DataSettings
from evocell.storage.csv_file import write_csv
from evocell.storage.files import check_new_file

_CSV_HEADER = ("path", "label", "split")


def inspect(
    data: Any = None,
    *,
    csv: PathLike | None = None,
    label: str | None = None,
    images: PathLike | None = None,
    file_column: str | None = None,
    splits: str | None = None,
    split_column: str | None = None,
    group: str | None = None,
    config: PathLike | None = None,
    quiet: bool = False,
) -> Inspection:
    """Describe `data` as `search` and `train` would read and split it, without training.

    Data that can be read but not trained on, such as a single class, is described too, with the
    reason in `Inspection.error`.

    Args:
        data: Labeled images in any form that `search` accepts. None is the packaged sample.
        csv: A file that does not exist yet, to which the columns `path`, `label` and `split` are
            written for every image that is used.
        label: The column or key of `data` that holds the labels.
        images: The directory of the images that a table of labels refers to.
        file_column: The column of a table that holds the file names.
        splits: The roles of the split names of `data`, such as `"dev=valid,eval=test"`.
        split_column: The column of a table that holds the split names.
        group: A column, or a regular expression on paths, whose groups stay in one split.
        config: A TOML file of settings, which keywords override. Only those above apply.
        quiet: Whether to hide the progress display.

    Returns:
        The classes, each image's label and split, the exclusions and the duplicate groups.

    Raises:
        UsageError: `data` cannot be read, or `csv` already exists.
    """
    csv_file = None if csv is None else check_new_file(csv, "csv")
    keywords = {
        "label": label,
        "images": images,
        "file_column": file_column,
        "splits": splits,
        "split_column": split_column,
        "group": group,
    }
    settings = DataSettings.load(config, keywords)
    source = open_source(data, **asdict(settings.data_options))
    with open_progress_display(quiet=quiet) as display:
        inspection = inspect_source(source, display)
    if csv_file is not None:
        rows = [(image.path, image.label, image.split) for image in inspection.images]
        write_csv(csv_file, [_CSV_HEADER, *rows])
    return inspection
