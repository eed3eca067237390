"""The DARTS spaces: text forms, and costs against published figures."""

import pyarrow.parquet as pq
import pytest

from evocell.core.errors import UsageError
from evocell.spaces.darts.cell import Genotype, list_branches, parse_cell
from evocell.spaces.darts.image_space import DartsImageSpace
from evocell.spaces.darts.space import DartsCellSpace

CELL_SPACE = DartsCellSpace(depth=20, width=36)
IMAGE_SPACE = DartsImageSpace()
# The second-order cell of the DARTS paper.
DARTS_V2 = (
    "Genotype(normal=[('sep_conv_3x3', 0), ('sep_conv_3x3', 1), ('sep_conv_3x3', 0), "
    "('sep_conv_3x3', 1), ('sep_conv_3x3', 1), ('skip_connect', 0), ('skip_connect', 0), "
    "('dil_conv_3x3', 2)], normal_concat=range(2, 6), reduce=[('max_pool_3x3', 0), "
    "('max_pool_3x3', 1), ('skip_connect', 2), ('max_pool_3x3', 1), ('max_pool_3x3', 0), "
    "('skip_connect', 2), ('skip_connect', 2), ('max_pool_3x3', 1)], reduce_concat=[2])"
)


def count_batch_norms(cell, *, is_reduction):
    """Count the batch norms in the branches of `cell`."""
    norm_count = 0
    for operation, source in list_branches(cell):
        is_strided_skip = operation == "skip_connect" and is_reduction and source < 2
        if operation.startswith("sep_conv"):
            norm_count += 2
        elif operation.startswith("dil_conv") or is_strided_skip:
            norm_count += 1
    return norm_count


@pytest.mark.parametrize(
    ("text", "expected_params"),
    [("cate-small", 3.5e6), ("cate-large", 4.1e6), pytest.param(DARTS_V2, 3.3e6, id="darts-v2")],
)
def test_parameter_count_matches_published(text, expected_params):
    cost = CELL_SPACE.compute_cost(CELL_SPACE.from_text(text))
    assert cost.params == pytest.approx(expected_params, abs=5e4)


@pytest.mark.parametrize("name", ["cate-small", "cate-large"])
def test_published_cell_round_trips_through_genotype_text(name):
    arch = CELL_SPACE.from_text(name)
    assert CELL_SPACE.from_text(CELL_SPACE.to_text(arch)) == arch


def test_genotype_has_two_graphs_of_15_nodes():
    graphs = CELL_SPACE.get_graphs(CELL_SPACE.from_text("cate-small"))
    assert [len(graph.operations) for graph in graphs] == [15, 15]


def test_parameter_counts_match_nasbench301_table(shared_data):
    # The table omits the affine parameters of the batch norms in branches; DARTS counts them.
    normal_cell_channels = 2 * (32 + 64 + 128)
    reduction_cell_channels = 64 + 128
    for row in pq.read_table(shared_data / "nas" / "nasbench301_sample.parquet").to_pylist():
        arch = Genotype(parse_cell(row["normal"]), parse_cell(row["reduce"]))
        affine_params = 2 * (
            count_batch_norms(arch.normal, is_reduction=False) * normal_cell_channels
            + count_batch_norms(arch.reduce, is_reduction=True) * reduction_cell_channels
        )
        assert DartsCellSpace().compute_cost(arch).params - affine_params == round(
            row["params_m"] * 1e6
        )


def test_cell_space_rejects_text_of_another_space():
    with pytest.raises(UsageError, match="is not a DARTS cell"):
        CELL_SPACE.from_text("nsga-vit:3@256")


def test_distinct_normal_and_reduction_cells_round_trip_through_text():
    arch = IMAGE_SPACE.from_text(f"{DARTS_V2}:8@16:imagenet")
    text = IMAGE_SPACE.to_text(arch)
    assert text.startswith("darts:sep3.0+sep3.1/")
    assert text.endswith("/maxpool3.1+skip.2:8@16:imagenet")
    assert IMAGE_SPACE.from_text(text.upper()) == arch


def test_resize_keeps_cell():
    resized = IMAGE_SPACE.resize(IMAGE_SPACE.from_text("cate-small:2@4"), "8@16:imagenet")
    assert IMAGE_SPACE.to_text(resized) == "cate-small:8@16:imagenet"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cate-smal:8@16", "did you mean 'cate-small'"),
        ("cate-small:1@16", "2 to 48 cells"),
        ("cate-small:8@16:conv", "not a size or a stem"),
        ("darts:sep3.0+sep7.1", "operation 'sep7'"),
        ("darts:sep3.0+sep3.1", "not a DARTS cell"),
    ],
)
def test_from_text_rejects_malformed_text(text, message):
    with pytest.raises(UsageError, match=message):
        IMAGE_SPACE.from_text(text)
