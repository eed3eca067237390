import json
from itertools import count, pairwise

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

import evocell
from evocell.storage.records import FinalRecord, PromotionRecord
from evocell.training.device import select_device
from evocell.training.trainer import Trainer


def get_reproducible_results(run):
    return {
        "trials": [record | {"seconds": 0} for record in run.records()],
        "front": [(model.arch, model.valid_accuracy) for model in run.front],
    }


def test_search_returns_a_pareto_front_of_trained_models(finished_run):
    run = finished_run
    assert len({trial.arch for trial in run.trials}) == 8
    for smaller, larger in pairwise(run.front):
        assert smaller.macs < larger.macs
        assert smaller.valid_accuracy < larger.valid_accuracy
    assert run.best.test_accuracy > 0.9
    assert set((run.path / "models").iterdir()) == {model.path for model in run.front}
    metadata = json.loads((run.path / "run.json").read_text())
    assert metadata["machine"]["precision"] == select_device("cpu").precision


def test_channel_statistics_do_not_separate_the_test_classes(make_images):
    """This guards the accuracy tests: a network that only averages its input must fail them."""

    images, labels = make_images(600)
    channel_means = images.mean(axis=(1, 2)) - images.mean()
    assert cross_val_score(LogisticRegression(), channel_means, labels).mean() < 0.42


def test_default_settings_promote_trials_in_workers_and_learn_spatial_features(
    make_images, tmp_path
):
    """No length is set, so the planner, promotion and distillation run as they do for a user."""
    data = {"train": make_images(60, resolution=8), "test": make_images(90, seed=1, resolution=8)}
    options = {"trials": 8, "max_macs": "30k", "finalists": 2, "workers": 2, "quiet": True}
    run = evocell.search(data, out=tmp_path, **options)
    promotions = run.journal.get_records(PromotionRecord)
    assert len(run.trials) == 8
    assert len(promotions) >= 2
    for promotion in promotions:
        assert promotion.images >= 2.9 * run.trials[0].images
        assert promotion.arch == run.trials[promotion.id].arch
    largest_finalist = run.journal.get_records(FinalRecord)[0]
    assert largest_finalist.trial in {promotion.id for promotion in promotions}
    assert run.best.test_accuracy > 0.9


def test_seed_reproduces_a_run_whatever_the_test_images_and_layout(
    finished_run, tmp_path, make_images, quick_settings
):
    data = {"train": make_images(150), "test": make_images(90, seed=7)}
    run = evocell.search(data, trials=8, out=tmp_path, **quick_settings)
    assert get_reproducible_results(run) == get_reproducible_results(finished_run)


def test_another_seed_gives_another_run(finished_run, image_directory, tmp_path, quick_settings):
    run = evocell.search(image_directory, trials=8, seed=1, out=tmp_path, **quick_settings)
    assert get_reproducible_results(run) != get_reproducible_results(finished_run)


def test_random_labels_score_at_chance_in_every_command(
    tmp_path, write_class_directories, quick_settings
):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (400, 12, 12, 3), dtype=np.uint8)
    data = write_class_directories(tmp_path / "noise", images, rng.integers(2, size=400))
    run = evocell.search(
        data, trials=3, out=tmp_path / "run", network="1@32", flip=False, **quick_settings
    )
    options = {"epochs": 25, "seed": 9, "flip": False, "batch_size": 32, "quiet": True}
    model = evocell.train(
        run.best, data, out=tmp_path / "model", recipe="thesis", learning_rate=0.01, **options
    )
    scores = evocell.evaluate(model, data, quiet=True)
    assert scores.images == 60
    assert scores.left_out == 340
    assert 0.3 < run.best.test_accuracy < 0.7
    assert 0.3 < model.scores.accuracy < 0.7
    assert 0.3 < scores.accuracy < 0.7
    # The model has memorized its training images, so a leak would have raised the scores.
    predictions = model.predict(data)
    is_correct = [prediction.label == prediction.path.split("/")[-2] for prediction in predictions]
    assert np.mean(is_correct) > 0.75


def test_failed_trials_and_finalists_are_journaled(
    image_directory, tmp_path, quick_settings, monkeypatch
):
    call_indices = count()
    train = Trainer.train

    def train_or_raise(*arguments, **options):
        if next(call_indices) in (1, 4):
            raise MemoryError("out of memory")
        return train(*arguments, **options)

    monkeypatch.setattr(Trainer, "train", train_or_raise)
    run = evocell.search(image_directory, trials=4, out=tmp_path, flip=True, **quick_settings)
    assert [trial.status for trial in run.trials] == ["ok", "failed", "ok", "ok"]
    assert (tmp_path / "trials.jsonl").read_text().count("MemoryError: out of memory") == 2
    assert run.front


def test_search_in_which_every_trial_fails_reports_the_cause(
    image_directory, tmp_path, quick_settings
):
    with pytest.raises(evocell.TrainingFailedError, match="DivergedError"):
        evocell.search(image_directory, trials=2, out=tmp_path, weight_decay=1e30, **quick_settings)


def test_exhausted_time_budget_still_gives_one_model(image_directory, tmp_path):
    run = evocell.search(image_directory, time=0.01, out=tmp_path, quiet=True)
    assert len(run.trials) == 1
    assert len(run.front) == 1


@pytest.mark.parametrize(
    ("preset", "expected_generations", "uses_concat"),
    [("thesis-cold", [0, 0, 0, 1, 1, 1], True), ("thesis-warm", [0, 1, 1, 1], False)],
)
def test_config_file_overrides_a_preset(
    image_directory, tmp_path, preset, expected_generations, uses_concat
):
    config = tmp_path / "small.toml"
    config.write_text(
        'population = 3\ngenerations = 2\nnetwork = "1@16"\ntrial_epochs = 1\n'
        'final_network = "2@32"\nfinal_epochs = 1\nsize = 16\n'
    )
    run = evocell.search(
        image_directory, preset=preset, config=config, out=tmp_path / "run", quiet=True
    )
    assert [trial.generation for trial in run.trials] == expected_generations
    assert any(trial.arch.endswith(":concat") for trial in run.trials) == uses_concat

    best_accuracy = max(trial.valid_accuracy for trial in run.trials)
    best_trials = [trial for trial in run.trials if trial.valid_accuracy == best_accuracy]
    cells = {trial.arch.split(":")[0] for trial in best_trials}
    # The only input of a single cell is written as 0, and becomes 1 in a stack.
    cells |= {cell.replace(".0", ".1") for cell in cells if ".1" not in cell}
    expected_archs = {
        evocell.describe(f"{cell}:2@32:{combiner}", latency=False).arch
        for cell in cells
        for combiner in ("add", "concat")
    }
    (model,) = run.front
    assert model.arch in expected_archs
