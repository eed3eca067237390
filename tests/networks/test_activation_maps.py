"""Activation maps, against the closed form for average pooling and a linear head."""

import pytest
import torch
from torch import nn

from evocell.core.types import Task
from evocell.exporters.onnx import build_inference_network
from evocell.networks.activation_maps import compute_activation_map
from evocell.spaces.registry import open_space

TASK = Task(3, 32, 64, 4)
IMAGE = torch.rand(3, 32, 64, generator=torch.Generator().manual_seed(0))
LABEL = 2


def build_random_network(space_name, text):
    network = build_inference_network(open_space(space_name, TASK).from_text(text), TASK, None)
    generator = torch.Generator().manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return network.requires_grad_(False)


def record_output(network, module_name):
    outputs = []
    module = network.get_submodule(module_name)
    with module.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        network(IMAGE[None])
    return outputs[0][0]


def get_class_weights(network):
    return network.head.weight[LABEL] - network.head.weight.mean(dim=0)


def test_map_of_convolutional_network_is_head_weights_times_feature_map():
    network = build_random_network("darts", "cate-small:3@4")
    feature_map = record_output(network, network.feature_map_module)
    expected = torch.einsum("c,chw->hw", get_class_weights(network), feature_map)
    actual = compute_activation_map(network, IMAGE, LABEL)
    torch.testing.assert_close(actual * expected.numel(), expected)


def test_map_of_pretrained_transformer_is_head_weights_times_patch_tokens():
    network = build_random_network("pretrained", "test_vit size=32x64 depth=2")
    patch_tokens = record_output(network, "body.0.norm")[1:]
    norm = network.feature_norm
    weights = get_class_weights(network) * norm.weight / (norm.running_var + norm.eps).sqrt()
    expected = patch_tokens @ weights.chunk(2)[1] / len(patch_tokens)
    torch.testing.assert_close(compute_activation_map(network, IMAGE, LABEL), expected.view(2, 4))


@pytest.mark.parametrize(
    ("space_name", "text"),
    [
        ("hybrid", "hybrid:max@8:max@16"),
        ("thesis", "vit:1@16"),
        ("thesis", "nsga-vit:1@16"),
        ("pretrained", "test_efficientnet size=32x64"),
        ("pretrained", "test_resnet size=32x64"),
    ],
)
def test_map_has_the_aspect_ratio_of_the_image(space_name, text):
    activation_map = compute_activation_map(build_random_network(space_name, text), IMAGE, LABEL)
    assert activation_map.shape[1] == 2 * activation_map.shape[0]
    assert activation_map.std() > 0


def test_network_without_feature_map_has_no_map():
    network = nn.Sequential(nn.Flatten(), nn.Linear(IMAGE.numel(), 4))
    assert compute_activation_map(network, IMAGE, LABEL) is None
