"""Every kind of job runs on CUDA, and returns what the main process can use without a GPU."""

import pickle
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import evocell
from evocell.backbones.loader import open_backbone
from evocell.core.progress import ProgressObserver
from evocell.core.types import Fidelity, Task
from evocell.execution.executor import InlineExecutor
from evocell.pipeline.frozen_model import fit_frozen_model
from evocell.pipeline.shared_backbones import SharedBackbone
from evocell.pipeline.teacher import open_teacher
from evocell.pipeline.train_model import train_model
from evocell.pipeline.training_context import DeviceRequest, TrainingContext
from evocell.settings.schema import TrainSettings
from evocell.spaces.hybrid.space import HybridSpace
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.storage.records import FinalRecord, TrialRecord
from evocell.storage.run_directory import RunDirectory
from evocell.training.batches import PixelStore
from evocell.training.checkpointing import CheckpointWriter
from evocell.training.job import TrainingJob
from evocell.training.probe import Prober
from evocell.training.recipes import FINE_TUNING_RECIPE, RECIPES
from evocell.training.symmetry_probe import detect_symmetries
from evocell.training.teacher_views import compute_teacher_targets
from evocell.training.upload_cache import UploadCache

pytestmark = pytest.mark.usefixtures("cuda")

TASK = Task(3, 32, 32, 3)
TRAIN_INDICES = np.arange(60)
VALID_INDICES = np.arange(60, 90)
EDITS = {
    "test_efficientnet": "size=32 depth=3 2=50%",
    "test_vit": "size=48 depth=4 1=50% 2=sep3 pool=3",
}


@pytest.fixture
def context(make_images):
    pixels, class_names = make_images(90, resolution=24)
    return TrainingContext(
        pixels=partial(np.array, pixels),
        labels=partial(np.array, np.unique_inverse(class_names).inverse_indices),
        task=TASK,
        device_request=DeviceRequest("auto", "auto"),
        seed=0,
        metric="balanced",
    )


@pytest.fixture(params=EDITS)
def sub_network(request, context, backbone_directories):
    """An edited sub-network, and the context of its jobs."""
    backbone = open_backbone(str(backbone_directories[request.param]), ProgressObserver())
    space = PretrainedSpace(TASK, (backbone.name,))
    arch = space.from_text(f"{backbone.name} {EDITS[request.param]}")
    backbones = {backbone.name: SharedBackbone.share(backbone, InlineExecutor())}
    return arch, replace(context, task=space.get_input_task(arch), backbones=backbones)


def run_training(context, arch, recipe, checkpoint_writer=None, **fields):
    job = TrainingJob(
        arch=arch,
        recipe=replace(recipe, batch_size=16),
        budget=Fidelity(image_count=16 * 10),
        train_indices=TRAIN_INDICES,
        validation_indices=VALID_INDICES,
        scored_indices=VALID_INDICES,
        **fields,
    )
    return train_model(
        context,
        job,
        logit_adjustment_indices=VALID_INDICES,
        checkpoint_writer=checkpoint_writer,
        on_progress=lambda *_, **__: None,
    )


def is_on_host(network):
    return all(tensor.is_cpu for tensor in network.state_dict().values())


def test_device_rejects_host_operands():
    on_gpu = torch.ones(2).to("cuda") * 2
    with pytest.raises(RuntimeError, match="same device"):
        on_gpu + torch.ones(2)
    with pytest.raises(TypeError, match="numpy"):
        on_gpu.numpy()


def test_jobs_share_one_upload_until_the_context_is_deleted(context):
    context = replace(context, upload_cache=UploadCache())
    worker_copies = [pickle.loads(pickle.dumps(context)) for _ in range(2)]
    first, second = (copy.create_trainer().pixels._array for copy in worker_copies)
    assert first.is_cuda
    assert first is second
    reference = weakref.ref(first)
    del context, first, second
    assert reference() is None


@pytest.mark.parametrize("size", [(16, 16), (56, 56), (16, 40)])
def test_resizing_matches_the_cpu(make_images, size):
    pixels, _ = make_images(4, resolution=24)
    expected = PixelStore(pixels, "cpu", size)[torch.arange(4)]
    actual = PixelStore(pixels, "cuda", size)[torch.arange(4, device="cuda")]
    np.testing.assert_allclose(actual.cpu().float(), expected.float(), atol=1)


def test_probe_scores_match_the_cpu(sub_network):
    arch, context = sub_network

    def probe(device):
        trainer = replace(context, device_request=DeviceRequest(device, "float32")).create_trainer()
        scores = Prober(TRAIN_INDICES).probe(trainer, arch, context.load_backbone(arch))
        return {depth: score.expected_score for depth, score in scores.items()}

    assert probe("cuda") == pytest.approx(probe("cpu"), abs=0.05)


def test_frozen_model_teaches_a_fine_tuning(sub_network):
    arch, context = sub_network
    frozen = fit_frozen_model(
        context,
        arch,
        train_indices=TRAIN_INDICES,
        valid_indices=VALID_INDICES,
        budget=Fidelity(60),
        on_progress=lambda _: None,
    )
    assert is_on_host(frozen.network)
    trainer = context.create_trainer()
    targets = compute_teacher_targets(
        trainer,
        frozen.network,
        TRAIN_INDICES,
        view_count=1,
        augmentation=FINE_TUNING_RECIPE.augmentation,
        on_progress=lambda _: None,
    )
    # A quarter turn makes a horizontal grating vertical.
    assert not detect_symmetries(trainer, frozen.network, TRAIN_INDICES).quarter_turns

    context = context.with_distillation_targets(targets, InlineExecutor())
    result = run_training(context, arch, FINE_TUNING_RECIPE.with_quarter_turns(True))
    assert is_on_host(result.network)
    assert result.scores.accuracy > 0.6


def test_training_from_scratch_resumes_from_a_host_checkpoint(context):
    arch = HybridSpace(TASK).from_text("hybrid:max@16:max@16,conv3:conv@16,attn")
    recipe = replace(RECIPES["fast"], mixup_alpha=0.2, ema_decay=0.5, drop_path_rate=0.1)
    states = []

    def save_state(state):
        states.append({key: value.to("cpu", copy=True) for key, value in state.items()})

    run_training(context, arch, recipe, CheckpointWriter(save_state, 0))
    result = run_training(context, arch, recipe, resume_state=states[0])
    assert is_on_host(result.network)
    assert states[0]["images_seen"] < result.images_seen == 160


def test_search_has_no_failed_job(image_directory, backbone_directories, tmp_path):
    evocell.search(
        image_directory,
        backbone=[backbone_directories["test_efficientnet"]],
        space="pretrained",
        size=32,
        trials=1,
        final_epochs=1,
        workers=0,
        quiet=True,
        out=tmp_path,
    )
    run = RunDirectory(tmp_path)
    records = [*run.journal.get_records(TrialRecord), *run.journal.get_records(FinalRecord)]
    assert run.metadata.machine.device == "cuda"
    assert {record.error for record in records} == {None}


def test_teacher_outputs_match_the_cpu(backbone_directories, make_images):
    pixels, _ = make_images(3, resolution=64)
    outputs = []
    for device in ("cpu", "auto"):
        settings = TrainSettings(teacher=backbone_directories["test_efficientnet"], device=device)
        teacher = open_teacher(settings)
        assert next(teacher._model.parameters()).is_cpu == (device == "cpu")
        teacher.enable_feature_map_output((64, 64))
        outputs.append(teacher.compute_outputs(pixels))
    for expected, actual in zip(*outputs, strict=True):
        assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)
