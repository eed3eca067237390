"""The checkpoint of a `train` command, and the check that a call resumes the same training."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.settings.schema import TrainSettings
from evocell.storage.checkpoints import CheckpointFile, CheckpointTensors, TrainCheckpointMetadata
from evocell.storage.model_directory import CHECKPOINT_FILE
from evocell.training.checkpointing import CHECKPOINT_INTERVAL_SECONDS, CheckpointWriter
from evocell.training.distillation_targets import DistillationTargets

# A training may resume with other values of these settings.
_CHANGEABLE_SETTINGS = {"device", "precision", "latency_threads", "images"}


class TrainCheckpoint:
    """`checkpoint.safetensors` in `output_directory`.

    Attributes:
        metadata: The stored training's description, or None if there is no checkpoint.
        state: The stored state of the training loop.
        distillation_targets: The stored outputs of the teacher.
    """

    def __init__(self, output_directory: Path) -> None:
        self._file = CheckpointFile(
            output_directory / CHECKPOINT_FILE,
            TrainCheckpointMetadata,
            corruption_hint="set out (--out) to a new directory to start again",
        )
        self.metadata: TrainCheckpointMetadata | None = None
        self.state: Mapping[str, Tensor] | None = None
        self.distillation_targets: DistillationTargets | None = None
        if self._file.path.exists():
            self.metadata = self._file.read_metadata()
            self.state, arrays = self._file.read_tensors()
            self.distillation_targets = DistillationTargets(**arrays) if arrays else None

    def check_request(self, arch: str, from_weights: bool, settings: Mapping[str, Any]) -> None:
        """Raise `UsageError` unless the arguments match those of any stored training.

        Args:
            arch: The architecture's text form.
            from_weights: Whether the training fine-tunes a model.
            settings: The result of `get_fixed_settings`.
        """
        if (stored := self.metadata) is None:
            return
        if stored.arch != arch:
            raise self._make_mismatch_error(f"arch = {json.dumps(stored.arch)}")
        if stored.from_weights != from_weights:
            weights = "a model's weights" if stored.from_weights else "random initial weights"
            raise self._make_mismatch_error(weights)
        # A setting that is newer than the checkpoint counts as having had its default.
        stored_settings = TrainSettings().model_dump(mode="json") | stored.settings
        for key, value in settings.items():
            if (stored_value := stored_settings[key]) != value:
                assignment = f"{key} = {json.dumps(stored_value)}".removesuffix(".0")
                raise self._make_mismatch_error(
                    f"{key} unset" if stored_value is None else assignment
                )

    def create_writer(
        self, metadata: TrainCheckpointMetadata, targets: DistillationTargets | None
    ) -> CheckpointWriter:
        """Return a writer that stores each training state with `metadata` and `targets`."""
        arrays = targets.to_arrays() if targets else {}
        return CheckpointWriter(
            lambda state: self._file.write(metadata, CheckpointTensors(state, arrays)),
            CHECKPOINT_INTERVAL_SECONDS,
        )

    def delete(self) -> None:
        self._file.path.unlink(missing_ok=True)

    def _make_mismatch_error(self, difference: str) -> UsageError:
        return UsageError(
            f"{self._file.path.parent} has an unfinished training with {difference}; repeat its "
            "command to resume it, or set out (--out) to a new directory."
        )


def get_fixed_settings(settings: TrainSettings, task: Task) -> dict[str, Any]:
    """Return, as JSON values, the settings that must not change when a training resumes."""
    return settings.model_dump(mode="json", exclude=_CHANGEABLE_SETTINGS) | {
        "teacher": settings.teacher_name,
        "size": f"{task.height}x{task.width}",
    }
