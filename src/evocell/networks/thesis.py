"""The network of the thesis space: a stem, a class token, stacked cells and a linear head."""

from collections.abc import Mapping
from functools import reduce
from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.core.types import Task
from evocell.networks.classifier import Classifier, DropPath
from evocell.networks.layers import (
    Kernels,
    Pointwise,
    SafeConvolution,
    SelfAttention,
    TokenBatchNorm,
)
from evocell.networks.thesis_operations import build_operation
from evocell.spaces.blocks import Branch
from evocell.spaces.thesis.arch import NetworkSize, ThesisArch
from evocell.spaces.thesis.cell import TOKENWISE_OPERATIONS, Cell


class ThesisCell(nn.Module):
    """The cell at `index` in the network `arch`."""

    def __init__(self, arch: ThesisArch, index: int, *, kernels: Kernels, dropout: float) -> None:
        super().__init__()
        width = arch.size.width
        self.cell = arch.cell
        self.input_states = arch.cell.inputs
        self.output_states = arch.cell.outputs
        self.projections = nn.ModuleList(
            nn.Sequential(
                nn.ReLU(), Pointwise(in_channels, width, kernels, bias=False), TokenBatchNorm(width)
            )
            for in_channels in arch.widths[index : index + 2]
        )
        self.norm = nn.LayerNorm(width)
        self.branches = nn.ModuleList(
            build_operation(branch.operation, width, kernels) for branch in arch.cell.branches
        )
        self.dropout = nn.Sequential(nn.Dropout(dropout), DropPath())
        skips_tokens = kernels.skip_unread_tokens and index == arch.size.depth - 1
        self.class_token_states = _find_class_token_states(arch.cell) if skips_tokens else set()

    def forward(self, *inputs: Tensor | None) -> Tensor:
        """Apply the cell to the outputs of the two preceding cells. An unread one may be None."""
        states: dict[int, Tensor] = {
            state: self.norm(self.projections[state](inputs[state])) for state in self.input_states
        }
        modules = iter(self.branches)
        for state, block in enumerate(self.cell.blocks, start=2):
            class_token_only = state in self.class_token_states
            left, right = (
                self._apply_branch(
                    next(modules), branch, states[branch.source], class_token_only=class_token_only
                )
                for branch in block
            )
            states[state] = left + right
        outputs = [states[state] for state in self.output_states]
        if self.cell.combiner == "concat":
            return torch.cat(outputs, dim=2)
        return reduce(torch.add, outputs)

    def _apply_branch(
        self, module: nn.Module, branch: Branch, tokens: Tensor, *, class_token_only: bool
    ) -> Tensor:
        """Apply `module` and dropout to `tokens`; with `class_token_only`, return one token."""
        output: Tensor
        if not class_token_only:
            output = module(tokens)
        elif branch.operation in TOKENWISE_OPERATIONS:
            output = module(tokens[:, :1])
        elif isinstance(module, SelfAttention):
            output = module.compute_first_token(tokens)
        else:
            output = module(tokens)[:, :1]
        return output if branch.operation == "skip" else self.dropout(output)


class ThesisBody(nn.Module):
    """Maps normalized images to the class token of the last cell."""

    def __init__(self, arch: ThesisArch, task: Task, *, kernels: Kernels, dropout: float) -> None:
        super().__init__()
        width = arch.size.width
        token_count = prod(arch.size.get_grid_size(task)) + 1
        self.stem = _build_stem(arch.size, task)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, token_count, width))
        self.cells = nn.ModuleList(
            ThesisCell(arch, index, kernels=kernels, dropout=dropout)
            for index in range(arch.size.depth)
        )
        self.active_cell_indices = arch.active_cell_indices

    def forward(self, images: Tensor) -> Tensor:
        patches = self.stem(images).permute(0, 2, 3, 1).flatten(1, 2)
        # Under autocast, float32 embeddings would promote every later sum to float32.
        class_token = self.class_token.to(patches.dtype).expand(patches.shape[0], -1, -1)
        tokens = torch.cat([class_token, patches], dim=1) + self.positions.to(patches.dtype)
        # By cell index. The stem stands in for the two cells before cell 0.
        outputs = {-2: tokens, -1: tokens}
        for index in self.active_cell_indices:
            outputs[index] = self.cells[index](outputs.pop(index - 2), outputs.get(index - 1))
        return outputs[len(self.cells) - 1][:, 0]


class ThesisClassifier(Classifier):
    """A classifier whose position embedding is a sequence: the class token, then the patches."""

    def __init__(self, body: ThesisBody, arch: ThesisArch, task: Task) -> None:
        super().__init__(body, arch.widths[-1], task)
        self.network_size = arch.size
        self.grid_size = arch.size.get_grid_size(task)

    def resize_position_embeddings(
        self, weights: Mapping[str, Tensor], source_task: Task
    ) -> dict[str, Tensor]:
        positions = weights["body.positions"]
        source_grid_size = self.network_size.get_grid_size(source_task)
        source_grid = positions[:, 1:].mT.unflatten(2, source_grid_size)
        target_grid = F.interpolate(source_grid, self.grid_size, mode="bilinear")
        return {"body.positions": torch.cat([positions[:, :1], target_grid.flatten(2).mT], dim=1)}


def build_thesis_network(
    arch: ThesisArch, task: Task, *, kernels: Kernels, dropout: float
) -> Classifier:
    """Build `arch` for `task`; see `registry.build_network` for `kernels` and `dropout`."""
    return ThesisClassifier(ThesisBody(arch, task, kernels=kernels, dropout=dropout), arch, task)


def _build_stem(size: NetworkSize, task: Task) -> nn.Sequential:
    """Build the layers that map an image to a feature map with one pixel per patch."""
    if size.stem == "patch":
        patch_size = size.get_patch_size(task)
        right = -task.width % patch_size
        bottom = -task.height % patch_size
        return nn.Sequential(
            nn.ZeroPad2d((0, right, 0, bottom)) if right or bottom else nn.Identity(),
            nn.Conv2d(task.channels, size.width, patch_size, stride=patch_size),
        )
    layers: list[nn.Module] = []
    for in_channels, out_channels, stride in size.list_stem_convolutions(task):
        layers += [
            SafeConvolution(
                in_channels, out_channels, kernel_size=3, stride=stride, padding=1, bias=False
            ),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers, nn.Conv2d(size.width, size.width, kernel_size=1))


def _find_class_token_states(cell: Cell) -> set[int]:
    """Return the block states of the last `cell` in which only the class token affects the head."""
    states = set(range(2, len(cell.blocks) + 2))
    for state, block in reversed(list(enumerate(cell.blocks, start=2))):
        for operation, source in block:
            reads_all_tokens = state not in states or operation not in TOKENWISE_OPERATIONS
            if reads_all_tokens:
                states.discard(source)
    return states
