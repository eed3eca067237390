"""`evocell.export`."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from evocell.api.load import load_model_directory
from evocell.api.run import Run
from evocell.core.data_options import DataOptions
from evocell.core.errors import UsageError
from evocell.core.types import PathLike
from evocell.exporters.format_selection import check_output_path, select_format
from evocell.exporters.litert.c_array import get_c_array_files, write_c_array
from evocell.exporters.result import ExportResult
from evocell.inference.litert_runtime import check_litert_is_installed
from evocell.inference.model import Model
from evocell.latency.export_timing import time_exported_files
from evocell.latency.registry import check_reachable, create_latency_meter
from evocell.pipeline.prepare_data import load_dataset_for_model
from evocell.reporting.console import open_progress_display
from evocell.storage.artifacts import ExportPrecision
from evocell.storage.files import check_new_file
from evocell.storage.model_directory import INT8_FILE, record_artifact


def export(
    model: Model | Run | PathLike,
    data: Any = None,
    *,
    format: str | None = None,
    int8: Any = False,
    c_array: bool = False,
    out: PathLike | None = None,
    target: PathLike | None = None,
    label: str | None = None,
    images: PathLike | None = None,
    file_column: str | None = None,
    splits: str | None = None,
    split_column: str | None = None,
    quiet: bool = False,
) -> ExportResult:
    """Export a model for deployment, in float32 or quantized to int8.

    The export is run in its own runtime and compared with torch before it is written.

    Args:
        model: A model or its directory, or a run or its directory for the run's best model.
        data: Labeled images for int8 calibration and scoring, in any form that `search` accepts.
        format: "onnx", "litert" or "web". The default is the format that the suffix of `out`
            implies, or else "onnx".
        int8: Whether to quantize the model and compare it with float32 on `data`. The data may
            be passed here in place of True.
        c_array: Whether to also write the `.tflite` file as a `.c` and a `.h` file beside it.
        out: A `.onnx` or `.tflite` file, that does not exist yet. For "web", a directory that is
            new, empty or an earlier export. The default is in the model directory, and replaces
            an earlier export.
        target: The device on which to time an ONNX export, as `ssh://user@host[:port]`, or a file
            from `profile` to estimate from. The default is this machine.
        label: The column or key of `data` that holds the labels.
        images: The directory of the images that a table of labels refers to.
        file_column: The column of a table that holds the file names.
        splits: The roles of the split names of `data`, such as `"dev=valid,eval=test"`.
        split_column: The column of a table that holds the split names.
        quiet: Whether to hide the progress display.

    Returns:
        The path, size and latency of each file and, with `int8`, its scores.

    Raises:
        UsageError: An argument is invalid, or a file of the model is missing or corrupt.
        TrainingFailedError: The exported model disagrees with torch, so it was not written.
    """
    if not isinstance(int8, bool):
        data = int8
        int8 = True
    if data is not None and not int8:
        raise UsageError(
            "data is only needed for quantization; set int8 (--int8), or omit the data."
        )
    export_format = select_format(format, out, c_array=c_array)
    if export_format == "litert":
        check_litert_is_installed()
    precision: ExportPrecision = "int8" if int8 else "float32"
    loaded_model = load_model_directory(model)
    output_file = None if out is None else check_output_path(out, export_format)
    if target is not None and export_format != "onnx":
        raise UsageError("target (--target) can time only ONNX files; omit it, or change format.")
    if output_file and c_array:
        for file in get_c_array_files(output_file):
            check_new_file(file, "out")
    options = DataOptions(
        label=label,
        images=images,
        file_column=file_column,
        splits=splits,
        split_column=split_column,
    )
    meter = create_latency_meter(target, loaded_model.metadata.latency_threads, int8=int8)
    with closing(meter), open_progress_display(quiet=quiet) as display:
        check_reachable(meter)
        from evocell.exporters.registry import EXPORTERS  # imports torch

        exporter = EXPORTERS[export_format, precision]
        output_file = output_file or loaded_model.path / exporter.file_name
        load_dataset = partial(
            load_dataset_for_model, loaded_model, data, options=options, observer=display
        )
        result = exporter.export(
            loaded_model, output_file, load_dataset=load_dataset, observer=display
        )
        record_artifact(loaded_model.path, output_file, format=export_format, precision=precision)
        if not int8 and loaded_model.metadata.deployed_file_name == INT8_FILE:
            note = (
                f"The search scored and limited {INT8_FILE}, but this export is float32; "
                "set int8 (--int8) to export that model."
            )
            result = replace(result, notes=(*result.notes, note))
        if c_array:
            write_c_array(output_file, loaded_model.metadata, is_int8=int8)
            c_files = get_c_array_files(output_file)
            for file in c_files:
                record_artifact(loaded_model.path, file, format="c-array", precision=precision)
            result = replace(result, c_array_files=tuple(map(str, c_files)))
        return result if target is None else time_exported_files(result, meter)
