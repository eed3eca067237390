import json
import shutil
import signal
import subprocess
import sys
import time
from unittest.mock import patch

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import evocell
from evocell.pipeline import prepare_training
from evocell.reporting.console import ProgressDisplay
from evocell.storage.locking import lock_output_directory
from evocell.training.checkpointing import CheckpointWriter

ARCH = "hybrid:max@8"
SHORT = {"epochs": 8, "batch_size": 32, "flip": True, "quiet": True}
MODEL_FILES = {
    "model.json",
    "model.onnx",
    "model.safetensors",
    "README.md",
    "seen.npz",
    "held_out.npz",
    "novelty.npz",
}
REGULARIZED = {"mixup": 0.4, "cutmix": 1.0, "averaging": 0.9, "dropout": 0.1}


def interrupt_training(error, *arguments, **options):
    """Call `train` with a checkpoint at every opportunity, and raise `error` near its middle."""

    def raise_near_middle(display, fraction):
        if display._stage.startswith("Training") and fraction > 0.4:
            raise error

    with (
        patch.object(CheckpointWriter, "is_due", True),
        patch.object(ProgressDisplay, "report_progress", raise_near_middle),
        pytest.raises(error),
    ):
        evocell.train(*arguments, **options)


@pytest.fixture
def data(image_directory, tmp_path):
    return shutil.copytree(image_directory, tmp_path / "photos")


@pytest.fixture
def checkpoint(data, tmp_path):
    interrupt_training(SystemExit, ARCH, data, out=tmp_path / "model", **SHORT)
    return tmp_path / "model" / "checkpoint.safetensors"


@pytest.mark.parametrize(
    ("arch", "options", "error"),
    [
        ("hybrid:in37:max@8,basic", REGULARIZED, KeyboardInterrupt),
        ("nsga-vit:1@16:conv:p8", {"recipe": "thesis-regularised"}, SystemExit),
        ("cate-small:2@4:imagenet", {"recipe": "darts"}, SystemExit),
    ],
)
def test_resumed_training_ends_with_the_weights_of_an_uninterrupted_one(
    image_directory, tmp_path, arch, options, error
):
    expected = evocell.train(arch, image_directory, out=tmp_path / "a", **options, **SHORT)
    interrupt_training(error, arch, image_directory, out=tmp_path / "b", **options, **SHORT)
    (tmp_path / "b" / "model.int8.onnx").write_text("exported from the partly trained model")
    with patch.object(ProgressDisplay, "report_progress") as report_progress:
        resumed = evocell.train(arch, image_directory, out=tmp_path / "b", **options, **SHORT)
    np.testing.assert_equal(
        load_file(resumed.path / "model.safetensors"),
        load_file(expected.path / "model.safetensors"),
    )
    assert min(call.args[0] for call in report_progress.call_args_list) > 0.5
    assert resumed.metadata.curve == expected.metadata.curve
    assert {file.name for file in resumed.path.iterdir()} == MODEL_FILES


def test_resumed_training_reuses_the_teacher_outputs(finished_run, image_directory, tmp_path):
    options = {"out": tmp_path, "teacher": finished_run.path, **SHORT}
    interrupt_training(SystemExit, ARCH, image_directory, **options)
    with patch.object(prepare_training, "compute_distillation_targets") as compute_targets:
        model = evocell.train(ARCH, image_directory, **options)
    compute_targets.assert_not_called()
    assert model.metadata.teacher == finished_run.path.name


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"arch": "hybrid:max@16"}, 'arch = "hybrid:max@8"'),
        ({"seed": 1}, "seed = 0"),
        ({"mixup": 0.2}, "mixup unset"),
    ],
)
def test_different_request_is_rejected_and_keeps_the_checkpoint(
    data, checkpoint, changes, expected_message
):
    content = checkpoint.read_bytes()
    with pytest.raises(evocell.UsageError, match=expected_message):
        evocell.train(**{"arch": ARCH, **changes}, data=data, out=checkpoint.parent, **SHORT)
    assert checkpoint.read_bytes() == content


def test_changed_images_are_rejected_and_keep_the_checkpoint(data, checkpoint):
    content = checkpoint.read_bytes()
    (data / "train/vertical/2.png").rename(data / "train/vertical/99999.png")
    with pytest.raises(evocell.UsageError, match="different images"):
        evocell.train(ARCH, data, out=checkpoint.parent, **SHORT)
    assert checkpoint.read_bytes() == content


def test_locked_output_directory_is_rejected(data, checkpoint):
    with (
        lock_output_directory(checkpoint.parent, checkpoint.name),
        pytest.raises(evocell.UsageError, match="Another evocell process"),
    ):
        evocell.train(ARCH, data, out=checkpoint.parent, **SHORT)


def test_truncated_checkpoint_is_reported_as_corrupt(data, checkpoint):
    checkpoint.write_bytes(checkpoint.read_bytes()[:999])
    with pytest.raises(evocell.UsageError, match="corrupt"):
        evocell.train(ARCH, data, out=checkpoint.parent, **SHORT)


def test_setting_newer_than_the_checkpoint_counts_as_its_default(data, checkpoint):
    with safe_open(checkpoint, "numpy") as reader:
        metadata = json.loads(reader.metadata()["job"])
    del metadata["settings"]["recipe"]
    tensors = {key: array.copy() for key, array in load_file(checkpoint).items()}
    save_file(tensors, checkpoint, {"job": json.dumps(metadata)})
    with pytest.raises(evocell.UsageError, match='recipe = "fast"'):
        evocell.train(ARCH, data, out=checkpoint.parent, recipe="darts", **SHORT)
    assert evocell.train(ARCH, data, out=checkpoint.parent, **SHORT).metadata.recipe == "fast"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_train_resumes_from_checkpoint_after_sigkill(run_cli, image_directory, tmp_path):
    arguments = ["train", ARCH, str(image_directory), "--out=model", "--epochs=150", "--no-flip"]
    program = (
        "from evocell.cli.main import main\n"
        "from evocell.pipeline import train_checkpoint\n"
        "train_checkpoint.CHECKPOINT_INTERVAL_SECONDS = 0\n"
        "main()"
    )
    with subprocess.Popen([sys.executable, "-c", program, *arguments, "--quiet"]) as process:
        while not (tmp_path / "model" / "checkpoint.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    status, result, stderr = run_cli(*arguments, "--json")
    assert status == 0
    assert "Resuming from the checkpoint" in stderr
    assert result["accuracy"] > 0.9
