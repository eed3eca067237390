import torch

from evocell.core.types import Task
from evocell.networks.registry import build_network
from evocell.spaces.hybrid.space import HybridSpace
from evocell.training.batches import BatchIterator, PixelStore, TrainingSet, to_network_input


def test_resize_cache_matches_network_resize_up_to_rounding(make_images):
    task = Task(3, 16, 16, 3)
    network = build_network(HybridSpace(task).from_text("hybrid:in37:max@8"), task)
    pixels = PixelStore(make_images(120)[0], "cpu")
    training_set = TrainingSet(pixels, torch.zeros(120, dtype=torch.int64), torch.arange(120))
    batches = BatchIterator(
        training_set, network, batch_size=50, generator=torch.Generator().manual_seed(0)
    )
    for _ in range(6):
        indices, images = next(batches)
        expected = network.resize(to_network_input(pixels[indices]))
        assert 0 < (images - expected).abs().max() <= 0.51 / 255
