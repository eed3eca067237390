"""The search space protocols and the value types that they return.

A space that subclasses a protocol inherits its defaults and implements only the abstract methods.
"""

from abc import abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from evocell.core.types import Cost, CostName, Task
from evocell.spaces.blocks import Combiner

Genome = tuple[int, ...]
_CELL_INPUTS = ("input0", "input1")


@dataclass(frozen=True, slots=True)
class Graph:
    """A directed acyclic graph whose nodes are in topological order.

    Attributes:
        adjacency: Shape (node_count, node_count); true at [i, j] for an edge from i to j.
        operations: The label of each node.
    """

    adjacency: NDArray[np.bool_]
    operations: tuple[str, ...]

    @classmethod
    def from_blocks(
        cls,
        blocks: Sequence[Sequence[tuple[str, int]]],
        outputs: Sequence[int],
        *,
        residual: bool = False,
    ) -> "Graph":
        """Build a cell's graph: inputs, a node per branch, a `sum` node per block, and an output.

        Args:
            blocks: The (operation, source state) pairs of each block.
            outputs: The states that connect to the output node.
            residual: Use one input instead of two, and add the previous state to each sum.
        """
        operations = ["input"] if residual else [*_CELL_INPUTS]
        state_nodes = list(range(len(operations)))
        edges = []
        for block in blocks:
            sum_node = len(operations) + len(block)
            for operation, source in block:
                branch_node = len(operations)
                edges += [(state_nodes[source], branch_node), (branch_node, sum_node)]
                operations.append(operation)
            if residual:
                edges.append((state_nodes[-1], sum_node))
            operations.append("sum")
            state_nodes.append(sum_node)
        output_node = len(operations)
        edges += [(state_nodes[state], output_node) for state in outputs]
        return cls.from_edges([*operations, "output"], edges)

    @classmethod
    def from_edges(cls, operations: Sequence[str], edges: Sequence[tuple[int, int]]) -> "Graph":
        """Build a graph from the node labels `operations` and the (source, target) `edges`."""
        adjacency = np.zeros((len(operations), len(operations)), dtype=np.bool_)
        adjacency[tuple(zip(*edges, strict=True))] = True
        return cls(adjacency, tuple(operations))


@dataclass(frozen=True, slots=True)
class Grammar:
    """The node labels and size limits of a space's graphs.

    A graph starts with its `inputs` and ends with a node labeled `output`. It may have `sum` nodes
    between operations.

    Attributes:
        max_paths: The maximum number of paths from an input to the output.
        max_path_operations: The maximum number of operations on one such path.
        identity: The operation that returns its input, if the space has one.
        null: The operation that returns zeros, if the space has one.
    """

    inputs: tuple[str, ...]
    operations: tuple[str, ...]
    max_nodes: int
    max_edges: int
    max_paths: int
    max_path_operations: int
    identity: str | None = None
    null: str | None = None

    @classmethod
    def from_blocks(
        cls, operations: tuple[str, ...], *, block_count: int, max_paths: int, identity: str
    ) -> "Grammar":
        """Return the grammar of `Graph.from_blocks` for `block_count` blocks of two branches."""
        return cls(
            inputs=_CELL_INPUTS,
            operations=operations,
            max_nodes=3 + 3 * block_count,
            max_edges=5 * block_count,
            max_paths=max_paths,
            max_path_operations=block_count,
            identity=identity,
        )

    @property
    def vocabulary(self) -> tuple[str, ...]:
        """All node labels, in the order in which encodings index them."""
        return (*self.operations, *self.inputs, "sum", "output")


@dataclass(frozen=True, slots=True)
class PairingConfig:
    """How CATE pretraining (Yan et al., 2021) pairs architectures of similar cost.

    Attributes:
        cost: The cost to compare.
        partner_count: The number of partners to sample for each architecture.
        max_cost_difference: The largest difference in `cost` within a pair. With None,
            pretraining derives it from the range of costs.
    """

    cost: CostName = "macs"
    partner_count: int = 2
    max_cost_difference: float | None = None


class OperationCounts(NamedTuple):
    """The quantities that determine a network's speed. MACs and activations are per image."""

    layer_count: int = 0
    dense_macs: int = 0
    strided_macs: int = 0
    depthwise_macs: int = 0
    matmul_macs: int = 0
    # Elements processed by normalization, activation functions, additions and pooling.
    activation_count: int = 0
    parameter_count: int = 0

    @property
    def macs(self) -> int:
        return self.dense_macs + self.strided_macs + self.depthwise_macs + self.matmul_macs

    @property
    def cost(self) -> Cost:
        return Cost(self.macs, self.parameter_count)


class LayerSummary(NamedTuple):
    """One row of a network summary. A row for a cell also has its `graph` and text `lines`."""

    name: str
    text: str
    graph: Graph | None = None
    lines: Sequence[str] = ()


class Space[Arch: Hashable](Protocol):
    """A set of architectures, each an immutable, hashable value.

    Every architecture that a space returns is canonical, so `==` means "the same network".
    """

    @property
    def name(self) -> str:
        """The name under which the space is registered and stored."""

    @property
    def genes(self) -> tuple[int, ...]:
        """The number of values of each gene. Every genome within these bounds is valid."""

    @property
    def grammar(self) -> Grammar:
        """The node labels and size limits of the graphs from `get_graphs`."""

    @property
    def surrogate_encoding(self) -> str:
        """The default encoding of the `auto` and `gp` strategies."""
        return "features+cost"

    @property
    def pairing(self) -> PairingConfig:
        """The default pairing of architectures in encoder pretraining."""
        return PairingConfig()

    def list_architectures(self) -> Sequence[Arch] | None:
        """Return every architecture, or None if there are too many to enumerate."""
        return None

    def sample(self, rng: np.random.Generator) -> Arch:
        """Draw a random architecture with `rng`; by default, from a uniform genome."""
        return self.from_genome(tuple(rng.integers(self.genes).tolist()))

    def neighbours(self, arch: Arch) -> Sequence[Arch]:
        """Return the distinct architectures that are one mutation from `arch`, without `arch`."""
        return list_single_gene_mutations(self, arch)

    @abstractmethod
    def from_genome(self, genome: Genome) -> Arch:
        """Decode `genome`. Several genomes may decode to the same architecture."""

    @abstractmethod
    def to_genome(self, arch: Arch) -> Genome:
        """Return a genome that decodes to `arch`."""

    def canonicalize(self, arch: Arch) -> Arch:
        """Return the one representative of all architectures that are equivalent to `arch`."""
        return arch

    @abstractmethod
    def get_graphs(self, arch: Arch) -> tuple[Graph, ...]:
        """Return one graph for each cell type in `arch`."""

    def get_features(self, arch: Arch) -> tuple[float, ...]:
        """Return the properties of `arch` that its graphs omit, such as width and depth."""
        return ()

    @abstractmethod
    def compute_cost(self, arch: Arch) -> Cost:
        """Return the exact MACs and parameter count of `arch` without allocating a network."""

    @abstractmethod
    def to_text(self, arch: Arch) -> str:
        """Serialize `arch` as one line."""

    @abstractmethod
    def from_text(self, text: str) -> Arch:
        """Parse the output of `to_text`; raise `UsageError` if `text` is invalid."""


class ImageSpace[Arch: Hashable](Space[Arch], Protocol):
    """A space whose architectures can be built as image classifiers for one `task`."""

    @property
    def task(self) -> Task:
        """The input shape and class count that costs refer to."""

    @abstractmethod
    def count_operations(self, arch: Arch) -> OperationCounts:
        """Return the counts from which the training time and latency of `arch` are estimated."""

    @abstractmethod
    def get_baseline_families(self) -> Sequence[Sequence[Arch]]:
        """Return families of baselines, each by increasing MACs. The first is the default."""

    @abstractmethod
    def get_warm_start(self) -> Genome:
        """Return the initial genome for `start="warm"`, as in the space's paper."""

    def restrict_macs(self, min_macs: float, max_macs: float) -> Self:
        """Return the subspace of approximately `min_macs` to `max_macs`; by default, all of it."""
        return self

    def resize(self, arch: Arch, size: str) -> Arch:
        """Return the cell of `arch` at the network `size`, such as "6@512".

        NSGA-ViT and CATE search for a cell in a small network and train it in a larger one.
        A space without network sizes returns `arch` unchanged.
        """
        return arch

    def depends_on_input(self, arch: Arch) -> bool:
        """Return False if the logits of `arch` are independent of the image for all weights."""
        return True

    def resolve_defaults(self, arch: Arch) -> Arch:
        """Make every option of `arch` that defaults by image size explicit.

        The weights of the result can then be transferred to another image size.
        """
        return arch

    def get_input_task(self, arch: Arch) -> Task:
        """Return the task of the network of `arch`, which may have an input size of its own."""
        return self.task

    def with_input_size(self, arch: Arch, size: tuple[int, int]) -> Arch:
        """Return `arch` with the input height and width `size`, if it has a size of its own."""
        return arch

    @abstractmethod
    def get_summary(self, arch: Arch) -> Sequence[LayerSummary]:
        """Describe the layers of `arch`, from the input to the head."""

    @abstractmethod
    def get_design_choices(self, arch: Arch) -> set[str]:
        """Return phrases, such as "uses attn", that distinguish `arch` from others of its cost."""


class BuiltInImageSpace[Arch: Hashable](ImageSpace[Arch]):
    """Base class of the image spaces in `spaces.registry`, with the hooks that it calls.

    Attributes:
        supported_settings: Which of "network", "final_network" and "combiner" the space accepts.
    """

    name: ClassVar[str]
    supported_settings: ClassVar[frozenset[str]] = frozenset()

    @classmethod
    @abstractmethod
    def create(cls, task: Task, sizes: Sequence[str] = (), combiner: Combiner = "add") -> Self:
        """Create the space for `task`, ignoring the arguments that it does not support.

        Args:
            task: The input shape and class count.
            sizes: The `network` setting: network sizes such as "3@256". Empty for the defaults.
            combiner: The `combiner` setting: how a cell joins its outputs.
        """

    @classmethod
    def create_reference(cls) -> Space[Any]:
        """Create the space at its published size, at which encoders are pretrained."""
        return cls()

    @classmethod
    def matches_text(cls, text: str) -> bool:
        """Return whether `text` is intended for this space, even if it is malformed."""
        return text.strip().lower().startswith(f"{cls.name}:")


def sum_operation_counts(layers: Iterable[OperationCounts]) -> OperationCounts:
    """Add the counts of `layers` field by field."""
    return OperationCounts(*map(sum, zip(*layers, strict=True)))


def format_summary(layers: Sequence[LayerSummary]) -> str:
    """Format `layers` as two columns of text: names and descriptions."""
    name_width = 2 + max(len(layer.name) for layer in layers)
    lines = []
    for layer in layers:
        lines.append(layer.name.ljust(name_width) + layer.text)
        lines += [" " * name_width + line for line in layer.lines]
    return "\n".join(lines)


def list_single_gene_mutations[Arch: Hashable](space: Space[Arch], arch: Arch) -> list[Arch]:
    """Return the other architectures of `space` that result from changing one gene of `arch`."""
    genome = space.to_genome(arch)
    mutants = (
        space.from_genome((*genome[:index], value, *genome[index + 1 :]))
        for index, value_count in enumerate(space.genes)
        for value in range(value_count)
        if value != genome[index]
    )
    return [mutant for mutant in dict.fromkeys(mutants) if mutant != arch]
