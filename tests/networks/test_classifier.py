"""Drop path."""

import pytest
import torch

from evocell.networks.classifier import DropPath


@pytest.fixture
def drop_path():
    layer = DropPath()
    layer.rate = 0.2
    return layer


def test_drop_path_zeroes_whole_samples_and_preserves_mean(drop_path):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        output = drop_path(torch.ones(4000, 2, 3, 3)).flatten(1)
    assert torch.equal(output.amin(dim=1), output.amax(dim=1))
    assert (output == 0).float().mean() == pytest.approx(0.2, abs=0.03)
    assert output.mean() == pytest.approx(1, abs=0.03)


def test_drop_path_is_identity_in_evaluation_mode(drop_path):
    branch = torch.ones(100, 2, 3, 3)
    assert torch.equal(drop_path.eval()(branch), branch)
