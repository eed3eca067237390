import hashlib
import json
import logging
import pickle
import subprocess
import sys
import time

import pytest
import timm
from huggingface_hub import constants, hf_hub_download

from evocell.backbones import hub as hub_module
from evocell.backbones.catalog import CURATED_BACKBONES
from evocell.backbones.hub import WeightsUnavailableError
from evocell.backbones.loader import (
    is_backbone_directory,
    is_timm_name,
    open_backbone,
    open_curated_backbones,
)
from evocell.core.errors import UsageError

CURATED_NAME = "mobilenetv3_small_050.lamb_in1k"
OTHER_NAME = "resnet18.a1_in1k"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (CURATED_NAME, CURATED_NAME),
        ("mobilenetv3_small_050", CURATED_NAME),
        (f"timm/{CURATED_NAME}", CURATED_NAME),
        (OTHER_NAME, OTHER_NAME),
        ("timm/resnet18", OTHER_NAME),
    ],
)
def test_weights_are_downloaded_once(hub, observer, text, name):
    hub.files[OTHER_NAME] = b"weights"
    backbone = open_backbone(text, observer)
    assert backbone.name == name
    assert backbone.weights_file.read_bytes() == hub.files[name]
    assert backbone.sha256 == hashlib.sha256(hub.files[name]).hexdigest()
    assert (backbone.license, backbone.mean) == ("apache-2.0", (0.485, 0.456, 0.406))
    hub.requests.clear()
    assert open_backbone(text, observer) == pickle.loads(pickle.dumps(backbone))
    assert hub.requests == []
    assert observer.stages == [f"Downloading timm/{name}"]


def test_download_is_anonymous_and_reports_only_to_the_observer(hub, observer, monkeypatch, capfd):
    monkeypatch.setenv("HF_TOKEN", "hf_example")
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    handlers = [logging.StreamHandler(sys.stderr)]
    monkeypatch.setattr(logging.getLogger("huggingface_hub"), "handlers", handlers)
    hub.files[OTHER_NAME] = bytes(4 * 2**20)
    open_backbone(OTHER_NAME, observer)
    assert observer.fractions == [0.25, 0.5, 0.75, 1]
    assert capfd.readouterr() == ("", "")
    for _, path, headers in hub.requests:
        assert path == "/" or path.endswith("/model.safetensors")
        assert "Authorization" not in headers
        assert "torch" not in headers["User-Agent"]
    assert constants.HF_HUB_DISABLE_TELEMETRY is False


def test_copy_that_timm_cached_from_the_main_branch_is_used(hub, observer, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    path = hf_hub_download(f"timm/{CURATED_NAME}", "model.safetensors", token=False)
    hub.requests.clear()
    assert open_backbone(CURATED_NAME, observer).weights_file.samefile(path)
    assert hub.requests == []


@pytest.mark.parametrize("name", [CURATED_NAME, OTHER_NAME])
def test_corrupt_cached_copy_is_replaced_or_refused(hub, observer, name):
    hub.files[OTHER_NAME] = b"weights"
    open_backbone(name, observer).weights_file.write_bytes(b"corrupt")
    path = open_backbone(name, observer).weights_file
    assert path.read_bytes() == hub.files[name]
    path.write_bytes(b"corrupt")
    hub.stop()
    with pytest.raises(UsageError, match="no intact cached copy"):
        open_backbone(name, observer)


@pytest.mark.parametrize("name", [CURATED_NAME, OTHER_NAME])
def test_download_with_another_digest_is_refused_and_deleted(hub, observer, empty_hub_cache, name):
    hub.files[name] = b"modified"  # For the curated name, the ETag matches this content.
    hub.etags[OTHER_NAME] = "0" * 64
    with pytest.raises(UsageError, match=r"has SHA-256 \w{64}, expected"):
        open_backbone(name, observer)
    assert hub.download_count == 1
    assert not [*empty_hub_cache.glob("*/blobs/*"), *empty_hub_cache.glob("*/snapshots/*/*")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resnett18", "did you mean 'resnet18'"),
        ("ResNet18", "did you mean 'resnet18'"),
        ("resnet18.a1_in1", r"did you mean 'resnet18\.a1_in1k'"),
        ("qqqqqqqq", "list_pretrained"),
        ("./missing", "neither a timm model name nor a directory"),
        ("hf-hub:someone/model", "neither a timm model name nor a directory"),
        ("gcvit_tiny", "pickle files are never loaded"),
        (OTHER_NAME, r"has no model\.safetensors"),
    ],
)
def test_unusable_name_is_refused(hub, observer, text, message):
    with pytest.raises(UsageError, match=message):
        open_backbone(text, observer)
    assert hub.download_count == 0


def test_curated_backbones_open_in_catalog_order_without_a_warning(hub, observer):
    assert [backbone.name for backbone in open_curated_backbones(observer)] == [*CURATED_BACKBONES]
    assert observer.messages == []


def test_server_error_skips_only_that_backbone_without_retries(hub, observer):
    hub.statuses[CURATED_NAME] = 503
    assert len(open_curated_backbones(observer)) == len(CURATED_BACKBONES) - 1
    (message,) = observer.messages
    assert message.endswith(f"HTTP status 503); searching without {CURATED_NAME}.")
    assert sum(CURATED_NAME in path for _, path, _ in hub.requests) == 1


def test_unresponsive_hub_costs_one_timeout(hub, observer, monkeypatch):
    monkeypatch.setattr(hub_module, "_CONNECTION_TIMEOUT_SECONDS", 1.0)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**6)
    hub.can_respond.clear()
    start_time = time.monotonic()
    assert open_curated_backbones(observer) == []
    assert time.monotonic() - start_time < 6
    assert len(hub.requests) == 1
    (message,) = observer.messages
    assert "searching from scratch" in message


@pytest.mark.parametrize("cause", ["HF_HUB_OFFLINE", "ConnectError"])
def test_cached_backbones_open_without_a_network(hub, observer, monkeypatch, cause):
    last_name = [*CURATED_BACKBONES][-1]
    backbone = open_backbone(last_name, observer)
    if cause == "HF_HUB_OFFLINE":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        hub.stop()
    assert open_curated_backbones(observer) == [backbone]
    (message,) = observer.messages
    assert cause in message
    assert "from scratch" not in message


@pytest.fixture
def directory(tmp_path):
    model = timm.create_model("test_vit", num_classes=3)
    timm.models.save_for_hf(model, tmp_path / "backbone", safe_serialization=True)
    return tmp_path / "backbone"


def test_directory_saved_by_timm_opens(directory, observer):
    sha256 = hashlib.sha256((directory / "model.safetensors").read_bytes()).hexdigest()
    backbone = open_backbone(str(directory), observer)
    assert backbone.name == f"test_vit.local-{sha256[:8]}"
    assert backbone.std == timm.get_pretrained_cfg("test_vit").std
    assert backbone.pretraining_data == "unknown"
    assert is_backbone_directory(directory)
    assert not is_backbone_directory(directory.parent)
    (directory / "config.json").write_text('{"architectures": ["ViTModel"]}')
    assert not is_backbone_directory(directory)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "resnett18"}, "did you mean 'resnet18'"),
        ({"architecture": "hf-hub:someone/model"}, "architecture: String should match"),
        ({"pretrained_cfg": {"mean": [0, 0, 0], "std": [1, 0, 1]}}, r"pretrained_cfg\.std\.1"),
        ({"pretrained_cfg": {"mean": [0], "std": [1]}}, r"pretrained_cfg\.mean"),
        ({"model_args": {"depth": 3, "drop_rate": 0.1}}, "sets depth in model_args"),
    ],
)
def test_invalid_configuration_is_refused(directory, observer, changes, message):
    path = directory / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(UsageError, match=message):
        open_backbone(str(directory), observer)


@pytest.mark.parametrize(
    ("filename", "new_filename", "message"),
    [
        ("model.safetensors", "pytorch_model.bin", "only a pickle checkpoint"),
        ("model.safetensors", "model.safetensors", "not a valid safetensors file"),
        ("config.json", "config.json", "Invalid JSON"),
        ("config.json", "notes.txt", r"has no config\.json"),
    ],
)
def test_invalid_file_is_refused(directory, observer, filename, new_filename, message):
    (directory / filename).unlink()
    (directory / new_filename).write_bytes(pickle.dumps({"weight": [0.0]}))
    with pytest.raises(UsageError, match=message):
        open_backbone(str(directory), observer)


def test_unrelated_directory_does_not_shadow_a_name(hub, observer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / CURATED_NAME).mkdir()
    assert open_backbone(CURATED_NAME, observer).name == CURATED_NAME


def test_is_timm_name_accepts_every_pretrained_model():
    assert all(map(is_timm_name, timm.list_pretrained()))
    assert not is_timm_name("resnett18")


def test_curated_names_and_paths_are_classified_without_importing_timm():
    code = """
import sys
from evocell.backbones.loader import is_timm_name
assert is_timm_name("efficientnet_b0")
assert not any(map(is_timm_name, ["resnet18.onnx", "runs/best", "hybrid: conv@32", ""]))
assert not {"timm", "torch", "huggingface_hub"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_real_download_matches_the_pinned_digest(empty_hub_cache, observer, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    try:
        backbone = open_backbone(CURATED_NAME, observer)
    except WeightsUnavailableError as error:
        assert "SHA-256" not in error.reason
        pytest.skip(error.reason)
    assert backbone.weights_file.is_relative_to(empty_hub_cache.resolve())
    assert backbone.sha256 == CURATED_BACKBONES[CURATED_NAME].sha256
