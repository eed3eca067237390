"""Training and inference in several threads, against the same work in one."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from evocell.core.types import Fidelity, Task
from evocell.networks.registry import build_network
from evocell.spaces.hybrid.space import HybridSpace
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.training.augmentation import augment_batch
from evocell.training.batches import TrainingSet
from evocell.training.checkpointing import CheckpointWriter
from evocell.training.device import select_device
from evocell.training.job import TrainingJob
from evocell.training.loss import TrainingLoss
from evocell.training.recipes import FINE_TUNING_RECIPE, RECIPES
from evocell.training.sharding import ShardedLoss
from evocell.training.thread_group import open_thread_group
from evocell.training.trainer import Trainer

TASK = Task(3, 16, 16, 3)
HYBRID = HybridSpace(TASK).from_text("hybrid:max@16,conv3:max@32,conv3")


def create_config(thread_count):
    return replace(select_device("cpu", "float32"), thread_count=thread_count)


@pytest.fixture(scope="module")
def network():
    arch = PretrainedSpace(TASK).from_text("mobilenetv3_small_050 size=32 depth=4")
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        network = build_network(arch, Task(3, 32, 32, 3))
    network.freeze_prefix(0.33)
    return network


@pytest.mark.parametrize(
    ("thread_count", "max_size", "size", "share"),
    [(1, 8, 1, None), (2, 1, 1, None), (2, 8, 2, 1), (6, 8, 3, 2), (16, 8, 4, 4), (9, 2, 2, 4)],
)
def test_threads_are_divided_evenly_and_restored(network, thread_count, max_size, size, share):
    previous_count = torch.get_num_threads()
    with open_thread_group(network, create_config(thread_count), max_size) as threads:
        assert threads.size == size
        counts = set(threads.map(lambda _: torch.get_num_threads(), range(8)))
        assert counts == {share or previous_count}
    assert torch.get_num_threads() == previous_count


def test_gradients_of_unequal_shards_equal_those_of_plain_convolutions(network):
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(10, 3, 32, 32, generator=generator)
    labels = torch.arange(10) % 3
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    expected_loss = torch.nn.functional.cross_entropy(
        network.eval()(images), labels, label_smoothing=0.1
    )
    expected = torch.autograd.grad(expected_loss, parameters)

    network.train().feature_norm.eval()
    training_set = TrainingSet(None, labels, torch.arange(10))
    model = TrainingLoss(
        network, training_set, recipe=FINE_TUNING_RECIPE, distillation_targets=None
    )
    with open_thread_group(network, create_config(3), 3) as threads:
        sharded_loss = ShardedLoss(model, threads, create_config(3))
        loss = sharded_loss.compute_gradients(images, torch.arange(10), None, None)
    torch.testing.assert_close(loss, expected_loss)
    torch.testing.assert_close([parameter.grad for parameter in parameters], list(expected))


def test_running_mean_is_that_of_whole_batch(network):
    images, labels = torch.rand(12, 3, 32, 32), torch.arange(12) % 3
    network = deepcopy(network).train()
    training_set = TrainingSet(None, labels, torch.arange(12))
    model = TrainingLoss(
        network, training_set, recipe=FINE_TUNING_RECIPE, distillation_targets=None
    )
    with open_thread_group(network, create_config(2), 2) as threads:
        sharded_loss = ShardedLoss(model, threads, create_config(2))
        network.feature_norm.momentum = 1.0
        sharded_loss.compute_gradients(images, torch.arange(12), None, None)
    expected = network.trunk(network.normalize(images)).mean(dim=0)
    torch.testing.assert_close(network.feature_norm.running_mean, expected)


def test_sharded_augmentation_equals_that_of_whole_batch(network):
    images, maps = torch.rand(7, 3, 8, 8), torch.rand(7, 5, 4, 4)

    def augment(**options):
        generator = torch.Generator().manual_seed(0)
        augmentation = FINE_TUNING_RECIPE.with_quarter_turns(True).augmentation
        return augment_batch(
            images, augmentation, strength=1, generator=generator, feature_maps=maps, **options
        )

    with open_thread_group(network, create_config(2), 2) as threads:
        torch.testing.assert_close(augment(threads=threads), augment())


def test_sharded_training_learns_and_resumes_exactly(make_images):
    pixels, labels = make_images(180)[0], np.arange(180) % 3
    trainer = Trainer(pixels, labels, task=TASK, device_config=create_config(4), seed=0)
    recipe = replace(RECIPES["fast"], batch_size=64)
    job = TrainingJob(
        arch=HYBRID, recipe=recipe, budget=Fidelity(64 * 20), train_indices=np.arange(120)
    )
    states = []

    def save_state(state):
        states.append({key: tensor.clone() for key, tensor in state.items()})

    result = trainer.train(job, checkpoint_writer=CheckpointWriter(save_state, 0))
    assert trainer.validate(result, np.arange(120, 180)).accuracy > 0.9
    resumed = trainer.train(replace(job, resume_state=states[1]))
    expected = result.network.state_dict()
    torch.testing.assert_close(resumed.network.state_dict(), expected, rtol=0, atol=0)
