"""The subcommands that examine a data set."""

from typing import Annotated

import typer
from typer import Option

import evocell
from evocell.cli import options
from evocell.cli.audit_formatting import format_audit
from evocell.cli.inspection_formatting import format_inspection
from evocell.cli.options import collect_keywords
from evocell.cli.output import print_result

_Config = Annotated[str | None, options.make_data_option("FILE", "TOML file of settings.")]


def inspect(
    context: typer.Context,
    data: options.Data = None,
    csv: Annotated[
        str | None, Option(metavar="FILE", help="New CSV file for each image's label and split.")
    ] = None,
    label: options.Label = None,
    images: options.Images = None,
    file_column: options.FileColumn = None,
    splits: options.Splits = None,
    split_column: options.SplitColumn = None,
    group: options.Group = None,
    config: _Config = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Print the classes, splits, exclusions and duplicates of a data set, without training."""
    inspection = evocell.inspect(**collect_keywords(context))
    print_result(inspection.to_dict() if as_json else format_inspection(inspection))
    if inspection.error:
        raise evocell.UsageError(inspection.error)


def audit(
    context: typer.Context,
    out: Annotated[str, Option(metavar="DIR", help="New directory for the CSV file and the page.")],
    data: options.Data = None,
    time: Annotated[
        str | None, Option(metavar="2m", help="Wall-clock budget of the command. Default: 2m.")
    ] = None,
    label: options.Label = None,
    images: options.Images = None,
    file_column: options.FileColumn = None,
    splits: options.Splits = None,
    split_column: options.SplitColumn = None,
    group: options.Group = None,
    config: _Config = None,
    backbone: options.Backbone = None,
    device: options.Device = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Find likely label errors, outliers and duplicates. The data is not changed."""
    result = evocell.audit(**collect_keywords(context))
    print_result(result.to_dict() if as_json else format_audit(result))
