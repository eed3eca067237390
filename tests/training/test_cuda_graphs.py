"""Training steps replayed from a CUDA graph, compared with eager steps."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from evocell.core.types import Fidelity, Task
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.spaces.registry import detect_space_name, open_space
from evocell.training.cuda_graphs import CudaGraphRunner
from evocell.training.device import CUDA_GRAPHS_ENV_VAR, select_device
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.job import TrainingJob
from evocell.training.recipes import FINE_TUNING_RECIPE, RECIPES
from evocell.training.trainer import Trainer

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs cuda")

TASK = Task(3, 32, 32, 3)
TRAIN_INDICES = np.arange(120)
HYBRID = "hybrid:max@32,light3:max@32,basic:conv@32,attn,ffn1"
# Low learning rates keep rounding differences from growing.
LOW_RATE_RECIPE = replace(RECIPES["fast"], muon_learning_rate=1e-3, learning_rate=1e-3)
NOISE = np.random.default_rng(0).standard_normal((120, 8, 2, 2), np.float32)
DISTILLATION_TARGETS = DistillationTargets(
    indices=TRAIN_INDICES,
    logits=NOISE[:, :3, 0, 0].copy(),
    features=NOISE[:, :, 0, 1].copy(),
    feature_maps=NOISE.astype(np.float16),
)


def parse_arch(text):
    return open_space(detect_space_name(text), TASK).from_text(text)


@pytest.fixture
def train_network(make_images):
    """A function that trains on the GPU and returns all parameters as one vector."""
    pixels, class_names = make_images(120, resolution=32)
    labels = np.unique_inverse(class_names).inverse_indices

    def run_job(arch, recipe, *, step_count=56, precision="float32", targets=None):
        device_config = select_device("cuda", precision)
        task = PretrainedSpace(TASK).get_input_task(arch) if recipe.frozen_fraction else TASK
        trainer = Trainer(pixels, labels, task=task, device_config=device_config, seed=0)
        job = TrainingJob(
            arch=arch,
            recipe=replace(recipe, batch_size=32),
            budget=Fidelity(image_count=32 * step_count),
            train_indices=TRAIN_INDICES,
            distillation_targets=targets,
        )
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            network = trainer.train(job).network
        return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])

    return run_job


@pytest.fixture
def replay_calls(monkeypatch):
    """Enable CUDA graphs, and return a list that gets one entry per replay."""
    monkeypatch.setenv(CUDA_GRAPHS_ENV_VAR, "1")
    calls = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: calls.append(replay(graph)))
    return calls


def test_rescaled_updates_equal_those_of_the_requested_momentum():
    runner = CudaGraphRunner(torch.clone, enabled=True)
    expected, actual = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4)
    generator = torch.Generator().manual_seed(0)
    for momentum in (1.0, 0.4, 0.1):
        batch = 3 * torch.randn(8, 4, generator=generator) + 1
        expected.momentum = momentum
        expected(batch)
        with runner.use_momentum([actual], momentum):
            actual(batch)
        assert actual.momentum == 0.1
        torch.testing.assert_close(actual.state_dict(), expected.state_dict())


@needs_cuda
@pytest.mark.parametrize(
    ("arch_text", "recipe", "targets"),
    [
        (HYBRID, LOW_RATE_RECIPE, None),
        (
            HYBRID,
            replace(LOW_RATE_RECIPE, mixup_alpha=0.4, cutmix_alpha=1.0, ema_decay=0.9),
            DISTILLATION_TARGETS,
        ),
        ("mobilenetv3_small_050 size=32 depth=6", FINE_TUNING_RECIPE, None),
        ("vit_tiny_patch16_224 size=48 depth=4 2=sep3", FINE_TUNING_RECIPE, DISTILLATION_TARGETS),
        ("nsga-vit:1@16:conv:p8", replace(RECIPES["thesis-regularised"], dropout=0), None),
        (
            "cate-small:3@4",
            replace(RECIPES["darts"], drop_path_rate=1e-6, learning_rate=1e-4),
            None,
        ),
    ],
    ids=["fast", "mixup_and_distillation", "mobilenet", "vit", "thesis", "darts"],
)
def test_replayed_steps_match_eager_steps(
    train_network, replay_calls, monkeypatch, arch_text, recipe, targets
):
    arch = parse_arch(arch_text)
    initial = train_network(arch, recipe, step_count=1, targets=targets)
    replayed = train_network(arch, recipe, targets=targets)
    assert len(replay_calls) >= 56 - 2 * 5  # Five eager steps at each resolution.
    monkeypatch.delenv(CUDA_GRAPHS_ENV_VAR)
    eager = train_network(arch, recipe, targets=targets)
    assert (replayed - eager).norm() < 0.03 * (eager - initial).norm()


@needs_cuda
@pytest.mark.parametrize("space_name", ["hybrid", "thesis"])
def test_random_networks_are_captured_without_leaking_memory(
    train_network, replay_calls, space_name
):
    space = open_space(space_name, TASK).restrict_macs(1e5, 2e7)
    rng = np.random.default_rng(0)
    recipe = replace(LOW_RATE_RECIPE, dropout=0.1, low_resolution_fraction=0)
    allocated_bytes = []
    for _ in range(6):
        train_network(space.sample(rng), recipe, step_count=8, precision="bfloat16")
        allocated_bytes.append(torch.cuda.memory_allocated())
    assert len(replay_calls) == 6 * 3
    assert allocated_bytes[-1] <= allocated_bytes[1] + 2**20


@needs_cuda
def test_float16_trains_without_cuda_graphs(train_network, replay_calls):
    assert train_network(parse_arch(HYBRID), LOW_RATE_RECIPE, precision="float16").isfinite().all()
    assert not replay_calls
