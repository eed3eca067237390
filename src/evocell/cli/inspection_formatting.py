"""Formats the result of `inspect` as plain text."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from evocell.cli.tables import format_table
from evocell.core.units import format_quantity, sanitize_text

if TYPE_CHECKING:
    from evocell import Inspection

_MAX_CLASS_ROWS = 50
_MAX_LISTED_VALUES = 5
_MAX_LISTED_GROUPS = 5
_MAX_LISTED_PATHS = 3


def format_inspection(inspection: Inspection) -> str:
    """Format the counts and a few examples of each finding; `--json` has the complete lists."""
    image_count = format_quantity(len(inspection.images), "image", "images")
    class_count = format_quantity(len(inspection.classes), "class", "classes")
    properties = [
        f"Sizes (height x width): {_format_counts(inspection.sizes)}",
        f"Bands: {_format_counts(inspection.bands)}",
        f"Bit depths: {_format_counts(inspection.bit_depths)}",
    ]
    sections = [
        f"{sanitize_text(inspection.name)}: {image_count} in {class_count}",
        _format_class_table(inspection),
        "\n".join(properties),
        _format_exclusions(inspection),
        _format_duplicate_groups(inspection.duplicate_groups),
        "\n".join(f"Warning: {sanitize_text(warning)}" for warning in inspection.warnings),
    ]
    return "\n\n".join(filter(None, sections))


def _format_class_table(inspection: Inspection) -> str:
    columns = [*inspection.counts.values(), Counter(image.label for image in inspection.images)]
    rows = [
        [sanitize_text(name), *(f"{column[name]:,}" for column in columns)]
        for name in inspection.classes[:_MAX_CLASS_ROWS]
    ]
    if omitted_classes := inspection.classes[_MAX_CLASS_ROWS:]:
        counts = [sum(column[name] for name in omitted_classes) for column in columns]
        rows.append([f"({len(omitted_classes):,} more)", *(f"{count:,}" for count in counts)])
    rows.append(["Total", *(f"{sum(column.values()):,}" for column in columns)])
    return format_table(["Class", "Training", "Validation", "Test", "Total"], rows)


def _format_exclusions(inspection: Inspection) -> str:
    paths_by_reason = defaultdict[str, list[str]](list)
    for image in inspection.excluded:
        paths_by_reason[image.reason].append(image.path)
    lines = [f"Excluded: {len(inspection.excluded):,}"]
    for reason, paths in paths_by_reason.items():
        examples = _format_list(paths, _MAX_LISTED_PATHS)
        lines.append(f"  {sanitize_text(reason)} ({len(paths):,}): {examples}")
    return "\n".join(lines)


def _format_duplicate_groups(groups: Sequence[Sequence[str]]) -> str:
    if not groups:
        return "Duplicate groups: 0"
    lines = [f"Duplicate groups: {len(groups):,}, with {sum(map(len, groups)):,} images"]
    lines += [
        f"  {_format_list(paths, _MAX_LISTED_PATHS)}" for paths in groups[:_MAX_LISTED_GROUPS]
    ]
    if len(groups) > _MAX_LISTED_GROUPS:
        lines.append("  Use --json for all groups.")
    return "\n".join(lines)


def _format_counts(image_counts: Mapping[str, int]) -> str:
    if len(image_counts) == 1:
        return next(iter(image_counts))
    values = [
        f"{value} ({format_quantity(count, 'image', 'images')})"
        for value, count in image_counts.items()
    ]
    return _format_list(values, _MAX_LISTED_VALUES)


def _format_list(values: Sequence[str], max_count: int) -> str:
    text = ", ".join(map(sanitize_text, values[:max_count]))
    return f"{text} and {len(values) - max_count:,} more" if len(values) > max_count else text
