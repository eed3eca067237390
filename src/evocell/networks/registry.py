"""The network builder of each architecture type. A new built-in space adds one entry."""

from collections.abc import Hashable
from typing import Any, Protocol

from evocell.core.types import Task
from evocell.networks.choice_space import ChoiceArch, build_choice_network
from evocell.networks.classifier import Classifier
from evocell.networks.darts import build_darts_network
from evocell.networks.hybrid import build_hybrid_network
from evocell.networks.layers import Kernels
from evocell.networks.pretrained.builder import build_pretrained_network
from evocell.networks.thesis import build_thesis_network
from evocell.spaces.darts.arch import DartsArch
from evocell.spaces.hybrid.arch import HybridArch
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.thesis.arch import ThesisArch


class _NetworkBuilder(Protocol):
    def __call__(
        self, arch: Any, task: Task, *, kernels: Kernels, dropout: float
    ) -> Classifier: ...


_BUILDERS: dict[type, _NetworkBuilder] = {
    ChoiceArch: build_choice_network,
    DartsArch: build_darts_network,
    HybridArch: build_hybrid_network,
    PretrainedArch: build_pretrained_network,
    ThesisArch: build_thesis_network,
}


def build_network(
    arch: Hashable, task: Task, kernels: Kernels | None = None, dropout: float = 0.0
) -> Classifier:
    """Build a randomly initialized network.

    Args:
        arch: An architecture of any image space.
        task: The input shape and class count.
        kernels: The layer implementations. The default is the one that is counted and exported.
        dropout: The dropout probability after each branch of a cell.
    """
    return _BUILDERS[type(arch)](arch, task, kernels=kernels or Kernels(), dropout=dropout)
