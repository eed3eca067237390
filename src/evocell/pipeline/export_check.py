"""Rejecting a plugin's networks before training if they cannot be exported to ONNX."""

from collections.abc import Hashable
from typing import Any

from evocell.core.errors import ExportFailedError, UsageError
from evocell.exporters.onnx import build_inference_network, export_onnx
from evocell.networks.choice_space import ChoiceArch, ChoiceSpace
from evocell.spaces.base import Genome, ImageSpace

# An option with more values than this is sampled evenly.
_MAX_CHECKED_ARCHITECTURES = 12
# Larger networks are not checked: they take much memory, and a search rarely selects them.
_MAX_CHECKED_PARAMETER_COUNT = 50_000_000


def check_space_is_exportable(space: ImageSpace[Any]) -> None:
    """Export a few untrained networks that together use every value of every option of `space`.

    No-op for a space without user-defined modules.

    Raises:
        UsageError: One of the networks cannot be exported.
    """
    if not isinstance(space, ChoiceSpace):
        return
    for genome in _list_covering_genomes(space.genes):
        arch = space.from_genome(genome)
        if space.compute_cost(arch).params <= _MAX_CHECKED_PARAMETER_COUNT:
            check_arch_is_exportable(space, arch)


def check_arch_is_exportable(space: ImageSpace[Any], arch: Hashable) -> None:
    """Export `arch` untrained. No-op for a `space` without user-defined modules.

    Raises:
        UsageError: The network cannot be exported.
    """
    if not isinstance(arch, ChoiceArch):
        return
    try:
        export_onnx(build_inference_network(arch, space.task, None), space.task, ())
    except ExportFailedError as error:
        raise UsageError(f"Export check of {space.to_text(arch)} failed. {error}") from error


def _list_covering_genomes(value_counts: tuple[int, ...]) -> list[Genome]:
    """Return genomes in which each gene steps evenly from its first value to its last."""
    genome_count = min(max(value_counts, default=1), _MAX_CHECKED_ARCHITECTURES)
    last_step = max(1, genome_count - 1)
    return [
        tuple(step * (value_count - 1) // last_step for value_count in value_counts)
        for step in range(genome_count)
    ]
