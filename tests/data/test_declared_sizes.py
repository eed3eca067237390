"""Small files that declare or expand to a size above a limit are rejected before decoding."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evocell.core.errors import UsageError
from evocell.data.decoders.registry import read_native_image, suppress_decoder_messages
from evocell.data.readers.registry import open_source


def test_16_bit_png_above_the_value_limit_is_rejected():
    content = bytearray(imagecodecs.png_encode(np.zeros((4, 4, 4), np.uint16)))
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with suppress_decoder_messages(), pytest.raises(UsageError, match="536,870,910 values"):
        read_native_image(bytes(content))


@pytest.mark.parametrize("side", [20_000, 60_000])
def test_cropped_heif_above_the_pixel_limit_is_rejected(side):
    content = bytearray((Path(__file__).parents[1] / "fixtures" / "rotated.heic").read_bytes())
    struct.pack_into(">II", content, content.index(b"ispe") + 8, side, side)
    with pytest.raises(UsageError, match="178,956,970 pixels"):
        read_native_image(bytes(content))


def write_repeated_images(file, indices, is_struct):
    dictionary = pa.array([b"small", bytes(2**20)])
    images = pa.DictionaryArray.from_arrays(np.int32(indices), dictionary)
    if is_struct:
        images = pa.StructArray.from_arrays([images], ["bytes"])
    table = pa.table({"image": images, "label": np.arange(len(indices)) % 2})
    pq.write_table(table, file, store_schema=False, dictionary_pagesize_limit=2**24)


@pytest.mark.parametrize("is_struct", [False, True])
def test_parquet_dictionary_that_expands_above_the_limit_is_rejected(tmp_path, is_struct):
    write_repeated_images(tmp_path / "data.parquet", [0] * 1000 + [1] * 9000, is_struct)
    with pytest.raises(UsageError, match="repeats images"):
        open_source(tmp_path / "data.parquet")


def test_parquet_dictionary_with_one_large_image_is_accepted(tmp_path):
    write_repeated_images(tmp_path / "data.parquet", [1] + [0] * 9999, is_struct=True)
    assert len(open_source(tmp_path / "data.parquet")) == 10_000
