"""The thesis space: costs against published figures, canonical form, baselines and text form."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.spaces.blocks import Branch
from evocell.spaces.thesis.arch import ThesisArch
from evocell.spaces.thesis.cell import OPERATIONS, Cell, canonicalize_cell
from evocell.spaces.thesis.space import WARM_START, ThesisSpace

SPACE = ThesisSpace()
GENOMES = st.tuples(*(st.integers(0, value_count - 1) for value_count in SPACE.genes))


def generate_block_orders(cell):
    """Yield every topological order of the blocks of `cell`, by brute force."""
    for order in permutations(range(len(cell.blocks))):
        new_state = {0: 0, 1: 1} | {old + 2: new + 2 for new, old in enumerate(order)}
        blocks = [
            [Branch(operation, new_state[source]) for operation, source in cell.blocks[index]]
            for index in order
        ]
        is_topological = all(
            branch.source < state for state, block in enumerate(blocks, start=2) for branch in block
        )
        if is_topological:
            yield tuple(tuple(sorted(block, reverse=True)) for block in blocks)


@pytest.mark.parametrize(
    ("text", "expected_params"),
    [
        ("vit:3@256", 5.14e6),
        ("vit:6@512", 41.01e6),
        ("vit:6@512:conv", 42.80e6),
        ("nsga-vit:3@256", 5.567e6),
        ("nsga-vit:6@512", 44.22e6),
        ("nsga-vit-a:3@256", 8.14e6),
        ("nsga-vit-a2:3@256", 7.74e6),
        ("nsga-vit-b2:3@256", 5.96e6),
    ],
)
def test_parameter_count_matches_published(text, expected_params):
    cost = SPACE.compute_cost(SPACE.from_text(text))
    assert cost.params == pytest.approx(expected_params, rel=0.01)


def test_cost_matches_manual_calculation():
    # An 8x8 grayscale image gives 4 patches and a class token: 5 tokens of width 16.
    space = ThesisSpace(Task(channels=1, height=8, width=8, class_count=3))
    macs_by_layer = {
        "stem": 4 * 16 * 16,
        "projection": 5 * 16 * 16,
        "attn4": 5 * 4 * 16 * 16 + 2 * 5 * 5 * 16,
        "conv3": 5 * 3 * 16 * 16,
        "ffn": 5 * 2 * 16 * 64,
        "head": 16 * 3,
    }
    params_by_layer = {
        "stem": 272,
        "class_token": 16,
        "positions": 80,
        "projections": 512,
        "norms": 96,
        "attn4": 1088,
        "conv3": 768,
        "ffn": 2048,
        "head": 51,
    }
    cost = space.compute_cost(space.from_text("attn4.1+conv3.1/ffn.2+skip.2:1@16"))
    assert cost.macs == sum(macs_by_layer.values())
    assert cost.params == sum(params_by_layer.values())


@pytest.mark.parametrize(("name", "expected_macs"), [("nsga-vit", 365e6), ("vit", 346e6)])
def test_macs_include_token_convolutions_and_attention(name, expected_macs):
    # The authors' counter omits both and reports about 1 M MACs for these networks.
    unread_projection_macs = 3 * 65 * 256 * 256
    macs = SPACE.compute_cost(SPACE.from_text(f"{name}:3@256")).macs
    assert macs + unread_projection_macs == pytest.approx(expected_macs, rel=0.01)


@given(GENOMES)
def test_all_block_orders_have_same_canonical_form(genome):
    cell = SPACE.from_genome(genome).cell
    assert {canonicalize_cell(Cell(blocks)) for blocks in generate_block_orders(cell)} == {cell}


@given(GENOMES)
def test_canonical_form_is_isomorphic_to_genome(genome):
    branches = [Branch(OPERATIONS[genome[index]], genome[index + 1]) for index in range(0, 20, 2)]
    raw_cell = Cell(tuple(zip(branches[::2], branches[1::2], strict=True)))
    canonical_cell = SPACE.from_genome(genome).cell
    assert set(generate_block_orders(canonical_cell)) == set(generate_block_orders(raw_cell))


def test_warm_start_is_skip_block_followed_by_vit():
    expected = "skip.1+skip.1/attn8.2+skip.2/ffn.3+skip.3/attn8.4+skip.4/ffn.5+skip.5:3@256"
    assert SPACE.to_text(SPACE.from_genome(WARM_START)) == expected


def test_to_text_names_reordered_published_cell():
    arch = SPACE.from_text("skip.1+attn8.1/skip.2+ffn.2/skip.3+attn8.3/ffn.4+skip.4:2@64:CONV:p4")
    assert SPACE.to_text(arch) == "vit:2@64:conv"


def test_graph_has_input_branch_sum_and_output_nodes():
    block = (Branch("ffn", 0), Branch("skip", 1))
    (graph,) = SPACE.get_graphs(ThesisArch(Cell((block,))))
    assert graph.operations == ("input0", "input1", "ffn", "skip", "sum", "output")
    assert np.argwhere(graph.adjacency).tolist() == [[0, 2], [1, 3], [2, 4], [3, 4], [4, 5]]


@pytest.mark.parametrize("resolution", [4, 28, 32, 64, 224, 512])
def test_baselines_cover_cost_range_and_have_genomes(resolution):
    space = ThesisSpace.create(Task(3, resolution, resolution, 10))
    baselines, *other_families = space.get_baseline_families()
    assert space.compute_cost(baselines[-1]).macs > 100 * space.compute_cost(baselines[0]).macs
    for arch in (*baselines, *(family[0] for family in other_families)):
        assert space.depends_on_input(arch)
        assert space.from_genome(space.to_genome(arch)) == arch


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nsgavit:3@256", "did you mean 'nsga-vit'"),
        ("vit:3x256", "DEPTH@WIDTH"),
        ("vit:3@100", "multiple of 16"),
        ("vit:0@64", "1 to 48 cells"),
        ("atn4.1+skip.1", "did you mean 'attn4'"),
        ("ffn.2+skip.1", "before it is computed"),
        ("ffn+skip", "not a block"),
    ],
)
def test_from_text_rejects_malformed_text(text, message):
    with pytest.raises(UsageError, match=message):
        SPACE.from_text(text)


def test_increasing_depth_from_one_keeps_all_cells_active():
    space = ThesisSpace.create(Task(), ["1@16", "3@256"])
    shallow = space.from_text("nsga-vit:1@16")
    expected = space.from_text("nsga-vit:3@256")
    cell_genome = space.to_genome(shallow)[:-1]
    assert space.resize(shallow, "3@256") == expected
    assert space.from_genome((*cell_genome, 1)) == expected
