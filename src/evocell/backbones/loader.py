"""Opens backbones by name or directory, downloading their weights if necessary."""

from pathlib import Path

from evocell.backbones.backbone import UNKNOWN, WEIGHTS_FILENAME, Backbone
from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.backbones.directory import is_backbone_directory, open_backbone_directory
from evocell.backbones.hub import HubClient, WeightsUnavailableError
from evocell.backbones.names import (
    find_curated_name,
    get_pretrained_config,
    has_timm_name_syntax,
    is_timm_name,
)
from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver

__all__ = ["is_backbone_directory", "is_timm_name", "open_backbone", "open_curated_backbones"]


def open_backbone(name_or_directory: str, observer: ProgressObserver) -> Backbone:
    """Return the backbone with a timm name, or the one in a directory in timm's layout.

    A name may omit its tag and may start with `timm/`. A directory with a timm configuration takes
    precedence over a name; any other directory, such as a run named after its backbone, does not.

    Raises:
        UsageError: The name is unknown, the weights are unavailable, or the directory is invalid.
    """
    path = Path(name_or_directory).expanduser()
    if is_backbone_directory(path) or (path.is_dir() and not is_timm_name(name_or_directory)):
        return open_backbone_directory(path)
    if name := find_curated_name(name_or_directory):
        return _open_curated_backbone(name, HubClient(observer))
    if not has_timm_name_syntax(name_or_directory.lower()):
        raise UsageError(
            f"{name_or_directory!r} is neither a timm model name nor a directory with config.json "
            f"and {WEIGHTS_FILENAME}."
        )
    config = get_pretrained_config(name_or_directory)
    name = f"{config.architecture}.{config.tag}"
    if not config.hf_hub_id:
        raise UsageError(
            f"The weights of {name} are not published as {WEIGHTS_FILENAME} on the Hugging Face "
            "Hub, and pickle files are never loaded; choose another model."
        )
    weights = HubClient(observer).fetch_weights(config.hf_hub_id)
    return Backbone(
        name=name,
        weights_file=weights.path,
        sha256=weights.sha256,
        mean=tuple(map(float, config.mean)),
        std=tuple(map(float, config.std)),
        license=config.license or UNKNOWN,
        pretraining_data=UNKNOWN,
    )


def open_curated_backbones(observer: ProgressObserver) -> list[Backbone]:
    """Return the curated backbones that are cached or can be downloaded, in catalog order.

    If any is unavailable, `observer` receives one warning.
    """
    client = HubClient(observer)
    backbones: list[Backbone] = []
    failures: dict[str, str] = {}
    for name in CURATED_BACKBONES:
        try:
            backbones.append(_open_curated_backbone(name, client))
        except WeightsUnavailableError as error:
            failures[name] = error.reason
    if failures:
        outcome = f"without {', '.join(failures)}" if backbones else "from scratch"
        observer.log_message(
            f"Warning: pretrained weights cannot be downloaded "
            f"({'; '.join(dict.fromkeys(failures.values()))}); searching {outcome}."
        )
    return backbones


def _open_curated_backbone(name: str, client: HubClient) -> Backbone:
    entry = CURATED_BACKBONES[name]
    weights = client.fetch_weights(f"timm/{name}", entry.revision, entry.sha256)
    return Backbone(
        name=name,
        weights_file=weights.path,
        sha256=weights.sha256,
        mean=entry.mean,
        std=entry.std,
        license=entry.license,
        pretraining_data=entry.pretraining_data,
    )
