from types import SimpleNamespace

import pytest

from evocell.training import checkpointing


@pytest.mark.parametrize(
    ("write_seconds", "expected_interval"), [(0, 30), (2, 100)], ids=["fast", "slow"]
)
def test_interval_keeps_writes_below_two_percent_of_time(
    monkeypatch, write_seconds, expected_interval
):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(checkpointing, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def save_state(state):
        clock.now += write_seconds

    writer = checkpointing.CheckpointWriter(save_state, interval_seconds=30)
    writer.write({})
    clock.now += expected_interval - 1
    assert not writer.is_due
    clock.now += 1
    assert writer.is_due
