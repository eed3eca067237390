"""The curated backbones, with the exact files that evocell uses."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CatalogEntry:
    """The metadata of a backbone in the Hugging Face repository `timm/NAME`.

    Attributes:
        revision: The commit from which the weights are downloaded.
        sha256: The digest that the weights must have.

    The other attributes are those of `Backbone`.
    """

    revision: str
    sha256: str
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    license: str = "apache-2.0"
    pretraining_data: str = "ImageNet-1k"


# In ascending order of MACs at 224 pixels.
CURATED_BACKBONES: dict[str, CatalogEntry] = {
    "mobilenetv3_small_050.lamb_in1k": CatalogEntry(
        revision="5188129022623c1fd7e36401459eda145a81d7e9",
        sha256="2e3f6937afd4b3704450518a2710168775d6c70ebfb7a0e9aaf06200c6fbe0c4",
    ),
    "mobilenetv3_small_100.lamb_in1k": CatalogEntry(
        revision="76b303ec28c466e9df37f4745dfb7aef20ab87ae",
        sha256="46d2c063b18125884c48937afa4c49e18128869e52e8db96df48bf0a4d7ff697",
    ),
    "mobilenetv4_conv_small.e2400_r224_in1k": CatalogEntry(
        revision="331fb803779522b685cf942e15f914fb6741c1eb",
        sha256="7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
    ),
    "mobilenetv3_large_100.ra_in1k": CatalogEntry(
        revision="96f46a1c52932f27492dff66c72378eb99b443a7",
        sha256="f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    ),
    "efficientnet_b0.ra_in1k": CatalogEntry(
        revision="1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
        sha256="d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
    ),
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": CatalogEntry(
        revision="7d3afdd0cf93ad84d986eb2d6bcc5812ebd0b106",
        sha256="fecf81b492bd13ee7a5297cb74d1d417aac8bf7e1b7d96aed89c4691984587ed",
        mean=(0.5, 0.5, 0.5),
        std=(0.5, 0.5, 0.5),
        pretraining_data="ImageNet-21k, then ImageNet-1k",
    ),
    "vit_small_patch14_dinov2.lvd142m": CatalogEntry(
        revision="4610ca143709d58a633b6397a74412c2c3842454",
        sha256="04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
        pretraining_data="LVD-142M",
    ),
}
