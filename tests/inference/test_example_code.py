"""The code in a model card and in the manual computes the input that `predict` computes."""

import re
import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import pydicom
import pytest
import tifffile
from PIL import Image

from evocell.core.types import Task
from evocell.data.dataset import load_images
from evocell.data.readers.registry import open_source
from evocell.data.scale_estimation import estimate_preprocessing
from evocell.exporters.input_scale import add_input_scale
from evocell.inference.example_code import format_example_code, get_example_file_name
from evocell.inference.input_decoder import InputDecoder
from evocell.inference.inputs import InputImage
from evocell.storage.preprocessing import Preprocessing

ROOT = Path(__file__).parents[2]
HEIGHT = 12
WIDTH = 10


def make_values(shape, dtype=np.uint8, high=256):
    return np.random.default_rng(0).uniform(0, high, shape).astype(dtype)


def write_with_pillow(values, image_format, orientation=6):
    exif = Image.Exif()
    exif[274] = orientation
    return lambda file: Image.fromarray(values).save(file, image_format, exif=exif)


def write_tiff(values, **options):
    return lambda file: tifffile.imwrite(file, values, **options)


def write_png(values):
    return lambda file: file.write_bytes(imagecodecs.png_encode(values))


def write_dicom(values, interpretation, **attributes):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, min(12, 8 * values.itemsize))
    dataset.update(attributes)
    return lambda file: dataset.save_as(file, enforce_file_format=True)


def make_values_with_holes(no_data):
    values = make_values((30, 40), np.float32)
    values[:9, :15] = no_data
    return values


PILLOW_WRITERS = {
    "rotated": write_with_pillow(make_values((30, 40, 3)), "JPEG"),
    "large JPEG": write_with_pillow(make_values((515, 777, 3)), "JPEG", orientation=7),
    "transparent": write_with_pillow(make_values((30, 40, 4)), "PNG"),
    "gray transparent": write_with_pillow(make_values((30, 40, 2)), "PNG"),
    "16-bit": write_with_pillow(make_values((30, 40), np.uint16, 4000), "PNG"),
    "float": write_tiff(make_values_with_holes(-9999)),
}
WRITERS = PILLOW_WRITERS | {
    "16-bit color PNG": write_png(make_values((30, 40, 3), np.uint16, 2000)),
    "16-bit transparent PNG": write_png(make_values((30, 40, 4), np.uint16, 65535)),
    "GDAL_NODATA": write_tiff(make_values_with_holes(-5), extratags=[(42113, "s", 0, "-5")]),
    "WhiteIsZero": write_tiff(make_values((30, 40), np.uint16), photometric="miniswhite"),
    "4 bands": write_tiff(make_values((30, 40, 4))),
    "13 bands": write_tiff(make_values((30, 40, 13), np.uint16), planarconfig="contig"),
    "13 pages": write_tiff(make_values((13, 30, 40), np.float32)),
    "ZCYX": write_tiff(make_values((5, 2, 30, 40), np.uint16), imagej=True),
    "CZYX": write_tiff(make_values((2, 5, 30, 40)), ome=True, metadata={"axes": "CZYX"}),
    "transparent TIFF": write_tiff(make_values((30, 40, 4), high=2) * np.uint8(255)),
    "8-bit DICOM": write_dicom(make_values((30, 40)), "MONOCHROME1"),
    "DICOM": write_dicom(
        make_values((30, 40), np.uint16, 50),
        "MONOCHROME1",
        RescaleSlope=2,
        RescaleIntercept=-1024,
        PixelPaddingValue=0,
    ),
    "HEIC": lambda file: shutil.copy(ROOT / "tests" / "fixtures" / "rotated.heic", file),
}


def write_identity_model(file, task, preprocessing):
    """Write a model whose outputs are the network's input, after any intensity scale."""
    shape = ["N", task.channels, task.height, task.width]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Flatten", ["images"], ["logits"])],
        "identity",
        [onnx.helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, shape)],
        [onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["N", None])],
    )
    opsets = [onnx.helper.make_opsetid("", 18)]
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets)
    metadata = {
        "classes": str([0] * task.channels * HEIGHT * WIDTH),
        "height": str(HEIGHT),
        "width": str(WIDTH),
        "mode": "L" if task.channels == 1 else "RGB",
    }
    onnx.helper.set_model_props(model, metadata)
    file.write_bytes(add_input_scale(model.SerializeToString(), preprocessing.graph_scale))


@pytest.fixture
def image_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The examples set this flag; it is restored after the test.
    monkeypatch.setattr("PIL.ImageFile.LOAD_TRUNCATED_IMAGES", False)
    return tmp_path / "image.jpg"


def infer_model(*files):
    source = open_source([(file, 0) for file in files])
    dataset = load_images(source, HEIGHT, WIDTH)
    task = Task(dataset.pixels.shape[3], HEIGHT, WIDTH)
    return task, estimate_preprocessing(source, dataset, np.arange(len(files)))


def assert_code_matches_predict(code, file, task, preprocessing):
    expected = InputDecoder(task, preprocessing).decode_input(InputImage(file)).pixels
    write_identity_model(file.with_name("model.onnx"), task, preprocessing)
    if (example_name := get_example_file_name(task, preprocessing)) != file.name:
        shutil.copy(file, file.with_name(example_name))
    variables = {}
    exec(code, variables)
    (outputs,) = variables["session"].run(None, {"images": variables["pixels"][None]})
    np.testing.assert_allclose(255 * outputs[0], expected.transpose(2, 0, 1).ravel(), atol=0.01)


@pytest.mark.parametrize("kind", WRITERS)
def test_model_card_matches_predict(image_file, kind):
    WRITERS[kind](image_file)
    model = infer_model(image_file)
    assert_code_matches_predict(format_example_code(*model), image_file, *model)


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [("rotated", "jpg"), ("16-bit", "png"), ("4 bands", "tif"), ("DICOM", "dcm")],
)
def test_model_card_reads_a_format_that_the_model_accepts(image_file, kind, suffix):
    WRITERS[kind](image_file)
    assert f'read_image("image.{suffix}")' in format_example_code(*infer_model(image_file))


@pytest.mark.parametrize("kind", ["rotated", "16-bit", "8-bit DICOM"])
def test_model_card_matches_predict_for_mixed_bit_depths(image_file, kind):
    files = [image_file.with_name(name) for name in ("rotated", "16-bit", "8-bit DICOM")]
    for file in files:
        WRITERS[file.name](file)
    WRITERS[kind](image_file)
    model = infer_model(*files)
    assert_code_matches_predict(format_example_code(*model), image_file, *model)


@pytest.mark.parametrize("kind", PILLOW_WRITERS)
@pytest.mark.parametrize("channels", [1, 3])
def test_model_card_matches_predict_with_per_image_scaling(image_file, kind, channels):
    WRITERS[kind](image_file)
    model = (Task(channels, HEIGHT, WIDTH), Preprocessing(scales_each_image=True))
    assert_code_matches_predict(format_example_code(*model), image_file, *model)


@pytest.mark.parametrize("kind", PILLOW_WRITERS)
def test_manual_example_matches_predict(image_file, kind):
    WRITERS[kind](image_file)
    manual = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    code = code.replace("models/photos/", "").replace("photo.png", image_file.name)
    assert_code_matches_predict(code, image_file, *infer_model(image_file))
