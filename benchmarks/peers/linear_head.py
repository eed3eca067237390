# /// script
# dependencies = ["scikit-learn", "timm"]
# ///
"""Logistic regression on the frozen features of DINOv2-Small at 224 pixels.

As in DINOv2's evaluations, validation selects the L2 penalty, and whether the mean patch token is
appended to the class token. The head is fitted to as many training images as `--seconds` allows.
"""

import copy
import math
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmarks.peers import harness
from benchmarks.peers.clock import get_elapsed_seconds
from benchmarks.peers.curve import Candidate, compute_curve, serialize_curve
from benchmarks.peers.timm_model import TimmModel

MODEL_NAME = "vit_small_patch14_dinov2.lvd142m"
RESOLUTION = 224
# In decreasing order, since each fit starts from the previous solution.
L2_PENALTIES = (1000, 300, 100, 30, 10, 3, 1, 0.1)
FEATURE_TIME_FRACTION = 0.97
# The curve's earlier heads are fitted to these fractions of the training images.
IMAGE_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1)


class Features(NamedTuple):
    """`values` of shape (image_count, 2 * width): the class token, then the mean patch token."""

    values: np.ndarray
    labels: np.ndarray

    def compute_accuracy(self, head: LogisticRegression) -> float:
        return head.score(self.values[:, : head.n_features_in_], self.labels)


@torch.no_grad()
def extract_features(
    model: TimmModel, split: harness.Split, deadline: float = math.inf
) -> Features:
    """Return the features of `split`, or of its first images if `deadline` is reached."""
    batches: list[Tensor] = []
    for pixels in split.pixels.split(harness.get_inference_batch_size(RESOLUTION)):
        with harness.autocast():
            tokens = model.network.forward_features(model.preprocess_pixels(pixels)).float()
        batches.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(dim=1)], dim=1))
        if get_elapsed_seconds() >= deadline:
            break
    values = torch.cat(batches).numpy()
    return Features(values, split.labels[: len(values)].numpy())


def fit_best_head(train: Features, valid: Features) -> LogisticRegression:
    heads = []
    for feature_count in (train.values.shape[1] // 2, train.values.shape[1]):
        head = LogisticRegression(max_iter=1000, warm_start=True)
        for penalty in L2_PENALTIES:
            head.set_params(alpha=penalty).fit(train.values[:, :feature_count], train.labels)
            heads.append(copy.deepcopy(head))
    return max(heads, key=valid.compute_accuracy)


def main() -> None:
    arguments = harness.create_parser(__doc__).parse_args()
    harness.initialize_process()
    train, valid, test = harness.load_splits(arguments.splits_file)
    model = TimmModel.load(MODEL_NAME, resolution=RESOLUTION, class_count=0)
    model.network.eval()

    valid_features = extract_features(model, valid.sample(harness.MAX_VALID_IMAGE_COUNT))
    start_seconds = get_elapsed_seconds()
    deadline = FEATURE_TIME_FRACTION * arguments.seconds
    train_features = extract_features(model, train.sample(len(train.labels)), deadline)
    extraction_seconds = get_elapsed_seconds() - start_seconds
    get_test_features = cache(lambda: extract_features(model, test))

    candidates = []
    for fraction in IMAGE_FRACTIONS:
        image_count = round(fraction * len(train_features.labels))
        features = Features(*(array[:image_count] for array in train_features))
        if len(set(features.labels)) < 2:
            continue
        fit_start_seconds = get_elapsed_seconds()
        head = fit_best_head(features, valid_features)
        fit_seconds = get_elapsed_seconds() - fit_start_seconds
        candidates.append(
            Candidate(
                # The time of a run that fits only this head.
                seconds=start_seconds + fraction * extraction_seconds + fit_seconds,
                description=f"{model.description}, {image_count:,} images",
                macs=model.macs + head.coef_.size,
                valid_accuracy=valid_features.compute_accuracy(head),
                compute_test_accuracy=lambda head=head: get_test_features().compute_accuracy(head),
            )
        )
    print(serialize_curve(compute_curve(candidates)))


if __name__ == "__main__":
    main()
