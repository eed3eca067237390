"""Opening the distillation teacher that the settings name. Only a timm teacher imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING

from evocell.backbones.backbone import Backbone
from evocell.backbones.loader import is_backbone_directory, open_backbone
from evocell.backbones.names import has_timm_name_syntax
from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.settings.schema import TrainingSettings
from evocell.storage.model_directory import ONNX_FILE
from evocell.storage.run_directory import find_model_directory

if TYPE_CHECKING:
    from evocell.distillation.teacher import Teacher


def download_teacher(settings: TrainingSettings, observer: ProgressObserver) -> None:
    """Cache the weights of `settings.teacher` if it is a timm name; call it before any time limit.

    Raises:
        UsageError: The name is unknown, or its weights are unavailable.
    """
    _open_timm_backbone(settings, observer)


def open_teacher(settings: TrainingSettings) -> Teacher | None:
    """Open `settings.teacher`: a timm name or directory, an ONNX file, or a model or run."""
    if settings.teacher is None:
        return None
    if backbone := _open_timm_backbone(settings, ProgressObserver()):
        from evocell.distillation.timm_teacher import TimmTeacher  # Imports torch.
        from evocell.training.device import select_local_gpu

        return TimmTeacher(backbone, select_local_gpu(settings.device, settings.precision))
    from evocell.distillation.onnx_teacher import OnnxTeacher  # Imports onnx, which is slow.

    path = Path(settings.teacher).expanduser()
    onnx_file = find_model_directory(path) / ONNX_FILE if path.is_dir() else path
    return OnnxTeacher(onnx_file, settings.teacher_range)


def _open_timm_backbone(settings: TrainingSettings, observer: ProgressObserver) -> Backbone | None:
    """Return the teacher's backbone, or None if it is not a timm model. A path precedes a name."""
    if settings.teacher is None:
        return None
    path = Path(settings.teacher).expanduser()
    if not (
        is_backbone_directory(path) if path.exists() else has_timm_name_syntax(settings.teacher)
    ):
        return None
    if settings.teacher_range:
        raise UsageError(
            "teacher_range (--teacher-range) applies to ONNX files, but teacher (--teacher) "
            f"{settings.teacher} is read as a timm model, which states its normalization; omit it."
        )
    try:
        return open_backbone(settings.teacher, observer)
    except UsageError as error:
        raise UsageError(f"teacher (--teacher): {error}") from error
