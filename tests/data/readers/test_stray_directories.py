"""Class directories beside directories of unrelated images."""

import pytest
from PIL import Image


def write_stray_images(directory, image_count):
    directory.mkdir(parents=True)
    for index in range(image_count):
        Image.new("RGB", (32, 32), (index, 0, 0)).save(directory / f"stray{index}.png")


@pytest.mark.parametrize(
    ("parent", "sibling", "image_count"),
    [("images", "docs", 1), ("images", "plots", 20), ("data", "misc", 8), ("colors", "misc/a", 2)],
)
def test_excludes_stray_images_beside_parent_of_classes(sample, parent, sibling, image_count):
    sample.write_images(parent + "/{label}/{index}.png")
    write_stray_images(sample.root / sibling, image_count)
    assert sample.read_pairs() == sample.expected_pairs
    (warning,) = sample.read_dataset().warnings
    assert f"{sibling}/stray0.png" in warning


def test_keeps_class_with_subdirectories_beside_flat_class(sample):
    sample.write_images("defect/{label}/{index}.png")
    write_stray_images(sample.root / "good", 4)
    assert sample.read_dataset().classes == ("defect", "good")
