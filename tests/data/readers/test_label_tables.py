import json
from collections import Counter
from pathlib import Path

import pytest

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source

SPLITS = ["train"] * 6 + ["valid"] * 3 + ["test"] * 3


def list_examples(path):
    return list(open_source(path).iterate_examples(1))


@pytest.mark.parametrize(
    ("path_template", "header", "row_template"),
    [
        ("{index}.png", "file,label", "{index}.png,{label}"),
        ("train/{index}.png", "id,breed", "{index},{label}"),
        ("train/{index:03}.png", "id,label", "{index}.0,{label}"),
        ("train/IMG_{index}.PNG", "Image,Class", "img_{index}.jpg,{label}"),
        ("a b/猫 é{index}.png", "path,label", "a b\\猫 e\u0301{index}.png,{label}"),
        ("photos/{index}.png", "path,label", "C:\\Users\\me\\photos\\{index}.png,{label}"),
        ("{label}s/{index}.png", "path,label", "/content/{label}s/{index}.png,{label}"),
        ("{index}", "file,label", "./{index},{label}"),
        ("{index}.png", ",id,species", "{index},{index},{label}"),
        ("{index}.png", "file,Remarks,species", "{index}.png,blurred,{label}"),
        ("{index}.png", "", "{index}.png,{label}"),
        ("{index}.png", ",0,1", "{index},{index}.png,{label}"),
        ("{index}.png", "My photos", "{label}\t{index}"),
        ("{index}.png", "Export\nRows;11\n;\nart;datei", "{label};{index}"),
        ("{index}.png", "sep=;\nfile;label;size", "{index}.png;{label};1,5"),
        (
            "{index}.png",
            'Photos, 2024\n\n"File Name" , " LABEL "',
            ' "{index}.png" , " {label} " \n,\n',
        ),
        ("{index}.png", "file|label|notes|", "{index}.png|{label}|a, b; c|"),
    ],
)
def test_detects_delimiter_header_and_columns(sample, path_template, header, row_template):
    sample.write_images(path_template)
    table = sample.write_table("labels.csv", header, row_template)
    assert sample.read_pairs(table) == sample.expected_pairs
    has_class_directories = "{label}" in path_template
    if not has_class_directories:
        assert sample.read_pairs(sample.root) == sample.expected_pairs


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_reads_encodings_and_line_endings(sample, encoding, line_ending):
    sample.write_images("{index}.png")
    table = sample.write_table("labels.tsv", "file\tlabel\tcity", "{index}.png\t{label}\tZürich")
    table.write_bytes(table.read_text("utf-8").replace("\n", line_ending).encode(encoding))
    assert sample.read_pairs(table) == sample.expected_pairs


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("cp1252", ("abîmé", "fêlé", "très bon")),
        ("cp1250", ("dobry", "pęknięty", "żółty")),
        ("cp1251", ("кошка", "птица", "собака")),
        ("cp932", ("ナット", "ボルト", "ワッシャー")),
        ("gbk", ("垫圈", "螺栓", "螺母")),
    ],
)
def test_reads_windows_code_page_and_reports_it(sample, encoding, classes):
    sample.write_images("{index}.png")
    table = sample.write_table(
        "labels.csv", "file;label", lambda index, label: f"{index}.png;{classes[index % 3]}"
    )
    assert sample.read_dataset().warnings == ()
    table.write_bytes(table.read_text("utf-8").encode(encoding))
    dataset = sample.read_dataset()
    assert dataset.classes == classes
    assert classes[2] in dataset.warnings[0]


def test_rejects_labels_in_two_encodings(sample):
    sample.write_images("{index}.png")
    table = sample.write_table("labels.csv", "file,label", "{index}.png,très {label}", range(11))
    table.write_bytes(table.read_bytes() + "11.png,très red".encode("cp1252"))
    with pytest.raises(UsageError, match=r"Line 2 .* mixed encoding"):
        sample.read_dataset()


@pytest.fixture
def kaggle_table(sample):
    """`train.csv` of a Kaggle download, whose unlabeled test images reuse the training names."""
    sample.write_images("train_images/{index}.png")
    sample.write_images(lambda index, label: f"test_images/{11 - index}.png")
    sample.write_table("test.csv", "image_id", "{index}")
    sample.write_table("sample_submission.csv", "image_id,diagnosis", "{index},blue")
    return sample.write_table("train.csv", "image_id,diagnosis", "{index},{label}")


def test_reads_kaggle_download_by_directory_or_table(sample, kaggle_table):
    assert sample.read_pairs(sample.root) == sample.expected_pairs
    assert sample.read_pairs(kaggle_table) == sample.expected_pairs
    assert "Excluded 12 images that no table labels" in sample.read_dataset().warnings[0]


def test_reads_kaggle_download_with_extra_directory(sample, kaggle_table):
    sample.write_images("extra/x{index}.png")
    assert sample.read_pairs() == sample.expected_pairs


def test_missing_training_image_is_not_taken_from_test_directory(sample, kaggle_table):
    (sample.root / "train_images" / "5.png").unlink()
    assert sample.read_dataset(kaggle_table).warnings == (
        "Excluded 1 row of train.csv that has no image: '5' on line 7.",
    )


@pytest.fixture
def separate_table(sample):
    """A table in `tables/` whose names match images in both `a/` (correct) and `b/`."""
    sample.write_images("a/{index}.png")
    sample.write_images(lambda index, label: f"b/{11 - index}.png")
    return sample.write_table("tables/labels.csv", "file,label", "{index}.png,{label}")


def test_table_without_adjacent_images_requires_images_option(sample, separate_table):
    with pytest.raises(UsageError, match=r"names an image in .*tables; .* images \(--images\)"):
        sample.read_dataset(separate_table)


def test_names_in_two_directories_require_images_option(sample, separate_table):
    with pytest.raises(UsageError, match=r"both .*a and .*b; set images \(--images\)"):
        sample.read_dataset()


@pytest.mark.parametrize("path", ["tables", "tables/labels.csv"])
def test_images_option_selects_directory(sample, separate_table, path):
    assert sample.read_pairs(sample.root / path, images=sample.root / "a") == sample.expected_pairs


def test_resolves_parent_directory_references(sample):
    sample.write_images("a/{index}.png")
    table = sample.write_table("tables/labels.csv", "file,label", "../a/{index}.png,{label}")
    assert sample.read_pairs(table) == sample.expected_pairs


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_hugging_face_metadata_overrides_directories(sample, suffix):
    paths = sample.write_images(
        lambda index, label: f"{SPLITS[index]}/shard{index % 2}/{index // 3}-{index % 3}.png"
    )

    def format_row(index, label):
        _, _, name = paths[index].partition("/")
        record = {"file_name": name, "label": label, "text": "caption"}
        return ",".join(record.values()) if suffix == "csv" else json.dumps(record)

    header = "file_name,label,text" if suffix == "csv" else ""
    for split in set(SPLITS):
        indices = [index for index in range(12) if SPLITS[index] == split]
        sample.write_table(f"{split}/metadata.{suffix}", header, format_row, indices=indices)
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_splits() == SPLITS


def test_takes_splits_from_image_directories(sample):
    sample.write_images(lambda index, label: f"{SPLITS[index]}/{index}.png")
    sample.write_table("all.csv", "id,species", "{index},{label}")
    assert sample.read_splits() == SPLITS


def test_takes_splits_from_column(sample):
    sample.write_images("{index}.png")
    sample.write_table(
        "all.csv", "id,species,Split", lambda index, label: f"{index},{label},{SPLITS[index]}"
    )
    assert sample.read_splits() == SPLITS


def test_table_names_override_splits_of_image_directories(sample):
    sample.write_images(lambda index, label: f"{SPLITS[index]}/{index}.png")
    sample.write_table("Testing_set.csv", "id,species", "{index},{label}", indices=range(6))
    sample.write_table("trainLabels.csv", "id,species", "{index},{label}", indices=range(6, 12))
    assert sample.read_splits() == ["test"] * 6 + ["train"] * 6


def test_rejects_two_tables_that_label_same_images(sample):
    sample.write_images("{index}.png")
    sample.write_table("all.csv", "id,species", "{index},{label}")
    sample.write_table("train.csv", "id,species", "{index},{label}", indices=range(6))
    with pytest.raises(UsageError, match=r"Both .* label images"):
        sample.read_dataset()


@pytest.fixture
def ambiguous_table(sample):
    """A table with two possible file name columns and two other columns."""
    sample.write_images("{index}.png")
    sample.write_images(lambda index, label: f"x{11 - index}.png")
    row_template = "{index}.png,x{index}.png,{label},lab"
    return sample.write_table("labels.csv", "left,right,Color,site", row_template)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"may be left or right; set file_column \(--file-column\)"),
        ({"file_column": "left"}, r"may be right or Color or site; set label \(--label\)"),
        ({"file_column": "left", "label": "colr"}, "'Color'"),
    ],
)
def test_ambiguous_column_error_names_option(sample, ambiguous_table, options, message):
    with pytest.raises(UsageError, match=message):
        sample.read_dataset(**options)


def test_column_options_ignore_case(sample, ambiguous_table):
    assert sample.read_pairs(file_column="LEFT", label="color") == sample.expected_pairs


def test_reads_one_hot_columns(sample):
    sample.write_images("{index}.png")
    encodings = {"blue": "1,0,0", "green": "0,1,0", "red": "0,0,1"}
    header = "filename,blue,green,red"
    sample.write_table(
        "_classes.csv", header, lambda index, label: f"{index}.png,{encodings[label]}"
    )
    assert sample.read_pairs() == sample.expected_pairs


def test_merges_spellings_of_groups(sample):
    sample.write_images("{index}.png")
    groups = ["007", "7", "7.0", "P1", "p1", "", "", "n/a", "8", "8", "9", "9"]
    sample.write_table(
        "labels.csv",
        "id,y,Patient ID",
        lambda index, label: f"{index},{label},{groups[index]}",
        indices=[*range(12), 0],
    )
    dataset = sample.read_dataset(group="patient_id")
    assert dataset.groups.tolist() == [0, 0, 0, 1, 1, -1, -1, -1, 3, 3, 4, 4]
    assert dataset.warnings == ("3 images have no group, such as 5.png.",)


def write_label_counts(sample, counts, header="file,label"):
    """Write a table with `counts[label]` rows per label. The image files are empty."""
    labels = [label for label, count in counts.items() for _ in range(count)]
    for index in range(len(labels)):
        (sample.root / f"{index}.png").touch()
    lines = [header, *(f"{index}.png,{label}" for index, label in enumerate(labels))]
    (sample.root / "labels.csv").write_text("\n".join(lines), "utf-8")


@pytest.mark.parametrize(
    "counts",
    [
        {"+": 9, "-": 2, "+/-": 5},
        {"Na": 3, "K": 20, "Ca": 9},
        {"Na": 7, "Quartz": 20, "Mica": 9},
        {"NA": 20, "EU": 9, "AS": 5},
        {"na": 6, "ka": 9, "shi": 5, "a": 7},
        {"?": 6, "!": 9, ".": 5},
        {"null": 8, "eins": 8, "zwei": 8},
        {"None": 2, "mild": 20, "severe": 9},
        {"0": 8, "00": 8, "1E2": 8},
        {"0.5": 8, "1.0": 8, "1.5": 8},
    ],
    ids=str,
)
def test_keeps_classes_that_resemble_missing_values_or_numbers(sample, counts):
    write_label_counts(sample, counts)
    assert Counter(example.label for example in list_examples(sample.root)) == counts


@pytest.mark.parametrize("marker_count", [1, 30])
@pytest.mark.parametrize("marker", ["", "NA", "NaN", "nan", "n/a", "NULL", "?", "-", "#REF!"])
def test_excludes_rows_with_missing_value_marker(sample, marker, marker_count):
    write_label_counts(sample, {"cat": 10, "dog": 10, marker: marker_count})
    source = open_source(sample.root)
    assert source.classes == ("cat", "dog")
    assert [reason for _, reason in source.exclusions] == ["no label"] * marker_count


@pytest.mark.parametrize("suffix", [".0", ".00E+00"])
def test_column_of_floats_gives_integer_classes(sample, suffix):
    write_label_counts(sample, {f"0{suffix}": 4, f"1{suffix}": 4, "": 1})
    assert open_source(sample.root).classes == ("0", "1")


@pytest.mark.parametrize(
    ("column", "counts"),
    [
        ("weight", {f"{index}.25": 1 for index in range(12)}),
        ("y", {f"{index / 10}": 4 for index in range(15)}),
        ("y", {f"{index}.5 mm": 4 for index in range(15)}),
        ("age", {f"{index}": 4 for index in range(20, 35)}),
        ("label", {f"0.{index}1": 1 for index in range(12)}),
    ],
)
def test_measurements_are_labels_only_if_selected(sample, column, counts):
    write_label_counts(sample, counts, header=f"file,{column}")
    with pytest.raises(UsageError, match=r"look like measurements; .* label \(--label\)"):
        open_source(sample.root)
    assert set(open_source(sample.root, label=column).classes) == set(counts)


@pytest.mark.parametrize(
    ("column", "names", "options"),
    [
        ("partition", ("train", "val", "test"), {}),
        ("Usage", ("Training", "Validation", "Testing"), {}),
        ("Verwendung", ("train", "dev", "test"), {}),
        ("split", ("0", "1", "2"), {"splits": "0=train,1=valid,2=test"}),
        ("x", ("a", "b", "c"), {"splits": "a=train,b=valid,c=test"}),
    ],
)
def test_column_of_split_names_gives_splits(sample, column, names, options):
    names_by_split = dict(zip(("train", "valid", "test"), names, strict=True))
    sample.write_images("{index}.png")
    sample.write_table(
        "all.csv",
        f"file,{column},species",
        lambda index, label: f"{index}.png,{names_by_split[SPLITS[index]]},{label}",
    )
    assert sample.read_splits(**options) == SPLITS


def test_boolean_column_gives_splits(sample):
    sample.write_images("{index}.png")
    sample.write_table(
        "all.csv", "file,species,is_valid", lambda index, label: f"{index},{label},{index > 7}"
    )
    assert sample.read_splits() == ["train"] * 8 + ["valid"] * 4


@pytest.mark.parametrize("names", [("0", "1", "2"), ("train", "tset", "test")])
def test_unknown_split_name_requires_splits_option(sample, names):
    sample.write_images("{index}.png")
    sample.write_table(
        "all.csv", "file,label,split", lambda index, label: f"{index},{label},{names[index // 4]}"
    )
    with pytest.raises(UsageError, match=r"unknown split .* splits \(--splits\)"):
        sample.read_dataset()


def test_two_split_columns_require_split_column_option(sample):
    sample.write_images("{index}.png")
    sample.write_table(
        "all.csv",
        "file,label,fold_a,fold_b",
        lambda index, label: f"{index}.png,{label},{SPLITS[11 - index]},{SPLITS[index]}",
    )
    with pytest.raises(UsageError, match=r"fold_a or fold_b; set split_column \(--split-column\)"):
        sample.read_dataset()
    assert sample.read_splits(split_column="fold_b") == SPLITS


@pytest.mark.parametrize("layout", ["table names", "table directories", "image directories"])
def test_dev_and_eval_are_held_out_splits(sample, layout):
    names = ["train"] * 6 + ["dev"] * 3 + ["eval"] * 3
    sample.write_images(
        lambda index, label: f"{'all' if layout == 'table names' else names[index]}/{index}.png"
    )
    if layout == "image directories":
        sample.write_table("labels.csv", "file,label", "{index}.png,{label}")
    else:
        for name in set(names):
            path = f"{name}.csv" if layout == "table names" else f"{name}/metadata.csv"
            indices = [index for index in range(12) if names[index] == name]
            sample.write_table(path, "file,label", "{index}.png,{label}", indices=indices)
    assert sample.read_splits() == SPLITS


def test_unknown_table_beside_training_table_requires_splits_option(sample):
    sample.write_images("{index}.png")
    sample.write_table("train.csv", "file,label", "{index}.png,{label}", indices=range(6))
    sample.write_table("unseen.csv", "file,label", "{index}.png,{label}", indices=range(6, 12))
    with pytest.raises(UsageError, match=r"\(unseen\); set splits \(--splits\)"):
        sample.read_dataset()
    assert sample.read_splits(splits="unseen=test") == ["train"] * 6 + ["test"] * 6


def test_class_named_train_is_not_a_split(sample):
    write_label_counts(sample, {"train": 9, "bus": 3, "car": 3}, header="file,vehicle")
    assert open_source(sample.root).split_sizes == {None: 15}


@pytest.mark.parametrize("header", ["file,species", "file,Class", ""])
def test_reads_held_out_table_whose_label_column_has_another_name(sample, header):
    sample.write_images("{index}.png")
    sample.write_table("train.csv", "file,label", "{index}.png,{label}", indices=range(6))
    sample.write_table("test.csv", header, "{index}.png,{label}", indices=range(6, 12))
    assert sample.read_splits() == ["train"] * 6 + ["test"] * 6


@pytest.mark.parametrize("row_template", ["{index}.png", "{index}.png {label}"])
def test_lists_give_splits_to_table_of_all_images(sample, row_template):
    sample.write_images("{index}.png")
    sample.write_table("labels.csv", "file,label", "{index}.png,{label}")
    for split in set(SPLITS):
        indices = [index for index in range(12) if SPLITS[index] == split]
        sample.write_table(f"{split}.txt", "", row_template, indices=indices)
    assert sample.read_splits() == SPLITS


@pytest.mark.parametrize("untagged_index", [0, 11])
@pytest.mark.parametrize(
    ("flags", "reason"),
    [("0, 0, 0", "no label"), ("1, 1, 0", "several labels"), ("n/a, 0, 0", "no label")],
)
def test_excludes_only_irregular_row_of_roboflow_table(sample, untagged_index, flags, reason):
    paths = sample.write_images(lambda index, label: f"{SPLITS[index]}/{index}.png")
    encodings = {"blue": "1, 0, 0", "green": "0, 1, 0", "red": "0, 0, 1"}

    def format_row(index, label):
        return f"{index}.png, {flags if index == untagged_index else encodings[label]}"

    for split in set(SPLITS):
        indices = [index for index in range(12) if SPLITS[index] == split]
        sample.write_table(
            f"{split}/_classes.csv", "filename, blue, green, red", format_row, indices=indices
        )
    source = open_source(sample.root)
    assert len(source) == 11
    assert source.exclusions == [(paths[untagged_index], reason)]


def test_misspelled_group_column_gets_suggestion(sample):
    sample.write_images("{index}.png")
    sample.write_table("labels.csv", "id,label,Patient ID", "{index},{label},7")
    with pytest.raises(UsageError, match="'Patient ID'"):
        sample.read_dataset(group="patiant id")


@pytest.mark.parametrize(
    ("extra_lines", "message"),
    [
        ("0.png,red", "Line 14 .* 'red' for 0.png, but line 2 has 'blue'"),
        ("0.png,blue,dark", "Line 14 .* more cells than the header"),
        ('0.png,"blue\n1.png,green', "unbalanced quote .* line 14"),
        ("0.png,\"['blue', 'red']\"", "several values in label"),
        ("w,red\nx,red\ny,red\nz,red", "4 images that are not in .* 'w' on line 14"),
    ],
)
def test_malformed_row_error_names_line(sample, extra_lines, message):
    sample.write_images("{index}.png")
    table = sample.write_table("labels.csv", "file,label", "{index}.png,{label}")
    table.write_text(table.read_text() + extra_lines)
    with pytest.raises(UsageError, match=message):
        sample.read_dataset()


def test_rejects_name_that_matches_two_files(sample):
    sample.write_images("{index}.png")
    sample.write_images("{index}.jpg")
    table = sample.write_table("labels.csv", "id,label", "{index},{label}")
    with pytest.raises(UsageError, match=r"may be 0\.jpg or 0\.png"):
        sample.read_dataset(table)


def test_tables_next_to_class_directories_supply_only_groups(sample):
    sample.write_images("{label}/{index}.png")
    sample.write_table("predictions.csv", "path,label,probability", "{label}/{index}.png,red,0.5")
    (sample.root / "malformed.csv").write_text('a,"b')
    assert sample.read_pairs() == sample.expected_pairs
    sample.write_table("patients.csv", "image,patient", "{index},{label}1")
    assert sample.read_dataset(group="patient").groups.tolist() == [0] * 4 + [1] * 4 + [2] * 4


@pytest.mark.parametrize("path_template", ["{label}/{index}.png", "{index}.png"])
def test_class_list_does_not_label_numbered_images(sample, path_template):
    sample.write_images(path_template)
    sample.write_table("all.csv", "file,color", path_template + ",{label}")
    sample.write_table("classes.csv", "id,class", "{index},dark {label}", indices=range(3))
    assert sample.read_pairs() == sample.expected_pairs


def test_table_that_contradicts_directories_must_be_selected_explicitly(sample):
    sample.write_images(lambda index, label: f"part_{index % 2}/{index}.png")
    table = sample.write_table("labels.csv", "id,label", "{index},{label}")
    with pytest.raises(UsageError, match="define different classes"):
        sample.read_dataset()
    assert sample.read_pairs(table) == sample.expected_pairs
    assert sample.read_pairs(label="label") == sample.expected_pairs


def test_reads_example_table_from_docs(sample):
    page = (Path(__file__).parents[3] / "docs" / "data.md").read_text("utf-8")
    sample.write_images(lambda index, label: f"scans/{index + 41:04}.jpg")
    table = sample.root / "train.csv"
    table.write_text(page.split("```csv\n")[1].split("```")[0])
    dataset = sample.read_dataset(table, group="patient_id")
    assert dataset.names == ["scans/0041.jpg", "scans/0042.jpg"]
    assert dataset.classes == ("healthy", "rust")
    assert dataset.provided_splits.tolist() == ["train", "test"]
