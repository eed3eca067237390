import pytest
import torch

import evocell
from evocell.exporters.weights import load_network


@pytest.mark.parametrize(
    "arch",
    [
        "hybrid:max@8,conv3",
        "vit:1@16",
        "darts:sep3.0+skip.1/skip.0+skip.2/skip.1+skip.3/skip.1+skip.2:2@3",
    ],
)
def test_loaded_weights_and_onnx_file_give_the_same_probabilities(arch, make_images, tmp_path):
    model = evocell.train(arch, make_images(60), out=tmp_path, epochs=1, flip=True, quiet=True)
    images, _ = make_images(20, seed=5)
    logits = model.to_torch()(torch.from_numpy(images).permute(0, 3, 1, 2) / 255)
    expected = logits.softmax(dim=1).amax(dim=1).tolist()
    probabilities = [prediction.probability for prediction in model.predict(images)]
    assert probabilities == pytest.approx(expected, abs=1e-4)


def test_corrupt_weights_file_is_named_in_the_error(model_directory):
    (model_directory / "model.safetensors").write_bytes(b"corrupt")
    with pytest.raises(evocell.UsageError, match=r"model\.safetensors"):
        load_network(evocell.load(model_directory))
