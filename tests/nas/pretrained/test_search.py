"""Searches of tiny local backbones, through the public API."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

import evocell
from evocell.core.time_budget import TimeBudget
from evocell.core.types import Task
from evocell.nas.pretrained import contest, final_stage, planner
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.large_frozen import LargeFrozenSelector
from evocell.nas.pretrained.model_store import ModelStore
from evocell.nas.pretrained.predictions import to_log_error
from evocell.nas.pretrained.results import get_weights_key
from evocell.settings.schema import SearchSettings
from evocell.spaces.pretrained.text import format_arch
from evocell.storage.label_errors import read_label_errors

SETTINGS = {"trials": 8, "trial_epochs": 1, "final_epochs": 2, "finalists": 2, "quiet": True}


@pytest.fixture(scope="module")
def backbone(backbone_directories):
    return backbone_directories["test_efficientnet"]


def reduce_contrast(images, seed):
    noise = np.random.default_rng(seed).normal(0, 50, images.shape)
    return np.clip(128 + (images - 128.0) / 4 + noise, 0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def data(make_images, write_class_directories, tmp_path_factory):
    """Faint gratings, on which no model is perfect, in two image sizes."""
    root = tmp_path_factory.mktemp("images")
    for split, count, resolution in (("train", 210, 30), ("test", 90, 37)):
        images, labels = make_images(count, seed=count, resolution=resolution)
        write_class_directories(root / split, reduce_contrast(images, seed=0), labels)
    return root


def search(data, backbone, out, **settings):
    settings = {"device": "cpu", "workers": 0, **SETTINGS, **settings}
    return evocell.search(data, backbone=backbone, out=out, **settings)


def read_outcomes(path):
    """Return the run's trials, promotions and models, without timings."""
    events = map(json.loads, (path / "trials.jsonl").read_text().splitlines())
    return [
        (event["event"], event["arch"], event["valid_score"]) for event in events if "arch" in event
    ]


@pytest.fixture(scope="module")
def run(data, backbone, tmp_path_factory):
    return search(data, backbone, tmp_path_factory.mktemp("run"))


def test_both_spaces_have_trials_within_the_count(run):
    assert {trial.arch.partition(":")[0] for trial in run.trials} == {"pretrained", "hybrid"}
    assert len({trial.id for trial in run.trials}) == len(run.trials) <= 8


def test_usable_model_precedes_every_trial(run):
    assert read_outcomes(run.path)[0][0] == "final"


def test_best_model_learns(run, make_images):
    """Resizing smooths the test split's noise, so this uses new images of the training size."""
    images, labels = make_images(90, seed=1, resolution=30)
    scores = evocell.evaluate(run, (reduce_contrast(images, seed=1), labels), quiet=True)
    assert scores.images == 90
    assert scores.accuracy > 0.6


def test_recorded_test_accuracy_is_that_of_predict(run, data):
    for model in run.front:
        predictions = model.predict(data / "test")
        accuracy = np.mean([f"/{result.label}/" in str(result.path) for result in predictions])
        assert model.test_accuracy == pytest.approx(accuracy)
        assert evocell.evaluate(model, data, quiet=True).accuracy == pytest.approx(accuracy)


def test_label_errors_cover_no_test_image(run):
    stored = read_label_errors(run.path)
    assert 100 < stored.image_count <= 210


def test_report_describes_front(run):
    assert all(model.path.name in run.report_file.read_text() for model in run.front)


class Interruption(KeyboardInterrupt):
    pass


@pytest.mark.parametrize("record_count", [4, 10, 11, 14])
def test_resumed_search_equals_uninterrupted_one(
    run, data, backbone, tmp_path, monkeypatch, record_count
):
    append_record = PretrainedContext.append_record

    def append_and_interrupt(context, record):
        append_record(context, record)
        if len(context.run.journal.records) == record_count:
            raise Interruption

    with monkeypatch.context() as patch, pytest.raises(evocell.Stopped):
        patch.setattr(PretrainedContext, "append_record", append_and_interrupt)
        search(data, backbone, tmp_path)
    evocell.resume(tmp_path, workers=0, quiet=True)
    assert sorted(read_outcomes(tmp_path)) == sorted(read_outcomes(run.path))


def test_new_budget_never_worsens_best_model(run, tmp_path):
    shutil.copytree(run.path, tmp_path / "run")
    resumed = evocell.resume(tmp_path / "run", trials=4, workers=0, quiet=True)
    assert len(resumed.trials) > len(run.trials)
    assert resumed.best.valid_score >= run.best.valid_score


def test_final_training_continues_from_short_training(data, backbone, tmp_path, monkeypatch):
    create_job = final_stage.create_resumable_job
    weights = []

    def record_weights(context, job, **options):
        (file,) = (tmp_path / "unfinished").glob(f"{get_weights_key(format_arch(job.arch))}.*")
        weights.append((job.initial_weights, safetensors.torch.load_file(file)))
        return create_job(context, job, **options)

    monkeypatch.setattr(final_stage, "create_resumable_job", record_weights)
    # A frozen head would need no training.
    monkeypatch.setattr("evocell.nas.pretrained.finalists.predict_head_log_error", lambda *_: 9)
    search(data, backbone, tmp_path, space="pretrained", trials=2, finalists=1, size=32)
    ((initial_weights, short_weights),) = weights
    torch.testing.assert_close(initial_weights, short_weights)


def test_budget_without_short_trainings_still_trains_from_scratch(data, backbone, tmp_path):
    search(data, backbone, tmp_path, trials=2, trial_epochs=None, finalists=None, size=32)
    finals = [arch for event, arch, _ in read_outcomes(tmp_path) if event == "final"]
    assert {arch.partition(":")[0] for arch in finals} == {"pretrained", "hybrid"}


def test_probed_backbone_becomes_a_model_only_if_it_beats_fine_tuning(
    data, backbone, tmp_path, monkeypatch
):
    selections = {}

    def select_by_probe(selector, _):
        for tuned_score in (1.0, 0.3):
            selections[tuned_score] = selector._select_by_probe(to_log_error(tuned_score))
        return selections[0.3]

    monkeypatch.setattr(LargeFrozenSelector, "select_archs", select_by_probe)
    search(data, backbone, tmp_path, trials=6, finalists=1, size=96)

    assert not selections[1.0]
    (arch,) = selections[0.3]
    finals = [text for event, text, _ in read_outcomes(tmp_path) if event == "final"]
    assert finals[1] == format_arch(arch)


def test_search_ends_with_first_model_when_no_time_is_left(data, backbone, tmp_path, monkeypatch):
    def get_remaining_seconds(_):
        return 0.0 if any(tmp_path.glob("models/*/model.json")) else 100.0

    monkeypatch.setattr(TimeBudget, "remaining_seconds", property(get_remaining_seconds))
    run = search(data, backbone, tmp_path, time="100s")
    assert [event for event, _, _ in read_outcomes(tmp_path)] == ["final"]
    assert run.finished
    assert run.best.test_accuracy is not None
    assert "before any trial" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_slow_closing_of_later_finalists_leaves_the_first_its_time(
    data, backbone, tmp_path, monkeypatch
):
    waves = []
    run_wave = final_stage.FinalStage._run_wave

    def record_wave(stage, wave, seconds):
        waves.extend((training, seconds) for training in wave if not training.is_frozen)
        run_wave(stage, wave, seconds)

    def estimate_closing_seconds(_, archs):
        return 90.0 * (len(archs) > 1)

    monkeypatch.setattr(final_stage.FinalStage, "_run_wave", record_wave)
    monkeypatch.setattr(ModelStore, "estimate_closing_seconds", estimate_closing_seconds)
    monkeypatch.setattr(TimeBudget, "remaining_seconds", 100.0)
    monkeypatch.setattr("evocell.nas.pretrained.finalists.predict_head_log_error", lambda *_: 9)
    monkeypatch.setattr(LargeFrozenSelector, "select_archs", lambda *_: {})
    search(data, backbone, tmp_path, time="100s", size=32)

    (first, seconds), _ = waves
    assert seconds == pytest.approx(85 * first.time_weight)


@pytest.mark.parametrize("needs_last_layers", [False, True])
def test_probes_replace_uninformative_short_trainings_only_if_the_last_layers_matter(
    data, backbone, tmp_path, monkeypatch, needs_last_layers
):
    monkeypatch.setattr(contest, "depends_on_last_layers", lambda _: needs_last_layers)
    monkeypatch.setattr(contest, "_MIN_INFORMATIVE_IMAGE_COUNT", 10**9)
    monkeypatch.setattr(planner, "_plan_contest", lambda *_: ([2], [0.2]))
    settings = {"trials": 2, "trial_epochs": None, "finalists": 1, "size": 32}
    search(data, backbone, tmp_path, space="pretrained", **settings)

    events = [event for event, _, _ in read_outcomes(tmp_path)]
    assert ("promotion" in events) != needs_last_layers
    assert events[-1] == "final"


def test_workers_search_transformer_and_opaque_backbone_within_limits(
    data, backbone_directories, tmp_path
):
    backbones = [backbone_directories[name] for name in ("test_vit", "test_resnet")]
    settings = {"space": "pretrained", "workers": 2, "max_macs": "3M", "max_params": "150k"}
    result = search(data, backbones, tmp_path, **settings)
    assert {trial.status for trial in result.trials} == {"ok"}
    assert all(model.macs <= 3e6 and model.params <= 150e3 for model in result.front)


def test_model_outlives_its_backbone(data, backbone, tmp_path):
    directory = shutil.copytree(backbone, tmp_path / "my backbone")
    model = evocell.train(directory, data, out=tmp_path / "a", epochs=1, size=40, quiet=True)
    shutil.rmtree(directory)
    tuned = evocell.train(model, data, out=tmp_path / "b", epochs=1, size=48, quiet=True)
    assert tuned.task == Task(3, 48, 48, 3)
    card = (tuned.path / "README.md").read_text()
    assert "| Backbone | `test_efficientnet.local-" in card
    assert "| Backbone license | `apache-2.0` |" in card


def test_resume_rejects_changed_backbone(
    data, backbone, backbone_directories, tmp_path, monkeypatch
):
    directory = shutil.copytree(backbone, tmp_path / "backbone")

    def interrupt(*arguments):
        raise Interruption

    monkeypatch.setattr("evocell.nas.pretrained.session.FinalStage", interrupt)
    with pytest.raises(evocell.Stopped):
        search(data, directory, tmp_path / "run")
    shutil.copytree(backbone_directories["test_resnet"], directory, dirs_exist_ok=True)
    with pytest.raises(evocell.UsageError, match="have changed"):
        evocell.resume(tmp_path / "run", workers=0, quiet=True)


def test_search_without_weights_warns_once_and_starts_from_scratch(data, run_cli):
    status, result, stderr = run_cli("search", data, "--time=1s", "--workers=0", "--json")
    assert status == 0
    assert stderr.count("searching from scratch") == 1
    assert result["front"][0]["arch"].startswith("hybrid:")


def test_pretrained_space_without_weights_is_an_error(data, tmp_path):
    with pytest.raises(evocell.UsageError, match="mobilenetv3_small_050"):
        evocell.search(data, space="pretrained", out=tmp_path, quiet=True)


@pytest.mark.parametrize(
    ("options", "space"),
    [
        ({}, "auto"),
        ({"strategy": "random", "trials": 5}, "auto"),
        ({"preset": "cate"}, "hybrid"),
        ({"strategy": "dngo-ls"}, "hybrid"),
        ({"recipe": "thesis"}, "hybrid"),
        ({"trial_epochs": 2}, "hybrid"),
        ({"trial_epochs": 2, "backbone": "resnet18"}, "auto"),
    ],
)
def test_settings_of_a_search_from_scratch_keep_its_space(options, space):
    assert SearchSettings.load(None, options).space == space
