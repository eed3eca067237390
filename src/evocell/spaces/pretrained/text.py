"""The text form of a sub-network, such as "pretrained:NAME size=128 depth=11 3=skip 5=50%".

`size` defaults to the task's, and `depth` to the whole backbone. `INDEX=EDIT` edits a layer, and
`pool=INDEX` pools a ViT's tokens before one. A backbone's name alone is also accepted.
"""

import re
from difflib import get_close_matches

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.backbones.names import find_curated_name, get_pretrained_config, is_timm_name
from evocell.core.errors import UsageError
from evocell.core.units import parse_image_size
from evocell.spaces.pretrained.arch import PretrainedArch, get_layout
from evocell.spaces.pretrained.layout import KEEP, Layout, TransformerLayout

PREFIX = "pretrained:"
_CURATED_ARCHITECTURES = [name.partition(".")[0] for name in CURATED_BACKBONES]
_MISSPELLING_SIMILARITY = 0.85
# Models hold the text, so a name must not be able to refer to a file or a repository.
_NAME_PATTERN = re.compile(r"[\w-]+\.[\w.-]+")


def is_pretrained_text(text: str) -> bool:
    name = text.strip().partition(" ")[0]
    if get_close_matches(name, _CURATED_ARCHITECTURES, cutoff=_MISSPELLING_SIMILARITY):
        return True
    # The pattern spares names of other spaces, such as "vit", the import of timm.
    return name.lower().startswith(PREFIX) or (
        bool(re.search(r"[\d_.]", name)) and is_timm_name(name)
    )


def format_arch(arch: PretrainedArch) -> str:
    height, width = arch.size
    size = height if height == width else f"{height}x{width}"
    words = [f"{PREFIX}{arch.layout.name}", f"size={size}", f"depth={arch.depth}"]
    words += [f"{index}={edit}" for index, edit in enumerate(arch.edits) if edit != KEEP]
    if arch.pool_index is not None:
        words.append(f"pool={arch.pool_index}")
    return " ".join(words)


def split_text(text: str) -> tuple[str, dict[str, str]]:
    """Return the backbone in `text` as it is written, and the options by key."""
    body = re.sub(rf"^{PREFIX}\s*", "", text.strip(), flags=re.IGNORECASE)
    name, *words = re.sub(r"\s*=\s*", "=", body).split() or [""]
    options: dict[str, str] = {}
    for word in words:
        key, separator, value = word.lower().rstrip(",").partition("=")
        if not separator or key in options:
            problem = "is repeated" if separator else "is not KEY=VALUE"
            raise UsageError(f"{word!r} {problem}; write options as in 'size=128 depth=9 3=skip'.")
        options[key] = value
    return name, options


def parse_arch(text: str, default_size: tuple[int, int]) -> PretrainedArch:
    """Parse `text`; raise `UsageError` if it is invalid."""
    name, options = split_text(text)
    layout = get_layout(name if _NAME_PATTERN.fullmatch(name) else _add_default_tag(name))
    size = parse_image_size(options.pop("size")) if "size" in options else default_size
    check_size(layout, size)
    depth = _parse_index("depth", options.pop("depth", None), 1, layout.layer_count)
    edits = [KEEP] * (depth or layout.layer_count)
    pool_index = _parse_index("pool", options.pop("pool", None), 1, len(edits) - 1)
    if pool_index is not None and not isinstance(layout, TransformerLayout):
        raise UsageError(f"pool applies to the tokens of a plain ViT, not to {name}; omit it.")
    for key, edit in options.items():
        if not key.isdecimal():
            raise UsageError(f"Unknown option {key!r}; use size, depth, pool or a layer index.")
        index = _parse_index("A layer index", key, 0, len(edits) - 1) or 0
        if edit not in (allowed := layout.list_edits(index)):
            raise UsageError(
                f"Layer {index} of {name} cannot be {edit!r}; use one of {', '.join(allowed)}."
            )
        edits[index] = edit
    return PretrainedArch(layout, size, tuple(edits), pool_index).truncate(len(edits))


def check_size(layout: Layout, size: tuple[int, int]) -> None:
    if isinstance(layout, TransformerLayout) and min(size) < layout.patch_size:
        raise UsageError(
            f"size (--size) is {size[0]}x{size[1]}, but {layout.name} needs at least "
            f"{layout.patch_size} pixels a side."
        )


def _add_default_tag(name: str) -> str:
    if curated_name := find_curated_name(name):
        return curated_name
    config = get_pretrained_config(name)
    return f"{config.architecture}.{config.tag}"


def _parse_index(name: str, text: str | None, minimum: int, maximum: int) -> int | None:
    if text is None:
        return None
    if not (text.isdecimal() and len(text) < 10 and minimum <= int(text) <= maximum):
        raise UsageError(f"{name} is {text!r}; use an integer from {minimum} to {maximum}.")
    return int(text)
