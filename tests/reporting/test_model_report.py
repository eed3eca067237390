"""`report` on a model directory."""

import re
import shutil
from pathlib import Path

import pytest

import evocell

FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


def read_text(file):
    return " ".join(re.sub("<[^>]*>", "", Path(file).read_text(encoding="utf-8")).split())


@pytest.fixture
def model(finished_run, tmp_path):
    """A copy of the best model, outside its run."""
    return evocell.load(shutil.copytree(finished_run.best.path, tmp_path / "model"))


def test_report_on_model_shows_stored_scores_and_no_images(run_cli, model):
    assert run_cli("report", "model", "--json")[1] == {"path": "model/report.html"}
    text = read_text("model/report.html")
    assert f"{model.test_accuracy:.1%} of 90 test images" in text
    assert "most common class would score 33.3%" in text
    assert "image/jpeg" not in Path("model/report.html").read_text(encoding="utf-8")


def test_report_on_model_in_run_shows_its_stored_errors(finished_run, tmp_path):
    file = evocell.report(finished_run.path / finished_run.best.path.name, out=tmp_path / "a.html")
    assert "Confusion matrix" in read_text(file)
    assert not (finished_run.best.path / "report.html").exists()


def test_report_with_data_agrees_with_evaluate(model, make_images):
    images, labels = make_images(40, seed=7)
    labels[:9] = "vertical"
    scores = evocell.evaluate(model, (images, labels), quiet=True)
    file = evocell.report(model, (images, labels), quiet=True)
    assert f"{scores.accuracy:.1%} of 40 test images" in read_text(file)
    assert f"would score {(labels == 'vertical').mean():.1%}" in read_text(file)
    error_count = min(12, round(40 * (1 - scores.accuracy)))
    assert file.read_text(encoding="utf-8").count('alt="Class activation map"') == error_count


def test_report_with_a_new_class_scores_the_known_ones(model, make_images):
    images, labels = make_images(30, seed=7)
    labels[:6] = "diagonal"
    text = read_text(evocell.report(model, (images, labels), quiet=True))
    assert "of 24 test images" in text
    assert "Not scored: 6 images" in text


def test_report_shows_the_fraction_that_predict_leaves_to_review(model, image_directory):
    predictions = model.predict(image_directory / "test", min_precision=0.8)
    review_fraction = sum(prediction.needs_review for prediction in predictions) / 90
    text = read_text(evocell.report(model))
    assert f"80% {1 - review_fraction:.1%}{review_fraction:.1%}" in text
    assert "99% too few images" in text


def test_report_on_untested_model_says_that_its_score_is_from_validation(finished_run, model):
    fields = dict.fromkeys(["test_accuracy", "test_score", "test_images", "test_class_counts"])
    model.metadata.model_copy(update=fields).write(model.path / "model.json")
    valid_count = finished_run.metadata.dataset.image_counts["valid"]
    assert f"of {valid_count} validation images" in read_text(evocell.report(model.path))


def test_report_on_format_1_model_compares_with_random_guessing(tmp_path):
    model = evocell.load(FORMAT_1_DIRECTORY / "model")
    text = read_text(evocell.report(model, out=tmp_path / "report.html"))
    assert f"{model.test_accuracy:.1%} of" in text
    assert "Guessing at random would score 33.3%" in text


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["."], "is not a model"),
        (["model", "missing"], "missing does not exist"),
        (["model", "--label", "kind"], "data is missing"),
        (["model", "--out", "model/README.md"], "already exists"),
    ],
)
def test_invalid_arguments_write_no_report(run_cli, model, arguments, expected_message):
    status, _, stderr = run_cli("report", *arguments)
    assert (status, stderr.count("\n")) == (2, 1)
    assert expected_message in stderr
    assert not (model.path / "report.html").exists()


def test_report_replaces_only_its_own_file(model):
    file = evocell.report(model)
    assert evocell.report(model) == file
    file.write_text("my notes")
    with pytest.raises(evocell.UsageError, match="not written by evocell"):
        evocell.report(model)
    assert file.read_text() == "my notes"
