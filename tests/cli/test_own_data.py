"""End-to-end tests of the commands on a user's data, and of importing evocell into a program."""

import csv
import shutil
import subprocess
import sys

import pytest
from PIL import Image

IMAGE_COUNT = 92

IMPORT_SCRIPT = """
import logging, os, random, signal, sys, threading, warnings
import numpy, PIL.Image, torch
import onnx, onnxruntime, pyarrow.parquet, pymoo.core.problem, scipy.optimize, sklearn.linear_model

def get_global_state():
    return repr((
        dict(os.environ), warnings.filters, logging.root.handlers, logging.root.level, sys.path,
        random.getstate(), numpy.random.get_state()[1].tolist(), numpy.geterr(),
        torch.get_rng_state().tolist(), torch.get_num_threads(), torch.get_default_dtype(),
        PIL.Image.MAX_IMAGE_PIXELS, threading.active_count(), sys.excepthook,
        signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM),
    ))

expected_state = get_global_state()
import evocell, evocell.nas.session, evocell.pipeline.train_session, evocell.cli.main
for name in dir(evocell):
    getattr(evocell, name)
assert get_global_state() == expected_state
"""


@pytest.fixture
def data_arguments(make_images, tmp_path):
    """Arguments for a zip of images and a UTF-16 label table, both written to `tmp_path`.

    The columns `before` and `after` both contain valid file names; `after` is the correct one.
    The class `rare` has only two images.
    """
    images, labels = make_images(IMAGE_COUNT)
    labels[-2:] = "rare"
    images_directory = tmp_path / "scans"
    images_directory.mkdir()
    rows = [("before", "after", "pattern")]
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        Image.fromarray(image).save(images_directory / f"{index}.png")
        rows.append(((index + 1) % IMAGE_COUNT, index, label))
    shutil.make_archive(images_directory, "zip", images_directory)
    shutil.rmtree(images_directory)
    with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-16") as file:
        csv.writer(file, delimiter=";").writerows(rows)
    return ["labels.csv", "--images", "scans.zip", "--label", "pattern"]


def test_ambiguous_file_column_error_names_flag(run_cli, data_arguments):
    _, _, stderr = run_cli("search", *data_arguments)
    assert "--file-column" in stderr


def test_every_command_accepts_label_table_with_zipped_images(
    run_cli, data_arguments, quick_settings
):
    def run_successfully(*arguments):
        status, output, stderr = run_cli(*arguments)
        assert status == 0, stderr
        return output

    data = [*data_arguments, "--file-column", "after"]
    settings = [f"--set={key}={value}" for key, value in quick_settings.items() if key != "quiet"]
    run = run_successfully("search", *data, "--trials=2", "--out=run", "--json", *settings)
    assert run["metric"] == "balanced"

    scores = run_successfully("evaluate", "run", *data, "--json")
    assert scores["accuracy"] == run["front"][-1]["test_accuracy"]
    assert scores["accuracy"] > 0.7

    run_successfully("train", "run", *data, "--epochs=1", "--out=model")
    run_successfully("export", "model", "--int8", *data)
    resumed_run = run_successfully("resume", "run", "--trials=1", "--workers=0", "--json")
    assert len(resumed_run["trials"]) == 3


def test_import_changes_no_global_state():
    subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], check=True)
