import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import evocell
from evocell.pipeline import audit_features

# The indices of checkered images that are labeled "vertical".
MISLABELED_INDICES = (0, 3, 6, 9)
MISLABELED_PATHS = {f"vertical/{index}.png" for index in MISLABELED_INDICES}
OPTIONS = {"time": "1h", "device": "cpu", "quiet": True}


@pytest.fixture(scope="module")
def data(make_images, write_class_directories, tmp_path_factory):
    images, labels = make_images(120)
    labels[list(MISLABELED_INDICES)] = "vertical"
    root = write_class_directories(tmp_path_factory.mktemp("photos"), images, labels)
    shutil.copy(root / "horizontal/1.png", root / "horizontal/copy.png")
    Image.new("RGB", (16, 16), "red").save(root / "horizontal/red.png")
    return root


def read_files(directory):
    return {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_command_finds_every_defect_without_weights_and_changes_nothing(data, run_cli):
    files = read_files(data)
    _, result, _ = run_cli("audit", data, "--out=audit", "--time=1h", "--json")
    errors = result["label_errors"][:4]
    assert {error["path"] for error in errors} == MISLABELED_PATHS
    assert {(error["label"], error["suggested_label"]) for error in errors} == {
        ("vertical", "checkered")
    }
    assert result["outliers"][0]["path"] == "horizontal/red.png"
    assert ["horizontal/1.png", "horizontal/copy.png"] in [
        copies["paths"] for copies in result["duplicates"]
    ]
    assert "No pretrained weights" in result["warnings"][0]
    assert read_files(data) == files
    with Path("audit/audit.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows[:4]] == [error["path"] for error in errors]
    assert {row["issue"] for row in rows} == {"label_error", "outlier", "duplicate"}


@pytest.mark.parametrize("architecture", ["test_efficientnet", "test_resnet"])
def test_backbone_features_find_the_errors(data, backbone_directories, tmp_path, architecture):
    backbone = backbone_directories[architecture]
    result = evocell.audit(data, out=tmp_path, backbone=backbone, **OPTIONS)
    assert result.features[0].startswith(architecture)
    assert {error.path for error in result.label_errors[:5]} >= MISLABELED_PATHS


def test_timeout_checks_a_sample_and_says_so(data, run_cli, monkeypatch):
    monkeypatch.setattr(audit_features, "_MIN_IMAGE_COUNT", 30)
    monkeypatch.setattr(audit_features, "_LANDMARK_COUNT_RANGE", (40, 40))
    status, stdout, _ = run_cli("audit", data, "--out=audit", "--time=1s")
    assert status == 0
    assert "checked 40 of 122 images" in stdout
    assert "The time ran out after 40 of 122 images" in stdout


def test_classes_within_one_group_are_not_checked(data, tmp_path):
    result = evocell.audit(data, out=tmp_path, group="checkered|horizontal|vertical", **OPTIONS)
    assert (result.checked_count, result.label_errors) == (0, [])
    assert "cannot be checked: checkered, horizontal, vertical" in result.warnings[-1]


def test_nonempty_output_directory_is_refused(data):
    with pytest.raises(evocell.UsageError, match="not an empty directory"):
        evocell.audit(data, out=data, **OPTIONS)


def test_two_images_are_accepted(tmp_path):
    images = np.zeros((2, 4, 4), np.uint8)
    result = evocell.audit((images, ["a", "b"]), out=tmp_path, **OPTIONS)
    assert result.duplicates[0].has_conflicting_labels


def test_results_beside_the_data_are_not_read_as_labels(finished_run, make_images, tmp_path):
    images, labels = make_images(24, seed=77)
    rows = [f"{index}.png,{label}" for index, label in enumerate(labels)]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    for index, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
    expected = evocell.inspect(tmp_path, quiet=True).images
    audit = evocell.audit(tmp_path, out=tmp_path / "audit", **OPTIONS)
    assert any("No class has 10 images" in warning for warning in audit.warnings)
    evocell.evaluate(finished_run.best, tmp_path, csv=tmp_path / "results.csv", quiet=True)
    evocell.predict(finished_run.best, tmp_path, csv=tmp_path / "predictions.csv")
    assert evocell.inspect(tmp_path, quiet=True).images == expected
