"""The Python example of a model card, which reproduces `Model.predict` without evocell.

Each snippet mirrors a module of `data.decoders` or a step of `data.pixels.convert_image`. A card
has only those that the model's training data needed.
"""

from textwrap import indent

from evocell.core.types import Task
from evocell.data.decoders.pillow import MIN_DRAFT_SIDE, get_draft_side
from evocell.data.native_image import MIN_NO_DATA_MAGNITUDE, NO_DATA_VALUES
from evocell.evaluation.novelty import NOVELTY_THRESHOLD, SECONDARY_WEIGHT
from evocell.inference.runtime import EMBEDDING_OUTPUT_MESSAGE
from evocell.storage.model_directory import NOVELTY_FILE
from evocell.storage.preprocessing import Preprocessing

_PACKAGES_BY_DECODER = {
    "heif": ["pi-heif"],
    "png": ["imagecodecs"],
    "tiff": ["tifffile", "imagecodecs"],
    "dicom": ["pydicom"],
}

_IMPORTS = """\
import json, timeit, numpy as np, onnxruntime
from PIL import Image, ImageFile

ImageFile.LOAD_TRUNCATED_IMAGES = True  # Accept JPEGs that have no end marker.
"""
_REGISTER_HEIF = """\
import pi_heif
pi_heif.register_heif_opener()
"""

_READ_WITH_PILLOW = """
def get_orientation(image):
    try:
        value = image.getexif().get(274, 1)
        return value[0] if isinstance(value, bytes) else int(value)
    except Exception:  # corrupt EXIF data
        return 1

def make_upright(values, orientation):
    values = np.atleast_3d(values)
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[:, ::-1] if orientation in (2, 3, 6, 7) else values
    return values[::-1] if orientation in (3, 4, 7, 8) else values

def read_with_pillow(path):
    image = Image.open(path)
    if image.format in ("JPEG", "MPO") and min(image.size) >= {min_draft_side}:
        _, box = image.draft(None, ({draft_side}, {draft_side}))  # Decode at a reduced scale.
        image = image.resize(image.size, Image.BICUBIC, box)
    image.load()
    orientation = get_orientation(image)
    if not image.mode.startswith(("I", "F")):
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, (128, 128, 128, 255))
            image = Image.alpha_composite(background, image.convert("RGBA"))
        image = image.convert("{mode}")
    return make_upright(np.asarray(image), orientation)
"""

_READ_PNG = """
def read_png(path):  # 16 bits, with color or alpha
    import imagecodecs
    image = Image.open(path)
    orientation = get_orientation(image) if "exif" in image.info else 1
    with open(path, "rb") as stream:
        values = make_upright(imagecodecs.png_decode(stream.read()), orientation)
    if values.shape[2] in (2, 4):
        opacity = values[:, :, -1:] / np.float32(65535)
        values = values[:, :, :-1] * opacity + (1 - opacity) * 32767.5
    return values
"""

_READ_TIFF = """
def read_tiff(path):
    import tifffile
    with tifffile.TiffFile(path) as file:
        page, series = file.pages.first, file.series[0]
        has_alpha = page.extrasamples in ((1,), (2,)) and {channels} != page.samplesperpixel
        band_count = page.samplesperpixel - has_alpha
        if "C" in series.axes[:-2] and page.axes == "YX":  # the channels of the first plane
            stride = int(np.prod(series.shape[series.axes.index("C") + 1 : -2]))
            pages = [channel * stride for channel in range(series.sizes["C"])]
            values = series.asarray(key=pages).reshape(-1, *page.shape).transpose(1, 2, 0)
        elif len(file.pages) > 1 and series.axes == "QYX" and {channels} in series.shape:
            values = series.asarray()  # one band, or one row, per page
            values = values.transpose(1, 2, 0) if len(values) == {channels} else values
        elif page.photometric > 2 or (page.dtype in ("uint8", "bool") and band_count in (1, 3)):
            return read_with_pillow(path)
        else:
            planes = page.asarray(squeeze=False)[:, 0].transpose(1, 2, 0, 3)
            values = planes.reshape(page.imagelength, page.imagewidth, -1)
        values = make_upright(values, page.tags.valueof("Orientation", 1))
        is_missing = values == float(page.tags.valueof("GDAL_NODATA", "nan"))
    if page.photometric == 0:  # WhiteIsZero
        values = 2**page.bitspersample - 1 - values if values.dtype.kind == "u" else -values
    if values.dtype != np.uint8:
        values = np.where(is_missing, np.nan, values)
    return np.where(values[:, :, -1:] == 0, np.nan, values[:, :, :-1]) if has_alpha else values
"""

_READ_DICOM = """
def read_dicom(path):
    import pydicom
    dataset = pydicom.dcmread(path, force=True)
    dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    values = stored = pydicom.pixels.pixel_array(dataset, index=0)
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pydicom.pixels.apply_color_lut(stored, dataset)[:, :, :3]
    if dataset.PhotometricInterpretation == "MONOCHROME1":
        values = (-1 if dataset.PixelRepresentation else 2**dataset.BitsStored - 1) - stored
    groups = [*dataset.get("SharedFunctionalGroupsSequence", [])]
    groups += dataset.get("PerFrameFunctionalGroupsSequence", [])
    keyword = "PixelValueTransformationSequence"
    nested = [item for group in groups for item in group.get(keyword, [])]
    values = pydicom.pixels.apply_modality_lut(values, nested[0] if nested else dataset)
    if stored.dtype == np.uint8 and np.array_equal(values, values.astype(np.uint8)):
        return np.atleast_3d(values.astype(np.uint8))
    if (padding := dataset.get("PixelPaddingValue")) is not None:
        limits = np.array([padding, dataset.get("PixelPaddingRangeLimit", padding)])
        first, last = np.sort(limits.astype(stored.dtype))
        values = np.where((stored >= first) & (stored <= last), np.nan, values)
    return np.atleast_3d(values)
"""

# The function's definition, and the condition on a file's first bytes under which it applies.
_READERS = {
    "dicom": (_READ_DICOM, r'header[128:] == b"DICM" or header[:2] in (b"\2\0", b"\10\0")'),
    "tiff": (_READ_TIFF, 'header[:2] in (b"II", b"MM")'),
    "png": (_READ_PNG, 'header[1:4] == b"PNG" and header[24] == 16 and header[25] != 0'),
}

_RESIZE = """
def resize_bands(values):
    bands = map(Image.fromarray, values.transpose(2, 0, 1))
    return np.stack([band.resize(({width}, {height}), Image.BILINEAR) for band in bands])
"""

_SCALE = """
def resize_deep_bands(values):  # Returns raw values, with NaN for no data.
    values = np.float32(values)
    values[np.isin(values, {no_data_values}) | (abs(values) > {max_magnitude:g})] = np.nan
    if values.shape[2] == 3 and len(LOW) == 1:
        values = values.mean(axis=2, keepdims=True)
    values = np.clip(values, LOW, HIGH)
    if not np.isnan(values).any():
        return resize_bands(values)
    with np.errstate(invalid="ignore"):
        return resize_bands(np.nan_to_num(values)) / resize_bands(np.float32(~np.isnan(values)))
"""

_PREPARE_RAW = """\
assert values.dtype != np.uint8, "The model takes {dtypes} images."
pixels = resize_deep_bands(values)  # The graph applies the intensity scale.
"""
_PREPARE_8_BIT = """\
assert values.dtype == np.uint8, "The model takes 8-bit images."
"""
_PREPARE_STRETCHED = """\
if values.dtype != np.uint8:  # Scale by the image's own minimum and maximum.
    values = np.nan_to_num(np.float64(values), posinf=0, neginf=0)
    values = np.uint8(np.rint((values - values.min()) * (255 / (np.ptp(values) or 1))))
"""
_CONVERT_MODE = """\
if values.shape[2] != {channels}:
    values = np.atleast_3d(Image.fromarray(values.squeeze()).convert("{mode}"))
"""
_RESIZE_8_BIT = """\
pixels = resize_bands(values) / np.float32(255)
"""
_PREPARE_MIXED = """\
else:
    levels = (resize_deep_bands(values) - LOW[:, None, None]) * (255 / (HIGH - LOW))[:, None, None]
    pixels = np.rint(np.nan_to_num(levels)) / 255
"""

_RUN = """\
session = onnxruntime.InferenceSession("model.onnx")
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
inputs = {{"images": pixels[None]}}
print(classes[session.run(None, inputs)[0].argmax()])
seconds = timeit.repeat(lambda: session.run(None, inputs), number=1, repeat=100)
print(f"{{1000 * np.median(seconds):.3f}} ms per image")
"""

NOVELTY_CODE = f"""
# Optional: the novelty score. The suffix is a protobuf message that adds an output to the graph.
with open("model.onnx", "rb") as stream:
    graph = stream.read() + {EMBEDDING_OUTPUT_MESSAGE!r}
(logits,), (embedding,) = onnxruntime.InferenceSession(graph).run(None, inputs)
novelty = dict(np.load("{NOVELTY_FILE}"))
residual = embedding / (np.linalg.norm(embedding) + 1e-12) - novelty["mean"]
squared_distance = np.sum(residual**2) - np.sum((novelty["projection"] @ residual) ** 2)
statistics = np.array([np.sqrt(max(squared_distance, 0)), logits.mean() - logits.max()])
smaller, larger = np.sort((statistics - novelty["offsets"]) / novelty["scales"])
novelty_score = larger + {SECONDARY_WEIGHT} * max(smaller, 0)
is_unknown = novelty_score > {NOVELTY_THRESHOLD}
print(f"novelty_score {{novelty_score:.3f}}, is_unknown {{is_unknown}}")
"""


def list_example_packages(preprocessing: Preprocessing) -> list[str]:
    """Return the packages that the example for `preprocessing` needs."""
    packages = ["onnxruntime", "pillow"]
    for decoder in preprocessing.decoders:
        packages += _PACKAGES_BY_DECODER.get(decoder, [])
    return list(dict.fromkeys(packages))


def get_example_file_name(task: Task, preprocessing: Preprocessing) -> str:
    """Return a file name with the suffix of a format that the model accepts."""
    if task.channels in (1, 3) and not preprocessing.graph_scale:
        return "image.jpg"
    if "dicom" in preprocessing.decoders:
        return "image.dcm"
    is_png_only = "tiff" not in preprocessing.decoders and task.channels in (1, 3)
    return "image.png" if is_png_only else "image.tif"


def format_example_code(task: Task, preprocessing: Preprocessing) -> str:
    """Return a script that classifies one image file, whatever its format, and times that."""
    parts = [_IMPORTS]
    if "heif" in preprocessing.decoders:
        parts.append(_REGISTER_HEIF)
    if scale := preprocessing.scale:
        parts.append(f"LOW = np.float32({list(scale.low)})\n")
        parts.append(f"HIGH = np.float32({list(scale.high)})\n")
    parts += [_READ_WITH_PILLOW, _format_read_function(preprocessing), _RESIZE]
    if scale:
        parts.append(_SCALE)
    parts.append(f'\nvalues = read_image("{get_example_file_name(task, preprocessing)}")\n')
    parts += [_format_preparation(preprocessing), _RUN]
    return "".join(parts).format(
        channels=task.channels,
        height=task.height,
        width=task.width,
        mode="L" if task.channels == 1 else "RGB",
        min_draft_side=MIN_DRAFT_SIDE,
        draft_side=get_draft_side(max(task.height, task.width)),
        no_data_values=NO_DATA_VALUES,
        max_magnitude=MIN_NO_DATA_MAGNITUDE,
        dtypes=" and ".join(preprocessing.dtypes),
    )


def _format_read_function(preprocessing: Preprocessing) -> str:
    """Return the definition of `read_image`, after those of the functions that it calls."""
    names = [name for name in _READERS if name in preprocessing.decoders]
    lines = ["", "def read_image(path):  # Returns an array of shape (height, width, band)."]
    if names:
        lines += ['    with open(path, "rb") as stream:', "        header = stream.read(132)"]
    for name in names:
        lines += [f"    if {_READERS[name][1]}:", f"        return read_{name}(path)"]
    lines += ["    return read_with_pillow(path)", ""]
    return "".join(_READERS[name][0] for name in names) + "\n".join(lines)


def _format_preparation(preprocessing: Preprocessing) -> str:
    """Return the statements that compute the graph's input `pixels` from `values`."""
    if preprocessing.graph_scale:
        return _PREPARE_RAW
    needs_conversion = preprocessing.scales_each_image or "dicom" in preprocessing.decoders
    resize = _CONVERT_MODE + _RESIZE_8_BIT if needs_conversion else _RESIZE_8_BIT
    if preprocessing.scale:
        return f"if values.dtype == np.uint8:\n{indent(resize, '    ')}{_PREPARE_MIXED}"
    return (_PREPARE_STRETCHED if preprocessing.scales_each_image else _PREPARE_8_BIT) + resize
