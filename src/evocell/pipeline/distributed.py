"""`train` under `torchrun`: rank 0 makes every decision, and the other ranks only train."""

from dataclasses import dataclass

from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.core.types import Metric, Task
from evocell.data.source import Source
from evocell.execution.resources import limit_torch_threads
from evocell.pipeline.prepare_data import prepare_data
from evocell.settings.schema import TrainSettings
from evocell.training.device import select_device
from evocell.training.distributed import init_distributed
from evocell.training.job import TrainingJob
from evocell.training.trainer import Trainer


@dataclass(frozen=True)
class JobBroadcast:
    """What rank 0 sends once it has prepared the training."""

    job: TrainingJob
    # The network's input, to which the decoded images are resized.
    task: Task
    metric: Metric
    # Of the splits that the job's indices refer to.
    split_hash: str


def run_secondary_rank(source: Source, settings: TrainSettings) -> None:
    """Take part in the training that rank 0 runs in `TrainSession`."""
    device_config = select_device(settings.device, settings.precision)
    with limit_torch_threads(), init_distributed(device_config.device) as process_group:
        task, options = process_group.receive_broadcast()
        data, _ = prepare_data(source, task, observer=ProgressObserver(), **options)
        broadcast: JobBroadcast = process_group.receive_broadcast()
        if broadcast.split_hash != data.compute_split_hash():
            raise UsageError(
                f"{source.name} differs between the machines; give each the same data."
            )
        trainer = Trainer(
            data.dataset.pixels,
            data.dataset.labels,
            task=broadcast.task,
            device_config=device_config,
            seed=settings.seed,
            metric=broadcast.metric,
        )
        trainer.train(broadcast.job, process_group=process_group)
