"""The protocol through which the search loop scores an architecture."""

from collections.abc import Hashable
from typing import Any, Protocol

from evocell.core.types import Fidelity
from evocell.execution.executor import Job


class Evaluator[Arch: Hashable](Protocol):
    """Scores architectures, for example by training them or by a lookup in a tabular benchmark."""

    def create_job(self, arch: Arch, fidelity: Fidelity) -> Job[Any]:
        """Return an unsubmitted job that evaluates `arch` with the training budget `fidelity`.

        Its result is a tuple that starts with the fields of `ValidationScores`. An exception raised
        inside the job fails only that trial.
        """
