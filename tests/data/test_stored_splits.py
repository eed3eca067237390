"""Runs and checkpoints keep their splits, whatever grouping a later release has."""

import json
from unittest.mock import patch

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import evocell
from evocell.data import splits
from evocell.nas import session
from evocell.training.checkpointing import CheckpointWriter
from evocell.training.trainer import Trainer

IN_PROCESS = {"workers": 0, "quiet": True}
SEARCH = IN_PROCESS | {
    "trials": 1,
    "trial_epochs": 1,
    "final_epochs": 1,
    "finalists": 1,
    "flip": True,
    "max_macs": "300k",
}
# What commit b2835ab stored for `make_mirrored_copies()`.
FORMAT_1_RUN_HASHES = {
    "content_hash": "cccab40789c773f6cefc072bcf53315a",
    "split_hash": "906ea1fc0216644b44a982aab5fcbe9e",
}
FORMAT_1_CHECKPOINT_HASH = "73e138b5834f6692ab9edd3aa3aec79b"


def make_mirrored_copies():
    """Return 30 images and their mirrored copies, which format 1 did not group."""
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (30, 8, 8), np.uint8).repeat(2, axis=1).repeat(2, axis=2)
    return np.concatenate([images, images[:, :, ::-1]]), np.arange(60) % 2


def record_job(function, *arguments, **options):
    """Call `function`, stop it at its first training, and return that training's job."""
    with (
        patch.object(Trainer, "train", side_effect=SystemExit) as train,
        pytest.raises(SystemExit),
    ):
        function(*arguments, **options)
    return train.call_args.args[0]


def count_divided_pairs(job):
    """Return how many images are in the training split without their mirrored copy."""
    return int((np.bincount(job.train_indices % 30) == 1).sum())


def forbid_grouping():
    return patch.object(splits, "find_duplicate_groups", side_effect=AssertionError)


@pytest.fixture
def format_1_run(tmp_path):
    """A run that stopped before its first plan record, with format 1's hashes and no splits."""
    with (
        patch.object(session.SearchSession, "_record_budget", side_effect=KeyboardInterrupt),
        pytest.raises(evocell.Stopped),
    ):
        evocell.search(make_mirrored_copies(), out=tmp_path, **SEARCH)
    (tmp_path / "splits.npy").unlink()
    metadata = json.loads((tmp_path / "run.json").read_text())
    metadata["dataset"] |= FORMAT_1_RUN_HASHES
    (tmp_path / "run.json").write_text(json.dumps(metadata))
    return tmp_path


def test_run_resumes_with_its_stored_splits_in_any_image_order(tmp_path):
    images, labels = make_mirrored_copies()
    expected = record_job(evocell.search, (images, labels), out=tmp_path, valid_share=0.5, **SEARCH)
    with forbid_grouping():
        job = record_job(evocell.resume, tmp_path, (images[::-1], labels[::-1]), **IN_PROCESS)
    assert count_divided_pairs(expected) == 0
    np.testing.assert_array_equal(59 - job.train_indices, expected.train_indices)


@pytest.mark.parametrize("has_new_provided_split", [False, True])
def test_format_1_run_resumes_with_its_splits(format_1_run, has_new_provided_split):
    data = images, labels = make_mirrored_copies()
    if has_new_provided_split:
        data = {"train": (images[:50], labels[:50]), "test": (images[50:], labels[50:])}
    assert count_divided_pairs(record_job(evocell.resume, format_1_run, data, **IN_PROCESS)) > 0


def test_format_1_run_that_cannot_be_reproduced_names_the_cause(format_1_run):
    images, labels = make_mirrored_copies()
    with pytest.raises(evocell.UsageError, match="read it differently"):
        evocell.resume(format_1_run, (images, 1 - labels), **IN_PROCESS)


@pytest.mark.parametrize("is_format_1", [False, True])
def test_training_resumes_with_the_splits_of_its_checkpoint(tmp_path, is_format_1):
    def train():
        data = make_mirrored_copies()
        evocell.train("hybrid:max@8", data, out=tmp_path, epochs=2, flip=True, quiet=True)

    with (
        patch.object(CheckpointWriter, "is_due", True),
        patch("evocell.pipeline.train_session.ModelWriter.write", side_effect=SystemExit),
        pytest.raises(SystemExit),
    ):
        train()
    if is_format_1:
        file = tmp_path / "checkpoint.safetensors"
        with safe_open(file, "numpy") as reader:
            metadata = json.loads(reader.metadata()["job"])
        metadata |= {"split_codes": None, "split_hash": FORMAT_1_CHECKPOINT_HASH}
        save_file(load_file(file), file, {"job": json.dumps(metadata)})
    with forbid_grouping():
        has_divided_pairs = count_divided_pairs(record_job(train)) > 0
    assert has_divided_pairs == is_format_1
