"""The names of timm models. timm takes seconds to import, so curated names do not need it."""

import re
from collections.abc import Collection
from difflib import get_close_matches
from typing import TYPE_CHECKING

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.core.errors import UsageError

if TYPE_CHECKING:
    from timm.models import PretrainedCfg

_HUB_PREFIX = "timm/"
_NAME_PATTERN = re.compile(r"[a-z]\w*(\.[\w.-]+)?", re.ASCII)
# ".pt" is absent because it is also a tag, as in beit3_base_patch16_224.pt.
_FILE_SUFFIXES = (".bin", ".json", ".onnx", ".pt2", ".pth", ".safetensors", ".toml", ".txt")


def has_timm_name_syntax(text: str) -> bool:
    """Return whether `text` has the form `[timm/]ARCHITECTURE[.TAG]` and no file suffix."""
    name = text.removeprefix(_HUB_PREFIX)
    return bool(_NAME_PATTERN.fullmatch(name)) and not name.lower().endswith(_FILE_SUFFIXES)


def find_curated_name(text: str) -> str | None:
    """Return the full name of the curated backbone that `text` names, with or without its tag."""
    name = text.removeprefix(_HUB_PREFIX)
    matches = (key for key in CURATED_BACKBONES if name in (key, key.partition(".")[0]))
    return next(matches, None)


def is_timm_name(text: str) -> bool:
    """Return whether `text` names a timm architecture. Its tag, if any, is not checked."""
    if not has_timm_name_syntax(text):
        return False
    if find_curated_name(text):
        return True
    from timm.models import is_model

    return is_model(text.removeprefix(_HUB_PREFIX))


def check_architecture(architecture: str) -> None:
    """Raise a UsageError unless timm implements `architecture`."""
    if not is_timm_name(architecture):
        from timm.models import list_models

        raise _make_unknown_model_error(architecture, list_models())


def get_pretrained_config(text: str) -> PretrainedCfg:
    """Return timm's configuration of the weights named `text`, which may omit the default tag.

    Raises:
        UsageError: timm has no pretrained weights of that name.
    """
    from timm.models import get_pretrained_cfg, list_pretrained

    name = text.removeprefix(_HUB_PREFIX)
    full_names = list_pretrained()
    architectures = {full_name.partition(".")[0] for full_name in full_names}
    known_names = full_names if "." in name else architectures
    config = get_pretrained_cfg(name) if name in known_names else None
    if config is None:
        same_architecture = [key for key in full_names if key.startswith(name.split(".")[0] + ".")]
        raise _make_unknown_model_error(name, same_architecture or known_names)
    return config


def _make_unknown_model_error(name: str, known_names: Collection[str]) -> UsageError:
    matches = get_close_matches(name.lower(), known_names, n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else "timm.list_pretrained() lists the names."
    return UsageError(f"There is no pretrained timm model {name!r}; {hint}")
