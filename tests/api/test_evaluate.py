import csv
import shutil

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

import evocell


@pytest.fixture(scope="module")
def noisy_data(make_images):
    """New images, of which every seventh has an incorrect label."""
    images, labels = make_images(84, seed=6)
    labels[::7] = "vertical"
    return images, labels


def predict_labels(model, images):
    return np.array([prediction.label for prediction in evocell.predict(model, images)])


def test_scores_by_class_match_scikit_learn(finished_run, noisy_data):
    images, labels = noisy_data
    scores = evocell.evaluate(finished_run, noisy_data, quiet=True)
    precisions, recalls, _, counts = precision_recall_fscore_support(
        labels, predict_labels(finished_run, images), average=None
    )
    actual = [(entry.precision, entry.recall, entry.images) for entry in scores.by_class]
    np.testing.assert_allclose(actual, np.column_stack([precisions, recalls, counts]))


def test_new_class_is_listed_but_not_scored(
    run_cli, finished_run, make_images, write_class_directories, tmp_path
):
    images, labels = make_images(30, seed=6)
    noise = np.random.default_rng(0).integers(0, 256, images[:5].shape, np.uint8)
    write_class_directories(tmp_path / "data", [*images, *noise], [*labels, *["=noise"] * 5])
    _, stdout, _ = run_cli("evaluate", finished_run.path, "data", "--csv=results.csv")
    accuracy = np.mean(predict_labels(finished_run, images) == labels)
    assert f"Accuracy {accuracy:.2%}" in stdout
    assert "on 30 images" in stdout
    unknown_rate = np.mean([p.is_unknown for p in evocell.predict(finished_run, noise)])
    assert (
        f"5 images of classes that the model lacks ('=noise'). It marks {unknown_rate:.0%}"
        in stdout
    )
    assert "Precision  Recall" in stdout
    rows = list(csv.DictReader((tmp_path / "results.csv").read_text("utf-8-sig").splitlines()))
    assert [row["label"] for row in rows].count("'=noise") == 5
    assert sum(row["is_correct"] == "True" for row in rows) == round(30 * accuracy)


def test_existing_csv_file_is_not_overwritten(finished_run, noisy_data, tmp_path):
    (tmp_path / "results.csv").write_text("kept")
    with pytest.raises(evocell.UsageError, match="already exists"):
        evocell.evaluate(finished_run, noisy_data, csv=tmp_path / "results.csv")
    assert (tmp_path / "results.csv").read_text() == "kept"


def test_dash_is_refused_as_csv_file(finished_run, noisy_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(evocell.UsageError, match=r"\(--csv\) cannot write to standard output"):
        evocell.evaluate(finished_run, noisy_data, csv="-")
    assert not (tmp_path / "-").exists()


def test_comparison_pairs_the_images_of_common_classes(finished_run, noisy_data, tmp_path):
    images, labels = noisy_data
    model = finished_run.best
    baseline = shutil.copytree(model.path, tmp_path / "baseline")
    classes = ("other", "vertical", "horizontal")
    model.metadata.model_copy(update={"classes": classes}).write(baseline / "model.json")

    comparison = evocell.evaluate(model, noisy_data, compare=baseline, quiet=True).comparison
    is_correct, is_baseline_correct = (
        (predict_labels(candidate, images) == labels)[labels != "checkered"]
        for candidate in (model, baseline)
    )
    assert comparison.images == len(is_correct)
    assert comparison.accuracy == is_correct.mean()
    assert comparison.baseline_accuracy == is_baseline_correct.mean()
    assert comparison.win_count == np.sum(is_correct & ~is_baseline_correct)
    assert comparison.interval[0] > 0


def test_operating_point_on_new_images_matches_predict(finished_run, noisy_data):
    images, labels = noisy_data
    scores = evocell.evaluate(finished_run, noisy_data, min_precision=0.8, quiet=True)
    predictions = evocell.predict(finished_run, images, min_precision=0.8)
    accepted = [
        prediction.label == label
        for prediction, label in zip(predictions, labels, strict=True)
        if not prediction.needs_review
    ]
    assert scores.operating_point.coverage == len(accepted) / len(labels)
    assert scores.operating_point.precision == np.mean(accepted)
    assert scores.notes == ()


def test_operating_point_on_the_test_split_is_cross_fitted(run_cli, finished_run, image_directory):
    _, stdout, _ = run_cli("evaluate", finished_run.path, image_directory, "--min-precision=0.8")
    assert "For a precision of at least 80%" in stdout
    assert "90 of these images also set the threshold" in stdout
