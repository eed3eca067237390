"""Running only the probe stage of a search, and measuring the front of its probes."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np

import evocell
from evocell.nas.pretrained import planner, session
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.results import collect_probes
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.records import TrialRecord

GRID_SIZE = 100


class Point(NamedTuple):
    """A probed network, and the seconds into the stage at which its score was known."""

    seconds: float
    arch: PretrainedArch
    macs: int
    score: float


class _StageCompleteError(Exception):
    pass


def run_probes(data: Path, *, seconds: float, **settings: Any) -> list[Point]:
    """Return the probes of a search whose probe stage has about `seconds`."""
    points = []

    def collect_points(context: PretrainedContext, *_: object) -> None:
        records = {record.id: record for record in context.run.journal.get_records(TrialRecord)}
        start_seconds = min(record.at - record.seconds for record in records.values())
        for probe in collect_probes(context).values():
            macs = context.candidates.estimate_cost(probe.arch).macs
            elapsed_seconds = records[probe.trial_id].at - start_seconds
            points.append(Point(elapsed_seconds, probe.arch, macs, probe.score))
        raise _StageCompleteError

    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(session, "Contest", collect_points),
        patch.object(session.FinalStage, "fit_first_model"),
        suppress(_StageCompleteError),
    ):
        total_seconds = seconds / planner.PROBE_FRACTION
        evocell.search(
            data, space="pretrained", time=total_seconds, out=directory, quiet=True, **settings
        )
    return points


def compute_hypervolume(points: Sequence[Point], macs_range: tuple[float, float]) -> float:
    """Return the mean over log MACs of the best score at no more than that cost."""
    limits = np.geomspace(*macs_range, GRID_SIZE)
    best_scores = [
        max((point.score for point in points if point.macs <= limit), default=0.0)
        for limit in limits
    ]
    return float(np.mean(best_scores))
