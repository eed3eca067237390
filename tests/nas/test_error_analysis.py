import base64
import io
import shutil
from math import inf

import numpy as np
import pytest
from PIL import Image

from evocell.core.time_budget import TimeBudget
from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.evaluation.metrics import Predictions
from evocell.nas.error_analysis import analyze_errors
from evocell.nas.front_testing import estimate_report_seconds
from evocell.storage.error_analysis import ActivationMap

# Vertical stripes of 16 pixels, which average to gray at the model's 16 x 16.
STRIPES = np.tile(np.repeat(np.uint8([0, 255]), 8), (256, 32))


@pytest.fixture
def analyze(finished_run, write_class_directories, tmp_path):
    """Return a function that analyzes two misclassified images of 256 x 512 pixels."""
    images = [np.dstack([image, image, 255 - image]) for image in (STRIPES, 255 - STRIPES)]
    source = open_source(write_class_directories(tmp_path / "data", images, ["a", "b"]))
    dataset = load_images(source, 16, 16)
    predictions = Predictions(dataset.labels, 1 - dataset.labels, np.array([0.6, 0.9]), np.zeros(2))
    arguments = {"source": source, "explained_model": finished_run.best}
    return lambda deadline: analyze_errors(
        predictions, dataset, np.arange(2), deadline=deadline, **arguments
    )


def decode_thumbnail(misclassification):
    content = base64.b64decode(misclassification.jpeg_base64)
    return np.float32(Image.open(io.BytesIO(content)).convert("L"))


def test_thumbnails_have_the_detail_and_aspect_ratio_of_the_original_files(analyze, tmp_path):
    analysis = analyze(inf)
    assert [image.name for image in analysis.misclassifications] == ["b/1.png", "a/0.png"]
    assert len(analysis.activation_maps) == 2
    for image in analysis.misclassifications:
        original = Image.open(tmp_path / "data" / image.name).convert("L")
        expected = np.float32(original.resize((256, 128), Image.Resampling.BILINEAR))
        assert np.abs(decode_thumbnail(image) - expected).mean() < 8


def test_past_the_deadline_thumbnails_use_decoded_pixels_and_have_no_maps(analyze):
    analysis = analyze(0.0)
    assert not analysis.activation_maps
    assert decode_thumbnail(analysis.misclassifications[0]).std() < 8


def test_thumbnail_of_a_deleted_file_uses_decoded_pixels(analyze, tmp_path):
    shutil.rmtree(tmp_path / "data" / "b")
    deleted, present = map(decode_thumbnail, analyze(inf).misclassifications)
    assert deleted.std() < 8 < present.std()


def test_stored_activation_map_keeps_its_layout():
    stored = ActivationMap.from_contributions(np.float32([[-2, 0, 1], [3, -2, -1]]))
    assert stored.to_fractions() == pytest.approx(np.array([[0, 0.4, 0.6], [1, 0, 0.2]]))


@pytest.mark.parametrize("seconds", [10, 300, 36_000])
def test_illustrations_get_at_most_two_percent_of_the_budget(seconds):
    base_seconds = estimate_report_seconds(TimeBudget(None))
    assert 0 < estimate_report_seconds(TimeBudget(seconds)) - base_seconds <= 0.0201 * seconds
