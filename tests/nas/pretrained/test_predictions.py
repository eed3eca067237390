from evocell.core.types import Task
from evocell.nas.pretrained.predictions import depends_on_last_layers, is_familiar_data
from evocell.nas.pretrained.results import Probe
from evocell.spaces.pretrained.space import PretrainedSpace

WHOLE = PretrainedSpace(Task()).from_text("mobilenetv3_small_100 size=128")


def create_probes(scores):
    """Return the probes of the last truncations of one backbone, shallowest first."""
    depths = range(WHOLE.depth - len(scores) + 1, WHOLE.depth + 1)
    return [
        Probe(0, WHOLE.truncate(depth), score, score)
        for depth, score in zip(depths, scores, strict=True)
    ]


def test_data_is_familiar_only_if_the_last_layers_help():
    assert is_familiar_data(create_probes([0.08, 0.12, 0.17, 0.19, 0.27, 0.35]))
    assert not is_familiar_data(create_probes([0.74, 0.75, 0.73, 0.72, 0.70, 0.70]))


def test_last_layers_matter_only_if_no_truncation_of_any_network_comes_close():
    probes = create_probes([0.52, 0.59, 0.66, 0.65, 0.70, 0.72])
    other = PretrainedSpace(Task()).from_text("mobilenetv3_large_100 size=128 depth=12")
    assert depends_on_last_layers(probes)
    assert not depends_on_last_layers([*probes, Probe(1, other, 0.68, 0.68)])
    assert not depends_on_last_layers(probes[-1:])
