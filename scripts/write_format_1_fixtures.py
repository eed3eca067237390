"""Write `tests/fixtures/format-1`: a sample of every file that format version 1 stores.

This script runs against a checkout of commit b2835ab, whose internals it patches to interrupt
searches and trainings at exact steps. It does not run against later commits.

    git worktree add ../evocell-format-1 b2835ab
    OMP_NUM_THREADS=1 PYTHONPATH=../evocell-format-1/src \
        python scripts/write_format_1_fixtures.py tests/fixtures/format-1

`run.json` stores absolute paths, so the files are written in `/data/format-1`, which must be
creatable and must not exist, and are then moved to the output directory.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file
from torch import Tensor

import evocell
from evocell.exporting.checkpoint import CheckpointFile
from evocell.run.unfinished import Unfinished
from evocell.run.workshop import Workshop
from evocell.spaces.nasbench201 import NasBench201
from evocell.training.trainer import Pace

STAGING_DIRECTORY = Path("/data/format-1")
IMAGES_FILE, TEACHER_FILE, JPEG_DIRECTORY = "images.npz", "teacher.onnx", "large-jpegs"
CLASSES = ("checkered", "horizontal", "vertical")
IMAGE_SIDE = 12
CLASS_COUNTS = {"train": (48, 40, 32), "test": (10, 10, 10)}

COMMON_SETTINGS: dict[str, Any] = {"device": "cpu", "precision": "float32", "flip": True}
SEARCH_SETTINGS: dict[str, Any] = {
    **COMMON_SETTINGS,
    "workers": 0,
    "finalists": 2,
    "max_params": 3_000,
    "final_epochs": 20,
}
HYBRID_ARCH = "hybrid:patch2@8,conv3,conv3:conv@8,sep3,ffn1"
# Only cells 1 and 3 reach the head, and neither reads input 1, so each of Muon's groups of equal
# shape has matrices without a gradient. Attention is avoided: the gradient of its key bias is
# rounding error, which AdamW amplifies to a difference of 2e-3 between instruction sets.
THESIS_ARCH = "conv3.0+skip.0/ffn.2+skip.2:4@16"
# Keyword arguments of `evocell.train`, with paths relative to the fixture directory.
INTERRUPTED_TRAININGS: dict[str, dict[str, Any]] = {
    "interrupted-train": {"arch": HYBRID_ARCH, "averaging": 0.9, "teacher": TEACHER_FILE},
    "interrupted-train-sgd": {"arch": HYBRID_ARCH, "recipe": "darts", "batch_size": 32},
    "interrupted-train-unused-parameters": {"arch": THESIS_ARCH},
}
# Version 1 can write a checkpoint after steps 1, 9, 17 and so on.
TRAINING_EPOCHS, TRAINING_STOP_STEP, FINALIST_STOP_STEP = 8, 17, 49
ENCODED_ARCHS = (
    "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|",
    "|skip_connect~0|+|none~0|avg_pool_3x3~1|+|nor_conv_1x1~0|none~1|nor_conv_3x3~2|",
    "|avg_pool_3x3~0|+|nor_conv_1x1~0|skip_connect~1|+|none~0|nor_conv_1x1~1|avg_pool_3x3~2|",
)


class SimulatedKill(BaseException):
    """Unlike `KeyboardInterrupt`, it triggers no further checkpoint and no model export."""


def draw_image(label: str, noise_deviation: float, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Every channel has a mean of about 128, so only spatial features identify `label`."""
    rows, columns = (
        np.sin(2 * np.pi * (axis / rng.uniform(3.5, 6) + rng.random()))
        for axis in np.indices((IMAGE_SIDE, IMAGE_SIDE))
    )
    pattern = {"checkered": 1.4 * rows * columns, "horizontal": rows, "vertical": columns}[label]
    pixels = pattern[..., None] * rng.uniform(15, 45, 3)
    pixels += rng.normal(0, noise_deviation, pixels.shape)
    return (pixels - pixels.mean(axis=(0, 1)) + 128).round().clip(0, 255).astype(np.uint8)


def write_images() -> None:
    rng, arrays = np.random.default_rng(0), dict[str, Any]()
    for split, class_counts in CLASS_COUNTS.items():
        labels = rng.permutation(np.repeat(CLASSES, class_counts))
        arrays[f"{split}_images"] = np.stack([draw_image(label, 35, rng) for label in labels])
        arrays[f"{split}_labels"] = labels
    np.savez_compressed(IMAGES_FILE, **arrays)


def read_split(split: str) -> tuple[NDArray[np.uint8], NDArray[np.str_]]:
    with np.load(IMAGES_FILE) as arrays:
        return arrays[f"{split}_images"], arrays[f"{split}_labels"]


def write_large_jpegs() -> None:
    """Version 1 fingerprints a JPEG at reduced size if both sides have at least 512 pixels."""
    rng = np.random.default_rng(1)
    for label in CLASSES:
        (directory := Path(JPEG_DIRECTORY, label)).mkdir(parents=True)
        for index in range(4):
            image = Image.fromarray(draw_image(label, 8, rng))
            image = image.resize((520, 512), Image.Resampling.BICUBIC)
            image.save(directory / f"{index}.jpg", quality=20, optimize=True)


def write_teacher() -> None:
    """A random convolution. Its pooled 2x2 map has the stride of 16 that map distillation needs."""
    kernels = np.random.default_rng(2).standard_normal((8, 3, 5, 5), np.float32)
    kernels -= kernels.mean(axis=(2, 3), keepdims=True)
    make_node, make_value = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [
            make_node("Conv", ["images", "kernels"], ["responses"], pads=[2] * 4),
            make_node("Relu", ["responses"], ["activations"]),
            make_node(
                "AveragePool", ["activations"], ["map"], kernel_shape=[16, 16], strides=[16, 16]
            ),
            make_node("GlobalAveragePool", ["map"], ["pooled"]),
            make_node("Flatten", ["pooled"], ["features"]),
        ],
        "teacher",
        [make_value("images", onnx.TensorProto.FLOAT, ["batch", 3, 32, 32])],
        [make_value("features", onnx.TensorProto.FLOAT, ["batch", 8])],
        [onnx.numpy_helper.from_array(kernels, "kernels")],
    )
    opsets = [onnx.helper.make_opsetid("", 17)]
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), TEACHER_FILE)


@contextmanager
def expect_kill() -> Iterator[None]:
    try:
        yield
    except SimulatedKill:
        return
    raise RuntimeError("The command completed without raising SimulatedKill.")


@contextmanager
def kill_after_checkpoint(
    writer_class: type, method_name: str, step: int, occurrence: int = 1
) -> Iterator[None]:
    """Raise `SimulatedKill` once `occurrence` trainings have written a checkpoint at `step`."""
    write_checkpoint, occurrences = getattr(writer_class, method_name), count(1)

    def write_and_kill(*arguments: Any) -> None:
        write_checkpoint(*arguments)
        state: Mapping[str, Tensor] = next(
            argument for argument in arguments if isinstance(argument, Mapping)
        )
        if state["counts"][0] == step and next(occurrences) == occurrence:
            raise SimulatedKill

    with (
        patch.object(Pace, "due", True),
        patch.object(writer_class, method_name, write_and_kill),
        expect_kill(),
    ):
        yield


@contextmanager
def copy_fixtures() -> Iterator[None]:
    """Change to a temporary copy of the working directory."""
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(".", directory, dirs_exist_ok=True)
        with chdir(directory):
            yield


def write_finished_run(name: str) -> None:
    """Resuming with `time` during final training appends the `deadline` event."""
    with kill_after_checkpoint(Unfinished, "write_state", FINALIST_STOP_STEP):
        evocell.search(IMAGES_FILE, out=name, trials=6, patience=45, quiet=True, **SEARCH_SETTINGS)
    evocell.resume(name, time="1h", workers=0, quiet=True).report_file.unlink()


def write_stopped_run(name: str) -> None:
    """The first finalist has a model, and the second a mid-training checkpoint."""
    settings = SEARCH_SETTINGS | {"trials": 3, "trial_epochs": 4, "teacher": TEACHER_FILE}
    with kill_after_checkpoint(Unfinished, "write_state", FINALIST_STOP_STEP, occurrence=2):
        evocell.search(IMAGES_FILE, out=name, quiet=True, **settings)


def write_run_stopped_in_trials(name: str) -> None:
    """The data is in memory, so `source` is null. Trial 1 fails, and trial 3 is interrupted."""
    run_trial: Callable[..., Any] = Workshop.trial
    errors, trial_ids = {1: RuntimeError("injected failure"), 3: SimulatedKill()}, count()

    def run_trial_or_raise(*arguments: Any) -> Any:
        if error := errors.get(next(trial_ids)):
            raise error
        return run_trial(*arguments)

    data = {split: read_split(split) for split in CLASS_COUNTS}
    with patch.object(Workshop, "trial", run_trial_or_raise), expect_kill():
        evocell.search(data, out=name, trials=5, trial_epochs=4, quiet=True, **SEARCH_SETTINGS)


def write_unplanned_run(name: str) -> None:
    with patch("evocell.api.searching.read_splits", side_effect=SimulatedKill), expect_kill():
        evocell.search(
            IMAGES_FILE, out=name, trials=3, trial_epochs=4, quiet=True, **SEARCH_SETTINGS
        )


def write_models() -> None:
    settings = COMMON_SETTINGS | {"epochs": 30, "quiet": True}
    evocell.train(HYBRID_ARCH, IMAGES_FILE, out="model", metric="balanced", **settings)
    evocell.export("model", IMAGES_FILE, int8=True, quiet=True)
    evocell.train(HYBRID_ARCH, JPEG_DIRECTORY, out="model-large-jpegs", size=IMAGE_SIDE, **settings)


def write_interrupted_training(name: str) -> dict[str, Any]:
    """Also write the weights that resuming it gives. Return its entry in `expected.json`."""
    arguments = {"data": IMAGES_FILE, "out": name, "epochs": TRAINING_EPOCHS}
    arguments |= COMMON_SETTINGS | INTERRUPTED_TRAININGS[name]
    with kill_after_checkpoint(CheckpointFile, "write", TRAINING_STOP_STEP):
        evocell.train(**arguments, quiet=True)
    step, image_count = load_file(Path(name, "checkpoint.safetensors"))["counts"][:2]
    weights_file = Path("expected-weights", f"{name}.safetensors")
    weights_file.parent.mkdir(exist_ok=True)
    with copy_fixtures():
        model = evocell.train(**arguments, quiet=True)
        shutil.copyfile(model.path / "model.safetensors", STAGING_DIRECTORY / weights_file)
        return {
            "arguments": arguments,
            "stopped_step": int(step),
            "final_step": round(step * model.card.images_seen / image_count),
            "expected_weights": weights_file.as_posix(),
            "resumed": describe_model(model.path),
        }


def write_encoder(name: str) -> dict[str, Any]:
    """Return its entry in `expected.json`."""
    sizes = {"layers": 1, "width": 8, "heads": 1, "ffn": 8, "cross_layers": 1, "cross_ffn": 8}
    space = NasBench201()
    evocell.pretrain(space, out=name, encoding="cate", epochs=1, samples=300, quiet=True, **sizes)
    vectors = evocell.open_atlas(name, space).encode(list(map(space.from_text, ENCODED_ARCHS)))
    return {"space": space.name, "vectors": dict(zip(ENCODED_ARCHS, vectors.tolist(), strict=True))}


def describe_model(directory: Path) -> dict[str, Any]:
    model = evocell.load(directory)
    predictions = model.predict(read_split("test")[0])
    return {
        "arch": model.arch,
        "metric": model.metric,
        "images_seen": model.card.images_seen,
        "labels": [prediction.label for prediction in predictions],
        "probabilities": [round(prediction.probability or 0, 6) for prediction in predictions],
        "evaluate": asdict(evocell.evaluate(model, IMAGES_FILE, quiet=True)),
    }


def describe_run(name: str) -> dict[str, Any]:
    run = evocell.show(name)
    scores = evocell.evaluate(run, IMAGES_FILE, quiet=True) if run.front else None
    return {
        "finished": run.finished,
        "trial_count": len(run.trials),
        "trial_archs": [trial.arch for trial in run.trials],
        "events": [record.event for record in run.journal.records],
        "front": [model.path.name for model in run.front],
        "evaluate": asdict(scores) if scores else None,
    }


def describe_resumed_run(name: str) -> dict[str, Any]:
    with copy_fixtures():
        evocell.resume(name, IMAGES_FILE, workers=0, quiet=True)
        return describe_run(name)


def write_fixtures() -> None:
    """Write all fixtures into the working directory."""
    write_images()
    write_large_jpegs()
    write_teacher()
    write_models()
    runs = {}
    for name, write_run in {
        "finished-run": write_finished_run,
        "stopped-run": write_stopped_run,
        "run-stopped-in-trials": write_run_stopped_in_trials,
        "unplanned-run": write_unplanned_run,
    }.items():
        write_run(name)
        runs[name] = describe_run(name)
        if not runs[name]["finished"]:
            runs[name]["resumed"] = describe_resumed_run(name)
    model_directories = sorted(file.parent for file in Path().rglob("model.json"))
    models = {directory.as_posix(): describe_model(directory) for directory in model_directories}
    jpeg_scores = evocell.evaluate("model-large-jpegs", JPEG_DIRECTORY, quiet=True)
    models["model-large-jpegs"]["evaluate_large_jpegs"] = asdict(jpeg_scores)
    expected = {
        "models": models,
        "runs": runs,
        "interrupted_trainings": {
            name: write_interrupted_training(name) for name in INTERRUPTED_TRAININGS
        },
        "encoder": write_encoder("encoder"),
    }
    Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the fixtures of format version 1.")
    parser.add_argument("output_directory", type=Path, help="must not exist")
    output_directory = parser.parse_args().output_directory
    if output_directory.exists():
        parser.error(f"output_directory {output_directory} already exists")
    STAGING_DIRECTORY.mkdir(parents=True)
    try:
        with chdir(STAGING_DIRECTORY):
            write_fixtures()
        shutil.copytree(STAGING_DIRECTORY, output_directory)
    finally:
        shutil.rmtree(STAGING_DIRECTORY)


if __name__ == "__main__":
    main()
