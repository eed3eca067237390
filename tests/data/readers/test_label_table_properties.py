"""One data set gives the same labels and splits, however its label table is written."""

import csv
import json
import tempfile
from io import StringIO
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source

IMAGE_COUNT = 36
SPLITS = ["train"] * 24 + ["valid"] * 6 + ["test"] * 6
WORD_CLASSES = [
    ("bolt", "hex nut", "washer"),
    ("abîmé", "fêlé", "très bon"),
    ("ant", "bee, wild", "train"),
]
CODE_CLASSES = [("AA", "Aa", "aa"), ("+", "-", "+/-"), ("Na", "K", "Ca"), ("0", "00", "1E2")]
SPLIT_SPELLINGS = [
    {"train": "train", "valid": "val", "test": "test"},
    {"train": "Training", "valid": "Validation", "test": "Testing"},
    {"train": "TRAIN", "valid": "dev", "test": "TEST"},
]
NAME_TEMPLATES = [
    "photos/shot {}.png",
    "shot {}.png",
    "photos\\SHOT {}.PNG",
    "C:\\Users\\me\\photos\\shot {}.png",
    "https://example.invalid/images/shot%20{}.png",
    "/data/upload/3/0a1b2c3d-shot_{}.png",
]


def write_text(draw, file, text):
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    line_ending = draw(st.sampled_from(["\n", "\r\n"]))
    file.write_bytes(text.replace("\n", line_ending).encode(encoding))
    return file


def draw_columns(draw, records):
    """Return a header and the rows of `records`, in a random column order."""
    header = [
        draw(st.sampled_from(["file", "File Name", "Bild"])),
        draw(st.sampled_from(["label", "Class", "species"])),
        draw(st.sampled_from(["split", "Usage", "Teil"])),
    ]
    order = draw(st.permutations(range(3)))
    return [[row[index] for index in order] for row in (header, *records)]


def write_csv(draw, root, records):
    stream = StringIO()
    stream.write(draw(st.sampled_from(["", "My photos\n\n"])))
    writer = csv.writer(
        stream,
        delimiter=draw(st.sampled_from(",;\t|")),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator="\n",
    )
    writer.writerows(draw_columns(draw, records))
    return write_text(draw, root / "labels.csv", stream.getvalue())


def write_json_lines(draw, root, records):
    header, *rows = draw_columns(draw, records)
    lines = [json.dumps(dict(zip(header, row, strict=True))) for row in rows]
    return write_text(draw, root / "labels.jsonl", "\n".join(lines))


def write_workbook(draw, root, records):
    book = openpyxl.Workbook()
    for row in draw_columns(draw, records):
        book.active.append(row)
    book.save(root / "labels.xlsx")
    return root / "labels.xlsx"


def write_parquet(draw, root, records):
    header, *rows = draw_columns(draw, records)
    table = pa.Table.from_pylist([dict(zip(header, row, strict=True)) for row in rows])
    pq.write_table(table, root / "metadata.parquet")
    return root / "metadata.parquet"


def write_path_lists(draw, root, records):
    separator = draw(st.sampled_from([" ", "   ", "\t"]))
    for split_name in sorted({split for _, _, split in records}):
        lines = [
            f"{name}{separator}{label}" for name, label, split in records if split == split_name
        ]
        # A list of six lines is too short to detect a code page in.
        (root / f"{split_name}.txt").write_text("\n".join(lines), "utf-8")
    return root


def write_label_studio(draw, root, records):
    tasks = [
        {
            "data": {"image": name, "usage": split},
            "annotations": [{"result": [{"from_name": "kind", "value": {"choices": [label]}}]}],
        }
        for name, label, split in records
    ]
    return write_text(draw, root / "export.json", json.dumps(tasks, indent=1))


def write_cvat(draw, root, records):
    annotations = ElementTree.Element("annotations")
    for name, label, split in records:
        image = ElementTree.SubElement(annotations, "image", name=name, subset=split)
        ElementTree.SubElement(image, "tag", label=label)
    return write_text(draw, root / "annotations.xml", ElementTree.tostring(annotations).decode())


WRITERS = [
    *(write_csv, write_json_lines, write_workbook, write_parquet),
    *(write_path_lists, write_label_studio, write_cvat),
]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_table_variants_give_same_labels_and_splits_or_name_the_cause(data):
    classes = data.draw(st.sampled_from(WORD_CLASSES + CODE_CLASSES))
    labels = [classes[index % 3] for index in range(IMAGE_COUNT)]
    spellings = list(labels)
    if classes in WORD_CLASSES:
        for index in data.draw(st.sets(st.integers(0, IMAGE_COUNT - 1), max_size=2)):
            spellings[index] = data.draw(st.sampled_from([str.upper, str.title]))(labels[index])
    split_spellings = data.draw(st.sampled_from(SPLIT_SPELLINGS))
    name_template = data.draw(st.sampled_from(NAME_TEMPLATES))
    records = [
        [name_template.format(index), spellings[index], split_spellings[SPLITS[index]]]
        for index in range(IMAGE_COUNT)
    ]
    missing_count = data.draw(st.sampled_from([0, 0, 0, 0, 12]))
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "photos").mkdir()
        for index in range(missing_count, IMAGE_COUNT):
            (root / "photos" / f"shot {index}.png").touch()
        write_table = data.draw(st.sampled_from(WRITERS))
        table = write_table(data.draw, root, data.draw(st.permutations(records)))
        try:
            source = open_source(data.draw(st.sampled_from([root, table])))
        except UsageError as error:
            assert missing_count, error
            assert f"lists {missing_count} images that are not in" in str(error)
            return
        actual = {item.name: (item.label, item.split) for item in source.iterate_examples(1)}
    assert actual == {
        f"photos/shot {index}.png": (labels[index], SPLITS[index]) for index in range(IMAGE_COUNT)
    }
