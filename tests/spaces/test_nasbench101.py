"""The NAS-Bench-101 space, checked against the benchmark's published data."""

from collections import Counter

import numpy as np
import pyarrow.parquet as pq
import pytest

from evocell.core.errors import UsageError
from evocell.spaces.nasbench101 import space as space_module
from evocell.spaces.nasbench101.cell import Cell, compute_official_hash, list_all_cells

SPACE = space_module.NasBench101()
PUBLISHED_CELL = SPACE.from_matrix(
    "0100110001000000010010000010000001000000010000000",
    "input,conv3x3-bn-relu,maxpool3x3,conv3x3-bn-relu,conv3x3-bn-relu,conv1x1-bn-relu,output",
)


def test_cell_count_per_vertex_count_matches_published():
    cell_counts = Counter(cell.vertex_count for cell in list_all_cells())
    assert cell_counts == {2: 1, 3: 6, 4: 84, 5: 2_441, 6: 62_010, 7: 359_082}


def test_hash_and_parameter_count_match_published_cell():
    assert SPACE.to_text(PUBLISHED_CELL) == "00005c142e6f48ac74fdcf73e3439874"
    assert SPACE.compute_cost(PUBLISHED_CELL).params == 8_555_530


def test_from_text_looks_up_hash(monkeypatch):
    cells = SPACE.neighbours(PUBLISHED_CELL)
    # Hashing the whole space takes a minute.
    cells_by_hash = {compute_official_hash(cell): cell for cell in cells}
    monkeypatch.setattr(space_module, "_get_cells_by_hash", lambda: cells_by_hash)
    assert [SPACE.from_text(SPACE.to_text(cell)) for cell in cells] == cells


def test_from_text_rejects_text_of_another_space():
    with pytest.raises(UsageError, match="is not the hash"):
        SPACE.from_text("nsga-vit:3@256")


def test_macs_match_manual_calculation():
    # Every cell has a 1x1 input projection and a 1x1 convolution.
    cell = Cell(edges=((0, 1), (1, 2)), labels=(1,))
    stem_macs = 32**2 * 27 * 128
    cell_macs = 32**2 * 6 * 128**2 + 16**2 * 5.5 * 256**2 + 8**2 * 5.5 * 512**2
    head_macs = 512 * 10
    assert SPACE.compute_cost(cell).macs == stem_macs + cell_macs + head_macs


def test_distinct_cells_have_distinct_hashes():
    rng = np.random.default_rng(0)
    cells = {SPACE.sample(rng) for _ in range(2000)}
    assert len({compute_official_hash(cell) for cell in cells}) == len(cells)


def test_isomorphic_cells_have_same_canonical_form_and_hash():
    first = Cell(((0, 1), (0, 3), (1, 2), (2, 4), (3, 4)), (2, 0, 1))
    second = Cell(((0, 1), (0, 2), (1, 4), (2, 3), (3, 4)), (1, 2, 0))
    assert SPACE.canonicalize(first) == SPACE.canonicalize(second)
    assert compute_official_hash(first) == compute_official_hash(second)


def test_neighbours_include_vertex_insertions():
    neighbours = SPACE.neighbours(Cell(edges=((0, 1),), labels=()))
    assert {cell.labels for cell in neighbours} == {(0,), (1,), (2,)}


def test_hashes_and_parameter_counts_match_table(shared_data):
    # Every 50th row; benchmarks/cate/checks.py checks all of them.
    rows = pq.read_table(shared_data / "nas" / "nasbench101_cells.parquet")[::50].to_pylist()
    cells = [SPACE.from_matrix(row["adjacency"], row["ops"]) for row in rows]
    assert [SPACE.to_text(cell) for cell in cells] == [row["hash"] for row in rows]
    assert [SPACE.compute_cost(cell).params for cell in cells] == [row["params"] for row in rows]
