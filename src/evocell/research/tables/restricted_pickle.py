"""An unpickler that accepts only built-in values, `OrderedDict` and numeric NumPy scalars."""

import pickle
import re
from collections import OrderedDict
from typing import Any

import numpy as np


class ForbiddenGlobalError(pickle.UnpicklingError):
    """A pickle refers to a global that is not allowed. The message is that global's name."""


class RestrictedUnpickler(pickle.Unpickler):
    """Loads a NATS-Bench pickle without executing code from it. NumPy scalars become numbers."""

    def find_class(self, module: str, name: str) -> Any:
        match f"{module}.{name}":
            case "collections.OrderedDict":
                return OrderedDict
            case "numpy.dtype":
                # A function, so that a pickle cannot bypass `__init__` or modify the class.
                return lambda *arguments: _NumericDtype(*arguments)
            case "numpy.core.multiarray.scalar" | "numpy._core.multiarray.scalar":
                return lambda numeric_dtype, data: np.frombuffer(data, numeric_dtype.dtype).item()
            case qualified_name:
                raise ForbiddenGlobalError(qualified_name)


class _NumericDtype:
    """Replaces `numpy.dtype`, since a scalar of the object dtype could contain another pickle."""

    def __init__(self, type_code: str, *_: object) -> None:
        if not re.fullmatch(r"[biuf][1248]", type_code):
            raise ForbiddenGlobalError(f"numpy.dtype({type_code!r})")
        self.dtype = np.dtype(type_code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = state[1]
        self.dtype = self.dtype.newbyteorder(byte_order)
