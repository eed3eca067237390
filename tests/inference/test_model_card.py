import re
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from evocell.inference.example_code import NOVELTY_CODE
from evocell.inference.model_card import write_model_card


def test_model_card_example_runs_without_evocell(finished_run, image_directory, tmp_path):
    model_directory = shutil.copytree(finished_run.best.path, tmp_path / "model")
    image = Image.open(image_directory / "test" / "vertical" / "2.png")
    image.resize((40, 30)).save(model_directory / "image.jpg")
    card = (model_directory / "README.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    block_imports = "import sys; sys.modules.update(evocell=None, torch=None)\n"
    command = [sys.executable, "-c", block_imports + code]
    output = subprocess.check_output(command, cwd=model_directory, text=True)
    label, timing, novelty = output.splitlines()
    assert label == "vertical"
    assert float(timing.removesuffix(" ms per image")) > 0
    (prediction,) = finished_run.best.predict(model_directory / "image.jpg")
    _, score, _, is_unknown = novelty.replace(",", "").split()
    assert float(score) == pytest.approx(prediction.novelty_score, abs=2e-3)
    assert is_unknown == str(prediction.is_unknown)


@pytest.mark.parametrize("seed", range(3))
def test_model_card_scores_noise_as_predict_does(finished_run, seed, monkeypatch):
    monkeypatch.chdir(finished_run.best.path)
    task = finished_run.best.task
    image = np.random.default_rng(seed).integers(0, 256, (task.height, task.width, 3), np.uint8)
    inputs = {"images": np.float32(image).transpose(2, 0, 1)[None] / 255}
    variables = {"np": np, "onnxruntime": onnxruntime, "inputs": inputs}
    exec(NOVELTY_CODE, variables)
    (prediction,) = finished_run.best.predict(image)
    assert variables["novelty_score"] == pytest.approx(prediction.novelty_score, abs=1e-3)


def test_model_card_reports_the_test_accuracy(finished_run):
    card = (finished_run.best.path / "README.md").read_text(encoding="utf-8")
    assert f"accuracy {finished_run.best.test_accuracy:.1%}, on 90 images" in card


@pytest.mark.parametrize(("image_count", "has_warning"), [(44, True), (45, False)])
def test_model_card_warns_of_few_validation_images(
    finished_run, tmp_path, image_count, has_warning
):
    """0.95 ** 45 is the first power below 0.1."""
    metadata = finished_run.best.metadata.model_copy(update={"calibration_images": image_count})
    write_model_card(tmp_path, metadata)
    assert ("unreliable" in (tmp_path / "README.md").read_text(encoding="utf-8")) == has_warning
