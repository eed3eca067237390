import csv
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import evocell
from evocell.core.progress import ProgressObserver
from evocell.pipeline.prepare_data import infer_task, open_training_source, prepare_data
from evocell.settings.schema import TrainSettings


def make_distinct_images(image_count, seed=0):
    """Return uniform noise, in which no two images are near duplicates, and labels."""
    images = np.random.default_rng(seed).integers(
        256, size=(image_count, 16, 16, 3), dtype=np.uint8
    )
    return images, np.resize(["checkered", "horizontal", "vertical"], image_count)


@pytest.fixture
def photos(tmp_path, write_class_directories):
    """60 images in class directories, without provided splits."""
    return write_class_directories(tmp_path / "photos", *make_distinct_images(60))


def get_split_by_path(inspection):
    return {image.path: image.split for image in inspection.images}


@pytest.mark.parametrize("resolution", [8, 96])
def test_splits_are_those_of_training_at_any_size(photos, resolution):
    source = open_training_source(photos, TrainSettings())
    task = infer_task(source, (resolution, resolution), resolution)
    data, _ = prepare_data(source, task, observer=ProgressObserver())
    splits = {"train": data.train_indices, "valid": data.valid_indices, "test": data.test_indices}
    expected = {
        data.dataset.names[index]: split for split, indices in splits.items() for index in indices
    }
    assert get_split_by_path(evocell.inspect(photos, quiet=True)) == expected


def test_json_lists_every_file_with_its_label(run_cli, photos):
    _, result, _ = run_cli("inspect", photos, "--json")
    expected = {
        file.relative_to(photos).as_posix(): file.parent.name for file in photos.rglob("*.png")
    }
    assert {image["path"]: image["label"] for image in result["images"]} == expected
    assert result["classes"] == ["checkered", "horizontal", "vertical"]
    assert result["counts"]["test"] == {"checkered": 3, "horizontal": 3, "vertical": 3}
    assert result["warnings"] == [
        "The test split has only 9 images, so its accuracy has a sampling error of up to 33 "
        "percentage points."
    ]


def test_csv_matches_json(run_cli, photos):
    _, result, _ = run_cli("inspect", photos, "--json", "--csv=splits.csv")
    with Path("splits.csv").open(encoding="utf-8-sig", newline="") as stream:
        assert list(csv.DictReader(stream)) == result["images"]


def test_existing_csv_file_is_not_overwritten(run_cli, photos):
    Path("labels.csv").write_text("original")
    assert run_cli("inspect", photos, "--csv=labels.csv")[0] == 2
    assert Path("labels.csv").read_text() == "original"


def test_unreadable_and_leaking_images_are_listed_once_as_excluded(
    write_class_directories, tmp_path
):
    root = tmp_path / "photos"
    write_class_directories(root / "train", *make_distinct_images(150))
    write_class_directories(root / "test", *make_distinct_images(90, seed=1))
    shutil.copy(root / "test/vertical/2.png", root / "train/vertical/leak.png")
    (root / "train/vertical/corrupt.png").write_bytes(b"not an image")
    inspection = evocell.inspect(root, quiet=True)
    excluded_paths = sorted(image.path for image in inspection.excluded)
    assert excluded_paths == ["train/vertical/corrupt.png", "train/vertical/leak.png"]
    assert len(inspection.images) == 240


def test_copies_form_a_duplicate_group(photos):
    shutil.copy(photos / "vertical/2.png", photos / "vertical/copy.png")
    groups = evocell.inspect(photos, quiet=True).duplicate_groups
    assert any({"vertical/2.png", "vertical/copy.png"} <= set(group) for group in groups)


def test_original_sizes_and_bit_depths_are_counted(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(24):
        shape = (40, 50) if index < 20 else (70, 60)
        file = tmp_path / str(index % 2) / f"{index}.png"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(4096, size=shape, dtype=np.uint16)).save(file)
    inspection = evocell.inspect(tmp_path, quiet=True)
    assert inspection.sizes == {"40x50": 20, "70x60": 4}
    assert inspection.bands == {"1": 24}
    assert inspection.bit_depths == {"uint16": 24}


@pytest.mark.parametrize(
    ("labels", "expected_error"), [(["cat"] * 6, "one class"), (["cat", "dog"], "too few")]
)
def test_untrainable_data_is_described_before_its_error(
    run_cli, tmp_path, make_images, write_class_directories, labels, expected_error
):
    write_class_directories(tmp_path / "photos", make_images(len(labels))[0], labels)
    status, stdout, stderr = run_cli("inspect", "photos", "--quiet")
    assert f"{len(labels)} images in" in stdout
    assert "16x16" in stdout
    assert expected_error in stderr
    assert status == 2


def test_data_in_memory_is_inspected(make_images):
    inspection = evocell.inspect(make_images(60), quiet=True)
    assert len(inspection.images) == 60


def test_config_file_sets_the_split_options(run_cli, photos):
    files = sorted(file.relative_to(photos).as_posix() for file in photos.rglob("*.png"))
    rows = [f"{file},{Path(file).parent},{'aabc'[index % 4]}" for index, file in enumerate(files)]
    (photos / "labels.csv").write_text("\n".join(["file,label,part", *rows]))
    Path("data.toml").write_text('split_column = "part"\nsplits = "a=train,b=valid,c=test"')
    _, result, _ = run_cli("inspect", photos / "labels.csv", "--config=data.toml", "--json")
    split_counts = Counter(image["split"] for image in result["images"])
    assert split_counts["valid"] == 15
    assert split_counts["test"] == 15


def test_inspect_does_not_import_torch(photos):
    command = [sys.executable, "-X", "importtime", "-m", "evocell", "inspect", photos]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "60 images in 3 classes" in result.stdout
    assert " torch" not in result.stderr
