import openpyxl
import pytest

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ('"file" "label"', '"{index}" "img{index}.png" "{label}"'),
        ('"file" "label"', '"img{index}.png" "{label}"'),
        ('"file"\t"label"', '"{index}"\t"img{index}.png"\t"{label}"'),
        ("file label", "{index} img{index}.png {label}"),
        ("", "{label} images/img{index}.png"),
        ("label path", "{label} img{index}.png"),
    ],
)
def test_reads_row_names_and_leading_labels(sample, header, row_template):
    sample.write_images("images/img{index}.png")
    sample.write_table("labels.txt", header, row_template)
    assert sample.read_pairs(sample.root) == sample.expected_pairs


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["file", "label"], ["0.png", '=IF(1,"cat")']], "formulas without saved results"),
        ([["file", "label"] * 2, ["0.png", "cat", "1.png", "dog"]], "2 columns named file"),
    ],
)
def test_workbook_error_names_cause(sample, rows, message):
    sample.write_images("{index}.png")
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(sample.root / "labels.xlsx")
    with pytest.raises(UsageError, match=message):
        open_source(sample.root)
