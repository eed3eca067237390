"""The `.npz` files of a model directory, which hold plain arrays and no pickles."""

import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from evocell.storage.files import write_atomically
from evocell.storage.model_directory import make_corrupt_file_error


def write_arrays(file: Path, arrays: Mapping[str, Any]) -> None:
    """Replace `file` atomically with `arrays`, by name."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    write_atomically(file, buffer.getvalue())


def read_arrays(file: Path, names: Iterable[str]) -> list[NDArray[Any]]:
    """Return the arrays `names` of `file`; raise `UsageError` if it is unreadable."""
    try:
        with file.open("rb") as stream, NpzFile(stream, allow_pickle=False) as arrays:
            return [arrays[name] for name in names]
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise make_corrupt_file_error(file) from error
