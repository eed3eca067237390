"""The stored layouts of the curated backbones, which spare a search the 3 s that timm needs.

`scripts/write_curated_layouts.py` generates the file from `tracing.trace_layout`.
"""

import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from evocell.spaces.pretrained.layout import (
    Convolution,
    ConvolutionBlock,
    ConvolutionLayout,
    Layout,
    SqueezeExcitation,
    TransformerLayout,
)

LAYOUTS_FILE = Path(__file__).with_name("curated_layouts.jsonl")
_UNIT_TYPE_BY_FIELD_COUNT = {len(unit._fields): unit for unit in (Convolution, SqueezeExcitation)}


def format_layouts(layouts: Iterable[Layout]) -> str:
    """Return the content of `LAYOUTS_FILE`."""
    return "".join(f"{json.dumps(asdict(layout))}\n" for layout in layouts)


@cache
def read_curated_layouts() -> dict[str, Layout]:
    """Return the layouts by their backbones' names."""
    documents = map(json.loads, LAYOUTS_FILE.read_text(encoding="utf-8").splitlines())
    return {document["name"]: _parse_layout(document) for document in documents}


def _parse_layout(document: dict[str, Any]) -> Layout:
    if "stem" not in document:
        return TransformerLayout(**document)
    blocks = tuple(map(_parse_block, document["blocks"]))
    return ConvolutionLayout(document["name"], _parse_block(document["stem"]), blocks)


def _parse_block(document: dict[str, Any]) -> ConvolutionBlock:
    units = tuple(_UNIT_TYPE_BY_FIELD_COUNT[len(fields)](*fields) for fields in document["units"])
    return ConvolutionBlock(units, document["is_residual"], document["is_pooled"])
