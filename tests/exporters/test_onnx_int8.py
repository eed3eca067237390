import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import evocell


def test_int8_result_describes_the_written_file(
    run_cli, model_directory, image_directory, make_images
):
    status, result, _ = run_cli("export", model_directory, "--int8", image_directory, "--json")
    assert status == 0
    model = evocell.load(model_directory)
    int8_file = model_directory / "model.int8.onnx"
    session = onnxruntime.InferenceSession(int8_file)
    images, labels = make_images(90, seed=1)
    (logits,) = session.run(None, {"images": np.float32(images).transpose(0, 3, 1, 2) / 255})
    accuracy = np.mean(np.array(model.classes)[logits.argmax(axis=1)] == labels)
    largest_weight = max(onnx.load(int8_file).graph.initializer, key=lambda w: np.prod(w.dims))

    assert result["images"] == 90
    assert result["float32"]["accuracy"] == model.test_accuracy
    assert result["int8"]["path"] == str(int8_file)
    assert result["int8"]["bytes"] == int8_file.stat().st_size
    assert result["int8"]["accuracy"] == accuracy
    assert accuracy > 0.85
    assert logits.std() == pytest.approx(model.compute_logits(images).std(), rel=0.1)
    assert session.get_modelmeta().custom_metadata_map["classes"] == json.dumps(model.classes)
    assert largest_weight.data_type == onnx.TensorProto.INT8


def test_int8_requires_data(model_directory):
    with pytest.raises(evocell.UsageError, match="labeled images"):
        evocell.export(model_directory, int8=True, quiet=True)


def test_data_requires_int8(model_directory, image_directory):
    with pytest.raises(evocell.UsageError, match=r"int8 \(--int8\)"):
        evocell.export(model_directory, image_directory)


def test_calibration_does_not_use_the_test_split(model_directory, make_images, tmp_path):
    def quantize(test_seed):
        data = {"train": make_images(150), "test": make_images(90, seed=test_seed)}
        output_file = tmp_path / f"{test_seed}.onnx"
        result = evocell.export(model_directory, int8=data, out=output_file, quiet=True)
        return Path(result.int8.path).read_bytes()

    assert quantize(test_seed=1) == quantize(test_seed=2)


def test_a_quarter_of_unseen_images_is_used_for_calibration(model_directory, make_images):
    result = evocell.export(model_directory, make_images(120, seed=7), int8=True, quiet=True)
    assert result.images == 90
