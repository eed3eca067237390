"""The interface through which long operations report progress."""

from typing import Self


class TrainingProgress(float):
    """The completed fraction of a training, which any progress callback accepts as a float.

    Attributes:
        epoch: The number of the current epoch, from 1.
        loss: The mean training loss of the most recent steps.
    """

    epoch: int
    loss: float

    def __new__(cls, fraction: float, epoch: int, loss: float) -> Self:
        progress = super().__new__(cls, fraction)
        progress.epoch = epoch
        progress.loss = loss
        return progress

    def __reduce__(self) -> tuple[type[Self], tuple[float, int, float]]:
        return type(self), (float(self), self.epoch, self.loss)


class ProgressObserver:
    """Receives progress events and ignores them. Subclasses override the methods that they need."""

    def start_stage(self, text: str) -> None:
        """Begin a stage described by `text`, with its progress at 0."""

    def report_progress(self, fraction: float) -> None:
        """Set the completed `fraction` of the current stage, from 0 to 1.

        During a training, `fraction` is a `TrainingProgress`.
        """

    def log_message(self, text: str) -> None:
        """Show `text` to the user."""
