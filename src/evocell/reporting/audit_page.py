"""The output files of `audit`: a CSV file, and a page that makes no network requests."""

import time
from collections.abc import Iterator

import numpy as np

from evocell.core.time_budget import TimeBudget
from evocell.data.dataset import ImageDataset
from evocell.data.source import Source
from evocell.pipeline.audit_results import AUDIT_CSV_FILE, AUDIT_PAGE_FILE, Audit
from evocell.pipeline.thumbnails import encode_thumbnails
from evocell.reporting.page import ENVIRONMENT
from evocell.storage.csv_file import write_csv
from evocell.storage.files import write_atomically

_CSV_HEADER = ("issue", "path", "label", "suggested_label", "score", "duplicate_set", "split")
# These bound the page's size. The CSV file has every finding.
_MAX_LIKELY_ERROR_COUNT = 240
_MAX_UNCERTAIN_ERROR_COUNT = 48
_MAX_OUTLIER_COUNT = 48
_MAX_DUPLICATE_SET_COUNT = 30
_MAX_COPY_COUNT = 4
_DECIMAL_COUNT = 4


def write_audit_csv(audit: Audit) -> None:
    """Write one row for each label error, outlier and duplicate image."""
    write_csv(audit.path / AUDIT_CSV_FILE, [_CSV_HEADER, *_iterate_rows(audit)])


def write_audit_page(
    audit: Audit, dataset: ImageDataset, source: Source, time_budget: TimeBudget
) -> None:
    """Write the first findings of each kind, with thumbnails of the originals if time remains."""
    likely_errors = audit.label_errors[: audit.likely_error_count][:_MAX_LIKELY_ERROR_COUNT]
    uncertain_errors = audit.label_errors[audit.likely_error_count :][:_MAX_UNCERTAIN_ERROR_COUNT]
    outliers = audit.outliers[:_MAX_OUTLIER_COUNT]
    duplicates = audit.duplicates[:_MAX_DUPLICATE_SET_COUNT]
    paths = {image.path for image in likely_errors + uncertain_errors}
    paths.update(image.path for image in outliers)
    paths.update(path for copies in duplicates for path in copies.paths[:_MAX_COPY_COUNT])
    index_by_path = {path: index for index, path in enumerate(dataset.names) if path in paths}
    thumbnails = encode_thumbnails(
        dataset,
        np.array(list(index_by_path.values()), np.intp),
        source,
        deadline=time.monotonic() + time_budget.remaining_seconds,
    )
    page = ENVIRONMENT.get_template("audit.html").render(
        audit=audit,
        likely_errors=likely_errors,
        uncertain_errors=uncertain_errors,
        outliers=outliers,
        duplicates=duplicates,
        max_copy_count=_MAX_COPY_COUNT,
        thumbnails=dict(zip(index_by_path, thumbnails, strict=True)),
        csv_file=AUDIT_CSV_FILE,
    )
    write_atomically(audit.path / AUDIT_PAGE_FILE, page.encode(errors="replace"))


def _iterate_rows(audit: Audit) -> Iterator[tuple[object, ...]]:
    for error in audit.label_errors:
        score = round(error.score, _DECIMAL_COUNT)
        yield "label_error", error.path, error.label, error.suggested_label, score, "", ""
    for outlier in audit.outliers:
        score = round(outlier.score, _DECIMAL_COUNT)
        yield "outlier", outlier.path, outlier.label, "", score, "", ""
    for number, copies in enumerate(audit.duplicates, start=1):
        for path, label, split in zip(copies.paths, copies.labels, copies.splits, strict=True):
            yield "duplicate", path, label, "", "", number, split
