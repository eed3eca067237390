"""The text form, sizes and genomes of the `pretrained` space."""

import numpy as np
import pytest

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.spaces.pretrained.arch import get_layout
from evocell.spaces.pretrained.layout import ConvolutionLayout, OpaqueLayout, TransformerLayout
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.spaces.registry import detect_space_name

LARGE = "mobilenetv3_large_100.ra_in1k"
VIT = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
SPACE = PretrainedSpace(Task(3, 224, 224, 1000))


@pytest.mark.parametrize(
    ("name", "layout_type"),
    [
        (LARGE, ConvolutionLayout),
        ("mobilenetv2_100.ra_in1k", ConvolutionLayout),
        (VIT, TransformerLayout),
        ("resnet18.a1_in1k", OpaqueLayout),
        # These pad asymmetrically, and have register tokens.
        ("tf_efficientnet_b0.in1k", OpaqueLayout),
        ("vit_small_patch14_reg4_dinov2.lvd142m", OpaqueLayout),
    ],
)
def test_backbone_gets_most_detailed_layout_that_fits(name, layout_type):
    assert type(get_layout(name)) is layout_type


@pytest.mark.parametrize(
    ("name", "published_macs"),
    [(LARGE, 217e6), ("efficientnet_b0", 386e6), (VIT, 1.254e9), ("resnet18", 1.814e9)],
)
def test_whole_backbone_has_published_macs(name, published_macs):
    assert SPACE.compute_cost(SPACE.from_text(name)).macs == pytest.approx(published_macs, rel=0.01)


def test_curated_backbones_span_one_million_to_several_billion_macs():
    families = SPACE.get_baseline_families()
    macs = [SPACE.compute_cost(arch).macs for family in families for arch in family]
    assert min(macs) < 2e6
    assert max(macs) > 5e9


@pytest.mark.parametrize(
    "text",
    [
        "mobilenetv3_large_100 size=96 depth=9 4=skip 5=50%",
        f"timm/{LARGE} 5=50% 4=SKIP depth=9 size=96x96",
        f" Pretrained: {LARGE}  size = 96, depth=9, 3=keep 4=skip 5=50% ",
    ],
)
def test_spellings_give_one_canonical_text(text):
    assert detect_space_name(text) == "pretrained"
    expected = f"pretrained:{LARGE} size=96 depth=9 4=skip 5=50%"
    assert SPACE.to_text(SPACE.from_text(text)) == expected


@pytest.mark.parametrize("text", ["vit", "nsga-vit:2@64", "hybrid:max@16", "resnet"])
def test_names_of_other_spaces_are_not_taken_for_backbones(text):
    assert detect_space_name(text) != "pretrained"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LARGE} depth=99", "from 1 to 17"),
        (f"{LARGE} depth=4 7=skip", "from 0 to 3"),
        (f"{LARGE} 1=skip", "Layer 1 .* cannot be 'skip'"),
        (f"{LARGE} 4=conv1", "cannot be 'conv1'"),
        (f"{LARGE} pool=3", "plain ViT"),
        (f"{LARGE} width=3", "Unknown option 'width'"),
        (f"{LARGE} depth=3 depth=4", "is repeated"),
        (f"{VIT} size=8", "at least 16"),
        ("pretrained:mobilenetv3_larg", "did you mean"),
        ("pretrained:hf-hub:user/model.tag", "no pretrained timm model"),
    ],
)
def test_invalid_text_names_cause(text, message):
    with pytest.raises(UsageError, match=message):
        SPACE.from_text(text)


def test_misspelled_curated_backbone_goes_to_this_space():
    assert detect_space_name("efficientnet_bo") == "pretrained"


def test_equivalent_transformers_are_equal():
    assert SPACE.from_text(f"{VIT} depth=6 5=skip 2=skip pool=2") == SPACE.from_text(
        f"{VIT} depth=5 2=skip pool=3"
    )


@pytest.mark.parametrize(
    ("height", "width", "largest_size"),
    [(32, 32, (224, 224)), (178, 176, (224, 224)), (400, 400, (352, 352)), (50, 200, (112, 448))],
)
def test_sizes_follow_aspect_ratio_and_real_size(height, width, largest_size):
    space = PretrainedSpace(Task(3, height, width, 2))
    assert space.list_sizes(get_layout(LARGE))[-1] == largest_size


def test_fixed_size_applies_to_every_sample():
    space = PretrainedSpace(Task(3, 15, 40, 2), has_fixed_size=True)
    rng = np.random.default_rng(0)
    assert {space.sample(rng).size for _ in range(30)} == {(15, 40)}
