import numpy as np
import pytest

from evocell.data.readers.registry import open_source
from evocell.pipeline.prepare_data import infer_task


@pytest.mark.parametrize(
    ("native_size", "requested_size", "max_resolution", "expected_size"),
    [
        ((28, 28), None, 64, (28, 28)),
        ((240, 320), None, 32, (32, 32)),
        ((240, 320), None, 64, (64, 64)),
        ((50, 800), None, 32, (8, 128)),
        ((28, 28), (48, 40), 32, (48, 40)),
    ],
)
def test_input_size_follows_the_data_and_the_budget(
    native_size, requested_size, max_resolution, expected_size
):
    source = open_source((np.zeros((2, *native_size), np.uint8), [0, 1]))
    task = infer_task(source, requested_size, max_resolution)
    assert (task.height, task.width) == expected_size
