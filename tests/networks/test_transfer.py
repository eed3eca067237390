"""Adapting trained weights to another image size or other classes."""

import pytest
import torch

from evocell.core.types import Task
from evocell.networks.registry import build_network
from evocell.networks.transfer import resize_weights, transfer_head
from evocell.spaces.registry import detect_space_name, open_space

SOURCE_TASK = Task(3, 16, 24, 3)
TARGET_TASK = Task(3, 96, 80, 3)
HEAD_WEIGHTS = {
    "head.weight": torch.tensor([[1.0], [2.0], [3.0]]),
    "head.bias": torch.tensor([4.0, 5.0, 6.0]),
}


@pytest.mark.parametrize(
    ("text", "expected_keys"),
    [
        ("hybrid:patch4@16,attn", {"body.0.1.embedding"}),
        ("vit:1@16", {"body.positions"}),
        ("cate-small:2@4", set()),
    ],
)
def test_resize_weights_changes_only_position_embeddings(text, expected_keys):
    space = open_space(detect_space_name(text), SOURCE_TASK)
    arch = space.resolve_defaults(space.from_text(text))
    weights = build_network(arch, SOURCE_TASK).state_dict()
    resized = resize_weights(weights, arch, SOURCE_TASK, TARGET_TASK)
    build_network(arch, TARGET_TASK).load_state_dict(resized, strict=True)
    assert {key for key in weights if not torch.equal(resized[key], weights[key])} == expected_keys


def test_transfer_head_reuses_rows_of_known_classes():
    head = transfer_head(HEAD_WEIGHTS, ["cat", "dog", "fox"], ["fox", "cat"])
    assert head["head.weight"].tolist() == [[3], [1]]
    assert head["head.bias"].tolist() == [6, 4]


def test_transfer_head_gives_an_added_class_the_mean_of_the_kept_rows():
    head = transfer_head(HEAD_WEIGHTS, ["cat", "dog", "fox"], ["fox", "owl", "dog"])
    assert head["head.weight"].tolist() == [[3], [2.5], [2]]
    assert head["head.bias"].tolist() == [6, 5.5, 5]


def test_transfer_head_returns_zeros_if_every_class_is_new():
    head = transfer_head(HEAD_WEIGHTS, ["cat", "dog", "fox"], ["elk", "owl"])
    assert head["head.weight"].tolist() == [[0], [0]]
    assert head["head.bias"].tolist() == [0, 0]
