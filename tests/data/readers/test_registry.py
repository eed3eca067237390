"""Reader selection, and behavior that all formats share."""

import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from evocell.core.errors import UsageError
from evocell.data.dataset import load_images
from evocell.data.readers import registry
from evocell.data.readers.array_source import ArrayDataset, make_array_source
from evocell.data.readers.registry import SAMPLE_PATH, open_source


def write_parquet(file, images, labels, **extra_columns):
    """Write a Parquet file in Hugging Face's image classification layout."""
    classes, class_indices = np.unique(labels, return_inverse=True)
    encoded_images = []
    for image in images:
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "PNG")
        encoded_images.append({"bytes": buffer.getvalue(), "path": "image.png"})
    features = {"label": {"names": classes.tolist(), "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pa.table({"img": encoded_images, "label": class_indices, **extra_columns})
    pq.write_table(table.replace_schema_metadata(metadata), file)
    return file


@pytest.mark.parametrize("layout", ["directories", "wrapped_directories", "parquet", "npz"])
def test_every_format_gives_same_images_and_labels(sample, layout):
    path = sample.root
    if layout == "directories":
        sample.write_images("{label}/{index}.png")
    elif layout == "wrapped_directories":
        sample.write_images("wrapper/{label}/{index}.png")
    elif layout == "parquet":
        path = write_parquet(sample.root / "images.parquet", sample.images, sample.labels)
    else:
        path = sample.root / "arrays.npz"
        classes, labels = np.unique(sample.labels, return_inverse=True)
        np.savez(path, train_images=sample.images, train_labels=labels[:, None], classes=classes)
    assert sample.read_pairs(path) == sample.expected_pairs


@pytest.mark.parametrize("layout", ["directories", "parquet", "npz", "in_memory"])
def test_every_format_keeps_provided_splits(sample, write_class_directories, layout):
    slices = {"Train": slice(6), "validation": slice(6, 9), "test": slice(9, 12)}
    splits = {name: (sample.images[part], sample.labels[part]) for name, part in slices.items()}
    arrays = {}
    for name, (images, labels) in splits.items():
        if layout == "directories":
            write_class_directories(sample.root / name, images, labels)
        elif layout == "parquet":
            write_parquet(sample.root / f"{name}-00000-of-00001.parquet", images, labels)
        arrays |= {f"{name}_images": images, f"{name}_labels": labels}
    if layout == "npz":
        np.savez(sample.root / "arrays.npz", **arrays)
    data = splits if layout == "in_memory" else sample.root
    assert sample.read_splits(data) == ["train"] * 6 + ["valid"] * 3 + ["test"] * 3


def test_group_option_selects_parquet_column(sample):
    file = sample.root / "images.parquet"
    write_parquet(file, sample.images[:6], sample.labels[:6], patient=list("aabbcc"))
    assert sample.read_dataset(file, group="patient").groups.tolist() == [0, 0, 1, 1, 2, 2]


def test_registered_reader_reads_new_format(sample, monkeypatch):
    class NpyReader:
        def accepts_input(self, data, options):
            return bool(data.find_files(".npy"))

        def read_source(self, data, options):
            (file,) = data.find_files(".npy")
            dataset = ArrayDataset.from_arrays([np.load(file), sample.labels])
            return make_array_source(str(file), {None: dataset})

    np.save(sample.root / "images.npy", sample.images)
    with pytest.raises(UsageError, match="holds no images"):
        sample.read_dataset()
    monkeypatch.setattr(registry, "READERS", (NpyReader(), *registry.READERS))
    assert sample.read_pairs() == sample.expected_pairs


def test_reading_class_directories_imports_no_slow_library(sample):
    sample.write_images("{label}/{index}.png")
    script = (
        "import sys; from evocell.data.readers.registry import open_source; "
        "open_source(sys.argv[1]); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, sample.root], text=True)
    assert set(output.split()) & {"filelock", "pyarrow", "scipy", "torch"} == set()


def test_packaged_sample_is_small_balanced_and_licensed():
    dataset = load_images(open_source(None), 28, 28)
    assert np.bincount(dataset.labels).tolist() == [600] * 10
    assert SAMPLE_PATH.stat().st_size < 3e6
    assert "Zalando" in SAMPLE_PATH.with_name("LICENSE.txt").read_text()
