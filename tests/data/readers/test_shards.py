"""Parquet, Arrow and WebDataset."""

import json
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evocell.core.errors import UsageError
from evocell.data.readers import parquet, webdataset
from evocell.data.readers.registry import open_source
from evocell.data.readers.shards import columnar

pytestmark = pytest.mark.usefixtures("cache_directory")

CLASSES = ("red", "green", "blue")
SPLITS = ["train"] * 6 + ["valid"] * 3 + ["test"] * 3


def test_parquet_split_column_is_found_by_its_values(sample, writers):
    stages = ["Train"] * 6 + ["dev"] * 3 + ["eval"] * 3
    writers.write_parquet(sample.root / "a.parquet", sample.images, sample.labels, stage=stages)
    assert sample.read_splits() == SPLITS


def test_split_column_option_selects_among_columns(sample, writers):
    file = sample.root / "train.parquet"
    writers.write_parquet(file, sample.images, sample.labels, old=SPLITS[::-1], new=SPLITS)
    with pytest.raises(UsageError, match=re.escape("split_column (--split-column)")):
        sample.read_dataset()
    assert sample.read_splits(split_column="new") == SPLITS


def test_splits_option_decodes_split_column(sample, writers):
    codes = [0] * 6 + [1] * 3 + [2] * 3
    writers.write_parquet(sample.root / "train.parquet", sample.images, sample.labels, split=codes)
    with pytest.raises(UsageError, match=re.escape("splits (--splits)")):
        sample.read_dataset()
    assert sample.read_splits(splits="0=train,1=valid,2=test") == SPLITS


@pytest.mark.parametrize("name", ["labels.parquet", ""])
@pytest.mark.parametrize("is_image_feature", [True, False])
def test_parquet_with_paths_reads_image_files(sample, name, is_image_feature):
    paths = sample.write_images("images/{index}.png")
    cells = [{"bytes": None, "path": path} for path in paths] if is_image_feature else paths
    pq.write_table(
        pa.table({"image": cells, "label": sample.labels}), sample.root / "labels.parquet"
    )
    assert sample.read_pairs(sample.root / name) == sample.expected_pairs


def test_parquet_with_missing_image_files_names_images_option(sample, tmp_path):
    cells = [{"bytes": None, "path": path} for path in sample.write_images("{index}.png")]
    file = tmp_path / "tables" / "train.parquet"
    file.parent.mkdir()
    pq.write_table(pa.table({"image": cells, "label": sample.labels}), file)
    with pytest.raises(UsageError, match=re.escape("images (--images)")):
        sample.read_dataset(file)
    assert sample.read_pairs(file, images=sample.root) == sample.expected_pairs


@pytest.mark.parametrize("template", ["{}/train-00000-of-00001.parquet", "{}-train.parquet"])
@pytest.mark.parametrize("declares_classes", [True, False])
def test_rejects_configurations_with_different_classes(sample, writers, template, declares_classes):
    for name, classes in (("colors", CLASSES), ("shapes", ("disk", "ring", "star"))):
        file = sample.root / template.format(name)
        writers.write_parquet(file, sample.images, classes * 4, declares_classes and classes)
    with pytest.raises(UsageError, match="data sets with different classes"):
        sample.read_dataset()


def test_merges_parquet_files_that_are_sorted_by_class(sample, writers):
    for index, label in enumerate(sample.labels[:3]):
        writers.write_parquet(
            sample.root / f"{label}.parquet", sample.images[index::3], [label] * 4
        )
    assert sample.read_pairs() == sample.expected_pairs


def test_excludes_shard_without_label_column(sample, writers):
    file = writers.write_parquet(sample.root / "train.parquet", sample.images, sample.labels)
    table = pq.read_table(file).rename_columns(["image", "id"])
    pq.write_table(table, sample.root / "test.parquet")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_dataset().warnings == ("Excluded 12 rows without a label.",)


def test_arrow_directory_ignores_cache_files(sample, writers):
    writers.write_arrow_directory(sample.root, sample.images, sample.labels, CLASSES)
    (sample.root / "cache-0123.arrow").write_bytes(b"indices")
    assert sample.read_pairs() == sample.expected_pairs
    assert sample.read_dataset().classes == CLASSES
    assert sample.read_dataset().warnings == ()


def test_rejects_arrow_directory_with_missing_shard(sample, writers):
    writers.write_arrow_directory(sample.root, sample.images, sample.labels)
    (sample.root / "state.json").write_text(json.dumps({"_data_files": [{"filename": "b.arrow"}]}))
    with pytest.raises(UsageError, match=r"lists b\.arrow, which is missing"):
        sample.read_dataset()


def test_rejects_truncated_arrow_file(sample, writers):
    writers.write_arrow_directory(sample.root, sample.images, sample.labels)
    (file,) = sample.root.glob("*.arrow")
    file.write_bytes(file.read_bytes()[:-2000])
    with pytest.raises(UsageError, match="is corrupt"):
        sample.read_dataset()


@pytest.mark.parametrize(
    "annotate",
    [
        pytest.param(lambda index, label: {"cls": label, "txt": f"photo {index}"}, id="cls"),
        pytest.param(lambda index, label: {"txt": label + "\n"}, id="txt"),
        pytest.param(lambda index, label: {"json": json.dumps(label)}, id="json_scalar"),
        pytest.param(
            lambda index, label: {
                "json": json.dumps({"label": label, "odd": index % 2, "box": []})
            },
            id="json_object",
        ),
    ],
)
@pytest.mark.parametrize(("name", "is_passed"), [("a.tar", True), ("a.tar.gz", False)])
def test_webdataset_reads_label_files(sample, writers, annotate, name, is_passed):
    annotations = [annotate(index, label) for index, label in enumerate(sample.labels)]
    file = writers.write_tar(sample.root / name, sample.images, annotations)
    assert sample.read_pairs(file if is_passed else None) == sample.expected_pairs


def test_webdataset_options_select_json_fields(sample, writers):
    records = [
        {"color": label, "person": index // 2, "split": SPLITS[index]}
        for index, label in enumerate(sample.labels)
    ]
    annotations = [{"json": json.dumps(record)} for record in records]
    writers.write_tar(sample.root / "a.tar", sample.images, annotations)
    with pytest.raises(UsageError, match=re.escape("color, person; set label (--label)")):
        sample.read_dataset()
    assert sample.read_splits(label="color") == SPLITS
    assert len(set(sample.read_dataset(label="color", group="person").groups)) == 6


def test_webdataset_reports_second_image_of_sample(sample, writers):
    mask = writers.encode_png(sample.images[0] // 128)
    annotations = [{"cls": label, "seg.png": mask} for label in sample.labels]
    writers.write_tar(sample.root / "a.tar", sample.images, annotations)
    assert sample.read_pairs() == sample.expected_pairs
    assert open_source(sample.root).exclusions[0].name == "a.tar/000000.seg.png"


@pytest.mark.parametrize("template", ["a photo of object {}", "0 0.5 0.5 0.1 0.{}"])
def test_captions_and_boxes_are_not_labels(sample, writers, template):
    annotations = [{"txt": template.format(index)} for index in range(12)]
    writers.write_tar(sample.root / "a.tar", sample.images, annotations)
    with pytest.raises(UsageError, match="contain no class labels"):
        sample.read_dataset()


def test_class_directories_outrank_matching_class_files(sample):
    for index, path in enumerate(sample.write_images("{label}/{index}.png")):
        (sample.root / path).with_suffix(".cls").write_text(str(index % 3))
    assert sample.read_pairs() == sample.expected_pairs


@pytest.mark.parametrize(
    ("module", "limit", "suffix"),
    [
        (columnar, "MAX_ROW_COUNT", ".parquet"),
        (columnar, "MAX_ROW_COUNT", ""),
        (parquet, "MAX_COLUMN_CHUNK_BYTES", ".parquet"),
        (webdataset, "MAX_SHARD_COUNT", ".tar"),
    ],
)
def test_rejects_input_past_limit(sample, writers, monkeypatch, module, limit, suffix):
    path = sample.root / f"train{suffix}"
    if suffix == ".tar":
        writers.write_tar(path, sample.images, [{"cls": label} for label in sample.labels])
    elif suffix == ".parquet":
        writers.write_parquet(path, sample.images, sample.labels)
    else:
        writers.write_arrow_directory(path, sample.images, sample.labels)
    monkeypatch.setattr(module, limit, 0)
    with pytest.raises(UsageError, match="limit"):
        open_source(sample.root)


def test_rejects_oversized_label_file(sample, writers):
    writers.write_tar(sample.root / "a.tar.gz", sample.images[:1], [{"json": "[" * 2**21}])
    with pytest.raises(UsageError, match="limit of 1 MiB"):
        open_source(sample.root)


@pytest.mark.parametrize("compression", ["lz4", "zstd", None])
def test_arrow_file_must_be_uncompressed(sample, writers, compression):
    table = pa.table(
        {"image": list(map(writers.encode_png, sample.images)), "label": sample.labels}
    )
    file = sample.root / "train.arrow"
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(str(file), table.schema, options=options) as writer:
        writer.write_table(table)
    if compression:
        with pytest.raises(UsageError, match="is compressed"):
            open_source(file)
    else:
        assert sample.read_pairs(file) == sample.expected_pairs


def test_wildcard_role_leaves_named_shards_held_out(sample, writers):
    for index, name in enumerate(("fold1", "fold2", "fold3", "test")):
        rows = slice(3 * index, 3 * index + 3)
        file = sample.root / f"{name}.parquet"
        writers.write_parquet(file, sample.images[rows], sample.labels[rows])
    assert sample.read_splits(splits="*=train,fold3=valid") == SPLITS
