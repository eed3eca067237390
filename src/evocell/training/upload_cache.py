"""One copy of a data set in the GPU memory of each process, shared by all of its jobs."""

import weakref
from collections.abc import Callable
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from evocell.training.batches import should_stream, to_tensor

# By cache ID. It has at most one entry, as a process works on one data set at a time.
_uploaded_pixels: dict[str, Tensor] = {}


class UploadCache:
    """Identifies a data set in every process to which this object is pickled.

    In the process that created the object, the GPU's copy is freed along with it.
    """

    def __init__(self) -> None:
        self._id = uuid4().hex
        weakref.finalize(self, _uploaded_pixels.pop, self._id, None)

    def load_pixels(
        self, get_array: Callable[[], NDArray[np.uint8]], device: str
    ) -> Tensor | NDArray[np.uint8]:
        """Return the images on `device`, or the array if that is the CPU or they are streamed."""
        if device == "cpu":
            return get_array()
        if self._id not in _uploaded_pixels:
            if should_stream(array := get_array()):
                return array
            _uploaded_pixels.clear()
            _uploaded_pixels[self._id] = to_tensor(array, device)
        return _uploaded_pixels[self._id]
