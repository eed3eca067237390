"""A search's checkpoints: the training state of each finalist, and the teacher's outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evocell.data.fingerprints import Indices
from evocell.storage.checkpoints import CheckpointFile, CheckpointTensors, SearchCheckpointMetadata
from evocell.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from torch import Tensor


class CheckpointStore:
    """The files in the checkpoint directory of `run`, each keyed by a trial ID or a name."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run

    def read_elapsed_seconds(self) -> float:
        """Return the run's elapsed time at its latest checkpoint. This validates every header."""
        paths = self._run.checkpoint_directory.glob("*.safetensors")
        return max(
            (_open_file(path).read_metadata().elapsed_seconds for path in paths), default=0.0
        )

    def has_state(self, key: int | str) -> bool:
        return self._run.get_checkpoint_path(key).exists()

    def read_state(self, key: int | str) -> Mapping[str, Tensor] | None:
        if not self.has_state(key):
            return None
        return _open_file(self._run.get_checkpoint_path(key)).read_tensors().state

    def write_state(
        self, key: int | str, state: Mapping[str, Tensor], elapsed_seconds: float
    ) -> None:
        file = _open_file(self._run.get_checkpoint_path(key))
        metadata = SearchCheckpointMetadata(elapsed_seconds=elapsed_seconds)
        file.write(metadata, CheckpointTensors(state=state, distillation_arrays={}))

    def delete_state(self, key: int | str) -> None:
        self._run.get_checkpoint_path(key).unlink(missing_ok=True)

    def has_distillation_arrays(self) -> bool:
        return self._run.distillation_targets_file.exists()

    def read_distillation_arrays(self, train_indices: Indices) -> dict[str, NDArray[Any]]:
        """Return the stored fields of `DistillationTargets`; empty if there are none."""
        if not self.has_distillation_arrays():
            return {}
        arrays = _open_file(self._run.distillation_targets_file).read_tensors().distillation_arrays
        return {**arrays, "indices": train_indices[arrays["indices"]]}

    def write_distillation_arrays(
        self, arrays: Mapping[str, NDArray[Any]], train_indices: Indices
    ) -> None:
        """Store the fields of `DistillationTargets`.

        Image indices are stored as positions in `train_indices`, which is ordered by content, so
        that they stay valid if the files are renamed or listed in another order.
        """
        order = np.argsort(train_indices)
        positions = order[np.searchsorted(train_indices, arrays["indices"], sorter=order)]
        tensors = CheckpointTensors(state={}, distillation_arrays={**arrays, "indices": positions})
        _open_file(self._run.distillation_targets_file).write(SearchCheckpointMetadata(), tensors)


def _open_file(path: Path) -> CheckpointFile[SearchCheckpointMetadata]:
    return CheckpointFile(
        path, SearchCheckpointMetadata, corruption_hint="delete it, and that work will be repeated"
    )
