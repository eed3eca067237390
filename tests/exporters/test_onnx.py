import gc
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import evocell
from evocell.core.errors import ExportFailedError
from evocell.core.types import Task
from evocell.data.resizing import RESIZE_METHOD
from evocell.exporters import conversion
from evocell.exporters import onnx as onnx_exporter
from evocell.exporters.onnx import (
    build_inference_network,
    export_onnx,
    measure_export_seconds,
)
from evocell.exporters.tracer import trace_network
from evocell.inference.runtime import OnnxRunner
from evocell.networks.classifier import Classifier
from evocell.networks.registry import build_network
from evocell.spaces.registry import detect_space_name, open_space

TASK = Task(channels=3, height=18, width=18, class_count=3)
SPACE_SIZES = {"hybrid": [], "thesis": ["2@16", "2@32:conv"], "darts": ["2@3", "3@4:imagenet"]}
TASKS = st.builds(
    Task, st.sampled_from([1, 3]), st.integers(5, 30), st.integers(5, 30), st.integers(2, 4)
)


def parse_architecture(text):
    return open_space(detect_space_name(text), TASK).from_text(text)


def sample_architecture(space_name, task, seed):
    space = open_space(space_name, task, SPACE_SIZES[space_name], "concat" if seed % 2 else "add")
    if space_name == "hybrid":
        space = space.restrict_macs(1e4, 1e6)
    return space.sample(np.random.default_rng(seed))


def build_random_network(arch, task, seed=0):
    """Build a network in which no weight is zero, no norm is the identity, and some negate."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(seed)
        network = build_network(arch, task)
        for parameter in network.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.01)
        for module in network.modules():
            if hasattr(module, "running_mean"):
                module.weight.uniform_(-1, 1.5)
                module.bias.normal_(0, 0.3)
                module.running_mean.normal_(0, 0.3)
                module.running_var.uniform_(0.5, 2)
        network.mean.fill_(0.5)
        network.deviation.fill_(0.9)
    return network.eval()


def assert_logits_match(onnx_model, network, task):
    shape = (7, task.channels, task.height, task.width)
    images = np.random.default_rng(1).random(shape, np.float32)
    with torch.no_grad():
        expected = network(torch.from_numpy(images))
    np.testing.assert_allclose(OnnxRunner(onnx_model).run(images), expected, atol=1e-4)


def count_kernels(onnx_model, directory):
    """Count the operators that remain after onnxruntime's graph optimizations."""
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(directory / "optimized.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(onnx_model, options)
    return Counter(node.op_type for node in onnx.load(directory / "optimized.onnx").graph.node)


def fail_if_called(*_):
    pytest.fail("The slow path was used.")


class CustomBody(nn.Module):
    """A convolution, `function` and global pooling, as the body of a `ChoiceSpace` might be."""

    def __init__(self, function):
        super().__init__()
        self.convolution = nn.Conv2d(3, 4, 3, padding=1)
        self.function = function

    def forward(self, images):
        return self.function(self.convolution(images)).mean(dim=(2, 3))


def build_custom_network(function):
    return Classifier(CustomBody(function), 4, TASK).eval()


def mutate_view(features):
    features[:, :2].relu_()
    return features


def attend_causally(features):
    return F.scaled_dot_product_attention(features, features, features, is_causal=True)


@pytest.mark.parametrize("space_name", SPACE_SIZES)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**32), task=TASKS)
def test_built_in_spaces_are_traced(space_name, seed, task):
    network = build_random_network(sample_architecture(space_name, task, seed), task, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "convert_network", fail_if_called)
        onnx_model = export_onnx(network, task, ())
    assert_logits_match(onnx_model, network, task)
    operators = {node.op_type for node in onnx.load_from_string(onnx_model).graph.node}
    assert "BatchNormalization" not in operators


@pytest.mark.parametrize(
    "text",
    [
        "hybrid:in75:patch4@16,attn,ffn2,light3:max@16,sep3",
        "attn4.1+sep3.1/ffn.2+conv3.0/skip.0+gelu.1/skip.2+conv1.3/skip.4+skip.5:1@16:conv",
        "darts:dil3.0+skip.1/skip.0+avgpool3.2/maxpool3.0+skip.3/skip.1+skip.2:2@4",
    ],
    ids=["hybrid", "thesis", "darts"],
)
def test_trace_runs_the_same_kernels_as_the_export_of_torch(text, tmp_path):
    network = build_random_network(parse_architecture(text), TASK)
    converted = onnx_exporter._convert_and_verify(conversion.convert_network, network, TASK, ())
    exported_kernels = count_kernels(converted, tmp_path)
    assert count_kernels(export_onnx(network, TASK, ()), tmp_path) == exported_kernels
    # onnxruntime has fused GELU.
    assert "Erf" not in exported_kernels


def test_export_has_a_dynamic_batch_and_metadata():
    network = build_inference_network(parse_architecture("hybrid:max@8"), TASK, None)
    onnx_model = export_onnx(network, TASK, ("a", "b", "c"))
    onnx.checker.check_model(onnx_model, full_check=True)
    session = onnxruntime.InferenceSession(onnx_model)
    shapes = {value.name: value.shape for value in session.get_inputs() + session.get_outputs()}
    assert shapes == {"images": ["N", 3, 18, 18], "logits": ["N", 3]}
    assert session.get_modelmeta().custom_metadata_map == {
        "classes": '["a", "b", "c"]',
        "height": "18",
        "width": "18",
        "mode": "RGB",
        "resize": RESIZE_METHOD,
    }
    assert b"classifier.py" not in onnx_model


def test_functions_without_a_translation_use_the_exporter_of_torch():
    def apply_functions(features):
        return mutate_view(attend_causally(F.gelu(features, approximate="tanh")).clone())

    network = build_custom_network(apply_functions)
    assert_logits_match(export_onnx(network, TASK, ()), network, TASK)


def test_branch_on_pixels_is_not_traced_as_a_constant():
    network = build_custom_network(lambda features: features if features[0, 0, 0, 0] else -features)
    with pytest.raises(NotImplementedError, match="bool"):
        trace_network(network, torch.rand(2, 3, 18, 18))


def test_custom_layers_with_unfolded_batch_norm_are_traced(monkeypatch):
    monkeypatch.setattr(conversion, "convert_network", fail_if_called)
    layers = nn.Sequential(nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1))
    network = build_custom_network(layers)
    network.supports_bn_folding = False
    assert_logits_match(export_onnx(network, TASK, ()), network, TASK)


def test_network_with_a_fixed_batch_size_is_rejected():
    network = build_custom_network(lambda features: features.tanh().view(len(features), 4, 9, -1))
    with pytest.raises(ExportFailedError, match="cannot be exported") as error_info:
        export_onnx(network, TASK, ())
    assert "\n" not in str(error_info.value)


def test_export_restores_global_state():
    arch = parse_architecture("hybrid:max@8")
    expected_rng_state = torch.get_rng_state()
    assert measure_export_seconds(arch, TASK, 10) > 0
    export_onnx(build_inference_network(arch, TASK, None), TASK, ())
    assert torch.equal(torch.get_rng_state(), expected_rng_state)
    assert gc.isenabled()


def test_built_in_network_exports_silently_without_the_exporter_of_torch():
    script = """
import sys, evocell
evocell.describe("vit:1@16")
from evocell.core.types import Task
from evocell.exporters.onnx import build_inference_network, export_onnx
from evocell.spaces.registry import open_space
arch = open_space("hybrid", Task()).from_text("hybrid:max@8")
export_onnx(build_inference_network(arch, Task(), None), Task(), ())
assert not {"torch._dynamo", "onnxscript"} & set(sys.modules)
"""
    command = [sys.executable, "-W", "always", "-c", script]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.stdout + process.stderr == ""
    assert process.returncode == 0


def test_train_keeps_its_checkpoint_when_verification_fails(image_directory, tmp_path, monkeypatch):
    def corrupt_head(network):
        network.head.bias.data.add_(0.1)

    options = {"out": tmp_path, "epochs": 1, "flip": True, "quiet": True}
    with monkeypatch.context() as patch:
        patch.setattr(onnx_exporter, "fold_batch_norms", corrupt_head)
        with pytest.raises(evocell.TrainingFailedError, match=r"differ from torch's by 0\.1"):
            evocell.train("hybrid:max@8", image_directory, **options)
    assert [file.name for file in tmp_path.iterdir()] == ["checkpoint.safetensors"]
    assert evocell.train("hybrid:max@8", image_directory, **options).metadata.images_seen == 160
