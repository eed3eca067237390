"""Detection of columns that hold measurements or free text, which are not classes."""

import re
from collections.abc import Collection

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables.columns import is_label_column_name
from evocell.data.readers.label_tables.table import LabelTable

# A number with an optional currency sign and unit. The group is its fraction, unless that is zero.
_QUANTITY_PATTERN = re.compile(
    r"[$€£]?[-+]?(?:[0-9]+|(?=[.,][0-9]))(?:[.,]0+|([.,][0-9]+))?(?:[eE][-+]?[0-9]+)? ?[^\d\s]{0,4}"
)
_QUANTITY_NAMES = {
    *("age", "weight", "mass", "width", "height", "length", "depth", "size", "area", "volume"),
    *("diameter", "thickness", "distance", "angle", "speed", "temperature", "price", "score"),
    *("count", "duration", "time", "timestamp", "percent", "probability", "confidence"),
}
# Up to this many distinct numbers may be grades, such as 0.5, 1 and 1.5.
_MAX_GRADE_COUNT = 10
# With more distinct values than this and under two rows per value, a column has captions or IDs.
_MAX_SPARSE_CLASS_COUNT = 20


def check_column_is_categorical(table: LabelTable, column: str, labels: Collection[str]) -> None:
    """Raise UsageError if `labels`, the nonempty cells of `column`, are not classes."""
    distinct_labels = set(labels)
    distinct_count = len(distinct_labels)
    is_sparse = 2 * distinct_count > len(labels)
    matches = list(filter(None, map(_QUANTITY_PATTERN.fullmatch, distinct_labels)))
    is_numeric = len(matches) > 0.9 * distinct_count
    has_fractions = is_numeric and any(match[1] for match in matches)
    if is_label_column_name(column):
        is_rejected = has_fractions and is_sparse
    else:
        has_quantity_name = not _QUANTITY_NAMES.isdisjoint(re.findall("[a-z]+", column.lower()))
        is_quantity = has_fractions or (is_numeric and has_quantity_name)
        is_rejected = (is_quantity and (is_sparse or distinct_count > _MAX_GRADE_COUNT)) or (
            is_sparse and distinct_count > _MAX_SPARSE_CLASS_COUNT
        )
    if is_rejected:
        kind = "measurements" if is_numeric else "free text"
        raise UsageError(
            f"{table.file} has {distinct_count:,} distinct values of {column} in {len(labels):,} "
            f"rows, which look like {kind}; add a column of classes named label, or set "
            "label (--label) to use this one."
        )
