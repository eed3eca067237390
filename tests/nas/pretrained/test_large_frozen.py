import pytest

from evocell.core.types import Task
from evocell.nas.pretrained.large_frozen import LargeFrozenSelector
from evocell.nas.pretrained.results import Probe
from evocell.spaces.pretrained.space import PretrainedSpace

WHOLE = PretrainedSpace(Task()).from_text("mobilenetv3_small_100 size=128")


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([0.12, 0.17, 0.19, 0.27, 0.35], "prior"), ([0.66, 0.68, 0.7, 0.7, 0.72], "probe")],
    ids=["last-layers-help", "last-layers-hardly-help"],
)
def test_prior_decides_only_where_the_last_layers_help(scores, expected, monkeypatch):
    monkeypatch.setattr(LargeFrozenSelector, "_select_by_prior", lambda *_: {"prior": 0})
    monkeypatch.setattr(LargeFrozenSelector, "_select_by_probe", lambda *_: {"probe": 0})
    probes = [
        Probe(0, WHOLE.truncate(depth), score, score)
        for depth, score in enumerate(scores, start=WHOLE.depth - len(scores) + 1)
    ]
    selector = LargeFrozenSelector(
        context=None, probes=probes, probe_image_count=256, valid_image_count=400, seconds=20
    )
    assert list(selector.select_archs(tuned_log_error=0)) == [expected]
