"""CATE: computation-aware Transformer encoding (Yan, Song, Liu and Zhang, 2021)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.encodings.base import compute_ancestors
from evocell.encodings.learned.base import Encoder, GraphTensors
from evocell.spaces.base import Grammar
from evocell.storage.encoder_directory import EncoderConfig

_CORRUPTION_PROBABILITY = 0.2
# A corrupted operation becomes the mask token with this probability, else a random operation.
_MASK_PROBABILITY = 0.8
_LABEL_SMOOTHING = 0.1


def compute_attention_mask(adjacency: Tensor, mask_type: str) -> Tensor:
    """Return a mask in which `[g, i, j]` is true if node i of graph g may attend to node j.

    Args:
        adjacency: Shape (graph_count, node_count, node_count).
        mask_type: With "indirect", a node attends to itself and its ancestors; with "direct", to
            itself and its parents.
    """
    if mask_type == "indirect":
        return torch.from_numpy(compute_ancestors(adjacency.numpy()))
    return adjacency.mT | torch.eye(adjacency.shape[1], dtype=torch.bool)


class Transformer(nn.Module):
    """A pre-norm Transformer encoder without position embeddings, so node order has no effect."""

    def __init__(self, layer_count: int, feedforward_size: int, config: EncoderConfig) -> None:
        super().__init__()
        self.head_count = config.heads
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                d_model=config.width,
                nhead=config.heads,
                dim_feedforward=feedforward_size,
                dropout=config.dropout,
                activation="gelu",
                batch_first=True,
                norm_first=True,
            )
            for _ in range(layer_count)
        )
        self.norm = nn.LayerNorm(config.width)

    def forward(self, states: Tensor, attention_mask: Tensor) -> Tensor:
        """Transform `states`, shape (graph_count, node_count, width), under `attention_mask`."""
        # torch expects one mask per head, with true for the pairs that are blocked.
        is_blocked = ~attention_mask.repeat_interleave(self.head_count, dim=0)
        for layer in self.layers:
            states = layer(states, is_blocked)
        output: Tensor = self.norm(states)
        return output


class CrossAttention(nn.Module):
    """Predicts the operations of a pair of graphs. A node also attends to the other graph."""

    def __init__(self, operation_count: int, config: EncoderConfig) -> None:
        super().__init__()
        self.segments = nn.Parameter(0.1 * torch.randn(2, 1, 1, config.width))
        self.transformer = Transformer(config.cross_layers, config.cross_ffn, config)
        self.head = nn.Linear(config.width, operation_count)

    def forward(self, states: Tensor, attention_mask: Tensor, is_node: Tensor) -> Tensor:
        """Return logits of shape (2, pair_count, node_count, operation_count).

        Args:
            states: Shape (2, pair_count, node_count, width).
            attention_mask: Within each graph, shape (2, pair_count, node_count, node_count).
            is_node: False for padding, shape (2, pair_count, node_count).
        """
        pair_states = torch.cat([*(states + self.segments)], dim=1)
        cross_mask = is_node[:, :, None].expand_as(attention_mask)
        first_mask = torch.cat([attention_mask[0], cross_mask[1]], dim=2)
        second_mask = torch.cat([cross_mask[0], attention_mask[1]], dim=2)
        pair_states = self.transformer(pair_states, torch.cat([first_mask, second_mask], dim=1))
        return torch.stack(self.head(pair_states).chunk(2, dim=1))


class Cate(Encoder):
    """A Transformer over a graph's operations. The embedding is the state of the output node.

    Pretraining is masked language modeling on pairs of graphs of similar cost.
    """

    def __init__(self, grammar: Grammar, config: EncoderConfig) -> None:
        super().__init__(grammar, config)
        self.mask_index = self.padding_index + 1
        self.tokens = nn.Embedding(self.mask_index + 1, config.width)
        self.transformer = Transformer(config.layers, config.ffn, config)
        self.decoder = CrossAttention(len(grammar.operations), config)

    def embed_graphs(self, graphs: GraphTensors) -> Tensor:
        attention_mask = compute_attention_mask(graphs.adjacency, self.config.mask)
        states: Tensor = self.transformer(self.tokens(graphs.operations), attention_mask)
        # A view would keep the states of all nodes in memory.
        return states[:, -1].clone()

    def corrupt_operations(self, operations: Tensor) -> tuple[Tensor, Tensor]:
        """Return a corrupted copy of `operations`, and a mask of the corrupted elements.

        Input, sum, output and padding nodes are never corrupted.
        """
        operation_count = len(self.grammar.operations)
        is_selected = torch.rand(operations.shape) < _CORRUPTION_PROBABILITY
        is_corrupted = is_selected & (operations < operation_count)
        is_masked = torch.rand(operations.shape) < _MASK_PROBABILITY
        random_operations = torch.randint_like(operations, operation_count)
        replacements = torch.where(is_masked, self.mask_index, random_operations)
        return torch.where(is_corrupted, replacements, operations), is_corrupted

    def compute_loss(self, graphs: GraphTensors, partners: GraphTensors) -> Tensor:
        """Return the cross-entropy per corrupted operation of `graphs` and `partners`."""
        operations = torch.stack([graphs.operations, partners.operations])
        adjacency = torch.cat([graphs.adjacency, partners.adjacency])
        attention_mask = compute_attention_mask(adjacency, self.config.mask)
        corrupted_operations, is_corrupted = self.corrupt_operations(operations)
        states = self.transformer(self.tokens(corrupted_operations.flatten(0, 1)), attention_mask)
        logits = self.decoder(
            states.unflatten(0, (2, -1)),
            attention_mask.unflatten(0, (2, -1)),
            operations != self.padding_index,
        )
        total_loss = F.cross_entropy(
            logits[is_corrupted],
            operations[is_corrupted],
            reduction="sum",
            label_smoothing=_LABEL_SMOOTHING,
        )
        return total_loss / is_corrupted.sum().clamp(min=1)
