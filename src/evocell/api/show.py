"""`evocell.show`."""

from evocell.api.run import Run
from evocell.core.types import PathLike


def show(run: PathLike) -> Run:
    """Open the directory of a search, which may still be running.

    Args:
        run: The run directory.
    """
    return Run(run)
