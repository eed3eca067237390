"""Detection of `torchrun`, without importing torch."""

import os


def get_torchrun_rank() -> int | None:
    """Return this process's rank if `torchrun` started several processes, and otherwise None."""
    is_distributed = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1"
    return int(os.environ["RANK"]) if is_distributed else None
