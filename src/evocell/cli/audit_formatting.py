"""Formats the result of `audit` as plain text."""

from typing import TYPE_CHECKING

from evocell.cli.tables import format_table
from evocell.core.units import sanitize_text
from evocell.pipeline.audit_results import AUDIT_CSV_FILE, AUDIT_PAGE_FILE

if TYPE_CHECKING:
    from evocell import Audit

_MAX_LISTED_ERRORS = 10


def format_audit(audit: Audit) -> str:
    """Format the counts and the likeliest label errors; the output files have all findings."""
    conflict_count = sum(copies.has_conflicting_labels for copies in audit.duplicates)
    leak_count = sum(copies.spans_splits for copies in audit.duplicates)
    duplicates = f"Sets of duplicates: {len(audit.duplicates):,}"
    if audit.duplicates:
        duplicates += f" ({conflict_count:,} with different labels, {leak_count:,} across splits)"
    label_errors = f"Likely label errors: {audit.likely_error_count:,}"
    if other_count := len(audit.label_errors) - audit.likely_error_count:
        label_errors += f" ({AUDIT_CSV_FILE} also lists {other_count:,} less likely)"
    summary = [
        f"{sanitize_text(audit.name)}: checked {audit.checked_count:,} of {audit.image_count:,} "
        f"images with {', '.join(audit.features)}",
        label_errors,
        f"Outliers: {len(audit.outliers):,}",
        duplicates,
    ]
    rows = [
        [
            *map(sanitize_text, (error.path, error.label, error.suggested_label)),
            f"{error.score:.2f}",
        ]
        for error in audit.label_errors[: min(audit.likely_error_count, _MAX_LISTED_ERRORS)]
    ]
    sections = [
        "\n".join(summary),
        format_table(["Image", "Label", "Suggested", "Score"], rows) if rows else "",
        "\n".join(f"Warning: {sanitize_text(warning)}" for warning in audit.warnings),
        f"Saved {audit.path / AUDIT_PAGE_FILE} and {audit.path / AUDIT_CSV_FILE}",
    ]
    return "\n\n".join(filter(None, sections))
