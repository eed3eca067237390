from dataclasses import astuple

import pytest

from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.spaces.pretrained.curated_layouts import read_curated_layouts
from evocell.spaces.pretrained.tracing import trace_layout


@pytest.mark.parametrize("name", CURATED_BACKBONES)
def test_stored_layout_is_that_of_timm(name):
    # Layouts compare by name alone, and the representation includes the units' types.
    assert repr(astuple(read_curated_layouts()[name])) == repr(astuple(trace_layout(name)))
