"""D-VAE (Zhang et al., 2019)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.encodings.learned.base import Encoder, GraphTensors, sample_latent
from evocell.spaces.base import Grammar
from evocell.storage.encoder_directory import EncoderConfig

_KL_WEIGHT = 0.005
# With unscaled sampling noise, the decoder learns to ignore the latent vector.
_NOISE_SCALE = 0.01


class Propagation(nn.Module):
    """Computes a node's state: a GRU of its operation and the gated sum of its parents' states."""

    def __init__(self, token_count: int, width: int) -> None:
        super().__init__()
        self.token_count = token_count
        self.cell = nn.GRUCell(token_count, width)
        self.gate = nn.Linear(width, 2 * width)

    def compute_state(self, operations: Tensor, message_sums: Tensor) -> Tensor:
        """Return the state of one node per graph for each of several alternative sets of parents.

        Args:
            operations: The node's operation, shape (graph_count,).
            message_sums: Shape (graph_count, alternative_count, width), like the result.
        """
        one_hot_operations = F.one_hot(operations, self.token_count).float()
        inputs = one_hot_operations.repeat_interleave(message_sums.shape[1], dim=0)
        states: Tensor = self.cell(inputs, message_sums.flatten(0, 1))
        return states.view_as(message_sums)

    def compute_message(self, state: Tensor) -> Tensor:
        """Return the message that a node with `state` sends to its children."""
        return F.glu(self.gate(state))


class Decoder(nn.Module):
    """Generates a graph node by node: first the operation, then the edges, latest parent first."""

    def __init__(self, token_count: int, config: EncoderConfig) -> None:
        super().__init__()
        width = config.width
        self.latent_projection = nn.Linear(config.latent, width)
        self.propagation = Propagation(token_count, width)
        self.operation_head = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, token_count)
        )
        self.edge_head = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, latent: Tensor, graphs: GraphTensors) -> Tensor:
        """Return the total negative log likelihood of `graphs`, with teacher forcing."""
        adjacency = graphs.adjacency.float()
        operations = graphs.operations
        # Every node receives the latent vector, so that it reaches nodes without a parent too.
        latent_message = self.latent_projection(latent).tanh()[:, None]
        states = self.propagation.compute_state(operations[:, 0], latent_message)
        messages = self.propagation.compute_message(states)
        loss = torch.zeros(())
        for node in range(1, operations.shape[1]):
            operation_logits = self.operation_head(states[:, -1])
            loss = loss + F.cross_entropy(operation_logits, operations[:, node], reduction="sum")

            is_parent = adjacency[:, :node, node]
            # Element j of `partial_states` includes the parents from j on; the last includes none.
            parent_messages = F.pad(is_parent[:, :, None] * messages, (0, 0, 0, 1))
            suffix_sums = parent_messages.flip(1).cumsum(1).flip(1)
            partial_states = self.propagation.compute_state(
                operations[:, node], latent_message + suffix_sums
            )
            edge_inputs = torch.cat([states, partial_states[:, 1:]], dim=2)
            edge_logits = self.edge_head(edge_inputs).squeeze(2)
            edge_loss = F.binary_cross_entropy_with_logits(edge_logits, is_parent, reduction="sum")
            loss = loss + edge_loss

            state = partial_states[:, :1]
            states = torch.cat([states, state], dim=1)
            messages = torch.cat([messages, self.propagation.compute_message(state)], dim=1)
        return loss


class DVae(Encoder):
    """A variational autoencoder that propagates states through a graph in topological order."""

    def __init__(self, grammar: Grammar, config: EncoderConfig) -> None:
        super().__init__(grammar, config)
        token_count = self.padding_index + 1
        self.propagation = Propagation(token_count, config.width)
        # After a chain of untrained GRUs, graphs have similar states. The normalization amplifies
        # their differences.
        self.posterior = nn.Sequential(
            nn.BatchNorm1d(config.width, eps=1e-8), nn.Linear(config.width, 2 * config.latent)
        )
        self.decoder = Decoder(token_count, config)

    def embed_graphs(self, graphs: GraphTensors) -> Tensor:
        mean, _ = self._compute_posterior(graphs)
        return mean

    def compute_loss(self, graphs: GraphTensors, partners: GraphTensors) -> Tensor:
        mean, log_variance = self._compute_posterior(graphs)
        latent, kl_divergence = sample_latent(mean, log_variance, _NOISE_SCALE)
        total_loss: Tensor = self.decoder(latent, graphs) + _KL_WEIGHT * kl_divergence.sum()
        return total_loss / len(latent)

    def _compute_posterior(self, graphs: GraphTensors) -> tuple[Tensor, Tensor]:
        """Return the mean and log variance, shape (graph_count, latent), from the output node."""
        adjacency = graphs.adjacency.float()
        operations = graphs.operations
        messages = torch.zeros(len(operations), 0, self.config.width)
        for node in range(operations.shape[1]):
            message_sum = adjacency[:, None, :node, node] @ messages
            state = self.propagation.compute_state(operations[:, node], message_sum)
            messages = torch.cat([messages, self.propagation.compute_message(state)], dim=1)
        mean, log_variance = self.posterior(state[:, 0]).chunk(2, dim=1)
        return mean, log_variance
