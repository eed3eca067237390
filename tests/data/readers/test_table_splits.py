from collections import Counter

import openpyxl
import pytest

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source


def write_column(sample, header, values):
    sample.write_images("{index}.png")
    return sample.write_table(
        "labels.csv",
        f"file,label,{header}",
        lambda index, label: f"{index}.png,{label},{values[index]}",
    )


def count_splits(path, **options):
    return Counter(example.split for example in open_source(path, **options).iterate_examples(1))


@pytest.mark.parametrize(
    ("header", "training_value", "test_value"),
    [("test", "", "x"), ("Train", "X", ""), ("holdout", "0", "1"), ("set", "tr", "TE")],
)
def test_reads_marks_and_abbreviations(sample, header, training_value, test_value):
    table = write_column(sample, header, [training_value] * 9 + [test_value] * 3)
    assert count_splits(table) == {"train": 9, "test": 3}


@pytest.mark.parametrize("header", ["set", "test_score", "fold"])
def test_warns_of_unused_column_with_split_word(sample, header):
    table = write_column(sample, header, "AB" * 6)
    assert f"Ignored the column {header!r} of labels.csv" in open_source(table).warnings[0]


def test_suggests_roles_for_all_unknown_splits(sample):
    table = write_column(sample, "partition", "000111111222")
    with pytest.raises(UsageError, match="'0=valid,1=train,2=test'"):
        open_source(table)


def test_requires_role_of_sheet_beside_training_sheet(sample):
    sample.write_images("{index}.png")
    workbook = openpyxl.Workbook()
    for name, indices in {"Learn": range(9), "Exam": range(9, 12)}.items():
        sheet = workbook.create_sheet(name)
        sheet.append(["file", "label"])
        for index in indices:
            sheet.append([f"{index}.png", sample.labels[index]])
    workbook.save(sample.root / "labels.xlsx")
    with pytest.raises(UsageError, match=r"splits \(--splits\), as in 'Exam=test'"):
        open_source(sample.root)
    assert count_splits(sample.root, splits="Exam=test") == {"train": 9, "test": 3}


def test_warning_names_table_by_relative_path(sample):
    sample.write_images("train/{index}.png")
    sample.write_table(
        "train/labels.csv",
        "file,label",
        lambda index, label: f"{index}.png,{label if index else ''}",
    )
    expected = "Excluded 1 row of train/labels.csv that has no label: line 2."
    assert open_source(sample.root).warnings == [expected]


def test_assigned_role_overrides_abbreviation(sample):
    table = write_column(sample, "set", ["tr"] * 9 + ["te"] * 3)
    assert count_splits(table, splits="te=valid") == {"train": 9, "valid": 3}
