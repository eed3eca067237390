"""Inputs beyond a documented limit are rejected quickly, under a memory cap."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import numpy as np
import pytest
from PIL import Image

from evocell.data.native_image import MAX_PIXEL_COUNT

EXPECTED_ERRORS = {
    "photos": "huge.png exceeds the limit of 178,956,970 pixels",
    "huge.zip": "exceeds its extraction limit",
    "huge.tgz": "exceeds its extraction limit",
    "huge.npz": "16.0 GiB of arrays and the limit is 8 GiB",
    "images-idx3-ubyte": "the limit is 8 GiB",
    "huge.csv": "the limit for a text file is 256 MiB",
    "many_classes.npz": "20,001 classes and the limit is 20,000",
}

# Reads every argument with 512 MiB of memory, and prints the errors and their CPU times as JSON.
READ_SCRIPT = """
import json, resource, sys, time
from evocell.core.errors import UsageError
from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.data.splits import check_classes

resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
errors = {}
for path in sys.argv[1:]:
    start_time = time.process_time()
    try:
        source = open_source(path)
        check_classes(source.name, source.classes)
        load_images(source, 32, 32)
    except UsageError as error:
        errors[path] = {"message": str(error), "cpu_seconds": time.process_time() - start_time}
print(json.dumps(errors))
"""


def write_png_with_declared_size(file, side):
    buffer = io.BytesIO()
    Image.new("RGB", (1, 1)).save(buffer, "PNG")
    content = bytearray(buffer.getvalue())
    # Overwrite the width and height in the IHDR chunk, and then its checksum.
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    file.write_bytes(content)


def write_zip_with_declared_size(file, member_name, byte_count):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(member_name, "x")
        archive.filelist[0].file_size = byte_count


@pytest.fixture(scope="module")
def errors(tmp_path_factory, make_noise_images, write_class_directories):
    """The output of `READ_SCRIPT` for every path in `EXPECTED_ERRORS`."""
    pytest.importorskip("resource")
    root = tmp_path_factory.mktemp("limits")
    write_class_directories(root / "photos", *make_noise_images(12))
    write_png_with_declared_size(root / "photos" / "red" / "huge.png", side=14_000)
    write_zip_with_declared_size(root / "huge.zip", "red/1.png", byte_count=2**40)
    write_zip_with_declared_size(root / "huge.npz", "images.npy", byte_count=2**34)
    member = tarfile.TarInfo("red/1.png")
    member.size = 2**32
    (root / "huge.tgz").write_bytes(gzip.compress(member.tobuf()))
    idx_header = struct.pack(">4I", 0x803, 10**6, 999, 999)
    (root / "images-idx3-ubyte").write_bytes(idx_header)
    (root / "labels-idx3-ubyte").write_bytes(idx_header)
    (root / "huge.csv").touch()
    os.truncate(root / "huge.csv", 2**29)
    np.savez(root / "many_classes.npz", x=np.zeros((20_001, 2, 2), np.uint8), y=np.arange(20_001))
    output = subprocess.check_output(
        [sys.executable, "-c", READ_SCRIPT, *EXPECTED_ERRORS],
        cwd=root,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    return json.loads(output)


@pytest.mark.parametrize(("path", "expected_message"), EXPECTED_ERRORS.items())
def test_rejects_oversized_input_quickly(errors, path, expected_message):
    assert expected_message in errors[path]["message"]
    assert errors[path]["cpu_seconds"] < 2


def test_pixel_limit_matches_pillow():
    assert MAX_PIXEL_COUNT == 2 * Image.MAX_IMAGE_PIXELS
