"""Generalization outside the pretraining space: pretrain on sparse cells, then search dense ones.

NAS-Bench-101: from at most 6 vertices and 7 edges, to 6 vertices and more edges.
NAS-Bench-201: from at most 4 edges that are not `none`, to 5 or 6.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import evocell
from benchmarks.cate.common import (
    create_parser,
    format_regrets,
    open_tables,
    print_titled_header,
    search_table,
)
from benchmarks.common import print_row
from evocell.research.tables.table import TableRow, TabularBenchmark
from evocell.spaces.listed import ListedSpace
from evocell.spaces.registry import SPACES

# A NAS-Bench-201 cell is a tuple of operation indices, in which 0 is `none`.
IS_SPARSE: dict[str, Callable[[Any], bool]] = {
    "nasbench101": lambda cell: cell.vertex_count <= 6 and len(cell.edges) <= 7,
    "nasbench201": lambda cell: cell.count(0) >= 2,
}
IS_DENSE: dict[str, Callable[[Any], bool]] = {
    "nasbench101": lambda cell: cell.vertex_count == 6 and len(cell.edges) > 7,
    "nasbench201": lambda cell: cell.count(0) < 2,
}


def main() -> None:
    parser = create_parser(__doc__, default_seed_count=20)
    parser.add_argument("--time", default="10m", help="the pretraining time of each encoder")
    arguments = parser.parse_args()

    for name, table in open_tables(arguments).items():
        space = SPACES[name]()
        sparse_archs = list(filter(IS_SPARSE[name], space.list_architectures() or ()))
        dense_archs = list(filter(IS_DENSE[name], table.list_reference_archs()))
        accuracies = table.get_valid_accuracies(dense_archs)
        dense_rows = (
            TableRow(arch, valid_accuracies=[accuracy], test_accuracies=[])
            for arch, accuracy in zip(dense_archs, accuracies, strict=True)
        )
        dense_table = TabularBenchmark(name, space, dense_rows)

        title = f"{name}: from {len(sparse_archs):,} cells to {len(dense_archs):,}"
        print_titled_header(title, "Encoding", "Regret after 50", "After 150")
        with tempfile.TemporaryDirectory() as encoder_directory:
            sparse_space = ListedSpace(space, sparse_archs)
            evocell.pretrain(sparse_space, out=encoder_directory, time=arguments.time, quiet=True)
            encodings = {"`adjacency-one-hot`": "adjacency", "`cate`": encoder_directory}
            for row_title, encoding in encodings.items():
                result = search_table(
                    dense_table, strategy="predictor", encoding=encoding, seeds=arguments.seeds
                )
                print_row(row_title, *format_regrets(result, 50, 150))


if __name__ == "__main__":
    main()
