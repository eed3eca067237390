"""The PyTorch training loop of the peers that fine-tune: AdamW with warmup and cosine decay."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import torch
from PIL import Image
from timm.data.auto_augment import RandAugment, rand_augment_ops
from timm.models import group_parameters
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.clock import get_elapsed_seconds
from benchmarks.peers.curve import Candidate
from benchmarks.peers.harness import Split, autocast, flip_horizontally, translate_randomly
from benchmarks.peers.timm_model import TimmModel

WARMUP_FRACTION = 0.1
MAX_GRADIENT_NORM = 1
# Larger batches accumulate gradients, since their activations do not fit in the CPU's cache.
MAX_FORWARD_PIXEL_COUNT = 16 * 224**2
# The time of a forward pass relative to a training step, until a validation has been timed.
INFERENCE_TIME_RATIO = 0.25
# With the identity, these are the 14 operations of TrivialAugment (Müller and Hutter, 2021).
TRIVIAL_AUGMENT_OPERATIONS = [
    *("AutoContrast", "Equalize", "SolarizeIncreasing", "PosterizeIncreasing"),
    *("Color", "Contrast", "Brightness", "Sharpness"),
    *("Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY"),
]

type StateDict = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The hyperparameters of a fine-tuning.

    Attributes:
        layer_decay: The learning rate of each stage, relative to that of the next.
        max_epochs: The schedule ends after these epochs or at the deadline, whichever is first.
        uses_trivial_augment: Whether to apply one operation of random strength to each image.
        uses_flips_and_translations: Whether to flip images, and translate them by up to a tenth.
        min_validation_count: The number of validations at equal intervals of the schedule.
        max_epochs_between_validations: Adds validations.
        max_unimproved_validations: Training stops after this many validations without improvement.
        soup_size: The number of best checkpoints that a greedy model soup may average.
    """

    learning_rate: float
    weight_decay: float
    batch_size: int
    layer_decay: float = 1
    max_epochs: float = math.inf
    uses_trivial_augment: bool = False
    uses_flips_and_translations: bool = True
    min_validation_count: int = 1
    max_epochs_between_validations: float = math.inf
    max_unimproved_validations: float = math.inf
    soup_size: int = 1


def build_optimizer(network: Any, recipe: Recipe) -> torch.optim.AdamW:
    """Return AdamW, in which each group has a `peak_learning_rate` and vectors do not decay."""
    stages = [list(network.parameters())]
    if recipe.layer_decay != 1:
        matcher = network.group_matcher(coarse=True)
        parameters_by_stage = group_parameters(network, matcher, return_values=True)
        stages = [parameters_by_stage[index] for index in sorted(parameters_by_stage, reverse=True)]
    groups = [
        {
            "params": [parameter for parameter in stage if (parameter.ndim > 1) == has_decay],
            "weight_decay": recipe.weight_decay if has_decay else 0,
            "peak_learning_rate": recipe.learning_rate * recipe.layer_decay**distance_to_head,
        }
        for distance_to_head, stage in enumerate(stages)
        for has_decay in (False, True)
    ]
    return torch.optim.AdamW(groups, fused=True)


def create_trivial_augment() -> RandAugment:
    """Return TrivialAugment with AutoGluon's ranges: up to 30 degrees and 10 pixels."""
    operation_count = len(TRIVIAL_AUGMENT_OPERATIONS)
    operations = rand_augment_ops(
        prob=operation_count / (operation_count + 1),
        hparams={
            "magnitude_std": math.inf,
            "translate_const": 10,
            "interpolation": Image.Resampling.NEAREST,
        },
        transforms=TRIVIAL_AUGMENT_OPERATIONS,
    )
    return RandAugment(operations, num_layers=1)


def get_learning_rate_factor(progress: float) -> float:
    """Return the schedule's value at `progress`, which is between 0 and 1."""
    if progress < WARMUP_FRACTION:
        return progress / WARMUP_FRACTION
    return (1 + math.cos(math.pi * (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))) / 2


def iterate_batches(image_count: int, batch_size: int) -> Iterator[Tensor]:
    """Yield batches of indices without end, from a new permutation for each epoch."""
    queue = torch.empty(0, dtype=torch.long)
    while True:
        while len(queue) < batch_size:
            queue = torch.cat([queue, torch.randperm(image_count)])
        yield queue[:batch_size]
        queue = queue[batch_size:]


class FineTuner:
    """Trains `model` on `train`, and appends each validated checkpoint to `candidates`.

    `test` is read only by a candidate's `compute_test_accuracy`.
    """

    def __init__(
        self, model: TimmModel, recipe: Recipe, *, train: Split, valid: Split, test: Split
    ) -> None:
        self.model = model
        self.candidates: list[Candidate] = []
        self.images_seen = 0
        self._recipe = recipe
        self._train = train
        self._valid = valid
        self._test = test
        self._optimizer = build_optimizer(model.network, recipe)
        self._trivial_augment = create_trivial_augment()
        self._states: dict[Candidate, StateDict] = {}
        self._validation_seconds: float | None = None

    def fit(self, deadline: float = math.inf) -> list[Candidate]:
        """Train until at most `deadline` of `get_elapsed_seconds`, and return `candidates`."""
        recipe = self._recipe
        image_count = len(self._train.labels)
        batches = iterate_batches(image_count, recipe.batch_size)
        start_seconds = get_elapsed_seconds()
        # The first step has the learning rate of the second percent of the schedule.
        progress = 0.01
        validated_progress = validated_epochs = 0.0
        for step_count in count(1):
            self._take_step(next(batches), get_learning_rate_factor(progress))
            epochs = step_count * recipe.batch_size / image_count
            seconds = get_elapsed_seconds() - start_seconds
            # The last validation, and one for each further checkpoint in the soup.
            reserved_seconds = recipe.soup_size * self._estimate_validation_seconds(seconds)
            budget_seconds = deadline - start_seconds
            training_seconds = max(budget_seconds - reserved_seconds, budget_seconds / 2, 1e-9)
            progress = max(epochs / recipe.max_epochs, seconds / training_seconds)
            if (
                progress >= min(1, validated_progress + 1 / recipe.min_validation_count)
                or epochs >= validated_epochs + recipe.max_epochs_between_validations
            ):
                validated_progress, validated_epochs = progress, epochs
                self._validate_state(copy.deepcopy(self.model.network.state_dict()))
                if progress >= 1 or self._has_stopped_improving():
                    break
        self._validate_greedy_soups()
        return self.candidates

    def _take_step(self, indices: Tensor, learning_rate_factor: float) -> None:
        network = self.model.network.train()
        forward_count = math.ceil(len(indices) * self.model.resolution**2 / MAX_FORWARD_PIXEL_COUNT)
        for chunk in indices.tensor_split(forward_count):
            images = self._augment_pixels(self._train.pixels[chunk])
            with autocast():
                logits = network(images)
            loss = F.cross_entropy(logits.float(), self._train.labels[chunk], reduction="sum")
            (loss / len(indices)).backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak_learning_rate"] * learning_rate_factor
        self._optimizer.step()
        self._optimizer.zero_grad()
        self.images_seen += len(indices)

    def _augment_pixels(self, pixels: Tensor) -> Tensor:
        if self._recipe.uses_trivial_augment:
            originals = map(Image.fromarray, self.model.resize_pixels(pixels).numpy())
            pixels = torch.from_numpy(np.stack(list(map(self._trivial_augment, originals))))
        images = self.model.preprocess_pixels(pixels)
        if self._recipe.uses_flips_and_translations:
            images = flip_horizontally(images, torch.rand(len(images)) < 0.5)
            images = translate_randomly(images, max_offset=self.model.resolution // 10)
        return images

    def _estimate_validation_seconds(self, training_seconds: float) -> float:
        seconds_per_image = INFERENCE_TIME_RATIO * training_seconds / self.images_seen
        return self._validation_seconds or seconds_per_image * len(self._valid.labels)

    def _score_state(self, state: StateDict, split: Split) -> float:
        self.model.network.load_state_dict(state)
        return self.model.compute_accuracy(split)

    def _validate_state(self, state: StateDict) -> Candidate:
        start_seconds = get_elapsed_seconds()
        accuracy = self._score_state(state, self._valid)
        self._validation_seconds = get_elapsed_seconds() - start_seconds
        candidate = Candidate(
            seconds=get_elapsed_seconds(),
            description=self.model.description,
            macs=self.model.macs,
            valid_accuracy=accuracy,
            compute_test_accuracy=partial(self._score_state, state, self._test),
        )
        self.candidates.append(candidate)
        self._states[candidate] = state
        return candidate

    def _has_stopped_improving(self) -> bool:
        accuracies = [candidate.valid_accuracy for candidate in self.candidates]
        validations_since_best = len(accuracies) - 1 - int(np.argmax(accuracies))
        return validations_since_best >= self._recipe.max_unimproved_validations

    def _validate_greedy_soups(self) -> None:
        """Average the best checkpoints in turn; keep each that does not lower the accuracy."""
        ranked = sorted(self.candidates, key=lambda candidate: candidate.valid_accuracy)
        best, *others = reversed(ranked[-self._recipe.soup_size :])
        accepted_states = [self._states[best]]
        for candidate in others:
            states = [*accepted_states, self._states[candidate]]
            average = {key: sum(state[key] for state in states) / len(states) for key in states[0]}
            soup = self._validate_state(average)
            if soup.valid_accuracy >= best.valid_accuracy:
                best, accepted_states = soup, states
