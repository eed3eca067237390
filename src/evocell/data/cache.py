"""An on-disk cache of decoded images, for later commands and for data larger than memory.

An entry holds one source at one size, as a file of raw pixels and an index. Replacing the index
atomically commits an update, so a crash leaves the previous entry valid.
"""

import io
import os
import time
import zipfile
from contextlib import suppress
from math import prod
from pathlib import Path

import numpy as np

from evocell.data.cache_directory import (
    check_free_space,
    get_decoded_entry_path,
    lock_cache_entry,
    prune_cache,
)
from evocell.data.chunk_decoder import RECORD_DTYPE, DecodedImages, Records
from evocell.data.decoders.registry import suppress_decoder_messages
from evocell.data.decoding import Decoder, PixelShape
from evocell.data.pixels import name_image_errors, read_image
from evocell.data.source import Example
from evocell.storage.files import write_atomically

# Part of every entry's key. Increment it when the index format or any decoded pixel changes;
# entries of other versions are then never opened, and expire.
_CACHE_VERSION = 5
_INDEX_FILE = "index.npz"


class DecodedImageCache:
    """The cache entry for the source and parameters of `decoder`."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._directory = get_decoded_entry_path((_CACHE_VERSION, RECORD_DTYPE, *decoder.cache_key))

    def load_images(self) -> DecodedImages:
        """Return the images with memory-mapped pixels, decoding only new and changed files.

        Raises:
            OSError: The cache directory is not writable or has too little free space.
        """
        with lock_cache_entry(self._directory):
            cached = self._read_entry()
            if cached and (examples := self._list_examples_if_unchanged(cached.records)):
                return cached._replace(examples=examples)
            prune_cache()
            return self._decoder.run_with_color_fallback(
                lambda shape: self._write_entry(shape, cached)
            )

    def _read_entry(self) -> DecodedImages | None:
        """Return the stored records and pixels, or None if the entry is missing or corrupt."""
        try:
            with np.load(self._directory / _INDEX_FILE, allow_pickle=False) as index:
                records = index["records"].astype(RECORD_DTYPE, casting="no")
                pixel_file = self._get_pixel_file(int(index["generation"]))
                shape = tuple(index["shape"])
            pixels = np.memmap(pixel_file, np.uint8, mode="r", shape=shape)
        except OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile:
            return None
        return DecodedImages(examples=[], records=records, pixels=pixels)

    def _list_examples_if_unchanged(self, records: Records) -> list[Example] | None:
        """Return the source's examples if they all match `records`, and otherwise None."""
        source = self._decoder.source
        if len(records) != len(source):
            return None
        examples = []
        for example, (signature, was_readable) in zip(
            source.iterate_examples(1), records[["signature", "is_readable"]].tolist(), strict=True
        ):
            # Retry unreadable files: the failure may have been transient, such as a network error.
            if example.signature != signature or (not was_readable and self._is_readable(example)):
                return None
            examples.append(example._replace(image=None))
        return examples

    def _is_readable(self, example: Example) -> bool:
        with suppress_decoder_messages(), name_image_errors(example.name):
            return read_image(example.image, 1, self._decoder.preprocessing) is not None

    def _write_entry(self, shape: PixelShape, cached: DecodedImages | None) -> DecodedImages:
        """Decode the source into a new pixel file, reusing `cached`, and commit it.

        On KeyboardInterrupt, the partial result is committed if it is longer than `cached`.
        """
        cached_file = getattr(cached.pixels, "filename", "") if cached else ""
        self._remove_pixel_files(keep_name=Path(cached_file).name)
        check_free_space(self._directory, prod(shape))
        generation = time.time_ns()
        pixel_file = self._get_pixel_file(generation)
        examples = []
        record_chunks = []
        try:
            with pixel_file.open("wb") as stream:
                for chunk in self._decoder.decode_chunks(shape[3], cached):
                    stream.write(chunk.pixels.data)
                    record_chunks.append(chunk.records)
                    examples += chunk.examples
        except BaseException as error:
            cached_count = len(cached.records) if cached else 0
            if isinstance(error, KeyboardInterrupt) and len(examples) > cached_count:
                self._commit_entry(generation, np.concatenate(record_chunks), shape)
            else:
                pixel_file.unlink(missing_ok=True)
            raise
        self._commit_entry(generation, np.concatenate(record_chunks), shape)
        written = self._read_entry()
        if written is None:
            raise OSError("the new cache entry cannot be read back")
        return written._replace(examples=examples)

    def _commit_entry(self, generation: int, records: Records, shape: PixelShape) -> None:
        """Flush the pixel file of `generation`, point the index to it, and delete older ones."""
        pixel_file = self._get_pixel_file(generation)
        with pixel_file.open("ab") as stream:
            os.fsync(stream.fileno())
        stored_shape = (records["is_readable"].sum(), *shape[1:])
        buffer = io.BytesIO()
        np.savez(buffer, records=records, generation=generation, shape=stored_shape)
        write_atomically(self._directory / _INDEX_FILE, buffer.getvalue())
        self._remove_pixel_files(keep_name=pixel_file.name)

    def _get_pixel_file(self, generation: int) -> Path:
        return self._directory / f"{generation}.pixels"

    def _remove_pixel_files(self, keep_name: str) -> None:
        for file in self._directory.glob("*.pixels"):
            if file.name != keep_name:
                # Windows cannot delete a mapped file; the next update deletes it.
                with suppress(PermissionError):
                    file.unlink()
