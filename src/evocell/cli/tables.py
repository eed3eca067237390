"""Plain-text tables."""

from collections.abc import Sequence

from rich.cells import cell_len


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Left-align the first column and right-align the others."""
    all_rows = [header, *rows]
    label_width, *value_widths = (
        max(map(cell_len, column)) for column in zip(*all_rows, strict=True)
    )
    lines = []
    for label, *values in all_rows:
        # `str.ljust` would miscount double-width characters in class names.
        padded_label = label + " " * (label_width - cell_len(label))
        padded_values = map(str.rjust, values, value_widths, strict=True)
        lines.append("  ".join([padded_label, *padded_values]))
    return "\n".join(lines)
