"""The result that a peer prints: its best model on validation at several times."""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The fractions of a peer's time at which its curve has a point.
TIME_FRACTIONS = (1 / 4, 1 / 2, 1)


class Candidate(NamedTuple):
    """A model that was available after `seconds`. Only those on the curve are tested."""

    seconds: float
    description: str
    macs: int
    valid_accuracy: float
    compute_test_accuracy: Callable[[], float]


class CurvePoint(NamedTuple):
    """The model with the highest validation accuracy within `seconds`."""

    seconds: float
    description: str
    macs: int
    valid_accuracy: float
    test_accuracy: float


def compute_curve(candidates: Sequence[Candidate]) -> list[CurvePoint]:
    """Return a point at each of `TIME_FRACTIONS` of the total time, if it has a candidate.

    Of candidates with equal validation accuracy, the latest is selected.
    """
    total_seconds = max(candidate.seconds for candidate in candidates)
    test_accuracies: dict[Candidate, float] = {}
    curve = []
    for fraction in TIME_FRACTIONS:
        seconds = fraction * total_seconds
        available = [candidate for candidate in candidates if candidate.seconds <= seconds]
        if not available:
            continue
        best = max(available, key=lambda candidate: (candidate.valid_accuracy, candidate.seconds))
        if best not in test_accuracies:
            test_accuracies[best] = best.compute_test_accuracy()
        curve.append(
            CurvePoint(
                seconds=seconds,
                description=best.description,
                macs=best.macs,
                valid_accuracy=best.valid_accuracy,
                test_accuracy=test_accuracies[best],
            )
        )
    return curve


def serialize_curve(curve: Sequence[CurvePoint]) -> str:
    """Return `curve` as one line of JSON."""
    return json.dumps([point._asdict() for point in curve])


def parse_curve(text: str) -> list[CurvePoint]:
    """Parse the last line of `text`, which `serialize_curve` wrote."""
    return [CurvePoint(**fields) for fields in json.loads(text.splitlines()[-1])]
