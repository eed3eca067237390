"""`evocell.audit`."""

from dataclasses import asdict
from pathlib import Path
from time import monotonic
from typing import Any

from evocell.core.time_budget import TimeBudget
from evocell.core.types import PathLike
from evocell.data.readers.registry import open_source
from evocell.data.splits import check_classes
from evocell.pipeline.audit_backbones import open_audit_backbones
from evocell.pipeline.audit_results import Audit
from evocell.reporting.audit_page import write_audit_csv, write_audit_page
from evocell.reporting.console import open_progress_display
from evocell.settings.schema import AuditSettings
from evocell.storage.locking import lock_output_directory


def audit(
    data: Any = None,
    *,
    out: PathLike,
    time: str | float | None = None,
    label: str | None = None,
    images: PathLike | None = None,
    file_column: str | None = None,
    splits: str | None = None,
    split_column: str | None = None,
    group: str | None = None,
    backbone: PathLike | list[PathLike] | None = None,
    device: str | None = None,
    config: PathLike | None = None,
    quiet: bool = False,
) -> Audit:
    """Find likely label errors, outliers and duplicates in `data`, without changing it.

    Args:
        data: Labeled images in any form that `search` accepts. None is the packaged sample.
        out: A new or empty directory for `audit.csv` and `audit.html`.
        time: The wall-clock budget of the whole call; by default, 2 minutes.
        label: As for `inspect`.
        images: As for `inspect`.
        file_column: As for `inspect`.
        splits: As for `inspect`.
        split_column: As for `inspect`.
        group: A column, or a regular expression on paths. No image is predicted from its own group.
        backbone: The timm names or directories of the networks whose features may be used.
        device: "auto", "cpu", "cuda" or "mps".
        config: A TOML file of settings, which keywords override. Only those above apply.
        quiet: Whether to hide progress.

    Raises:
        UsageError: An argument or the data is invalid, or `out` is not empty.
    """
    start_time = monotonic()
    keywords = {
        "time": time,
        "label": label,
        "images": images,
        "file_column": file_column,
        "splits": splits,
        "split_column": split_column,
        "group": group,
        "backbone": backbone,
        "device": device,
    }
    settings = AuditSettings.load(config, keywords)
    time_budget = TimeBudget(settings.time, start_time=start_time)
    source = open_source(data, **asdict(settings.data_options))
    check_classes(source.name, source.classes)
    output_directory = Path(out).expanduser()
    with lock_output_directory(output_directory):
        with time_budget.pause(), open_progress_display(quiet=quiet) as observer:
            backbones = open_audit_backbones(settings.backbone, observer)
        with open_progress_display(time_budget, quiet=quiet) as observer:
            observer.start_stage("Starting")
            from evocell.pipeline.audit import audit_source  # Imports torch.

            result, dataset = audit_source(
                source,
                backbones,
                device=settings.device,
                output_directory=output_directory,
                time_budget=time_budget,
                observer=observer,
            )
            write_audit_csv(result)
            write_audit_page(result, dataset, source, time_budget)
    return result
