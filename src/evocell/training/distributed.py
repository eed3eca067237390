"""Data-parallel training across the processes that `torchrun` starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed, nn

# The other ranks block in a collective for as long as rank 0 runs a teacher.
_COLLECTIVE_TIMEOUT = timedelta(days=1)
# Batch norm cannot train on a single image.
_MIN_IMAGES_PER_PROCESS = 2


@dataclass(frozen=True, slots=True)
class ProcessGroup:
    """This process's `rank` among `size` processes. Rank 0 makes all decisions."""

    rank: int = 0
    size: int = 1

    def round_batch_size(self, batch_size: int) -> int:
        """Round `batch_size` down to a multiple of `size`, with at least 2 images per process."""
        if self.size == 1:
            return batch_size
        return max(_MIN_IMAGES_PER_PROCESS, batch_size // self.size) * self.size

    def wrap_ddp(self, module: nn.Module) -> nn.Module:
        """Return `module`, wrapped so that its gradients are averaged over the processes."""
        if self.size == 1:
            return module
        # `static_graph` permits parameters that never get a gradient, as some cells have.
        return nn.parallel.DistributedDataParallel(module, static_graph=True)

    def broadcast_progress(self, progress: float) -> float:
        """Return rank 0's `progress`, so that all ranks stop at one step despite their clocks."""
        if self.size == 1:
            return progress
        tensor = torch.tensor(progress, dtype=torch.float64)
        distributed.broadcast(tensor, src=0)
        return tensor.item()

    def broadcast(self, value: Any) -> None:
        """Send a picklable `value` from rank 0; all other ranks must call `receive_broadcast`."""
        if self.size > 1:
            distributed.broadcast_object_list([value], src=0, device=torch.device("cpu"))

    def receive_broadcast(self) -> Any:
        """Return the next value that rank 0 passes to `broadcast`."""
        values = [None]
        distributed.broadcast_object_list(values, src=0, device=torch.device("cpu"))
        return values[0]


SINGLE_PROCESS = ProcessGroup()


@contextmanager
def init_distributed(device: str) -> Iterator[ProcessGroup]:
    """Join the process group of `torchrun`, or yield `SINGLE_PROCESS` if there is none.

    If `device` is "cuda", each process uses the GPU whose index is its local rank.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not distributed.is_torchelastic_launched():
        yield SINGLE_PROCESS
        return
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    backend = "cpu:gloo,cuda:nccl" if device == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield ProcessGroup(distributed.get_rank(), distributed.get_world_size())
        # A process that exits while gloo still holds its last tensor aborts the whole group.
        distributed.barrier()
    finally:
        distributed.destroy_process_group()
