"""An arbitrary ONNX image model, used as a feature extractor."""

from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.core.types import PixelRange
from evocell.data.intensity import invert_scale
from evocell.data.native_image import MAX_BAND_COUNT
from evocell.distillation.embedded_normalization import infer_pixel_range
from evocell.distillation.feature_maps import (
    add_feature_map_output,
    is_float_batch,
    to_feature_map,
)
from evocell.distillation.normalization import NORMALIZATIONS, InputNormalization
from evocell.distillation.teacher import (
    DEFAULT_BATCH_SIZE,
    DEFAULT_RESOLUTION,
    Teacher,
    TeacherOutputs,
)
from evocell.inference.runtime import open_session, read_input_scale

_CHANNEL_COUNTS = (1, 3)
_INPUT_DTYPES = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    "tensor(uint8)": np.uint8,
}


class OnnxTeacher(Teacher):
    """Runs the ONNX model at `path`. Probabilities are converted to log-probabilities.

    Args:
        path: The ONNX file.
        pixel_range: The input's range, which ONNX files do not record. Default: inferred.

    Raises:
        UsageError: If the file cannot be loaded, does not map a batch of images to floats, or
            cannot take `pixel_range`.
    """

    def __init__(self, path: Path, pixel_range: PixelRange | None = None) -> None:
        self.name = str(path)
        self._path = path
        if not path.is_file():
            raise self._make_error("is not a file")
        try:
            self._session = open_session(path)
        except Exception as error:  # onnxruntime's exceptions have no common base class.
            reason = "cannot be opened by onnxruntime, or its external .data file is missing"
            raise self._make_error(reason, error) from error

        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type not in _INPUT_DTYPES:
            signature = ", ".join(f"{argument.name} {argument.shape}" for argument in inputs)
            raise self._make_error(f"takes {signature or 'no input'}")
        self._input_name = inputs[0].name
        self._input_dtype = _INPUT_DTYPES[inputs[0].type]

        # Dynamic axes become None.
        shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
        is_evocell_model = "resize" in self._session.get_modelmeta().custom_metadata_map
        self.input_scale = read_input_scale(self._session)
        self._is_channels_last = not is_evocell_model and _has_channels_last(shape)
        if self._is_channels_last:
            self._fixed_batch_size, height, width, channel_count = shape
        else:
            self._fixed_batch_size, channel_count, height, width = shape
        self.channel_count = channel_count or 3
        if self.channel_count > MAX_BAND_COUNT:
            raise self._make_error(f"takes images with {channel_count} channels")
        default_size = (height or DEFAULT_RESOLUTION, width or DEFAULT_RESOLUTION)
        self.input_size = default_size if height or width else None
        self.candidate_normalizations = [
            NORMALIZATIONS[key]
            for key in self._get_candidate_ranges(pixel_range, is_evocell_model, default_size)
        ]

        self._outputs_feature_maps = False
        self._outputs_probabilities = False
        features = self.compute_outputs(self._make_test_images(default_size)).features
        sums_to_one = np.allclose(features.sum(axis=1), 1, rtol=0, atol=0.01)
        self._outputs_probabilities = sums_to_one and bool(features.min() >= 0)

    def enable_feature_map_output(self, image_size: tuple[int, int]) -> None:
        # A graph can be too large to serialize, or contain values that onnxruntime cannot output.
        # Distillation then proceeds without feature maps.
        with suppress(Exception):
            pixels = self._make_test_images(image_size)[: self._fixed_batch_size]
            inputs = {self._input_name: self._preprocess_batch(pixels, None)}
            if model := add_feature_map_output(self._path, inputs, image_size):
                self._session = open_session(model)
                self._outputs_feature_maps = True

    def compute_outputs(
        self, pixels: NDArray[np.uint8], normalization: InputNormalization | None = None
    ) -> TeacherOutputs:
        image_count = len(pixels)
        batch_size = self._fixed_batch_size or DEFAULT_BATCH_SIZE
        batches = np.split(pixels, range(batch_size, image_count, batch_size))
        feature_batches, feature_map_batches = zip(
            *(self._run_batch(batch, normalization) for batch in batches), strict=True
        )
        # Slicing removes the padding of the last batch.
        features = np.concatenate(feature_batches)[:image_count]
        if self._outputs_probabilities:
            features = np.log(features + np.float32(1e-12))
        if not self._outputs_feature_maps:
            return TeacherOutputs(features, None)
        return TeacherOutputs(features, np.concatenate(feature_map_batches)[:image_count])

    def _get_candidate_ranges(
        self, stated_range: PixelRange | None, is_evocell_model: bool, image_size: tuple[int, int]
    ) -> list[PixelRange]:
        if is_evocell_model or self._input_dtype is np.uint8:
            known_range: PixelRange = "0..255" if self._input_dtype is np.uint8 else "0..1"
            if stated_range not in (None, known_range):
                raise UsageError(
                    f"teacher_range (--teacher-range) is {stated_range}, but teacher (--teacher) "
                    f"{self.name} takes pixels in {known_range}; omit it."
                )
            return [known_range]
        if stated_range:
            return [stated_range]

        def make_uniform_batch(gray_level: int, normalization: InputNormalization) -> NDArray[Any]:
            pixels = np.full((1, *image_size, self.channel_count), gray_level, np.uint8)
            return self._preprocess_batch(pixels, normalization)

        # A graph can be too large to serialize, or be in onnxruntime's own format.
        with suppress(Exception):
            if inferred_range := infer_pixel_range(self._path, make_uniform_batch):
                return [inferred_range]
        return list(NORMALIZATIONS)

    def _run_batch(
        self, pixels: NDArray[np.uint8], normalization: InputNormalization | None
    ) -> TeacherOutputs:
        """Return the pooled first floating-point output, and the feature maps if enabled."""
        images = self._preprocess_batch(pixels, normalization)
        try:
            outputs = self._session.run(None, {self._input_name: images})
        except Exception as error:
            raise self._make_error(f"fails on images of shape {images.shape}", error) from error
        feature_maps = None
        if self._outputs_feature_maps:
            feature_maps = to_feature_map(outputs.pop(), len(images), pixels.shape[1:3])
        for output in outputs:
            if is_float_batch(output, len(images)):
                return TeacherOutputs(_pool_features(output.astype(np.float32)), feature_maps)
        raise self._make_error("has no floating-point output with one entry per image")

    def _preprocess_batch(
        self, pixels: NDArray[np.uint8], normalization: InputNormalization | None
    ) -> NDArray[Any]:
        """Convert `pixels` to the model's input, repeating images to fill a fixed batch size."""
        images: NDArray[Any] = (normalization or self.candidate_normalizations[0]).apply(pixels)
        if self.input_scale:
            images = invert_scale(pixels, self.input_scale)
        images = np.resize(images, (self._fixed_batch_size or len(pixels), *pixels.shape[1:]))
        if not self._is_channels_last:
            images = images.transpose(0, 3, 1, 2)
        return images.astype(self._input_dtype, order="C")

    def _make_test_images(self, image_size: tuple[int, int]) -> NDArray[np.uint8]:
        """Return a dark and a light uniform image."""
        shape = (*image_size, self.channel_count)
        return np.stack([np.full(shape, gray_level, np.uint8) for gray_level in (60, 200)])

    def _make_error(self, reason: str, cause: Exception | None = None) -> UsageError:
        if cause is not None:
            # onnxruntime's messages have the form "[ONNXRuntimeError] : CODE : NAME : TEXT".
            detail = shorten(str(cause).rpartition(" : ")[2], 160, placeholder="...")
            reason = f"{reason} ({detail})"
        return UsageError(
            f"teacher (--teacher) {self.name} {reason}. Use a timm model, or an ONNX model that "
            "maps a batch of images to logits or features."
        )


def _has_channels_last(shape: list[int | None]) -> bool:
    """Infer the layout of an input `shape`, in which dynamic axes are None."""
    _, first, middle, last = shape
    if first in _CHANNEL_COUNTS or last in _CHANNEL_COUNTS:
        return first not in _CHANNEL_COUNTS
    return first == middle != last


def _pool_features(output: NDArray[np.float32]) -> NDArray[np.float32]:
    """Average `output` over spatial positions or tokens, to shape (image, feature)."""
    is_channels_first = output.ndim == 4 and output.shape[1] > output.shape[3]
    if is_channels_first:
        output = output.transpose(0, 2, 3, 1)
    feature_count = output.shape[-1] if output.ndim > 1 else 1
    return np.asarray(output.reshape(len(output), -1, feature_count).mean(axis=1))
