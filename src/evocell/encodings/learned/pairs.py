"""Sampling of CATE's training pairs: architectures of similar cost."""

import numpy as np
from numpy.typing import NDArray


def sample_cost_pairs(
    costs: NDArray[np.number],
    partner_count: int,
    max_cost_difference: float,
    rng: np.random.Generator,
) -> NDArray[np.intp]:
    """Pair each architecture with others that are at most `max_cost_difference` cheaper.

    Partners are sampled uniformly with replacement, in O(n log n) time. An architecture with no
    eligible partner gets the next more expensive one, or itself if it is the most expensive.

    Args:
        costs: The cost of each architecture.
        partner_count: Number of pairs per architecture.
        max_cost_difference: CATE's delta, in the unit of `costs`.
        rng: Source of randomness.

    Returns:
        Indices into `costs`, shape (len(costs) * partner_count, 2); the partner is second.
    """
    order = np.argsort(costs, kind="stable")
    sorted_costs = costs[order]
    ranks = np.arange(len(costs))[:, None]
    # An architecture's eligible partners are a range of ranks, less its own rank.
    range_starts = np.searchsorted(sorted_costs, sorted_costs - max_cost_difference)[:, None]
    range_ends = np.searchsorted(sorted_costs, sorted_costs, side="right")[:, None]
    eligible_counts = range_ends - range_starts - 1
    offsets = rng.integers(np.maximum(eligible_counts, 1), size=(len(costs), partner_count))
    partner_ranks = range_starts + offsets
    partner_ranks = np.minimum(partner_ranks + (partner_ranks >= ranks), len(costs) - 1)
    return np.stack([np.repeat(order, partner_count), order[partner_ranks.ravel()]], axis=1)
