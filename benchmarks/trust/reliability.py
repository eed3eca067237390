"""Calibration, unknown images and the operating point of trained models.

    python -m benchmarks.trust.reliability DATA NAME=MODEL... [--others NAME...] [--front]

MODEL is a run or a model that was trained on DATA/NAME. The images of the other data sets should
be unknown to it. Each resampled split halves its test images: one half fits the threshold for the
minimum precision, and the other measures it.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.special import softmax

import evocell
from benchmarks.common import print_header, print_row
from evocell.core.data_options import DataOptions
from evocell.core.progress import ProgressObserver
from evocell.data.files import is_image, list_files
from evocell.evaluation.metrics import compute_calibration_error
from evocell.evaluation.operating_point import compute_precision_curve
from evocell.inference.held_out_predictions import HeldOutPredictions
from evocell.pipeline.prepare_data import decode_for_model, open_source_for_model

OTHER_DATASETS = ("pets", "bloodcells", "flowers", "eurosat")
SPLIT_COUNT = 20


def measure_unknown_rate(model: evocell.Model, directory: Path, image_count: int) -> float:
    """Return the fraction of a random sample of `directory` that `model` marks as unknown."""
    files = sorted(filter(is_image, list_files(directory)))
    files = np.random.default_rng(0).permutation(files)[:image_count].tolist()
    return float(np.mean([prediction.is_unknown for prediction in model.predict(files)]))


def measure_calibration(model: evocell.Model, directory: Path) -> list[float]:
    """Return the calibration error on unseen images, without and with the temperature."""
    source = open_source_for_model(model, directory, DataOptions())
    dataset = decode_for_model(model, source, model.task, ProgressObserver())
    indices, _, _ = model.select_unseen_images(dataset)
    logits = np.float64(model.compute_logits(list(dataset.pixels[indices])))
    is_correct = logits.argmax(axis=1) == model.map_labels(dataset, indices)
    return [
        compute_calibration_error(softmax(logits * factor, axis=1).max(axis=1), is_correct)
        for factor in (model.metadata.temperature, 1)
    ]


def resample_operating_point(held_out: HeldOutPredictions, min_precision: float) -> list[str]:
    """Return table cells: the number of splits by outcome, and the mean coverage."""
    confidences, is_correct = held_out.confidences, held_out.is_correct
    rng = np.random.default_rng(0)
    met_count = 0
    coverages = []
    for _ in range(SPLIT_COUNT):
        fitting, scoring = np.array_split(rng.permutation(len(confidences)), 2)
        curve = compute_precision_curve(confidences[fitting], is_correct[fitting])
        accepted = scoring[confidences[scoring] >= curve.select_threshold(min_precision)]
        met_count += bool(len(accepted)) and is_correct[accepted].mean() >= min_precision
        coverages.append(len(accepted) / len(scoring))
    empty_count = coverages.count(0)
    missed_count = SPLIT_COUNT - met_count - empty_count
    return [f"{met_count} / {missed_count} / {empty_count}", f"{np.mean(coverages):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=MODEL")
    parser.add_argument("--others", nargs="+", default=OTHER_DATASETS)
    parser.add_argument("--other-images", type=int, default=200, help="per other data set")
    parser.add_argument("--min-precision", type=float, default=0.95)
    parser.add_argument("--front", action="store_true", help="measure every model of each run")
    arguments = parser.parse_args()

    print_header(
        "Data and model",
        "Test accuracy",
        "ECE, uncalibrated",
        "ECE",
        "Test images unknown",
        "Other sets unknown",
        f"Precision {arguments.min_precision:g}: met / missed / nothing accepted",
        "Coverage",
    )
    for name, _, path in (argument.partition("=") for argument in arguments.models):
        for model in evocell.show(path).front if arguments.front else [evocell.load(path)]:
            held_out = HeldOutPredictions.read(model.path)
            unknown_rates = {
                other: measure_unknown_rate(model, arguments.data / other, arguments.other_images)
                for other in arguments.others
                if other != name
            }
            print_row(
                f"{name}, {model.path.name}",
                f"{model.test_accuracy:.1%}",
                *(f"{error:.3f}" for error in measure_calibration(model, arguments.data / name)),
                f"{np.mean(held_out.confidences == 0):.1%}",
                ", ".join(f"{other} {rate:.0%}" for other, rate in unknown_rates.items()),
                *resample_operating_point(held_out, arguments.min_precision),
            )


if __name__ == "__main__":
    main()
