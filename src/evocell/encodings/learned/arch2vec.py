"""arch2vec (Yan et al., 2020)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.encodings.learned.base import Encoder, GraphTensors, sample_latent
from evocell.spaces.base import Grammar
from evocell.storage.encoder_directory import EncoderConfig

# A graph has few bits of information, so a weight of 1 causes posterior collapse.
_KL_WEIGHT = 0.05


class Arch2Vec(Encoder):
    """A variational graph autoencoder whose encoder is a graph isomorphism network (GIN).

    A graph's embedding is the sum of the posterior means of its nodes.
    """

    def __init__(self, grammar: Grammar, config: EncoderConfig) -> None:
        super().__init__(grammar, config)
        width = config.width
        token_count = self.padding_index + 1
        self.tokens = nn.Embedding(token_count, width)
        # GIN's 1 + ε per layer: the weight of a node's own state relative to its neighbors'.
        self.own_weights = nn.Parameter(torch.ones(config.layers))
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.LayerNorm(width)
            )
            for _ in range(config.layers)
        )
        self.posterior = nn.Linear(width, 2 * config.latent)
        self.decoder = nn.Linear(config.latent, token_count)

    def embed_graphs(self, graphs: GraphTensors) -> Tensor:
        is_node = graphs.operations != self.padding_index
        mean, _ = self._compute_posterior(graphs)
        return (mean * is_node[:, :, None]).sum(dim=1)

    def compute_loss(self, graphs: GraphTensors, partners: GraphTensors) -> Tensor:
        """Reconstruct operations from the nodes' latents, and edges from their inner products."""
        is_node = graphs.operations != self.padding_index
        mean, log_variance = self._compute_posterior(graphs)
        latents, kl_divergence = sample_latent(mean, log_variance)
        is_possible_edge = (is_node[:, :, None] & is_node[:, None]).triu(1)
        edge_loss = F.binary_cross_entropy_with_logits(
            (latents @ latents.mT)[is_possible_edge],
            graphs.adjacency[is_possible_edge].float(),
            reduction="sum",
        )
        operation_loss = F.cross_entropy(
            self.decoder(latents[is_node]), graphs.operations[is_node], reduction="sum"
        )
        total_loss = edge_loss + operation_loss + _KL_WEIGHT * kl_divergence[is_node].sum()
        return total_loss / len(graphs.operations)

    def _compute_posterior(self, graphs: GraphTensors) -> tuple[Tensor, Tensor]:
        """Return the mean and log variance, each of shape (graph_count, node_count, latent)."""
        undirected_adjacency = (graphs.adjacency | graphs.adjacency.mT).float()
        states = self.tokens(graphs.operations)
        for layer, self_weight in zip(self.layers, self.own_weights, strict=True):
            states = states + layer(self_weight * states + undirected_adjacency @ states)
        mean, log_variance = self.posterior(states).chunk(2, dim=2)
        return mean, log_variance
