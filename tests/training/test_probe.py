"""Linear heads, probes, symmetry detection and a teacher's views."""

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

from evocell.core.types import Fidelity, Task
from evocell.networks.pretrained.builder import BackboneWeights
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.training import linear_head
from evocell.training.batches import PixelStore, TrainingSet
from evocell.training.class_imbalance import interleave_classes
from evocell.training.device import select_device
from evocell.training.features import build_inherited_network
from evocell.training.job import TrainingJob
from evocell.training.linear_head import RidgeProbe, fit_logistic_head
from evocell.training.loop import TrainingLoop
from evocell.training.probe import Prober
from evocell.training.recipes import FINE_TUNING_RECIPE
from evocell.training.symmetry_probe import Symmetries, detect_symmetries
from evocell.training.teacher_views import compute_teacher_targets
from evocell.training.trainer import Trainer

TASK = Task(3, 32, 32, 3)
SPACE = PretrainedSpace(TASK)
DEVICE = select_device("cpu", "float32")
INDICES = np.arange(120)


def create_trainer(images, labels):
    class_indices = np.unique(labels, return_inverse=True)[1]
    return Trainer(images, class_indices, task=TASK, device_config=DEVICE, seed=0)


@pytest.fixture(scope="module")
def trainer(make_images):
    return create_trainer(*make_images(len(INDICES)))


@pytest.fixture(scope="module")
def load_weights(create_timm_model):
    return lambda name: BackboneWeights(
        create_timm_model(name).state_dict(), (0.5,) * 3, (0.25,) * 3
    )


@pytest.fixture(scope="module")
def samples():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(90) % 3
    features = torch.randn(90, 12, generator=generator, dtype=torch.float64)
    return features + torch.eye(3, 12)[labels], labels


def test_left_out_predictions_equal_refitting_without_each_image(samples):
    features, labels = samples
    queries = features.flip(1)
    mean, scale = linear_head.fit_scaling(features)
    inputs, query_inputs = (np.c_[(x - mean) * scale, np.ones(90)] for x in (features, queries))
    expected = []
    for index in range(90):
        others = np.delete(inputs, index, axis=0)
        gram = others.T @ others + linear_head._RIDGE_PENALTY * np.eye(13)
        weight = np.linalg.solve(gram, others.T @ np.delete(np.eye(3)[labels], index, axis=0))
        expected.append([inputs[index] @ weight, query_inputs[index] @ weight])
    probe = RidgeProbe(features, labels, 3)
    actual = torch.stack([probe.predict_left_out(), probe.predict_left_out(queries)], dim=1)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_logistic_head_matches_scikit_learn(samples):
    features, labels = samples
    head = fit_logistic_head(features, labels, class_count=3)
    mean, scale = linear_head.fit_scaling(features)
    inputs = np.c_[(features - mean) * scale, np.ones(90)]
    reference = LogisticRegression(alpha=0.3, fit_intercept=False, tol=1e-8).fit(inputs, labels)
    probabilities = head.compute_logits(features).softmax(dim=1)
    np.testing.assert_allclose(probabilities, reference.predict_proba(inputs), atol=0.01)


@pytest.mark.parametrize(
    "text", ["test_efficientnet 3=50%", "test_vit depth=8 1=conv1 pool=3", "test_resnet"]
)
def test_one_pass_scores_truncations_like_separate_probes(trainer, load_weights, text):
    arch = SPACE.from_text(text)
    weights = load_weights(text.split()[0])
    scores_by_depth = Prober(INDICES).probe(trainer, arch, weights)
    assert len(scores_by_depth) > 2
    for depth, scores in scores_by_depth.items():
        separate = Prober(INDICES).probe(trainer, arch.truncate(depth), weights)[depth]
        assert scores == pytest.approx(separate, abs=1e-4)


def test_shared_prefix_is_not_run_again_and_changes_no_score(trainer, load_weights, monkeypatch):
    weights = load_weights("test_vit")
    arch = SPACE.from_text("test_vit depth=8 5=50%")
    expected = Prober(INDICES).probe(trainer, arch, weights)
    prober = Prober(INDICES)
    prober.probe(trainer, SPACE.from_text("test_vit depth=8"), weights)
    trunk_class = type(build_inherited_network(trainer, arch, weights, INDICES).trunk)
    probe_layer = trunk_class.probe_layer
    probed_indices = set()

    def record_layer(trunk, index, state):
        probed_indices.add(index)
        return probe_layer(trunk, index, state)

    monkeypatch.setattr(trunk_class, "probe_layer", record_layer)
    assert prober.probe(trainer, arch, weights) == expected
    assert probed_indices == {5, 6, 7}


def make_gradient_images(direction):
    """Return two classes of noisy images that differ in brightness along `direction`."""
    rng = np.random.default_rng(0)
    labels = np.arange(len(INDICES)) % 2
    ramp = np.linspace(-1, 1, 32)
    pattern = {"x": ramp[None, :], "y": ramp[:, None], "none": np.ones((1, 1))}[direction]
    signal = 50 * (2 * labels - 1)[:, None, None] * pattern
    images = 128 + signal[..., None] + rng.uniform(-40, 40, (len(labels), 32, 32, 3))
    return images.astype(np.uint8), labels


@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        ("x", Symmetries(False, False)),
        ("y", Symmetries(True, False)),
        ("none", Symmetries(True, True)),
    ],
)
def test_symmetries_follow_labels(load_weights, direction, expected):
    trainer = create_trainer(*make_gradient_images(direction))
    arch = SPACE.from_text("test_efficientnet depth=4")
    network = build_inherited_network(trainer, arch, load_weights("test_efficientnet"), INDICES)
    assert detect_symmetries(trainer, network, INDICES) == expected


def test_student_sees_the_views_that_teacher_labeled(trainer, load_weights):
    arch = SPACE.from_text("test_efficientnet depth=4")
    network = build_inherited_network(trainer, arch, load_weights("test_efficientnet"), INDICES)
    torch.nn.init.normal_(network.head.weight)
    recipe = FINE_TUNING_RECIPE.with_quarter_turns(True)
    targets = compute_teacher_targets(
        trainer,
        network,
        INDICES[::-1].copy(),
        view_count=2,
        augmentation=recipe.augmentation,
        on_progress=lambda fraction: None,
    )
    job = TrainingJob(
        arch=arch,
        recipe=recipe,
        budget=Fidelity(1),
        train_indices=INDICES,
        distillation_targets=targets,
    )
    training_set = TrainingSet(trainer.pixels, torch.zeros(120, dtype=int), torch.arange(120))
    loop = TrainingLoop(network, training_set, job, device_config=DEVICE, seed=0)
    loop.step_count, loop.images_seen, loop.progress = 1, 1_000, 0.1
    indices, images, _ = loop._load_augmented_batch()
    expected = targets.view_logits[1, 119 - indices % 120]
    np.testing.assert_allclose(network.eval()(images).detach(), expected, atol=1e-3)


def test_fine_tuning_leaves_frozen_prefix_unchanged(trainer, load_weights):
    arch = SPACE.from_text("test_efficientnet")
    weights = build_inherited_network(
        trainer, arch, load_weights("test_efficientnet"), INDICES
    ).state_dict()
    job = TrainingJob(
        arch=arch,
        recipe=FINE_TUNING_RECIPE,
        budget=Fidelity(128),
        train_indices=INDICES,
        initial_weights=weights,
    )
    trained = trainer.train(job).network.state_dict()
    changed = {key for key in weights if not torch.equal(weights[key], trained[key])}
    assert not any(".stem." in key or ("body.0" in key and "running" in key) for key in changed)
    assert "body.0.layers.2.units.0.convolution.weight" in changed


@pytest.mark.parametrize("size", [(9, 12), (40, 56)])
def test_pixel_store_resizes_like_pillow(make_images, size):
    images, _ = make_images(2, resolution=24)
    resized = PixelStore(images, "cpu", size)[torch.tensor([1])][0]
    expected = Image.fromarray(images[1]).resize(size[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(resized.int(), np.asarray(expected), atol=1)


def test_interleaved_prefixes_are_balanced():
    labels = np.array([0, 0, 0, 2, 0, 1, 2])
    assert interleave_classes(np.arange(7) + 10, labels).tolist() == [10, 15, 13, 11, 16, 12, 14]
