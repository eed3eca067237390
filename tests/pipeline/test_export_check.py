from unittest.mock import Mock

import pytest
import torch
from torch import nn

import evocell
from evocell.core.types import Task
from evocell.pipeline import export_check
from evocell.spaces import registry


class PrefixMaximum(nn.Module):
    """Trains, but has no ONNX translation."""

    def forward(self, features):
        return torch.cummax(features, dim=1).values


class PartlyExportable(evocell.ChoiceSpace):
    name = "partly"
    options = {"activation": ("relu", "cummax", "tanh")}  # noqa: RUF012

    def body(self, activation):
        module = {"relu": nn.ReLU, "cummax": PrefixMaximum, "tanh": nn.Tanh}[activation]()
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), module)


@pytest.fixture
def _register_space(monkeypatch):
    registry_class = type(registry.IMAGE_SPACES)
    contains_name = registry_class.__contains__
    monkeypatch.setattr(registry_class, "load", lambda self, name: PartlyExportable)
    monkeypatch.setattr(
        registry_class,
        "__contains__",
        lambda self, name: name == PartlyExportable.name or contains_name(self, name),
    )


@pytest.fixture
def mock_export(monkeypatch):
    monkeypatch.setattr(export_check, "build_inference_network", Mock())
    monkeypatch.setattr(export_check, "export_onnx", Mock())
    return export_check.export_onnx


@pytest.mark.usefixtures("_register_space")
@pytest.mark.parametrize(
    "arguments",
    [("search", "--space=partly", "--workers=0"), ("train", "partly:activation=cummax")],
)
def test_unexportable_network_is_refused_before_images_are_read(
    run_cli, image_directory, tmp_path, arguments
):
    status, _, stderr = run_cli(*arguments, image_directory, "--out=output")
    assert status == 2
    assert stderr.startswith("Export check of partly:activation=cummax failed.")
    assert stderr.count("\n") == 1
    assert not (tmp_path / "output").exists()


@pytest.mark.parametrize("name", ["hybrid", "thesis", "darts"])
def test_built_in_space_is_not_exported(mock_export, name):
    space = registry.open_space(name, Task())
    export_check.check_space_is_exportable(space)
    export_check.check_arch_is_exportable(space, space.get_baseline_families()[0][0])
    mock_export.assert_not_called()


@pytest.mark.parametrize("value_counts", [(1,), (2, 5, 3), (12, 7, 1)])
def test_checked_genomes_use_every_value(value_counts):
    genes = zip(*export_check._list_covering_genomes(value_counts), strict=True)
    assert [set(values) for values in genes] == [set(range(count)) for count in value_counts]
