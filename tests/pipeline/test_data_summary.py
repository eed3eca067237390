import numpy as np
import pytest

from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.data.splits import split_dataset
from evocell.pipeline.data_summary import collect_warnings


@pytest.mark.parametrize(("image_count", "is_reported"), [(1, True), (2, True), (3, False)])
def test_warns_of_classes_with_too_few_images(image_count, is_reported):
    labels = ["cat", "dog"] * 10 + ["dgo"] * image_count
    images = np.random.default_rng(0).integers(0, 256, (len(labels), 16, 16, 3), dtype=np.uint8)
    data = split_dataset(load_images(open_source((images, labels)), 16, 16))
    assert any(f"dgo ({image_count})" in line for line in collect_warnings(data)) == is_reported
