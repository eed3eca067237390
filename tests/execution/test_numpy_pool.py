import subprocess
import sys
from itertools import count, islice

import psutil
import pytest

from evocell.core.errors import TrainingFailedError, UsageError
from evocell.core.units import parse_time
from evocell.execution import numpy_pool
from evocell.execution.numpy_pool import map_in_workers


@pytest.fixture(autouse=True)
def use_two_workers(monkeypatch):
    monkeypatch.setattr(numpy_pool, "count_numpy_cores", lambda: 2)


def test_results_keep_their_order_when_a_later_job_finishes_first():
    commands = [
        [sys.executable, "-c", f"import time; time.sleep({seconds}); print({index})"]
        for index, seconds in enumerate([0.5, 0, 0, 0])
    ]
    assert list(map(int, map_in_workers(subprocess.check_output, commands))) == [0, 1, 2, 3]


def test_consumes_items_lazily_and_stops_its_workers_when_closed():
    previous_children = set(psutil.Process().children())
    items = count()
    results = map_in_workers(hex, items)
    assert list(islice(results, 3)) == ["0x0", "0x1", "0x2"]
    assert next(items) < 20
    assert len(set(psutil.Process().children()) - previous_children) == 2
    results.close()
    assert set(psutil.Process().children()) <= previous_children


@pytest.mark.parametrize(
    ("function", "error_type"), [(parse_time, UsageError), (int, TrainingFailedError)]
)
def test_raises_the_error_of_a_job(function, error_type):
    with pytest.raises(error_type, match="oops"):
        list(map_in_workers(function, ["1", "oops"]))
