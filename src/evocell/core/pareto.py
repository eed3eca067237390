"""Pareto fronts and cost buckets of points that have a score and a cost."""

from collections import defaultdict
from collections.abc import Iterable
from math import log
from typing import Protocol

from evocell.core.types import Cost, CostName


class Scored(Protocol):
    """A trial or a model. Its `score` is None if it failed."""

    @property
    def score(self) -> float | None: ...
    @property
    def cost(self) -> Cost: ...


def get_pareto_front[Point: Scored](
    points: Iterable[Point], cost_name: CostName, chance_score: float = -1
) -> list[Point]:
    """Return the non-dominated points, in increasing order of both cost and score.

    Args:
        points: The candidates. Failed ones are skipped.
        cost_name: The cost to minimize.
        chance_score: Points that score no higher are dropped. If that applies to all of them, the
            best one is kept.
    """
    scored_points = [(point.score, point) for point in points if point.score is not None]
    scored_points.sort(key=lambda pair: (pair[1].cost.get_value(cost_name), -pair[0]))
    front = []
    best_score = -1.0
    for score, point in scored_points:
        if score > best_score:
            front.append(point)
            best_score = score
    above_chance = [point for point in front if (point.score or 0) > chance_score]
    return above_chance or front[-1:]


def bucket_by_cost[Point: Scored](
    points: Iterable[Point], cost_name: CostName, bucket_count: int
) -> list[list[Point]]:
    """Group `points` into `bucket_count` intervals of equal width in log cost.

    Failed points are skipped. Returns the non-empty buckets, lowest cost first.
    """
    successful_points = [point for point in points if point.score is not None]
    log_costs = [log(point.cost.get_value(cost_name)) for point in successful_points]
    min_log_cost = min(log_costs, default=0)
    log_cost_range = (max(log_costs, default=0) - min_log_cost) or 1
    buckets = defaultdict(list)
    for log_cost, point in zip(log_costs, successful_points, strict=True):
        index = int(bucket_count * (log_cost - min_log_cost) / log_cost_range)
        buckets[min(bucket_count - 1, index)].append(point)
    return [buckets[index] for index in sorted(buckets)]
