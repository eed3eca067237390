"""Sub-networks, against timm's own models and torch's operation counter."""

import sys

import numpy as np
import onnx
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.exporters.onnx import export_onnx
from evocell.exporters.quantization import quantize_model
from evocell.inference.runtime import OnnxRunner
from evocell.networks.layers import Kernels
from evocell.networks.pretrained.builder import BackboneWeights, inherit_weights
from evocell.networks.pretrained.fitting import fit_linear_map
from evocell.networks.registry import build_network
from evocell.spaces.pretrained.space import PretrainedSpace

TASK = Task(3, 64, 64, 5)
SPACE = PretrainedSpace(TASK)
IMAGES = torch.nn.functional.interpolate(
    torch.rand(48, 3, 8, 8, generator=torch.Generator().manual_seed(0)), 64, mode="bilinear"
)


def inherit(model, text, images=IMAGES):
    task = Task(*images.shape[1:], 5)
    network = build_network(SPACE.from_text(text), task)
    inherit_weights(network, BackboneWeights(model.state_dict(), (0,) * 3, (1,) * 3), images)
    return network


@pytest.mark.parametrize(
    "architecture",
    ["mobilenetv3_small_050", "mobilenetv4_conv_small", "efficientnet_b0", "test_efficientnet"],
)
@torch.no_grad()
def test_whole_convolutional_network_gives_features_of_timm(create_timm_model, architecture):
    model = create_timm_model(architecture, num_classes=0)
    features = inherit(model, architecture).trunk(IMAGES[:4])
    torch.testing.assert_close(features, model(IMAGES[:4]), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "size", "position_size", "query_scale"),
    [
        ("test_vit", 256, 256, 1.0),
        ("test_vit", 128, 128, 0.82983),
        ("test_vit", 64, 160, 0.65863),  # It was pre-trained at 160 pixels.
        ("vit_small_patch14_dinov2", 56, 224, 0.62996),
    ],
)
@torch.no_grad()
def test_whole_transformer_gives_tokens_of_timm_at_another_size(
    create_timm_model, architecture, size, position_size, query_scale
):
    model = create_timm_model(architecture)
    images = torch.nn.functional.interpolate(IMAGES[:2], size)
    network = inherit(model, f"{architecture} size={size}", images)

    model.set_input_size(img_size=(position_size, position_size))
    positions = model.pos_embed[0]
    patch_positions = positions[1:].unflatten(0, model.patch_embed.grid_size)
    model.set_input_size(img_size=(size, size))
    side = model.patch_embed.grid_size[0]
    start = (len(patch_positions) - side) // 2
    center = patch_positions[start : start + side, start : start + side].flatten(0, 1)
    model.pos_embed = torch.nn.Parameter(torch.cat([positions[:1], center])[None])
    for block in model.blocks:
        block.attn.fused_attn = False  # The fused kernel ignores `scale`.
        block.attn.scale *= query_scale
    tokens = model.forward_features(images)

    expected = torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1)
    torch.testing.assert_close(network.trunk(images), expected, rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_truncated_opaque_network_gives_stage_of_timm(create_timm_model):
    model = create_timm_model("test_resnet")
    stages = model.forward_intermediates(IMAGES, intermediates_only=True)
    features = inherit(model, "test_resnet depth=3").trunk(IMAGES)
    torch.testing.assert_close(features, stages[2].mean(dim=(2, 3)))


@pytest.mark.parametrize("architecture", ["test_efficientnet", "test_vit", "test_resnet"])
@torch.no_grad()
def test_grayscale_network_equals_color_network_on_gray_images(create_timm_model, architecture):
    model = create_timm_model(architecture)
    gray = IMAGES[:, :1]
    expected = inherit(model, architecture).trunk(gray.expand(-1, 3, -1, -1))
    features = inherit(model, architecture, gray).trunk(gray)
    torch.testing.assert_close(features, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(12))
def test_cost_equals_torch_counts(seed):
    space = PretrainedSpace(Task(1 + seed % 4, 60, 90, 7))
    arch = space.sample(np.random.default_rng(seed))
    task = space.get_input_task(arch)
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = build_network(arch, task, Kernels(attention="matmul")).eval()
        network(torch.empty(1, task.channels, task.height, task.width))
    cost = space.compute_cost(arch)
    assert cost.macs == counter.get_total_flops() // 2
    assert cost.params == sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize(
    ("architecture", "index", "edit"),
    [
        *(
            ("test_vit", index, edit)
            for index in (2, 3)
            for edit in ("50%", "conv1", "conv3", "sep5")
        ),
        ("mobilenetv3_small_050", 4, "50%"),
        ("mobilenetv4_conv_small", 5, "50%"),
    ],
)
@torch.no_grad()
def test_fitted_layer_approximates_original_on_other_images(
    create_timm_model, architecture, index, edit
):
    model = create_timm_model(architecture)
    original = inherit(model, architecture).trunk
    edited = inherit(model, f"{architecture} {index}={edit}", IMAGES[:40]).trunk
    state = original.embed_images(IMAGES[40:])
    for earlier_index in range(index):
        state = original.run_layer(earlier_index, state)
    expected = original.run_layer(index, state)
    error = (edited.run_layer(index, state) - expected).square().mean()
    # Skipping the layer would leave its whole contribution as the error.
    assert error < 0.6 * (expected - state).square().mean()


def test_linear_fit_matches_least_squares():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(4000, 4, generator=generator) + 3
    targets = inputs @ torch.randn(4, 2, generator=generator) + torch.randn(
        4000, 2, generator=generator
    )
    expected = np.linalg.lstsq(np.c_[inputs, np.ones(4000)], targets.numpy())[0]
    weight, bias = fit_linear_map(inputs, targets)
    np.testing.assert_allclose(np.c_[weight, bias].T, expected, atol=0.03)


@pytest.mark.parametrize("architecture", ["test_efficientnet", "test_resnet"])
def test_training_mode_keeps_backbone_statistics(create_timm_model, architecture):
    network = inherit(create_timm_model(architecture), architecture)
    expected = network.trunk(IMAGES)
    torch.testing.assert_close(network.train().trunk(IMAGES), expected)


@pytest.mark.parametrize(
    "text",
    ["test_vit depth=6 1=25% 2=sep3 3=conv3 4=50% pool=2", "mobilenetv3_small_050 depth=5 4=50%"],
)
@torch.no_grad()
def test_edited_network_exports_with_its_logits(create_timm_model, text, monkeypatch):
    # torch's exporter would take several seconds.
    monkeypatch.setitem(sys.modules, "evocell.exporters.conversion", None)
    network = inherit(create_timm_model(text.split()[0]), text)
    logits = OnnxRunner(export_onnx(network, TASK, ())).run(IMAGES[:5].numpy())
    np.testing.assert_allclose(logits, network(IMAGES[:5]), atol=1e-3)


@pytest.mark.parametrize("architecture", ["test_vit", "mobilenetv3_small_050"])
@torch.no_grad()
def test_quantization_reduces_file_size_and_keeps_logits(create_timm_model, architecture):
    network = inherit(create_timm_model(architecture), architecture)
    float_model = export_onnx(network, TASK, ())
    pixels = (255 * IMAGES).round().byte().permute(0, 2, 3, 1).numpy()
    quantized = quantize_model(onnx.load_from_string(float_model), pixels)
    int8_model = quantized.model.SerializeToString()
    expected = network(IMAGES).numpy()
    assert len(int8_model) < 0.45 * len(float_model)
    logits = OnnxRunner(int8_model).run(IMAGES.numpy())
    np.testing.assert_allclose(logits, expected, atol=0.05 * np.abs(expected).max())


@pytest.mark.parametrize("architecture", ["test_efficientnet", "test_vit", "test_resnet"])
def test_weights_of_another_architecture_are_rejected(create_timm_model, architecture):
    with pytest.raises(UsageError, match="do not fit"):
        inherit(create_timm_model("test_convnext"), architecture)
