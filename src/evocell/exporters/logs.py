"""Suppression of the diagnostics that conversion libraries log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def suppress_logging() -> Iterator[None]:
    """Disable all loggers, including the root logger, which onnxruntime's quantizer uses."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(previous_level)
