import csv

import numpy as np
import pytest
from scipy.special import softmax

import evocell


def test_top_k_lists_the_softmax_in_descending_order(finished_run, make_images):
    model = finished_run.best
    images, _ = make_images(6, seed=5)
    predictions = evocell.predict(model, images, top_k=99)
    for prediction, row in zip(predictions, softmax(model.compute_logits(images), 1), strict=True):
        order = np.argsort(-row)
        assert [entry.label for entry in prediction.top_k] == [model.classes[i] for i in order]
        assert [entry.probability for entry in prediction.top_k] == pytest.approx(row[order], 1e-4)


def test_text_and_csv_mark_an_unknown_image(
    run_cli, finished_run, make_images, write_class_directories, tmp_path
):
    gratings, _ = make_images(30, seed=5)
    images = [*gratings, *np.random.default_rng(0).integers(0, 256, gratings.shape, np.uint8)]
    scores = [prediction.novelty_score for prediction in finished_run.best.predict(images)]
    extremes = [images[np.argmin(scores)], images[np.argmax(scores)]]
    write_class_directories(tmp_path, extremes, ["inbox", "inbox"])
    arguments = ["predict", finished_run.path, "inbox", "--top-k=2", "--min-precision=0.8"]

    typical_line, noise_line = run_cli(*arguments)[1].splitlines()
    assert len(typical_line.split("\t")) == 5
    assert noise_line.split("\t")[5:] == ["(unknown)", "(needs review)"]

    assert "unknown images: 1" in run_cli(*arguments, "--csv=labels.csv")[1]
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text("utf-8-sig").splitlines()))
    assert [row["is_unknown"] for row in rows] == ["False", "True"]
    assert [row["needs_review"] for row in rows] == ["False", "True"]
    assert rows[0]["label_2"] == typical_line.split("\t")[3]


def test_too_few_test_images_mark_everything_and_warn(run_cli, finished_run, image_directory):
    arguments = [finished_run.path, image_directory / "test", "--min-precision=0.99", "--json"]
    _, result, stderr = run_cli("predict", *arguments)
    assert all(prediction["needs_review"] for prediction in result["predictions"])
    assert "90 test images are too few" in stderr


@pytest.mark.parametrize(
    "option", ["--top-k=0", "--min-precision=0", "--min-precision=99", "--min-precision=nan"]
)
def test_value_out_of_range_is_rejected(run_cli, finished_run, image_directory, option):
    status, _, stderr = run_cli("predict", finished_run.path, image_directory, option)
    assert status == 2
    assert option.partition("=")[0] in stderr
