"""Recognition and reading of exports: ONNX and `.tflite` files, and web directories."""

import base64
import gzip
import json
from pathlib import Path

from evocell.inference.litert_runtime import FILE_IDENTIFIER
from evocell.storage.artifacts import FORMATS_BY_SUFFIX
from evocell.storage.model_directory import MODEL_METADATA_FILE, ONNX_FILE

# The script of a web directory that assigns one JSON object, which has the ONNX model.
WEB_MODEL_FILE = "model.js"
WEB_MODEL_KEY = "onnxModel"
WEB_LIBRARY_FILE = "evocell.js"
# Every exported ONNX file starts with the field `ir_version`, and its value 8.
_ONNX_PREFIX = b"\x08\x08"


def is_export(path: Path) -> bool:
    """Return whether `path` is an export, other than the `model.onnx` of a model directory."""
    if not path.is_file():
        return (path / WEB_MODEL_FILE).is_file() and not (path / MODEL_METADATA_FILE).exists()
    if path.name == ONNX_FILE and path.with_name(MODEL_METADATA_FILE).exists():
        return False
    with path.open("rb") as stream:
        header = stream.read(8)
    has_known_header = header.startswith(_ONNX_PREFIX) or is_litert_content(header)
    return has_known_header or path.suffix.lower() in FORMATS_BY_SUFFIX


def is_litert_content(content: bytes) -> bool:
    return content[4:8] == FILE_IDENTIFIER


def read_export(path: Path) -> bytes:
    """Return the ONNX or LiteRT model in `path`. The script of a web directory is not executed."""
    if not path.is_dir():
        return path.read_bytes()
    script = (path / WEB_MODEL_FILE).read_text(encoding="utf-8")
    payload, _ = json.JSONDecoder().raw_decode(script, script.index("{"))
    return gzip.decompress(base64.b64decode(payload[WEB_MODEL_KEY]))
