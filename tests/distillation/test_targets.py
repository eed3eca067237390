import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import evocell
from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.core.types import Fidelity, Task
from evocell.data.dataset import ImageDataset
from evocell.data.readers.registry import open_source
from evocell.data.resizing import resize_bands
from evocell.distillation.linear_probe import compute_probe_errors
from evocell.distillation.normalization import NORMALIZATIONS
from evocell.distillation.onnx_teacher import OnnxTeacher
from evocell.distillation.targets import compute_distillation_targets
from evocell.nas.session import SearchSession
from evocell.pipeline.prepare_data import prepare_data
from evocell.spaces.hybrid.space import HybridSpace
from evocell.training.batches import to_network_input
from evocell.training.device import select_device
from evocell.training.job import TrainingJob
from evocell.training.recipes import RECIPES
from evocell.training.trainer import Trainer

SMALL_TASK = Task(3, 8, 8, 3)
EXAMPLE = torch.zeros(1, 3, 16, 16)
LARGE_EXAMPLE = torch.zeros(1, 3, 32, 32, dtype=torch.uint8)


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export_teacher(path, function, *examples, dynamic_axes=(0,)):
    """Export `function` to the ONNX file `path`, and return `path`."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            FunctionModule(function),
            examples,
            path,
            input_names=["x"],
            dynamic_axes={"x": {axis: f"axis{axis}" for axis in dynamic_axes}},
            dynamo=False,
        )
    return path


def run_teacher(path, images, *, task=SMALL_TASK, total_seconds=None):
    """Return the splits of `images`, decoded for `task`, and the teacher's targets for them."""
    source = open_source(images)
    data, _ = prepare_data(source, task, observer=ProgressObserver())
    targets = compute_distillation_targets(
        OnnxTeacher(path),
        source=source,
        data=data,
        fit_indices=data.train_indices,
        time_budget=TimeBudget(total_seconds),
        observer=ProgressObserver(),
    )
    return data, targets


def compute_edge_maps(images):
    """Return 12 channels at half resolution: the spread of the row means and of the column means.

    Their averages separate the three grating classes at any image size.
    """
    images = images.float()
    centered = images - images.mean(dim=(2, 3), keepdim=True)
    row_profile = centered.mean(dim=3, keepdim=True).abs().expand_as(images)
    column_profile = centered.mean(dim=2, keepdim=True).abs().expand_as(images)
    return F.avg_pool2d(torch.cat([row_profile, column_profile], dim=1), 2).repeat(1, 2, 1, 1)


def compute_features(images):
    return compute_edge_maps(images).mean(dim=(2, 3))


def compute_quadrant_colors(images):
    """Return a 12-channel feature map with one position per 16 pixels."""
    return F.avg_pool2d(images.float(), 16).repeat(1, 4, 1, 1)


TEACHER_FORMATS = {
    "logits": (compute_features, EXAMPLE, (0,)),
    "probabilities": (lambda x: compute_features(x).softmax(dim=1), EXAMPLE, (0,)),
    "batch_size_1": (compute_features, EXAMPLE, ()),
    "batch_size_7": (compute_features, EXAMPLE.repeat(7, 1, 1, 1), ()),
    "dynamic_size": (compute_features, EXAMPLE, (0, 2, 3)),
    "channels_last": (
        lambda x: compute_features(x.permute(0, 3, 1, 2)),
        torch.zeros(1, 16, 16, 3),
        (0,),
    ),
    "uint8": (compute_features, EXAMPLE.byte(), (0,)),
    "float16": (compute_features, EXAMPLE.half(), (0,)),
    "feature_map": (compute_edge_maps, EXAMPLE, (0,)),
    "tokens": (lambda x: compute_edge_maps(x).flatten(2).transpose(1, 2), EXAMPLE, (0,)),
    "label_output_first": (
        lambda x: (compute_features(x).argmax(dim=1), compute_features(x)),
        EXAMPLE,
        (0,),
    ),
}


@pytest.mark.parametrize(
    ("function", "example", "dynamic_axes"), TEACHER_FORMATS.values(), ids=TEACHER_FORMATS
)
def test_features_align_with_images_for_every_teacher_format(
    make_images, tmp_path, function, example, dynamic_axes
):
    path = export_teacher(tmp_path / "t.onnx", function, example, dynamic_axes=dynamic_axes)
    data, targets = run_teacher(path, make_images(60))
    assert sorted(targets.indices) == sorted(data.train_indices)
    labels = data.dataset.labels[targets.indices]
    centroids = np.array([targets.features[labels == label].mean(axis=0) for label in range(3)])
    distances = np.linalg.norm(targets.features[:, None] - centroids, axis=2)
    np.testing.assert_array_equal(distances.argmin(axis=1), labels)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: compute_features((x - 100).relu()), "from 0 to 255"),
        (lambda x: compute_features((-x - 0.6).relu()), "normalized as for ImageNet"),
    ],
)
def test_input_normalization_is_detected(make_images, tmp_path, monkeypatch, function, expected):
    messages = []
    monkeypatch.setattr(ProgressObserver, "log_message", lambda _, text: messages.append(text))
    run_teacher(export_teacher(tmp_path / "t.onnx", function, EXAMPLE), make_images(90))
    assert expected in messages[-1]
    assert "--teacher-range" in messages[-1]


IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
PREPROCESSING_FUNCTIONS = {
    "imagenet": (lambda x: (x - IMAGENET_MEAN) / IMAGENET_STD, ["0..1"]),
    "mnist": (lambda x: (x - 0.1307) / 0.3081, ["0..1"]),
    "symmetric": (lambda x: 2 * x - 1, ["0..1"]),
    "times_255": (lambda x: 255 * x, ["0..1"]),
    "resized": (lambda x: F.interpolate((x - 0.5) / 0.25, scale_factor=2), ["0..1"]),
    "bytes": (lambda x: x / 255, ["0..255"]),
    "bytes_imagenet": (lambda x: (x / 255 - IMAGENET_MEAN) / IMAGENET_STD, ["0..255"]),
    "bytes_symmetric": (lambda x: x / 127.5 - 1, ["0..255"]),
    "caffe": (lambda x: x.flip(1) - 255 * IMAGENET_MEAN, ["0..255"]),
    "inception": (lambda x: (x * IMAGENET_STD + IMAGENET_MEAN - 0.5) / 0.5, ["imagenet"]),
    "none": (lambda x: x, list(NORMALIZATIONS)),
    "padded": (lambda x: F.pad(x, (0, 1, 0, 1)), list(NORMALIZATIONS)),
    "per_image": (lambda x: x - x.mean(dim=(2, 3), keepdim=True), list(NORMALIZATIONS)),
}


def export_convolution(path, preprocess):
    weight = torch.linspace(-1, 1, 8 * 27).view(8, 3, 3, 3)
    return export_teacher(path, lambda x: F.conv2d(preprocess(x), weight).relu(), EXAMPLE)


@pytest.mark.parametrize(
    ("preprocess", "expected_ranges"), PREPROCESSING_FUNCTIONS.values(), ids=PREPROCESSING_FUNCTIONS
)
def test_pixel_range_is_inferred_from_the_graph(tmp_path, preprocess, expected_ranges):
    teacher = OnnxTeacher(export_convolution(tmp_path / "t.onnx", preprocess))
    assert teacher.candidate_normalizations == [NORMALIZATIONS[key] for key in expected_ranges]


def test_stated_pixel_range_overrides_the_graph(run_cli, image_directory, tmp_path):
    export_convolution(tmp_path / "t.onnx", lambda x: x / 255)
    options = ["--out", "m", "--epochs", 1, "--no-flip", "--teacher", "t.onnx"]
    status, _, stderr = run_cli(
        "train", "hybrid:max@8", image_directory, *options, "--teacher-range", "-1..1"
    )
    assert status == 0
    assert "with pixels from -1 to 1.\n" in stderr


def test_pixel_range_that_contradicts_the_input_type_is_refused(tmp_path):
    path = export_teacher(tmp_path / "t.onnx", compute_features, EXAMPLE.byte())
    with pytest.raises(evocell.UsageError, match=r"takes pixels in 0\.\.255"):
        OnnxTeacher(path, "imagenet")


def pool_channels_first(images):
    return compute_quadrant_colors(images).mean(dim=(2, 3))


def pool_channels_last(images):
    return compute_quadrant_colors(images).permute(0, 2, 3, 1).square().mean(dim=(1, 2))


def pool_tokens_with_class_token(images):
    tokens = compute_quadrant_colors(images).flatten(2).transpose(1, 2)
    return F.pad(tokens, (0, 0, 1, 0)).mean(dim=1)


@pytest.mark.parametrize(
    "function", [pool_channels_first, pool_channels_last, pool_tokens_with_class_token]
)
def test_intermediate_feature_map_is_extracted(tmp_path, function):
    bright_quadrants = np.random.default_rng(0).integers(4, size=60)
    images = np.random.default_rng(0).integers(40, size=(60, 32, 32, 3), dtype=np.uint8)
    for image, quadrant in zip(images, bright_quadrants, strict=True):
        image[16 * (quadrant // 2) :, 16 * (quadrant % 2) :][:16, :16] += 200
    labels = bright_quadrants % 3
    path = export_teacher(tmp_path / "t.onnx", function, LARGE_EXAMPLE)
    _, targets = run_teacher(path, (images, labels))

    first_component = np.abs(targets.feature_maps[:, 0]).reshape(-1, 4)
    np.testing.assert_array_equal(first_component.argmax(axis=1), bright_quadrants[targets.indices])
    true_class_logits = targets.logits[range(len(targets.indices)), labels[targets.indices]]
    np.testing.assert_array_equal(true_class_logits, targets.logits.max(axis=1))


def test_teacher_runs_on_original_training_images_only(
    make_images, write_class_directories, tmp_path, monkeypatch
):
    images, labels = make_images(60)
    image_directory = write_class_directories(tmp_path / "photos", images, labels)
    # An unreadable file makes data set indices differ from source indices.
    (image_directory / "checkered" / "00.png").write_text("not an image")
    teacher_inputs = []
    compute_outputs = OnnxTeacher.compute_outputs

    def record_inputs(teacher, pixels, normalization=None):
        teacher_inputs.extend(pixels)
        return compute_outputs(teacher, pixels, normalization)

    monkeypatch.setattr(OnnxTeacher, "compute_outputs", record_inputs)
    path = export_teacher(tmp_path / "t.onnx", compute_features, EXAMPLE.byte())
    data, _ = run_teacher(path, image_directory)

    names = [data.dataset.names[index] for index in data.train_indices]
    originals = {images[int(name.split("/")[1].removesuffix(".png"))].tobytes() for name in names}
    # The normalization is selected on upscaled copies of the student's images.
    probe_images = {
        resize_bands(image, 16, 16).tobytes() for image in data.dataset.pixels[data.train_indices]
    }
    nonuniform_inputs = {image.tobytes() for image in teacher_inputs if np.ptp(image)}
    assert nonuniform_inputs - probe_images == originals


def test_nothing_is_fitted_to_images_that_trials_validate_on(
    image_directory, quick_settings, tmp_path, monkeypatch
):
    """`valid_share` moves training images to the validation set of the trials."""
    path = export_teacher(tmp_path / "t.onnx", compute_features, LARGE_EXAMPLE.float())
    setups = []

    def stop_after_preparation(_session, _planner, setup):
        setups.append(setup)
        raise evocell.UsageError("prepared")

    def get_targets(name):
        with pytest.raises(evocell.UsageError, match="prepared"):
            options = {"teacher": path, "valid_share": 0.6, "flip": False, **quick_settings}
            evocell.search(image_directory, trials=2, out=tmp_path / name, **options)
        return setups[-1].distillation_targets

    monkeypatch.setattr(SearchSession, "_get_plan", stop_after_preparation)
    targets = get_targets("original")
    data = setups[0].data
    trial_data = data.with_valid_fraction(0.6)
    is_fitted = np.isin(targets.indices, trial_data.train_indices)
    assert 0 < is_fitted.sum() < len(targets.indices) == len(data.train_indices)

    def replace_held_out_images(dataset, source, indices):
        for index, original in iterate_originals(dataset, source, indices):
            is_held_out = index not in trial_data.train_indices
            yield index, np.full((16, 16, 3), index, np.uint8) if is_held_out else original

    iterate_originals = ImageDataset.iterate_originals
    monkeypatch.setattr(ImageDataset, "iterate_originals", replace_held_out_images)
    modified_targets = get_targets("modified")
    assert not np.allclose(modified_targets.features, targets.features)
    for name in ("features", "logits"):
        actual, expected = (getattr(item, name)[is_fitted] for item in (modified_targets, targets))
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_slow_teacher_runs_on_subset_that_covers_all_classes(make_images, tmp_path):
    images, labels = make_images(300)
    order = np.argsort(labels)
    path = export_teacher(tmp_path / "t.onnx", compute_features, EXAMPLE)
    data, targets = run_teacher(path, (images[order], labels[order]), total_seconds=1e-3)
    assert len(targets.indices) < len(data.train_indices)
    assert np.bincount(data.dataset.labels[targets.indices]).min() > 10


def test_student_learns_teacher_features_that_labels_lack(make_images, tmp_path):
    train_images, _ = make_images(120)
    uninformative_labels = np.arange(120) // 60
    teacher_path = export_teacher(tmp_path / "t.onnx", compute_features, LARGE_EXAMPLE)
    task = Task(3, 16, 16, 2)
    data, targets = run_teacher(teacher_path, (train_images, uninformative_labels), task=task)
    trainer = Trainer(
        data.dataset.pixels,
        data.dataset.labels,
        task=task,
        device_config=select_device("cpu", "float32"),
        seed=0,
    )
    test_images, class_names = make_images(60, seed=1)

    def measure_probe_error(distillation_targets):
        job = TrainingJob(
            arch=HybridSpace(task).from_text("hybrid:max@8:max@8"),
            recipe=RECIPES["fast"].for_image_count(len(data.train_indices)),
            budget=Fidelity(image_count=20 * len(data.train_indices)),
            train_indices=data.train_indices,
            distillation_targets=distillation_targets,
        )
        network = trainer.train(job).network.eval()
        features = network.extract_features(to_network_input(torch.from_numpy(test_images)))
        labels = np.unique_inverse(class_names).inverse_indices
        return compute_probe_errors(features.detach().numpy(), labels).mean()

    assert measure_probe_error(targets) < measure_probe_error(None) / 2


def test_search_accepts_teacher(image_directory, quick_settings, tmp_path):
    teacher_path = export_teacher(tmp_path / "t.onnx", compute_features, EXAMPLE)
    run = evocell.search(
        image_directory, trials=2, out=tmp_path / "run", teacher=teacher_path, **quick_settings
    )
    assert {model.metadata.teacher for model in run.front} == {"t.onnx"}
    assert run.best.test_accuracy > 0.85


@pytest.mark.parametrize(
    ("write_teacher", "expected_message"),
    [
        (lambda path: None, "is not a file"),
        (lambda path: path.write_text("weights"), "cannot be opened"),
        (lambda path: export_teacher(path, torch.relu, torch.zeros(1, 5)), "takes x"),
        (lambda path: export_teacher(path, torch.add, EXAMPLE, EXAMPLE.clone()), "takes x"),
        (lambda path: export_teacher(path, torch.relu, torch.zeros(1, 4, 8, 8)), "4 channels"),
        (lambda path: export_teacher(path, lambda x: x.argmax(1), EXAMPLE), "no floating-point"),
        (lambda path: export_teacher(path, lambda x: 0 * x, EXAMPLE), "the same output"),
    ],
)
def test_invalid_teacher_raises_usage_error(make_images, tmp_path, write_teacher, expected_message):
    write_teacher(tmp_path / "t.onnx")
    with pytest.raises(evocell.UsageError, match=expected_message):
        run_teacher(tmp_path / "t.onnx", make_images(60))


@pytest.mark.parametrize(
    "function", [lambda x: x.argmax(1), lambda x: 0 * x], ids=["on_loading", "on_running"]
)
def test_train_with_invalid_teacher_leaves_no_output(run_cli, image_directory, tmp_path, function):
    export_teacher(tmp_path / "t.onnx", function, EXAMPLE)
    status, _, stderr = run_cli(
        "train", "hybrid:max@8", image_directory, "--out", "m", "--teacher", "t.onnx", "--no-flip"
    )
    assert status == 2
    assert "--teacher" in stderr
    assert not (tmp_path / "m").exists()
