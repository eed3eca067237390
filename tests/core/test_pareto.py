from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evocell.core.pareto import bucket_by_cost, get_pareto_front
from evocell.core.types import Cost


def make_points(pairs):
    return [SimpleNamespace(cost=Cost(macs, 0), score=score) for macs, score in pairs]


def dominates(first, second):
    return first != second and first[0] <= second[0] and first[1] >= second[1]


@given(st.lists(st.tuples(st.integers(1, 9), st.sampled_from([None, 0.0, 0.2, 0.5, 0.7, 1.0]))))
def test_pareto_front_matches_brute_force(pairs):
    scored = {pair for pair in pairs if pair[1] is not None}
    expected = [pair for pair in scored if not any(dominates(other, pair) for other in scored)]
    assert get_pareto_front(make_points(pairs), "macs") == make_points(sorted(expected))


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [([(1, 0.4), (2, 0.5), (3, 0.6)], [(3, 0.6)]), ([(1, 0.4), (2, 0.5)], [(2, 0.5)])],
)
def test_point_at_chance_is_on_the_front_only_if_none_is_better(pairs, expected):
    assert get_pareto_front(make_points(pairs), "macs", 0.5) == make_points(expected)


def test_buckets_have_equal_width_in_log_cost_and_omit_failures():
    points = make_points([(1, 0.5), (2, 0.9), (30, 0.4), (40, None), (900, 0.2), (1000, 0.3)])
    assert bucket_by_cost(points, "macs", 3) == [points[:2], points[2:3], points[4:]]
    assert bucket_by_cost(points[3:4], "macs", 3) == []
