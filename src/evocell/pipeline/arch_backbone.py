"""Finding the backbone that the ARCH argument of `train` names. This does not import torch."""

from collections.abc import Sequence
from os.path import expanduser, isdir
from pathlib import Path

from evocell.backbones.backbone import Backbone
from evocell.backbones.directory import is_backbone_directory, open_backbone_directory
from evocell.backbones.loader import open_backbone
from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.spaces.pretrained.text import PREFIX, is_pretrained_text, split_text

_LOCAL_TAG = ".local-"


def names_backbone(text: str) -> bool:
    """Return whether `text` is a backbone's name or directory, or a sub-network's text form."""
    return _is_directory(text) or (not isdir(text) and is_pretrained_text(text))  # noqa: PTH112


def replace_directory(text: str) -> str:
    """Return `text` with the name of any backbone directory in it, as a model stores it."""
    source, options = _split_source(text)
    if not _is_directory(source):
        return text
    name = open_backbone_directory(Path(source).expanduser()).name
    return " ".join([PREFIX + name, *(f"{key}={value}" for key, value in options.items())])


def open_arch_backbone(
    text: str, directories: Sequence[str], observer: ProgressObserver
) -> Backbone:
    """Open the backbone in `text`. One that came from a directory must be among `directories`."""
    source, _ = _split_source(text)
    if _LOCAL_TAG not in source or _is_directory(source):
        return open_backbone(source, observer)
    for directory in directories:
        if (backbone := open_backbone(directory, observer)).name == source:
            return backbone
    raise UsageError(f"{source} came from a directory; pass that as backbone (--backbone).")


def _split_source(text: str) -> tuple[str, dict[str, str]]:
    return (text, {}) if _is_directory(text) else split_text(text)


def _is_directory(text: str) -> bool:
    # Unlike Path.is_dir, os.path.isdir accepts text that is longer than a file name may be.
    return isdir(path := expanduser(text)) and is_backbone_directory(Path(path))  # noqa: PTH111, PTH112
