"""Obtaining the weights that a search needs, before its time starts. This does not import torch."""

from evocell.backbones.backbone import Backbone
from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.backbones.loader import open_backbone, open_curated_backbones
from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.settings.schema import SearchSettings
from evocell.spaces.registry import AUTO_SPACE, BACKBONE_SPACES
from evocell.storage.run_metadata import RunMetadata


def open_search_backbones(
    settings: SearchSettings, metadata: RunMetadata, observer: ProgressObserver
) -> list[Backbone]:
    """Return the backbones of a search; none if it must search from scratch.

    Raises:
        UsageError: A backbone that the user named, or that the run has used, is unavailable.
    """
    if settings.space not in BACKBONE_SPACES:
        return []
    sources = settings.backbone or metadata.backbones
    if not sources and settings.space == AUTO_SPACE:
        return open_curated_backbones(observer)
    sources = sources or list(CURATED_BACKBONES)
    by_name = {(opened := open_backbone(source, observer)).name: opened for source in sources}
    if metadata.backbones and list(by_name) != metadata.backbones:
        raise UsageError(
            f"The run started with the backbones {', '.join(metadata.backbones)}, but the weights "
            f"in {', '.join(sources)} have changed; restore them, or start a new search."
        )
    return list(by_name.values())
