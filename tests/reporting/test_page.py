"""The HTML report of real searches, and the escaping of names in all output formats."""

import csv
import json
import re
import shutil
import unicodedata
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import evocell
from evocell.reporting.model_summary import ModelSummary
from evocell.reporting.page import render_model_page
from evocell.reporting.recommendation import create_recommendation
from evocell.reporting.report_data import ReportData
from evocell.reporting.run_charts import (
    create_pareto_chart,
    create_progress_charts,
    create_timeline_chart,
)
from evocell.reporting.score_estimates import estimate_stored_score
from evocell.storage.error_analysis import ErrorAnalysis, get_error_analysis_path
from evocell.storage.label_errors import LABEL_ERRORS_FILE, StoredLabelErrors

# Names with special meaning in HTML, in a spreadsheet and in a terminal.
HTML_CLASS_NAME = "<script>alert(1)"
FORMULA_CLASS_NAME = "=1+1"
TERMINAL_CLASS_NAME = "猫\x1b[2J"
FILE_NAME_PREFIX = '"><img src=x>'

# The visible elements that extend beyond the viewport, or whose content extends beyond them.
LIST_OVERFLOWING_ELEMENTS = """
[...document.querySelectorAll('body *')]
  .filter(element => {
    const box = element.getBoundingClientRect();
    const isOutside = box.left < 0 || box.right > innerWidth;
    const isBlock = element instanceof HTMLElement && element.clientWidth > 0;
    const overflows = isBlock && element.scrollWidth > element.clientWidth + 1;
    return element.checkVisibility() && (isOutside || overflows);
  })
  .map(element => element.outerHTML.slice(0, 100))
"""


@pytest.fixture(scope="module")
def dataset_directory(make_images, write_class_directories, tmp_path_factory):
    """Images with special characters in names, label errors, a duplicate and an unreadable file."""
    images, _ = make_images(240)
    indices = np.arange(len(images))
    is_mislabeled = indices % 7 == 0
    class_names = np.array([HTML_CLASS_NAME, FORMULA_CLASS_NAME, TERMINAL_CLASS_NAME])
    labels = class_names[(indices + is_mislabeled) % len(class_names)]
    directory = tmp_path_factory.mktemp("report") / "<b>photos"
    write_class_directories(directory, images, labels)
    for path in list(directory.glob("*/*.png")):
        path.rename(path.with_name(FILE_NAME_PREFIX + path.name))
    class_directory = directory / FORMULA_CLASS_NAME
    shutil.copy(next(class_directory.iterdir()), class_directory / "=copy\n.png")
    (class_directory / "<i>broken.png").write_text("not an image")
    return directory


@pytest.fixture(scope="module")
def run(dataset_directory, quick_settings):
    run_directory = dataset_directory.parent / "run"
    run = evocell.search(
        dataset_directory, trials=12, out=run_directory, flip=True, max_macs="1M", **quick_settings
    )
    # Only a search with a pretrained backbone looks for label errors.
    analysis = ErrorAnalysis.read(get_error_analysis_path(run.path, run.best.path.name))
    thumbnail = analysis.misclassifications[0].jpeg_base64
    label_error = (FILE_NAME_PREFIX, HTML_CLASS_NAME, FORMULA_CLASS_NAME, 0.9, thumbnail)
    label_errors = StoredLabelErrors(image_count=9, error_count=1, label_errors=[label_error])
    label_errors.write(run.path / LABEL_ERRORS_FILE)
    evocell.report(run)
    return run


@pytest.fixture(scope="module")
def error_analysis(run):
    return ErrorAnalysis.read(get_error_analysis_path(run.path, run.best.path.name))


@pytest.fixture(scope="module", params=[(1280, "light"), (360, "dark")], ids=["desktop", "phone"])
def display(request):
    """A viewport width and a color scheme."""
    return request.param


@pytest.fixture(scope="module")
def page(browser, run, display):
    """The report in a browser, with every `details` element expanded.

    `page.events` collects console messages, errors, dialogs and the URLs of requests.
    """
    width, color_scheme = display
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=color_scheme)
    page.events = []

    def record_event(event):
        page.events.append(event)

    def record_request(request):
        if not request.url.startswith("data:"):
            page.events.append(request.url)

    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, record_event)
    page.on("request", record_request)
    page.goto(run.report_file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(element => element.open = true)")
    return page


def count_visible_elements(page, selector):
    script = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"
    boxes = page.eval_on_selector_all(selector, script)
    return sum(box["width"] + box["height"] > 0 for box in boxes)


@pytest.mark.parametrize("cost_name", ["macs", "params", "latency"])
def test_each_cost_tab_shows_one_marker_per_model(page, run, cost_name):
    page.click(f"label[for=by-{cost_name}]")
    assert count_visible_elements(page, "#pareto-front circle") == len(run.front)


def test_page_draws_all_charts_and_model_sections(page, run):
    model_count = len(run.front)
    assert count_visible_elements(page, "#learning-curves .chart path") == 2 * model_count
    assert count_visible_elements(page, "#operating-points path") == 2
    assert count_visible_elements(page, "#timeline path") == 3
    # Best so far, median, mean and worst, for the error and for the cost.
    assert count_visible_elements(page, "#search .columns path") == 8
    assert count_visible_elements(page, ".layers") == model_count
    assert count_visible_elements(page, ".confusion-matrix") == model_count


def test_each_error_of_the_best_model_has_an_activation_map(page, error_analysis):
    error_count = len(error_analysis.misclassifications)
    assert count_visible_elements(page, ".activation-map") == error_count > 0
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


def test_no_element_is_cut_off(page):
    assert page.evaluate(LIST_OVERFLOWING_ELEMENTS) == []


@pytest.mark.parametrize("class_count", [10, 20])
def test_confusion_matrix_with_long_names_is_not_cut_off(page, run, error_analysis, class_count):
    model = evocell.load(run.best.path)
    model.classes = tuple(f"{'x' * 40}{label}" for label in range(class_count))
    cells = [(*pair, 888) for pair in product(range(class_count), repeat=2)]
    analysis = error_analysis.model_copy(update={"confusion": cells})
    summary = ModelSummary(model, estimate_stored_score(model, None), analysis)
    html = render_model_page(create_recommendation(summary, None), data_name=None, notes=())
    with page.context.browser.new_page(viewport=page.viewport_size) as model_page:
        model_page.set_content(html)
        assert count_visible_elements(model_page, ".confusion-matrix, .heatmap") == 1
        assert model_page.evaluate(LIST_OVERFLOWING_ELEMENTS) == []


def test_page_opens_with_score_interval_chance_size_and_latency(page, run):
    model = run.best
    class_counts = run.metadata.dataset.class_counts["test"]
    image_count = sum(class_counts)
    correct_count = round(model.test_accuracy * image_count)
    interval = binomtest(correct_count, image_count).proportion_ci(method="wilson")
    kilobytes = (model.path / "model.onnx").stat().st_size / 1000
    text = page.inner_text("#recommendation")
    assert f"{model.test_accuracy:.1%} of {image_count} test images" in text
    assert f"{interval.low:.1%} to {interval.high:.1%}" in text
    assert f"would score {max(class_counts) / image_count:.1%}" in text
    assert f"{kilobytes:.1f} kB" in text
    assert f"{model.latency_ms:.3g} ± " in text
    assert f"1M MACs\nmet: the model needs {model.macs / 1e6:.0%} of it" in text


def test_page_lists_label_errors_as_text(page):
    text = page.inner_text("#label-errors")
    assert f"Labeled {HTML_CLASS_NAME}, looks like {FORMULA_CLASS_NAME}" in text
    assert FILE_NAME_PREFIX in text


def test_best_so_far_lines_are_running_extrema(run):
    report = ReportData(run, run.metadata.dataset)
    trials, best_trials, best_models = create_timeline_chart(report).series
    # A dictionary keeps the upper end of each step.
    for time, score in dict(best_trials.points).items():
        assert score == max(y for x, y in trials.points if x <= time)
    assert best_models.points[-1][1] == run.best.valid_score
    for trial_count, error in create_progress_charts(report)[0].series[0].points:
        assert error == min(1 - trial.score for trial in run.trials[:trial_count])


def test_page_makes_no_requests_and_logs_no_errors(page, run):
    assert page.events == [run.report_file.as_uri()]


def test_page_adapts_to_viewport_width_and_color_scheme(page, display):
    width, color_scheme = display
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    background_color = page.evaluate("getComputedStyle(document.body).backgroundColor")
    is_dark = int(re.findall(r"\d+", background_color)[0]) < 128
    assert is_dark == (color_scheme == "dark")


@pytest.mark.parametrize(
    "name",
    [HTML_CLASS_NAME, FORMULA_CLASS_NAME, "猫?[2J", "<b>photos", "<i>broken.png", FILE_NAME_PREFIX],
)
def test_page_shows_names_as_literal_text(page, name):
    assert name in page.inner_text("body")
    assert not page.query_selector("script, img[src=x]")


def test_page_shows_predict_command_for_best_model(page, run):
    assert f"evocell predict models/{run.best.path.name} " in page.inner_text("#recommendation")


def test_page_counts_exact_duplicates(page):
    assert "Exact duplicates of another image\t1" in page.inner_text("#dataset")


def test_page_contains_no_absolute_paths(run):
    assert str(run.path.parent) not in run.report_file.read_text(encoding="utf-8")


def test_stored_confusion_matrix_matches_evaluate(run, dataset_directory, error_analysis):
    matrix = np.zeros((3, 3), int)
    for true_label, predicted_label, count in error_analysis.confusion:
        matrix[true_label, predicted_label] = count
    assert matrix.tolist() == evocell.evaluate(run, dataset_directory, quiet=True).confusion


def test_stored_misclassifications_match_predict(run, dataset_directory, error_analysis):
    misclassifications = error_analysis.misclassifications
    predictions = run.best.predict([dataset_directory / image.name for image in misclassifications])
    probabilities = [prediction.probability for prediction in predictions]
    assert probabilities == sorted(probabilities, reverse=True)
    for image, prediction in zip(misclassifications, predictions, strict=True):
        true_class = image.name.split("/")[0]
        assert prediction.label == run.best.classes[image.predicted_label]
        assert prediction.label != true_class


def test_predict_csv_escapes_formulas_and_is_not_overwritten(run_cli, run, dataset_directory):
    arguments = ("predict", run.path, dataset_directory, "--csv", "labels.csv")
    status, _, _ = run_cli(*arguments)
    assert status == 0
    with Path("labels.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    # The unreadable file has an empty label.
    expected_labels = {HTML_CLASS_NAME, f"'{FORMULA_CLASS_NAME}", TERMINAL_CLASS_NAME, ""}
    assert {row["label"] for row in rows} == expected_labels
    assert {row["path"] for row in rows} == set(map(str, dataset_directory.glob("*/*")))

    _, _, stderr = run_cli(*arguments)
    assert re.search("labels.csv.* exists", stderr)


def test_terminal_output_has_no_control_characters_from_names(run_cli, run, dataset_directory):
    _, predict_stdout, _ = run_cli("predict", run.path, dataset_directory)
    _, evaluate_stdout, evaluate_stderr = run_cli("evaluate", run.path, dataset_directory)
    assert len(predict_stdout.splitlines()) == len(list(dataset_directory.glob("*/*")))
    assert HTML_CLASS_NAME in evaluate_stdout
    characters = set(predict_stdout + evaluate_stdout + evaluate_stderr)
    control_characters = {char for char in characters if unicodedata.category(char) == "Cc"}
    assert control_characters == {"\n", "\t"}


@pytest.mark.parametrize(
    ("journal_end", "expected_heading"),
    [
        (0, "No model yet"),
        (1, "No model yet"),
        (5, "No model yet"),
        (-1, "Recommended model so far: {model_name}"),
    ],
)
def test_report_command_supports_unfinished_run(
    run_cli, finished_run, tmp_path, journal_end, expected_heading
):
    ignore = shutil.ignore_patterns("report.html", "reviews")
    run_directory = shutil.copytree(finished_run.path, tmp_path / "run", ignore=ignore)
    journal_path = run_directory / "trials.jsonl"
    lines = journal_path.read_text().splitlines(keepends=True)
    journal_path.write_text("".join(lines[:journal_end]))

    status, output, _ = run_cli("report", "run", "--json")
    assert status == 0
    assert output == {"path": "run/report.html"}
    html = (run_directory / "report.html").read_text(encoding="utf-8")
    assert expected_heading.format(model_name=finished_run.best.path.name) in html


def test_notebook_view_shows_pareto_front(finished_run):
    html = finished_run._repr_html_()
    assert all(model.path.name in html for model in finished_run.front)
    assert html.count("<circle") == len(finished_run.front)


def test_run_records_are_flat_and_json_serializable(finished_run):
    records = json.loads(json.dumps(finished_run.records()))
    assert [record["id"] for record in records] == list(range(8))
    values = [value for record in records for value in record.values()]
    assert not any(isinstance(value, list | dict) for value in values)


def test_pareto_chart_uses_validation_scores_unless_all_models_are_tested(run, tmp_path):
    run_directory = shutil.copytree(run.path, tmp_path / "run")
    for index, model in enumerate(evocell.show(run_directory).front):
        test_score = None if index == 0 else 0.123
        update = {"test_score": test_score, "test_accuracy": test_score}
        model.metadata.model_copy(update=update).write(model.path / "model.json")

    partly_tested_run = evocell.show(run_directory)
    report = ReportData(partly_tested_run, partly_tested_run.metadata.dataset)
    model_series = create_pareto_chart(report, "macs").series[-1]
    assert [score for _, score in model_series.points] == [model.valid_score for model in run.front]
