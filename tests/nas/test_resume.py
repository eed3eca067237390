"""Interruptions simulated within the process. `api/test_processes.py` sends real signals."""

import errno
import json
import shutil
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest

import evocell
from evocell.nas import base_session, final_training, resumable_training
from evocell.nas.checkpoint_store import CheckpointStore
from evocell.nas.planning import rules
from evocell.nas.planning.profiler import ThroughputProfiler
from evocell.pipeline.finalize_model import ModelWriter
from evocell.storage.journal import Journal
from evocell.storage.locking import lock_output_directory
from evocell.storage.migrations import FORMAT_VERSION
from evocell.storage.records import FinalRecord, PlanRecord
from evocell.storage.run_directory import RunDirectory
from evocell.training.loop import TrainingLoop
from evocell.training.trainer import Trainer

IN_PROCESS = {"workers": 0, "quiet": True}
SMALL_SEARCH = IN_PROCESS | {
    "finalists": 2,
    "final_epochs": 5,
    "batch_size": 32,
    "flip": True,
    "max_macs": "300k",
}
# On the packaged sample, these leave the model undertrained, so that more budget improves it.
UNDERTRAINED_SEARCH = SMALL_SEARCH | {"trial_epochs": 0.05, "final_epochs": 0.1, "finalists": 1}
EVERY_CALL = range(10**6)


def get_outcome(run):
    """Return what a resumed run must share with an uninterrupted one."""
    return {
        "records": [record.model_dump(exclude={"at", "seconds"}) for record in run.journal.records],
        "weights": [(model.path / "model.safetensors").read_bytes() for model in run.front],
        "test_accuracies": [model.test_accuracy for model in run.front],
    }


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {file.relative_to(directory): file.read_bytes() for file in files}


def inject_error(owner, name, call_indices, error, *, after_call=False):
    """Patch `owner.name` to raise `error` instead of the calls at `call_indices`, or after them."""
    counter = count()
    original = getattr(owner, name)

    def call_or_raise(*arguments, **options):
        if next(counter) not in call_indices:
            return original(*arguments, **options)
        if after_call:
            original(*arguments, **options)
        raise error

    return patch.object(owner, name, call_or_raise)


def count_training_steps():
    return patch.object(
        TrainingLoop, "_take_step", autospec=True, side_effect=TrainingLoop._take_step
    )


@pytest.fixture
def stopped_run(image_directory, tmp_path, monkeypatch):
    """The directory of a run stopped after two of four trials, beside a copy of its images."""
    project = tmp_path / "project"
    shutil.copytree(image_directory, project / "photos")
    with (
        monkeypatch.context() as context,
        inject_error(Trainer, "train", {2}, KeyboardInterrupt),
        pytest.raises(evocell.Stopped) as stop,
    ):
        context.chdir(project)
        evocell.search("photos", trials=4, out="run", trial_epochs=1, **SMALL_SEARCH)
    assert len(stop.value.run.trials) == 2
    assert not stop.value.run.finished
    return project / "run"


def test_full_disk_after_every_record_and_checkpoint_loses_and_repeats_nothing(
    image_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr(rules, "NOMINAL_SECONDS_PER_TRIAL", 2.0)
    monkeypatch.setattr(rules, "MAX_TRIAL_EPOCHS", 1)
    monkeypatch.setattr(rules, "MIN_TRIAL_STEPS", 1)
    monkeypatch.setattr(resumable_training, "CHECKPOINT_INTERVAL_SECONDS", 0)
    with count_training_steps() as expected_steps:
        expected = evocell.search(image_directory, trials=6, out=tmp_path / "a", **SMALL_SEARCH)
    assert {"promotion", "final"} < {record.event for record in expected.journal.records}

    directory = tmp_path / "b"
    disk_full = OSError(errno.ENOSPC, "No space left on device")
    with (
        count_training_steps() as steps,
        inject_error(Journal, "append", EVERY_CALL, disk_full, after_call=True),
        inject_error(CheckpointStore, "write_state", EVERY_CALL, disk_full, after_call=True),
    ):
        with pytest.raises(OSError, match="No space"):
            evocell.search(image_directory, trials=6, out=directory, **SMALL_SEARCH)
        while not evocell.show(directory).finished:
            with (directory / "trials.jsonl").open("a") as file:
                file.write('{"event": "tri')
            with pytest.raises(OSError, match="No space"):
                evocell.resume(directory, **IN_PROCESS)
    resumed = evocell.resume(directory)
    assert get_outcome(resumed) == get_outcome(expected)
    assert steps.call_count == expected_steps.call_count
    assert read_files(resumed.path).keys() == read_files(expected.path).keys()


def test_search_stopped_before_reading_images_starts_again(image_directory, tmp_path):
    with (
        inject_error(base_session, "prepare_data", {0}, KeyboardInterrupt),
        pytest.raises(evocell.Stopped),
    ):
        evocell.search(image_directory, trials=2, out=tmp_path, trial_epochs=1, **SMALL_SEARCH)
    assert evocell.report(tmp_path).exists()
    assert len(evocell.resume(tmp_path, **IN_PROCESS).trials) == 2


def test_run_finds_images_that_moved_with_it(stopped_run, tmp_path, make_images):
    moved_with_images = stopped_run.parent.rename(tmp_path / "moved") / "run"
    moved_alone = shutil.copytree(moved_with_images, tmp_path / "alone")
    with pytest.raises(evocell.UsageError, match="no longer at"):
        evocell.resume(moved_alone, **IN_PROCESS)
    arrays = {"train": make_images(150), "test": make_images(90, seed=1)}
    expected = evocell.resume(moved_alone, arrays, **IN_PROCESS)
    assert get_outcome(evocell.resume(moved_with_images, **IN_PROCESS)) == get_outcome(expected)


def edit_metadata(run, **changes):
    file = run / "run.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def corrupt_journal(run):
    file = run / "trials.jsonl"
    file.write_text(file.read_text().replace("{", "#", 1) + "{")


def corrupt_checkpoint(run):
    (run / "unfinished").mkdir()
    (run / "unfinished" / "t0.safetensors").write_bytes(b"nothing")


def delete_image(run):
    (run.parent / "photos/train/vertical/2.png").unlink()


def relabel_image(run):
    train = run.parent / "photos" / "train"
    (train / "vertical/2.png").rename(train / "checkered/2.png")


def swap_image_with(run, other_name):
    first = run.parent / "photos/train/vertical/2.png"
    second = run.parent / "photos" / other_name
    first_content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(first_content)


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (delete_image, r"\(vertical from 80 to 79\)"),
        (relabel_image, r"\(checkered from 80 to 81, vertical from 80 to 79\)"),
        (lambda run: swap_image_with(run, "train/checkered/0.png"), "different images or labels"),
        (lambda run: swap_image_with(run, "test/vertical/2.png"), "different splits"),
        (lambda run: edit_metadata(run, format_version=FORMAT_VERSION + 1), "upgrade evocell"),
        (lambda run: edit_metadata(run, data_paths=None), "pass them again"),
        (corrupt_journal, "Line 1 of"),
        (corrupt_checkpoint, r"t0\.safetensors is corrupt"),
    ],
)
def test_run_that_cannot_resume_reports_the_cause_and_is_not_modified(
    stopped_run, change, expected_message
):
    change(stopped_run)
    files = read_files(stopped_run)
    with pytest.raises(evocell.UsageError, match=expected_message):
        evocell.resume(stopped_run, trials=1, **IN_PROCESS)
    assert read_files(stopped_run) == files


def test_locked_run_rejects_writers_and_allows_readers(stopped_run, run_cli):
    with lock_output_directory(stopped_run, "run.json"):
        status, _, stderr = run_cli("resume", stopped_run)
        assert status == 2
        assert "Another evocell process is writing" in stderr
        assert "Trial" in run_cli("show", stopped_run)[1]
        assert run_cli("report", stopped_run)[0] == 0


def test_search_into_a_stopped_run_suggests_resume(stopped_run, image_directory):
    with pytest.raises(evocell.UsageError, match="evocell resume"):
        evocell.search(image_directory, out=stopped_run)


def test_resume_rejects_a_new_seed(stopped_run):
    with pytest.raises(evocell.UsageError, match="seed"):
        evocell.resume(stopped_run, seed=4)


def test_resume_uses_only_the_remaining_time(image_directory, tmp_path):
    with (
        inject_error(Journal, "append", {2}, KeyboardInterrupt, after_call=True),
        pytest.raises(evocell.Stopped),
    ):
        evocell.search(image_directory, time="1h", out=tmp_path, trial_epochs=1, **SMALL_SEARCH)
    lines = (tmp_path / "trials.jsonl").read_text().splitlines()
    lines[-1] = json.dumps(json.loads(lines[-1]) | {"at": 3600})
    (tmp_path / "trials.jsonl").write_text("\n".join([*lines, ""]))
    run = evocell.resume(tmp_path, **IN_PROCESS)
    assert len(run.trials) == 2
    assert len(run.front) == 1
    assert run.seconds > 3600


def test_new_budget_fine_tunes_a_finished_run_and_keeps_its_models_meanwhile(tmp_path):
    first_run = evocell.search(trials=2, out=tmp_path, **UNDERTRAINED_SEARCH)
    model_files = read_files(tmp_path / "models")
    first_model = first_run.best
    assert get_outcome(evocell.resume(tmp_path)) == get_outcome(first_run)

    with (
        inject_error(CheckpointStore, "write_state", {0}, KeyboardInterrupt, after_call=True),
        pytest.raises(evocell.Stopped) as stop,
    ):
        evocell.resume(first_run, trials=1, **IN_PROCESS)
    assert read_files(tmp_path / "models") == model_files
    assert not stop.value.run.finished
    assert stop.value.run.best.path == first_model.path

    run = evocell.resume(tmp_path, time="1h", **IN_PROCESS)
    assert len({trial.arch for trial in run.trials}) == len(run.trials) == 3
    assert len(run.journal.get_records(PlanRecord)) == 2
    assert run.best.valid_accuracy > first_model.valid_accuracy
    assert run.best.metadata.images_seen == 2 * first_model.metadata.images_seen
    assert list((tmp_path / "models").iterdir()) == [run.best.path]


@pytest.mark.parametrize(
    ("file_name", "is_kept"), [("model.int8.onnx", True), ("notes.txt", True), (".DS_Store", False)]
)
def test_dominated_model_is_kept_only_if_the_user_added_a_file(tmp_path, file_name, is_kept):
    directory = evocell.search(trials=2, out=tmp_path, **UNDERTRAINED_SEARCH).best.path
    (directory / file_name).write_text("mine")
    files = read_files(directory)
    run = evocell.resume(tmp_path, trials=1, **IN_PROCESS)
    assert directory not in [model.path for model in run.front]
    assert read_files(directory) == (files if is_kept else {})


def test_budget_exhausted_before_planning_still_gives_a_model(image_directory, tmp_path):
    with patch.object(ThroughputProfiler, "estimate_parallel_speedup", return_value=2.0):
        run = evocell.search(image_directory, time="0.01s", flip=True, out=tmp_path, **IN_PROCESS)
    assert run.finished
    assert run.best.test_accuracy is not None


def test_new_budget_that_adds_no_model_says_so(finished_run, tmp_path, capsys):
    with patch.object(final_training.FinalTrainer, "train"):
        evocell.resume(shutil.copytree(finished_run.path, tmp_path / "run"), time=0.01, workers=0)
    assert "No new model" in capsys.readouterr().err


def test_consecutive_failures_stop_the_search_and_resume_continues(image_directory, tmp_path):
    with (
        inject_error(Trainer, "train", EVERY_CALL[1:], MemoryError("out of memory")),
        pytest.raises(evocell.TrainingFailedError, match=r"8 consecutive.*out of memory"),
    ):
        evocell.search(image_directory, trials=10, out=tmp_path, trial_epochs=1, **SMALL_SEARCH)
    run = evocell.resume(tmp_path, **IN_PROCESS)
    assert [trial.status for trial in run.trials] == ["ok", *["failed"] * 8, "ok"]


def test_finalists_whose_export_failed_resume_without_training_again(stopped_run):
    with (
        inject_error(ModelWriter, "write", EVERY_CALL, MemoryError("out of memory")),
        pytest.raises(evocell.TrainingFailedError, match="out of memory"),
    ):
        evocell.resume(stopped_run, **IN_PROCESS)
    with count_training_steps() as steps:
        run = evocell.resume(stopped_run, **IN_PROCESS)
    assert steps.call_count == 0
    assert run.best.test_accuracy > 0.9


def test_single_failed_finalist_keeps_its_checkpoint_for_a_new_budget(stopped_run):
    with inject_error(ModelWriter, "write", {0}, MemoryError("out of memory")):
        run = evocell.resume(stopped_run, **IN_PROCESS)
    (failed,) = (final for final in run.journal.get_records(FinalRecord) if final.error)
    assert run.finished
    assert CheckpointStore(RunDirectory(stopped_run)).has_state(failed.trial)

    finals = evocell.resume(stopped_run, trials=1, **IN_PROCESS).journal.get_records(FinalRecord)
    assert [final.error for final in finals if final.trial == failed.trial] == [failed.error, None]
    assert not (stopped_run / "unfinished").exists()


def test_resume_opens_a_symbolic_link_by_its_own_name(tmp_path, make_images):
    """Hugging Face's cache links named files to blobs that have no suffix."""
    images, labels = make_images(90)
    with (tmp_path / "blob").open("wb") as file:
        np.savez(file, images=images, labels=labels)
    link = tmp_path / "data.npz"
    link.symlink_to(tmp_path / "blob")
    with inject_error(Trainer, "train", {1}, KeyboardInterrupt), pytest.raises(evocell.Stopped):
        evocell.search(link, trials=2, out=tmp_path / "run", trial_epochs=1, **SMALL_SEARCH)
    assert evocell.resume(tmp_path / "run", **IN_PROCESS).finished
