"""A finished model scored on the GPU, compared with its ONNX file."""

import numpy as np
import pytest
import torch

from evocell.inference.model import Model
from evocell.pipeline import gpu_scoring
from evocell.pipeline.gpu_scoring import GpuModel, GpuRunner, open_for_scoring

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture(scope="module")
def model(finished_run):
    return Model(finished_run.best.path)


def test_outputs_match_the_onnx_file(model, make_images):
    pixels, _ = make_images(30, seed=2)
    indices = np.arange(29, 0, -2)
    expected = model._runner.compute_outputs(pixels, indices)
    actual = GpuModel(model.path)._runner.compute_outputs(pixels, indices)
    np.testing.assert_allclose(actual.logits, expected.logits, rtol=0.01, atol=0.05)
    np.testing.assert_allclose(actual.embeddings, expected.embeddings, atol=0.01)


def test_onnx_file_decides_between_equal_logits(model, make_images):
    pixels, _ = make_images(30, seed=2)
    network = gpu_scoring.load_calibrated_network(model)
    for parameter in network.head.parameters():
        torch.nn.init.zeros_(parameter)
    labels = GpuRunner(model.path / "model.onnx", network).predict_labels(pixels)
    assert labels.any()
    np.testing.assert_array_equal(labels, model._runner.predict_labels(pixels))


@pytest.mark.parametrize(
    ("device", "image_count", "expected"),
    [("auto", 10**10, GpuModel), ("cpu", 10**10, Model), ("auto", 100, Model)],
)
def test_gpu_scores_only_large_amounts_of_work(model, device, image_count, expected):
    assert type(open_for_scoring(model.path, device, image_count)) is expected
