from hypothesis import given
from hypothesis import strategies as st

from evocell.reporting.charts import Axis, Scale, create_percent_scale

VALUE_LISTS = st.lists(st.integers(1, 10**9), min_size=1, max_size=3)


@given(values=VALUE_LISTS, is_logarithmic=st.booleans())
def test_axis_range_contains_all_values(values, is_logarithmic):
    axis = Axis(Scale("", is_logarithmic=is_logarithmic), values)
    assert all(0 < axis.get_position(value) < 100 for value in values)


@given(values=VALUE_LISTS, is_logarithmic=st.booleans())
def test_axis_has_two_to_six_ticks_at_positions_of_their_labels(values, is_logarithmic):
    axis = Axis(Scale("", repr, is_logarithmic=is_logarithmic), values)
    assert 2 <= len(axis.ticks) <= 6
    for tick in axis.ticks:
        assert tick.position == axis.get_position(float(tick.label))


@given(counts=st.lists(st.integers(0, 1000), min_size=1, max_size=3))
def test_percentage_ticks_are_from_0_to_100(counts):
    axis = Axis(create_percent_scale(""), [count / 1000 for count in counts])
    assert axis.ticks
    assert all(0 <= float(tick.label.removesuffix("%")) <= 100 for tick in axis.ticks)
