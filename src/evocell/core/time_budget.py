"""The wall-clock budget of a command."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf

# Interpreter startup and torch's shutdown count toward the command's time, but cannot be measured
# from inside it.
_PROCESS_OVERHEAD_SECONDS = 1.5


@dataclass(slots=True)
class TimeBudget:
    """Tracks elapsed and remaining wall-clock time.

    Attributes:
        total_seconds: The budget of this session. None is no limit.
        start_time: The value of `time.monotonic()` when this session started.
        offset_seconds: The time that a resumed run used in its earlier sessions.
    """

    total_seconds: float | None
    start_time: float = field(default_factory=time.monotonic)
    offset_seconds: float = 0.0

    @property
    def elapsed_seconds(self) -> float:
        """The time used in this session."""
        return time.monotonic() - self.start_time

    @property
    def total_elapsed_seconds(self) -> float:
        """The time used in all sessions, rounded to milliseconds."""
        return round(self.offset_seconds + self.elapsed_seconds, 3)

    @property
    def deadline(self) -> float | None:
        """The value of `total_elapsed_seconds` at which the budget ends, if it has a limit."""
        return None if self.total_seconds is None else self.offset_seconds + self.total_seconds

    @property
    def remaining_seconds(self) -> float:
        """The usable time left: negative after an overrun, infinite without a limit."""
        if self.total_seconds is None:
            return inf
        return self.total_seconds - _PROCESS_OVERHEAD_SECONDS - self.elapsed_seconds

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Exclude the time of the body, such as a download, from the budget."""
        pause_time = time.monotonic()
        try:
            yield
        finally:
            self.start_time += time.monotonic() - pause_time

    def get_training_seconds(self, reserved_seconds: float = 0.0) -> float | None:
        """Return the remaining time minus `reserved_seconds`, or None without a limit.

        The result is at least a tenth of the budget, even if loading the data used all of it.
        """
        if self.total_seconds is None:
            return None
        return max(self.remaining_seconds - reserved_seconds, self.total_seconds / 10)
