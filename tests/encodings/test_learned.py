"""The learned encoders. The CATE tests cover where its reference code departs from the paper."""

import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evocell.core.errors import UsageError
from evocell.encodings.base import GraphBatch
from evocell.encodings.learned.cate import Cate
from evocell.encodings.learned.pairs import sample_cost_pairs
from evocell.encodings.learned.serialization import read_encoder
from evocell.encodings.registry import LEARNED_ENCODINGS, SHIPPED_ENCODERS_DIRECTORY
from evocell.settings.schema import PretrainSettings
from evocell.spaces.base import Graph
from evocell.spaces.nasbench101.cell import Cell
from evocell.spaces.nasbench101.space import NasBench101
from evocell.spaces.nasbench201 import NasBench201
from evocell.spaces.registry import SPACES
from evocell.storage.encoder_directory import EncoderConfig

NASBENCH101 = NasBench101()


@pytest.fixture(params=SPACES)
def space(request):
    return SPACES[request.param]()


def make_batch(space, archs):
    return GraphBatch.from_graphs([space.get_graphs(arch)[0] for arch in archs], space.grammar)


def shuffle_nodes(graph, input_count, rng):
    """Return `graph` in a random topological order, with its inputs first and its output last."""
    output_node = len(graph.operations) - 1
    order = list(range(input_count))
    remaining = list(range(input_count, output_node))
    while remaining:
        sources = [node for node in remaining if not graph.adjacency[remaining, node].any()]
        order.append(rng.choice(sources))
        remaining.remove(order[-1])
    order.append(output_node)
    operations = tuple(graph.operations[node] for node in order)
    return Graph(graph.adjacency[np.ix_(order, order)], operations)


@pytest.mark.parametrize("encoding", LEARNED_ENCODINGS)
def test_embedding_is_invariant_to_topological_order(space, encoding):
    if space.name == "pretrained":
        pytest.skip("its graphs are chains, which have one topological order")
    rng = np.random.default_rng(0)
    graphs = [space.get_graphs(space.sample(rng))[0] for _ in range(20)]
    shuffled_graphs = [shuffle_nodes(graph, len(space.grammar.inputs), rng) for graph in graphs]
    batch = GraphBatch.from_graphs(graphs, space.grammar)
    shuffled_batch = GraphBatch.from_graphs(shuffled_graphs, space.grammar)
    assert not np.array_equal(shuffled_batch.operations, batch.operations)
    encoder = read_encoder(SHIPPED_ENCODERS_DIRECTORY / f"{encoding}-{space.name}", space)
    np.testing.assert_allclose(encoder.encode(shuffled_batch), encoder.encode(batch), atol=1e-3)


def test_cate_padding_and_mask_tokens_are_outside_vocabulary(space):
    cate = Cate(space.grammar, EncoderConfig())
    token_indices = [*range(len(space.grammar.vocabulary)), cate.padding_index, cate.mask_index]
    assert sorted(token_indices) == list(range(cate.tokens.num_embeddings))


def test_cate_corrupts_only_operations_at_published_rates(space):
    rng = np.random.default_rng(0)
    cate = Cate(space.grammar, EncoderConfig())
    operation_count = len(space.grammar.operations)
    batch = make_batch(space, [space.sample(rng) for _ in range(2000)])
    tokens = torch.from_numpy(batch.operations)
    is_operation = tokens < operation_count

    torch.manual_seed(0)
    corrupted_tokens, is_corrupted = cate.corrupt_operations(tokens)
    replacements = corrupted_tokens[is_corrupted]
    assert torch.equal(corrupted_tokens[~is_corrupted], tokens[~is_corrupted])
    assert not is_corrupted[~is_operation].any()
    assert is_corrupted[is_operation].float().mean() == pytest.approx(0.2, abs=0.02)
    assert (replacements == cate.mask_index).float().mean() == pytest.approx(0.8, abs=0.04)
    assert set(replacements.tolist()) == {*range(operation_count), cate.mask_index}


@pytest.mark.parametrize(
    ("mask", "expected_dependence"),
    [("indirect", [True, True, True]), ("direct", [False, False, True])],
)
def test_cate_output_node_attends_to_predecessors(mask, expected_dependence):
    torch.manual_seed(0)
    cate = Cate(NASBENCH101.grammar, EncoderConfig(layers=1, mask=mask))
    chain_edges = ((0, 1), (1, 2), (2, 3), (3, 4))
    cells = [Cell(chain_edges, labels) for labels in ((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1))]
    original, *variants = cate.encode(make_batch(NASBENCH101, cells))
    dependence = [not np.allclose(original, variant, atol=1e-5) for variant in variants]
    assert dependence == expected_dependence


@pytest.mark.parametrize("is_padding", [False, True])
def test_cate_cross_attention_ignores_only_padding_of_partner(is_padding):
    torch.manual_seed(0)
    decoder = Cate(NASBENCH101.grammar, EncoderConfig()).decoder.eval()
    attention_mask = torch.eye(7, dtype=torch.bool).expand(2, 1, 7, 7)
    partner_node = (1, 0, 5)
    is_node = torch.ones(2, 1, 7, dtype=torch.bool)
    is_node[partner_node] = not is_padding
    states = torch.randn(2, 1, 7, 64)

    logits, _ = decoder(states, attention_mask, is_node)
    states[partner_node] = torch.randn(64)
    new_logits, _ = decoder(states, attention_mask, is_node)
    assert torch.allclose(new_logits, logits, atol=1e-6) == is_padding


def test_cate_preset_has_published_hyperparameters():
    settings = PretrainSettings.load(None, {"preset": "cate"})
    cate = Cate(NASBENCH101.grammar, settings)
    layers = cate.transformer.layers
    cross_layers = cate.decoder.transformer.layers
    assert len(layers) == 12
    assert layers[0].linear1.weight.shape == (128, 64)
    assert layers[0].self_attn.num_heads == 8
    assert len(cross_layers) == 24
    assert cross_layers[0].linear1.weight.shape == (256, 64)
    assert cross_layers[0].dropout.p == 0.1
    assert settings.batch_size == 1024
    assert settings.epochs == 10
    assert settings.learning_rate == 1e-3


@given(costs=st.lists(st.integers(0, 40), min_size=2, max_size=30), delta=st.integers(0, 10))
def test_pairs_match_exhaustive_search(costs, delta):
    pairs = sample_cost_pairs(
        np.array(costs), partner_count=400, max_cost_difference=delta, rng=np.random.default_rng(0)
    )
    for index, cost in enumerate(costs):
        partners = pairs[pairs[:, 0] == index, 1]
        eligible_partners = {
            other_index
            for other_index, other_cost in enumerate(costs)
            if other_index != index and 0 <= cost - other_cost <= delta
        }
        assert len(partners) == 400
        if eligible_partners:
            assert set(partners) == eligible_partners


def test_pairing_scales_to_million_architectures():
    """A quadratic algorithm would need a terabyte of memory, or days."""
    rng = np.random.default_rng(0)
    costs = rng.integers(10**6, size=10**6)
    pairs = sample_cost_pairs(costs, partner_count=1, max_cost_difference=500, rng=rng)
    cost_differences = costs[pairs[:, 0]] - costs[pairs[:, 1]]
    assert cost_differences.max() == 500
    assert np.median(cost_differences) == pytest.approx(250, abs=5)


def test_weights_of_another_encoder_are_rejected(tmp_path):
    directory = shutil.copytree(SHIPPED_ENCODERS_DIRECTORY / "cate-nasbench201", tmp_path / "copy")
    shutil.copy(SHIPPED_ENCODERS_DIRECTORY / "dvae-nasbench201" / "encoder.safetensors", directory)
    with pytest.raises(UsageError, match=r"encoder\.safetensors is missing or corrupt"):
        read_encoder(directory, NasBench201())
