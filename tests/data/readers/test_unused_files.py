"""Files in a data directory that are not examples: other file types, masks and unlabeled images."""

import numpy as np
import pytest
from PIL import Image

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source


def write_files(root, template, count=3):
    for index in range(count):
        file = root / template.format(index)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"content")


def write_masks(sample, template):
    for index, label in enumerate(sample.labels):
        mask = np.zeros((32, 32), np.uint8)
        mask[index : index + 9, 4:20] = 255
        file = sample.root / template.format(index=index, label=label)
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(mask).save(file)


@pytest.mark.parametrize("suffix", [".mp4", ".pdf", ".nef", ".json"])
def test_warns_of_class_without_images(sample, suffix):
    sample.write_images("{label}/{index}.png")
    write_files(sample.root, "yellow/file{}" + suffix)
    assert f"yellow (3 {suffix})" in open_source(sample.root).warnings[0]


def test_counts_unrecognized_files_but_not_sidecars(sample):
    sample.write_images("{label}/{index}.png")
    for template in ("blue/{}.xmp", "annotations/{}.xml", "README.md", "blue/0.CR2", "red/{}.avi"):
        write_files(sample.root, template)
    source = open_source(sample.root)
    assert [name for name, _ in source.exclusions] == ["red/0.avi", "red/1.avi", "red/2.avi"]
    assert source.warnings == [
        "Excluded 3 files that are not supported images (3 .avi), such as red/0.avi."
    ]


def test_counts_images_beside_container(sample, writers):
    writers.write_parquet(sample.root / "train.parquet", sample.images, sample.labels)
    sample.write_images("test/{label}/{index}.png")
    assert len(open_source(sample.root).exclusions) == 12


def test_error_names_file_types_if_there_are_no_images(sample):
    write_files(sample.root, "cats/{}.mp4")
    with pytest.raises(UsageError, match=r"holds no images \(its files: 3 .mp4\)"):
        open_source(sample.root)


@pytest.mark.parametrize(
    ("image_template", "mask_template"),
    [
        ("{label}/images/{index}.png", "{label}/masks/{index}.png"),
        ("{label}/{index}.png", "{label}/{index}_mask.png"),
        ("{label}/{index}.png", "{label}/Segmentation/{index}.jpg"),
        ("{label}/{index}.png", "{label} GT/{index}.png"),
        ("{label}/{index}.png", "masks/{index}.png"),
        ("images/{label}/{index}.png", "labels/{label}/{index}.png"),
        ("train/{label}/{index}.png", "ground_truth/{label}/{index}_mask.png"),
    ],
)
def test_excludes_segmentation_masks(sample, image_template, mask_template):
    sample.write_images(image_template)
    write_masks(sample, mask_template)
    assert sample.read_pairs() == sample.expected_pairs
    (warning,) = sample.read_dataset().warnings
    assert warning.startswith("Excluded 12 segmentation masks")


@pytest.mark.parametrize(
    "classes",
    [
        ("glasses", "hat", "mask"),
        ("mask_weared_incorrect", "with_mask", "without_mask"),
        ("good_label", "no_label", "torn_label"),
    ],
)
def test_keeps_classes_named_like_masks_or_markers(sample, classes):
    sample.write_images(lambda index, label: f"{classes[index % 3]}/{index // 3}.png")
    assert sample.read_dataset().classes == classes


@pytest.mark.parametrize("name", ["no_label", "Unlabeled"])
def test_excludes_images_that_tool_marked_as_unlabeled(sample, name):
    sample.write_images("{label}/{index}.png")
    sample.write_images(name + "/{index}.png")
    assert sample.read_pairs() == sample.expected_pairs
    assert len(open_source(sample.root).exclusions) == 12


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.arrow", "a.tar", "train.bin"])
def test_os_error_becomes_one_line(sample, name):
    (sample.root / name).symlink_to("missing")
    with pytest.raises(UsageError, match=rf"{name} cannot be read \(No such file"):
        open_source(sample.root)


def test_list_of_image_credits_is_not_a_label_table(sample):
    sample.write_images("{label}/{index}.png")
    sample.write_table("LICENSE.txt", "", "{label}/{index}.png CC-BY by author{index}")
    assert open_source(sample.root).warnings == []
