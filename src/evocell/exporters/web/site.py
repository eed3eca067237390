"""The files of an exported directory."""

import json
from importlib.resources import files

import jinja2

from evocell.core.types import Task
from evocell.data.decoders.pillow import BACKGROUND_COLOR, MIN_DRAFT_SIDE, get_draft_side
from evocell.evaluation.novelty import NOVELTY_THRESHOLD, SECONDARY_WEIGHT, NoveltyDetector
from evocell.exporters.web.payload import encode_bytes, render_payload_script
from evocell.exporters.web.runtime_package import PACKAGE
from evocell.inference.exported_files import WEB_LIBRARY_FILE, WEB_MODEL_FILE, WEB_MODEL_KEY
from evocell.inference.model import Model
from evocell.inference.novelty_file import read_novelty_detector
from evocell.inference.runtime import EMBEDDING_NAME, INPUT_NAME, OUTPUT_NAME

_RESOURCES = files("evocell.exporters.web")
# They are concatenated into one scope.
_LIBRARY_PARTS = ("resampling", "orientation", "preprocessing", "prediction", "classifier")


def render_site(model: Model, onnx_model: bytes, runtime_script: bytes) -> dict[str, bytes]:
    """Return the content of each file by its name.

    Args:
        model: Provides the classes, the input shape and the novelty detector.
        onnx_model: The graph to run. It outputs its embeddings if `model` has a detector.
        runtime_script: The result of `render_runtime_script`.
    """
    return {
        "onnxruntime.js": runtime_script,
        "onnxruntime-licenses.txt": _render_licenses(),
        WEB_MODEL_FILE: _render_model_script(model, onnx_model),
        WEB_LIBRARY_FILE: _render_library(),
        "page.js": (_RESOURCES / "page" / "page.js").read_bytes(),
        "page.css": (_RESOURCES / "page" / "page.css").read_bytes(),
        "index.html": _render_page(model),
    }


def describe_input(task: Task) -> dict[str, int]:
    """Return the parameters of `preprocessImage` in the library."""
    return {
        "channels": task.channels,
        "height": task.height,
        "width": task.width,
        "background": BACKGROUND_COLOR[0],
        "minDraftedSide": MIN_DRAFT_SIDE,
        "draftSide": get_draft_side(max(task.height, task.width)),
    }


def _render_library() -> bytes:
    parts = [(_RESOURCES / "library" / f"{name}.js").read_bytes() for name in _LIBRARY_PARTS]
    return b"\n".join([b'(() => {\n"use strict";\n', *parts, b"})();\n"])


def _render_model_script(model: Model, onnx_model: bytes) -> bytes:
    detector = read_novelty_detector(model.path, model.metadata)
    payload = {
        "classes": model.classes,
        "input": describe_input(model.task),
        "tensorNames": {"input": INPUT_NAME, "logits": OUTPUT_NAME, "embeddings": EMBEDDING_NAME},
        "detector": _serialize_detector(detector) if detector else None,
        WEB_MODEL_KEY: encode_bytes(onnx_model),
    }
    # The JSON is ASCII, so class names do not depend on the encoding of the embedding page.
    return render_payload_script(json.dumps(payload))


def _serialize_detector(detector: NoveltyDetector) -> dict[str, object]:
    return {
        "threshold": NOVELTY_THRESHOLD,
        "secondaryWeight": SECONDARY_WEIGHT,
        "offsets": detector.offsets.tolist(),
        "scales": detector.scales.tolist(),
        "mean": detector.mean.tolist(),
        "projection": encode_bytes(detector.projection.astype("<f4").tobytes()),
    }


def _render_page(model: Model) -> bytes:
    source = (_RESOURCES / "page" / "index.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    page: str = template.render(class_count=len(model.classes), backbone=model.metadata.backbone)
    return page.encode()


def _render_licenses() -> bytes:
    """Return ONNX Runtime's notices, which its Python package has and its npm package lacks."""
    header = f"onnxruntime.js contains {PACKAGE}, which is part of ONNX Runtime.\n".encode()
    notices = [files("onnxruntime") / name for name in ("LICENSE", "ThirdPartyNotices.txt")]
    return b"\n".join([header, *(notice.read_bytes() for notice in notices)])
