"""Property: every layout of one data set gives the same images, labels and splits."""

import io
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from evocell.core.errors import UsageError
from evocell.data.readers.registry import open_source

CLASS_SETS = [("bolt", "nut", "washer"), ("bus", "car", "train"), ("0", "1", "2"), ("day", "night")]
SPLIT_SIZES = {"train": 12, "valid": 3, "test": 3}
KNOWN_NAMES = {
    "train": ["train", "training", "trainset", "train_data", "train2017", "entrenamiento"],
    "valid": ["val", "validation", "dev", "valid_set"],
    "test": ["test", "testing", "testset", "eval", "holdout", "prueba"],
}
UNKNOWN_NAMES = {"valid": "tuning", "test": "toets"}
PATH_TEMPLATES = {
    "splits_above": "{split}/{label}/{index}.png",
    "repeated_splits_above": "{split}/{split}/{label}/{index}.png",
    "splits_above_conditions": "{split}/{label}/camera{camera}/{index}.png",
    "splits_below": "{label}/{split}/{index}.png",
}
CONTAINERS = ["parquet", "parquet_directories", "parquet_column", "arrow", "tar", "npz", "npz_keys"]


@st.composite
def draw_split_names(draw):
    """Draw the name of every split, and whether one of them is unconventional."""
    roles = draw(st.sampled_from([("train", "test"), ("train", "valid", "test")]))
    names = {role: draw(st.sampled_from(KNOWN_NAMES[role])) for role in roles}
    unknown_role = draw(st.sampled_from([None, None, None, *roles[1:]]))
    if unknown_role:
        names[unknown_role] = UNKNOWN_NAMES[unknown_role]
    convert_case = draw(st.sampled_from([str.lower, str.upper, str.capitalize]))
    return {role: convert_case(name) for role, name in names.items()}, bool(unknown_role)


def write_layout(root, layout, parts, classes, writers):
    """Write `parts`, which has `(images, labels)` by split name."""
    root.mkdir(parents=True)
    if layout == "parquet_column":
        images = np.concatenate([images for images, _ in parts.values()])
        labels = [label for _, labels in parts.values() for label in labels]
        names = [name for name, (_, labels) in parts.items() for _ in labels]
        writers.write_parquet(root / "all.parquet", images, labels, split=names)
    elif layout == "npz_keys":
        arrays = {f"x_{name}": images for name, (images, _) in parts.items()}
        arrays |= {f"y_{name}": labels for name, (_, labels) in parts.items()}
        np.savez(root / "arrays.npz", **arrays)
    else:
        for name, (images, labels) in parts.items():
            write_split(root, layout, name, (images, labels, classes), writers)


def write_split(root, layout, name, content, writers):
    images, labels, classes = content
    if layout == "parquet":
        writers.write_parquet(root / f"{name}-00000-of-00001.parquet", *content)
    elif layout == "parquet_directories":
        writers.write_parquet(root / name / "0000.parquet", *content)
    elif layout == "arrow":
        writers.write_arrow_directory(root / name, *content)
    elif layout == "tar":
        annotations = [{"json": json.dumps({"label": label})} for label in labels]
        writers.write_tar(root / f"{name}-000000.tar", images, annotations)
    elif layout == "npz":
        indices = [classes.index(label) for label in labels]
        np.savez(root / f"{name}.npz", images=images, labels=indices, classes=classes)
    else:
        for index, (image, label) in enumerate(zip(images, labels, strict=True)):
            values = {"split": name, "label": label, "index": index, "camera": index // 6}
            file = root / PATH_TEMPLATES[layout].format(**values)
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(file)


def list_triples(source):
    triples = []
    for example in source.iterate_examples(1):
        image = example.image
        if isinstance(image, Path | bytes):
            image = Image.open(io.BytesIO(image.read_bytes() if isinstance(image, Path) else image))
        triples.append((np.asarray(image).tobytes(), example.label, example.split))
    return sorted(triples, key=repr)


@pytest.mark.usefixtures("cache_directory")
@settings(
    max_examples=100,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(
    layout=st.sampled_from([*PATH_TEMPLATES, *CONTAINERS]),
    classes=st.sampled_from(CLASS_SETS),
    split_names=draw_split_names(),
    wrappers=st.lists(st.sampled_from(["data", "v2", "my test run", "images"]), max_size=2),
    archive_format=st.sampled_from([None, None, "zip", "gztar"]),
)
def test_layout_does_not_change_images_labels_or_splits(
    writers, make_noise_images, layout, classes, split_names, wrappers, archive_format
):
    names, has_unknown_name = split_names
    parts = {}
    expected_triples = []
    for seed, (role, name) in enumerate(names.items()):
        images, _ = make_noise_images(SPLIT_SIZES[role], seed, resolution=8)
        labels = np.resize(classes, len(images)).tolist()
        parts[name] = (images, labels)
        expected_triples += zip(map(bytes, images), labels, [role] * len(labels), strict=True)

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "root")
        write_layout(path.joinpath(*wrappers), layout, parts, classes, writers)
        if archive_format:
            path = shutil.make_archive(str(path), archive_format, path)
        splits = None
        if has_unknown_name:
            with pytest.raises(UsageError, match=r"splits \(--splits\)"):
                open_source(path)
            splits = ",".join(f"{name}={role}" for role, name in names.items())
        assert list_triples(open_source(path, splits=splits)) == sorted(expected_triples, key=repr)
