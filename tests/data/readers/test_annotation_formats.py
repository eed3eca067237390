import json
import shutil
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evocell.core.errors import UsageError
from evocell.data.readers.label_tables import rows
from evocell.data.readers.label_tables.formats import cvat, json_records, workbook
from evocell.data.readers.registry import open_source

SPLITS = ["train"] * 6 + ["valid"] * 3 + ["test"] * 3
CLASS_INDICES = {"red": 0, "blue": 1, "green": 2}


def make_annotation(*choices, **fields):
    result = {"type": "choices", "from_name": "kind", "value": {"choices": choices}}
    return {"result": [result], **fields}


def write_json(file, document):
    file.write_text(json.dumps(document))
    return file


def get_indices(split):
    return [index for index in range(12) if SPLITS[index] == split]


@pytest.mark.parametrize("export_format", ["json", "json-min", "csv"])
@pytest.mark.parametrize(
    "url_template",
    [
        "/data/upload/3/5f183e5c-my_photo_{index}.png",
        "/data/local-files/?d=project/my%20photo%20%28{index}%29.png",
        "s3://bucket/batch/my photo ({index}).png",
        "https://example.invalid/a/my%20photo%20({index}).png?token=a/b",
    ],
)
def test_reads_label_studio_export(sample, export_format, url_template):
    sample.write_images(lambda index, label: f"batch{index % 2}/my photo ({index}).png")
    pairs = [(url_template.format(index=index), sample.labels[index]) for index in range(12)]
    if export_format == "json":
        tasks = [
            {"data": {"image": url, "site": "x"}, "annotations": [make_annotation(label)]}
            for url, label in pairs
        ]
        file = write_json(sample.root / "export.json", tasks)
    elif export_format == "json-min":
        records = [
            {"image": url, "id": 1, "kind": label, "annotator": 1, "annotation_id": 1}
            for url, label in pairs
        ]
        file = write_json(sample.root / "export.json", records)
    else:
        file = sample.write_table(
            "export.csv",
            "annotation_id,annotator,kind,id,image,lead_time",
            lambda index, label: f"{index},1,{label},{index},{pairs[index][0]},1.5",
        )
    assert sample.read_pairs(file) == sample.expected_pairs
    assert sample.read_pairs(sample.root) == sample.expected_pairs


def test_label_studio_task_needs_one_agreed_choice(sample):
    sample.write_images("{index}.png")
    annotations = [[make_annotation(label)] for label in sample.labels]
    annotations[0] = []
    annotations[1] = [make_annotation("red", was_cancelled=True)]
    annotations[2] = [make_annotation("red", "blue")]
    annotations[3] = [make_annotation("red"), make_annotation("blue")]
    annotations[4] = [make_annotation("red"), make_annotation("green", ground_truth=True)]
    tasks = [
        {"data": {"image": f"/data/upload/1/{index}.png"}, "annotations": annotations[index]}
        for index in range(12)
    ]
    source = open_source(write_json(sample.root / "export.json", tasks))
    assert [example.label for example in source.iterate_examples(1)] == sample.labels[4:]
    assert dict(source.exclusions) == {
        "0.png": "no label",
        "1.png": "no label",
        "2.png": "several labels",
        "3.png": "annotations that disagree",
    }


def test_missing_image_is_not_taken_from_another_directory(sample):
    sample.write_images(lambda index, label: f"{label}/{index // 3}.png")
    table = sample.write_table(
        "labels.csv", "file,label", lambda index, label: f"s3://a/{label}/{index // 3}.png,{label}"
    )
    (sample.root / "blue" / "0.png").unlink()
    assert open_source(table).exclusions == [("labels.csv, line 2", "no image")]


def test_reads_edge_impulse_export(sample):
    categories = ["training"] * 8 + ["testing"] * 4
    paths = sample.write_images(lambda index, label: f"{categories[index]}/{index}.png")
    for directory in ("", "training/", "testing/"):
        files = [
            {
                "path": path.removeprefix(directory),
                "category": category,
                "label": {"type": "label", "label": label},
                "metadata": {"site": "x"},
            }
            for path, category, label in zip(paths, categories, sample.labels, strict=True)
            if path.startswith(directory)
        ]
        write_json(sample.root / directory / "info.labels", {"version": 1, "files": files})
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == ["train"] * 8 + ["test"] * 4


def test_reads_cvat_project_archive(sample, tmp_path, cache_directory):
    subsets = ["Train"] * 6 + ["Validation"] * 3 + ["Test"] * 3
    sample.write_images(lambda index, label: f"images/{subsets[index]}/{index % 6}.png")
    elements = [
        f'<image name="{index % 6}.png" subset="{subsets[index]}"><box label="x"/>'
        f'<tag label="{label}"><attribute name="blur">no</attribute></tag></image>'
        for index, label in enumerate(sample.labels)
    ]
    (sample.root / "annotations.xml").write_text(f"<annotations>{''.join(elements)}</annotations>")
    archive = shutil.make_archive(str(tmp_path / "project"), "zip", sample.root)
    assert sample.read_pairs(archive) == sample.expected_pairs
    assert sample.read_splits(archive) == SPLITS


@pytest.mark.parametrize(
    "path_template", ["images/my photo, {}.png", '"my photo, {}".png', '"my photo, {}.png"  ']
)
@pytest.mark.parametrize(
    ("class_list", "first_index"),
    [("red\nblue\ngreen\n", 0), ("red\nblue\ngreen", 1), ("2 blue\n1 red\n3 green", 1)],
)
def test_reads_path_lists_with_class_names(sample, path_template, class_list, first_index):
    sample.write_images("images/my photo, {index}.png")
    (sample.root / "synsets.txt").write_text(class_list)

    def format_row(index, label):
        return f"{path_template.format(index)} {CLASS_INDICES[label] + first_index}"

    for split in set(SPLITS):
        sample.write_table(f"{split}.txt", "", format_row, indices=get_indices(split))
    sample.write_table("trainval.txt", "", format_row, indices=range(9))
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == SPLITS


def test_rejects_label_that_class_list_lacks(sample):
    sample.write_images("{index}.png")
    sample.write_table("train.txt", "", lambda index, label: f"{index}.png {index % 3}")
    (sample.root / "classes.txt").write_text("red\nblue\n")
    with pytest.raises(UsageError, match="names 2 classes, but not the label 2"):
        sample.read_dataset()


def write_workbook(file, rows_by_sheet, merged_ranges=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, sheet_rows in rows_by_sheet.items():
        sheet = book.create_sheet(name)
        for row in sheet_rows:
            sheet.append(row)
    for merged_range in merged_ranges:
        sheet.merge_cells(merged_range)
    book.save(file)
    return file


def test_worksheet_names_give_splits(sample):
    sample.write_images("{index:04}.png")
    sheets = {"Notes": [["Photos of parts"]], "Legend": [["id", "meaning"], [1, "x"], [2, "y"]]}
    for split in ("train", "valid", "test"):
        data_rows = [[index, sample.labels[index]] for index in get_indices(split)]
        sheets[split] = [["id", "species"], *data_rows]
    write_workbook(sample.root / "labels.xlsx", sheets)
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == SPLITS


def test_merged_cell_labels_all_its_rows(sample):
    sample.write_images("{index}.png")
    indices = sorted(range(12), key=sample.labels.__getitem__)
    sheet_rows = [[f"{index}.png", sample.labels[index]] for index in indices]
    write_workbook(sample.root / "a.xlsx", {"A": sheet_rows}, ["B1:B4", "B5:B8", "B9:B12"])
    assert sample.read_pairs() == sample.expected_pairs


def test_reads_parquet_metadata_with_class_names(sample):
    sample.write_images(lambda index, label: f"{SPLITS[index]}/{index}.png")
    features = {"label": {"names": list(CLASS_INDICES), "_type": "ClassLabel"}}
    for split in set(SPLITS):
        columns = {
            "file_name": [f"{index}.png" for index in get_indices(split)],
            "label": [CLASS_INDICES[sample.labels[index]] for index in get_indices(split)],
        }
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(
            pa.table(columns, metadata=metadata), sample.root / split / "metadata.parquet"
        )
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == SPLITS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[{"data": 1', "not valid JSON"),
        ("a.json", "[" * 200_000, "not valid JSON"),
        ("a.json", '[{"data": 1, "annotations": [2]}]', "not a well-formed export"),
        ("info.labels", '{"files": [{}]}', "not a well-formed export"),
        ("a.xml", "<annotations><image>", "not valid XML"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotations/>', "declares XML entities"),
        ("a.xlsx", "file,label", "not a readable Excel workbook"),
    ],
    ids=lambda value: value[:30],
)
def test_malformed_file_raises_usage_error(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match=message):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("module", "limit_name", "name", "content"),
    [
        (rows, "MAX_ROW_COUNT", "a.txt", "a.png 1\n" * 21),
        (rows, "MAX_CELL_COUNT", "a.csv", "," * 21),
        (rows, "MAX_CELL_COUNT", "a.json", json.dumps([{key: 1} for key in "abcde"])),
        (json_records, "MAX_JSON_VALUE_COUNT", "a.json", json.dumps([[]] * 21)),
        (cvat, "MAX_XML_TAG_COUNT", "a.xml", "<a>" * 21),
    ],
)
def test_rejects_text_beyond_limit(tmp_path, monkeypatch, module, limit_name, name, content):
    monkeypatch.setattr(module, limit_name, 20)
    (tmp_path / name).write_text(content)
    with pytest.raises(UsageError, match="exceeds the limit of 20 "):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("limit_name", "message"),
    [("MAX_WORKBOOK_XML_BYTES", "1 MiB"), ("MAX_WORKBOOK_ELEMENT_COUNT", "1,048,576 XML")],
)
def test_rejects_workbook_that_expands_beyond_limit(tmp_path, monkeypatch, limit_name, message):
    monkeypatch.setattr(workbook, limit_name, 2**20)
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b"<c/>" * 2**21)
    with pytest.raises(UsageError, match=f"exceeds the limit of {message}"):
        open_source(tmp_path / "a.xlsx")


def test_rejects_sparse_workbook_beyond_cell_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_CELL_COUNT", 20_000)
    file = write_workbook(tmp_path / "a.xlsx", {"A": [{"XFD": 1}, {"XFD": 1}]})
    with pytest.raises(UsageError, match="exceeds the limit of 20,000 cells"):
        open_source(file)
