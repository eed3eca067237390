"""NAS-Bench-101 cells: pruning, canonical vertex order, hashing and enumeration."""

from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import md5
from itertools import combinations, permutations, product
from typing import NamedTuple

OPERATIONS = ("conv3x3-bn-relu", "conv1x1-bn-relu", "maxpool3x3")
MAX_VERTICES = 7
MAX_EDGES = 9

Edges = tuple[tuple[int, int], ...]
# A permutation of the interior vertices.
_VertexOrder = tuple[int, ...]


class Cell(NamedTuple):
    """A graph whose first vertex is the input and whose last vertex is the output.

    Attributes:
        edges: (source, target) pairs with source < target.
        labels: The index in `OPERATIONS` of each interior vertex.
    """

    edges: Edges
    labels: tuple[int, ...]

    @property
    def vertex_count(self) -> int:
        return len(self.labels) + 2


def canonicalize_cell(edges: Iterable[tuple[int, int]], labels: tuple[int, ...]) -> Cell | None:
    """Prune the graph of `edges` and `labels`, and order its vertices as the benchmark does.

    Returns:
        The cell, or None if it has no path from input to output or more than `MAX_EDGES` edges.
    """
    edges, orders = _canonicalize_edges(tuple(sorted(edges)), len(labels) + 2)
    if not 0 < len(edges) <= MAX_EDGES:
        return None
    return Cell(edges, min(tuple(labels[vertex - 1] for vertex in order) for order in orders))


def compute_official_hash(cell: Cell) -> str:
    """Return the benchmark's isomorphism-invariant MD5 hash of `cell` (Ying et al., 2019)."""
    vertices = range(cell.vertex_count)
    predecessors = [
        [source for source, target in cell.edges if target == vertex] for vertex in vertices
    ]
    successors = [
        [target for source, target in cell.edges if source == vertex] for vertex in vertices
    ]
    labels = (-1, *cell.labels, -2)
    hashes = [
        _hash_text(str((len(successors[vertex]), len(predecessors[vertex]), labels[vertex])))
        for vertex in vertices
    ]
    for _ in vertices:
        next_hashes = []
        for vertex in vertices:
            incoming = "".join(sorted([hashes[source] for source in predecessors[vertex]]))
            outgoing = "".join(sorted([hashes[target] for target in successors[vertex]]))
            next_hashes.append(_hash_text(f"{incoming}|{outgoing}|{hashes[vertex]}"))
        hashes = next_hashes
    return _hash_text(str(sorted(hashes)))


@cache
def list_all_cells() -> tuple[Cell, ...]:
    """Enumerate the 423,624 canonical cells, by increasing vertex count."""
    cells: dict[Cell | None, None] = {}
    for vertex_count in range(2, MAX_VERTICES + 1):
        topologies = {
            _canonicalize_edges(edges, vertex_count)[0]
            for edges in _generate_connected_edge_sets(vertex_count)
        }
        for edges in sorted(topologies):
            labelings = product(range(len(OPERATIONS)), repeat=vertex_count - 2)
            cells |= dict.fromkeys(canonicalize_cell(edges, labels) for labels in labelings)
    return tuple(filter(None, cells))


@cache
def _canonicalize_edges(edges: Edges, vertex_count: int) -> tuple[Edges, list[_VertexOrder]]:
    """Prune the sorted `edges`, and renumber the vertices to minimize the adjacency bit mask.

    Returns:
        The new edges and every vertex order that gives them; no orders if the graph is invalid.
    """
    output = vertex_count - 1
    connected_vertices = _find_connected_vertices(edges, output)
    edges = tuple(edge for edge in edges if connected_vertices.issuperset(edge))
    if not 0 < len(edges) <= MAX_EDGES:
        return edges, []
    results_by_mask: dict[int, tuple[Edges, list[_VertexOrder]]] = {}
    for order in permutations(sorted(connected_vertices - {0, output})):
        new_index = {vertex: index for index, vertex in enumerate((0, *order, output))}
        if all(new_index[source] < new_index[target] for source, target in edges):
            new_edges = tuple(
                sorted((new_index[source], new_index[target]) for source, target in edges)
            )
            mask = sum(1 << (source + target * (target - 1) // 2) for source, target in new_edges)
            _, orders = results_by_mask.setdefault(mask, (new_edges, []))
            orders.append(order)
    return results_by_mask[min(results_by_mask)]


def _find_connected_vertices(edges: Edges, output: int) -> set[int]:
    """Return the vertices on a path from vertex 0 to `output` through the sorted `edges`."""
    descendants = {0}
    for source, target in edges:
        if source in descendants:
            descendants.add(target)
    ancestors = {output}
    for source, target in reversed(edges):
        if target in ancestors:
            ancestors.add(source)
    return descendants & ancestors


def _generate_connected_edge_sets(vertex_count: int) -> Iterator[Edges]:
    """Yield the edge sets in which all `vertex_count` vertices are on an input-output path."""
    for edge_count in range(vertex_count - 1, MAX_EDGES + 1):
        for edges in combinations(combinations(range(vertex_count), 2), edge_count):
            sources, targets = zip(*edges, strict=True)
            if len(set(sources)) == len(set(targets)) == vertex_count - 1:
                yield edges


def _hash_text(text: str) -> str:
    return md5(text.encode(), usedforsecurity=False).hexdigest()
