import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from PIL import Image

import evocell
from evocell.data.native_image import ImageWarning
from evocell.networks.batch_norm_folding import fold_batch_norms
from evocell.networks.registry import build_network
from evocell.spaces.registry import open_space

TRAIN_OPTIONS = {"epochs": 0.1, "flip": True, "quiet": True}


@pytest.fixture
def model_directory(finished_run, tmp_path):
    """A copy of a trained model that the test may modify."""
    return shutil.copytree(finished_run.best.path, tmp_path / "model")


def compute_accuracy_with_onnxruntime(onnx_file, image_files, batch_size):
    """Score class directories using only the preprocessing that the file's metadata specifies."""
    session = onnxruntime.InferenceSession(onnx_file)
    metadata = session.get_modelmeta().custom_metadata_map
    size = (int(metadata["width"]), int(metadata["height"]))
    images = [
        Image.open(file).convert(metadata["mode"]).resize(size, Image.BILINEAR)
        for file in image_files
    ]
    inputs = np.float32(images).transpose(0, 3, 1, 2) / 255
    batches = np.split(inputs, range(batch_size, len(inputs), batch_size))
    logits = np.concatenate([session.run(None, {"images": batch})[0] for batch in batches])
    predicted_labels = np.array(json.loads(metadata["classes"]))[logits.argmax(axis=1)]
    return np.mean(predicted_labels == [file.parent.name for file in image_files])


@pytest.mark.parametrize("batch_size", [1, 64])
def test_onnxruntime_reproduces_the_test_accuracy(finished_run, image_directory, batch_size):
    image_files = sorted(image_directory.glob("test/*/*.png"))
    accuracies = [
        compute_accuracy_with_onnxruntime(model.path / "model.onnx", image_files, batch_size)
        for model in finished_run.front
    ]
    assert accuracies == [model.test_accuracy for model in finished_run.front]


def test_weights_file_loads_into_torch(finished_run, make_images):
    model = finished_run.best
    images, _ = make_images(20, seed=5)
    arch = open_space(model.metadata.space, model.task).from_text(model.arch)
    network = build_network(arch, model.task).eval()
    network.load_state_dict(safetensors.torch.load_file(model.path / "model.safetensors"))
    logits = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    expected = (logits / model.metadata.temperature).softmax(dim=1).amax(dim=1).tolist()
    probabilities = [prediction.probability for prediction in model.predict(images)]
    assert probabilities == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        str,
        Image.open,
        lambda file: np.asarray(Image.open(file)),
        lambda file: np.asarray(Image.open(file)).transpose(2, 0, 1) / 255,
    ],
    ids=["string", "pillow", "uint8-channels-last", "float-channels-first"],
)
def test_predict_accepts_each_image_type(finished_run, image_directory, convert):
    file = image_directory / "test" / "vertical" / "2.png"
    (expected,) = finished_run.best.predict(file)
    (prediction,) = finished_run.best.predict(convert(file))
    assert prediction.label == expected.label
    assert prediction.probability == expected.probability


def test_embeddings_and_the_torch_head_give_the_logits(finished_run, make_images):
    model = finished_run.best
    images, _ = make_images(8, seed=5)
    network = model.to_torch()
    with torch.no_grad():
        expected = network(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
        fold_batch_norms(network)
        head_logits = network.head(torch.from_numpy(model.compute_embeddings(images)))
    assert model.metadata.temperature != 1
    np.testing.assert_allclose(model.compute_logits(images), expected, atol=1e-3)
    np.testing.assert_allclose(head_logits, expected, atol=1e-3)


def test_unreadable_image_has_nan_outputs_and_needs_review(finished_run, make_images, tmp_path):
    model = finished_run.best
    (image,), _ = make_images(1)
    (tmp_path / "corrupt.png").write_bytes(b"corrupt")
    images = [tmp_path / "corrupt.png", image]
    for compute in (model.compute_logits, model.compute_embeddings):
        with pytest.warns(ImageWarning, match="corrupt.png cannot be read"):
            outputs = compute(images)
        assert np.isnan(outputs[0]).all()
        np.testing.assert_array_equal(outputs[1:], compute(image))
    with pytest.warns(ImageWarning):
        prediction, _ = model.predict(images, min_precision=0.8)
    assert (prediction.label, prediction.top_k, prediction.needs_review) == (None, (), True)


def test_predict_searches_directories_recursively(finished_run, image_directory):
    paths = [prediction.path for prediction in finished_run.best.predict(image_directory / "test")]
    assert sorted(paths) == sorted(map(str, image_directory.glob("test/*/*.png")))


@pytest.fixture(scope="module")
def grayscale_model(make_images, tmp_path_factory):
    images, labels = make_images(60)
    output_directory = tmp_path_factory.mktemp("grayscale")
    data = (images[..., 0], labels)
    return evocell.train("hybrid:max@4", data, out=output_directory, **TRAIN_OPTIONS)


@pytest.mark.parametrize("image_count", [1, 2, 3, 4])
def test_grayscale_batch_is_not_read_as_channels(grayscale_model, make_images, image_count):
    images, _ = make_images(image_count)
    assert len(grayscale_model.predict(images[..., 0])) == image_count


@pytest.mark.parametrize("file_name", ["model.json", "model.onnx", "seen.npz", "novelty.npz"])
def test_corrupt_file_is_named_in_the_error(model_directory, image_directory, file_name):
    file = model_directory / file_name
    file.write_bytes(file.read_bytes()[:99])
    with pytest.raises(evocell.UsageError, match=file_name):
        evocell.evaluate(model_directory, image_directory, quiet=True)


def test_newer_format_version_is_rejected(model_directory):
    file = model_directory / "model.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99}))
    with pytest.raises(evocell.UsageError, match="upgrade evocell"):
        evocell.load(model_directory)


def test_describe_matches_the_network_that_fine_tuning_builds(make_images, tmp_path):
    small = evocell.train("vit:1@16", make_images(60), out=tmp_path / "small", **TRAIN_OPTIONS)
    data = make_images(60, seed=1)
    large = evocell.train(small, data, out=tmp_path / "large", size=64, **TRAIN_OPTIONS)
    assert evocell.describe(small, size=64, latency=False).macs == large.macs


def test_describe_reports_a_missing_onnx_file(model_directory):
    (model_directory / "model.onnx").unlink()
    with pytest.raises(evocell.UsageError, match=r"model\.onnx"):
        evocell.describe(model_directory)
