import numpy as np
import pytest

import evocell

QUICK_OPTIONS = ("--no-flip", "--device=cpu", "--out=output")


@pytest.fixture
def random_labels(tmp_path, make_images):
    images, labels = make_images(90, seed=5)
    file = tmp_path / "random.npz"
    np.savez(file, images=images, labels=np.random.default_rng(0).permutation(labels))
    return file


@pytest.mark.parametrize(
    "command_line",
    [
        "train hybrid:max@8 --epochs=1",
        "search --trials=1 --workers=0 --set=trial_epochs=1 --set=final_epochs=1 --set=finalists=1",
    ],
)
@pytest.mark.filterwarnings("default::evocell.ChanceLevelWarning")
def test_training_prints_class_names_and_one_chance_warning(run_cli, random_labels, command_line):
    status, stdout, stderr = run_cli(*command_line.split(), random_labels, *QUICK_OPTIONS)
    assert status == 0
    assert "Classes: checkered, horizontal, vertical\n" in stderr
    assert (stdout + stderr).count("no better than chance") == 1


def test_evaluate_warns_on_random_labels(finished_run, random_labels):
    with pytest.warns(evocell.ChanceLevelWarning, match="Likely causes"):
        evocell.evaluate(finished_run, random_labels, quiet=True)


@pytest.mark.filterwarnings("error::evocell.ChanceLevelWarning")
def test_evaluate_does_not_warn_on_true_labels(finished_run, image_directory):
    evocell.evaluate(finished_run, image_directory, quiet=True)
