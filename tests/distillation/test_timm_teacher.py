import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import evocell
from evocell.backbones.hub import HubClient, WeightsFile
from evocell.core.progress import ProgressObserver
from evocell.pipeline.teacher import download_teacher, open_teacher
from evocell.settings.schema import SearchSettings, TrainSettings


def save_model(directory, architecture):
    model = timm.create_model(architecture, num_classes=5).eval()
    timm.models.save_for_hf(model, directory, safe_serialization=True)
    return model


@pytest.fixture
def fetches(tmp_path, monkeypatch):
    """Replace every download by `test_efficientnet`, and list the arguments of each."""
    save_model(tmp_path / "hub", "test_efficientnet")
    fetches = []

    def fetch_weights(client, repository):
        fetches.append((repository, client._observer))
        return WeightsFile.read(tmp_path / "hub" / "model.safetensors")

    monkeypatch.setattr(HubClient, "fetch_weights", fetch_weights)
    return fetches


@pytest.mark.parametrize("architecture", ["test_efficientnet", "test_resnet", "test_vit"])
def test_outputs_equal_those_of_timm(tmp_path, architecture):
    model = save_model(tmp_path, architecture)
    teacher = open_teacher(TrainSettings(teacher=tmp_path))
    teacher.enable_feature_map_output((160, 160))
    pixels = np.random.default_rng(0).integers(256, size=(17, 160, 160, 3), dtype=np.uint8)
    outputs = teacher.compute_outputs(pixels)

    config = model.pretrained_cfg
    images = torch.from_numpy((pixels / 255 - config["mean"]) / config["std"]).float()
    with torch.no_grad():
        features = model.forward_features(images.permute(0, 3, 1, 2))
        expected = model.forward_head(features, pre_logits=True)
    np.testing.assert_allclose(outputs.features, expected, rtol=1e-3, atol=1e-4 * expected.std())
    assert outputs.feature_maps.shape[:3] == (17, 10, 10)
    if architecture == "test_vit":
        patch_tokens = features[:, 1:].unflatten(1, (10, 10))
        np.testing.assert_allclose(outputs.feature_maps, patch_tokens, atol=1e-4)


def test_missing_weight_is_refused(tmp_path):
    save_model(tmp_path, "test_resnet")
    weights = load_file(tmp_path / "model.safetensors")
    del weights["bn1.weight"]
    save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(evocell.UsageError, match=r"do not match its architecture.*bn1\.weight"):
        open_teacher(TrainSettings(teacher=tmp_path))


def test_only_a_timm_name_is_downloaded(fetches, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "resnet18").mkdir()
    observer = ProgressObserver()
    for teacher in (None, "missing.onnx", "runs/best", "resnet18", "hub", "timm/resnet18"):
        download_teacher(SearchSettings(teacher=teacher), observer)
    assert fetches == [("timm/resnet18.a1_in1k", observer)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"teacher": "resnett18"}, r"\(--teacher\).*did you mean 'resnet18'"),
        ({"teacher": "resnet18", "teacher_range": "0..1"}, "applies to ONNX files"),
    ],
)
def test_invalid_settings_are_refused_before_a_download(fetches, options, message):
    with pytest.raises(evocell.UsageError, match=message):
        download_teacher(SearchSettings(**options), ProgressObserver())
    assert fetches == []


@pytest.mark.parametrize("settings_class", [SearchSettings, TrainSettings])
def test_pixel_range_without_a_teacher_warns(settings_class):
    with pytest.warns(evocell.SettingWarning, match="teacher_range"):
        assert settings_class.load(None, {"teacher_range": "0..1"}).teacher_range is None


def test_search_with_a_timm_name_resumes(fetches, image_directory, quick_settings, tmp_path):
    settings = quick_settings | {"teacher": "test_efficientnet", "final_epochs": 1, "flip": False}
    run = evocell.search(image_directory, trials=1, out=tmp_path / "run", **settings)
    assert run.best.metadata.teacher == "test_efficientnet"
    fetches.clear()
    # A finished search has deleted its distillation targets, so the teacher runs again.
    evocell.resume(run.path, trials=2, workers=0, quiet=True)
    assert {repository for repository, _ in fetches} == {"timm/test_efficientnet.r160_in1k"}
