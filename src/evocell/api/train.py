"""`evocell.train`."""

from pathlib import Path
from time import monotonic
from typing import Any, Unpack

from evocell.api.load import resolve_model_or_text
from evocell.api.run import Run
from evocell.core.time_budget import TimeBudget
from evocell.core.types import PathLike
from evocell.evaluation.chance import TRAINING_CAUSES, iterate_confusion_cells, warn_if_chance_level
from evocell.evaluation.metrics import Scores
from evocell.inference.model import Model
from evocell.pipeline.arch_backbone import names_backbone, open_arch_backbone, replace_directory
from evocell.pipeline.prepare_data import open_training_source
from evocell.pipeline.teacher import download_teacher, open_teacher
from evocell.pipeline.torchrun import get_torchrun_rank
from evocell.pipeline.update_summary import UpdateSummary
from evocell.reporting.console import open_progress_display
from evocell.settings.keywords import TrainKeywords
from evocell.settings.schema import TrainSettings
from evocell.storage.locking import lock_output_directory
from evocell.storage.model_directory import CHECKPOINT_FILE
from evocell.training.recipes import RECIPES

DEFAULT_TRAINING_SECONDS = 300.0


class TrainedModel(Model):
    """The `Model` that `train` returns.

    Attributes:
        scores: Its scores on the test split.
        update: Its comparison with the model that it was trained from, or None if there is none.
    """

    def __init__(self, path: Path, scores: Scores, update: UpdateSummary | None) -> None:
        super().__init__(path)
        self.scores = scores
        self.update = update


def train(
    arch: Model | Run | PathLike,
    data: Any = None,
    *,
    out: PathLike,
    time: str | float | None = None,
    epochs: float | None = None,
    seed: int | None = None,
    config: PathLike | None = None,
    quiet: bool = False,
    **settings: Unpack[TrainKeywords],
) -> TrainedModel:
    """Train one architecture from scratch, or fine-tune a pretrained backbone or a model.

    Repeating the call resumes an interrupted training from its checkpoint. Under `torchrun`, rank 0
    returns the model, and the other processes exit once it is trained.

    Args:
        arch: An architecture in text form, such as `"nsga-vit:2@64"`, or anything that `load`
            accepts, to fine-tune that model.
        data: The labeled images, as for `search`.
        out: The model directory: new, empty, or that of the interrupted training.
        time: The wall-clock budget of the whole call. With neither this nor `epochs`, training
            lasts for a published recipe's epochs, or else for 5 minutes.
        epochs: The number of epochs. With `time` too, training ends at whichever comes first.
        seed: Seeds the weights and the batch order, but not the splits.
        config: A TOML file of settings, which keywords override.
        quiet: Whether to hide progress.
        **settings: Any other setting of `train`.

    Raises:
        UsageError: If an argument or the data is invalid.
        TrainingFailedError: If training diverged, or the export failed its check.
    """
    start_time = monotonic()
    train_settings = TrainSettings.load(
        config, {"time": time, "epochs": epochs, "seed": seed, **settings}
    )
    has_epochs = train_settings.epochs or RECIPES[train_settings.recipe].epochs
    seconds = train_settings.time or (None if has_epochs else DEFAULT_TRAINING_SECONDS)
    time_budget = TimeBudget(seconds, start_time=start_time)
    model_or_text = resolve_model_or_text(arch)
    source = open_training_source(data, train_settings)
    if get_torchrun_rank() not in (None, 0):
        from evocell.pipeline.distributed import run_secondary_rank  # Imports torch.

        run_secondary_rank(source, train_settings)
        raise SystemExit(0)

    backbone = None
    with time_budget.pause(), open_progress_display(quiet=quiet) as observer:
        if isinstance(model_or_text, str) and names_backbone(model_or_text):
            backbone = open_arch_backbone(model_or_text, train_settings.backbone, observer)
            model_or_text = replace_directory(model_or_text)
        download_teacher(train_settings, observer)
    teacher = open_teacher(train_settings)
    output_directory = Path(out).expanduser()
    with (
        lock_output_directory(output_directory, resume_file=CHECKPOINT_FILE),
        open_progress_display(time_budget, quiet=quiet) as observer,
    ):
        from evocell.pipeline.train_session import TrainSession  # Imports torch.

        try:
            session = TrainSession(
                model_or_text=model_or_text,
                backbone=backbone,
                settings=train_settings,
                output_directory=output_directory,
                time_budget=time_budget,
                observer=observer,
            )
            scores, update = session.run(source, teacher)
        except KeyboardInterrupt:
            if (output_directory / CHECKPOINT_FILE).exists():
                observer.log_message(
                    f"Stopped; repeat this command to resume from the checkpoint in "
                    f"{output_directory}."
                )
            raise
    cells = iterate_confusion_cells(scores.confusion)
    warn_if_chance_level(cells, class_count=len(scores.classes), causes=TRAINING_CAUSES)
    return TrainedModel(output_directory, scores, update)
