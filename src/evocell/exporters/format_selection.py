"""Selection of an export's format and path from the parameters `format` and `out`."""

import os
from pathlib import Path

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.core.types import PathLike
from evocell.inference.exported_files import WEB_LIBRARY_FILE, WEB_MODEL_FILE
from evocell.storage.artifacts import EXPORT_FORMATS, FORMATS_BY_SUFFIX, ExportFormat
from evocell.storage.files import check_new_file

_ALIASES = {"tflite": "litert"}


def select_format(
    format: str | None, out: PathLike | None, *, c_array: bool = False
) -> ExportFormat:
    """Return `format`, or else the format that `out` or `c_array` implies, or else "onnx".

    Raises:
        UsageError: `format` is unknown, the parameters contradict each other, or `out` alone
            implies no format.
    """
    named_format = None if format is None else _parse_format(format)
    if c_array:
        # Another suffix could be that of the C files, which would replace the `.tflite` file.
        if named_format not in (None, "litert") or (out and _infer_format(out) != "litert"):
            raise UsageError(
                "c_array (--c-array) writes a .h and a .c file beside a .tflite file; omit format "
                "(--format), and omit out (--out) or end it with .tflite."
            )
        return "litert"
    if out is None:
        return named_format or "onnx"
    implied_format = _infer_format(out)
    if named_format and implied_format and named_format != implied_format:
        raise UsageError(
            f"out (--out) is {out}, which implies the format {implied_format}, but format "
            f"(--format) is {named_format}; change one of them."
        )
    if selected_format := named_format or implied_format:
        return selected_format
    raise UsageError(
        f"out (--out) is {out}, which implies no format; end it with "
        f"{' or '.join(FORMATS_BY_SUFFIX)}, or set format (--format) to one of "
        f"{', '.join(EXPORT_FORMATS)}."
    )


def check_output_path(out: PathLike, export_format: ExportFormat) -> Path:
    """Return `out`, unless writing it could replace something other than a web export."""
    path = Path(out).expanduser()
    if export_format == "web" and path.is_dir():
        names = {file.name for file in path.iterdir()}
        if not names or {WEB_MODEL_FILE, WEB_LIBRARY_FILE} <= names:
            return path
        raise UsageError(f"{path} has other files; set out (--out) to a new or empty directory.")
    return check_new_file(out, "out")


def _parse_format(text: str) -> ExportFormat:
    name = _ALIASES.get(text.lower(), text.lower())
    for export_format in EXPORT_FORMATS:
        if export_format == name:
            return export_format
    raise make_unknown_name_error("export format", text, EXPORT_FORMATS)


def _infer_format(out: PathLike) -> ExportFormat | None:
    if os.fspath(out).endswith(("/", os.sep)):
        return "web"
    return FORMATS_BY_SUFFIX.get(Path(out).suffix.lower())
