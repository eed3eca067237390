"""How well a short trial, or a surrogate model, ranks networks of similar cost.

    python -m benchmarks.search.rank_correlation DATA RESULTS.jsonl

The networks are the baseline of each family, mutations of those, and a few random samples. Each is
trained on `--images` images, and with another seed on fractions of that. An interrupted run resumes
from RESULTS.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import kendalltau
from sklearn.model_selection import LeaveOneOut

import evocell
from benchmarks.common import print_header, print_row
from benchmarks.image_data import ImageData
from evocell.core.types import Fidelity
from evocell.encodings.space_encoder import CandidatePool
from evocell.spaces.hybrid.arch import HybridArch
from evocell.spaces.hybrid.space import HybridSpace
from evocell.strategies.surrogates.gaussian_process import GaussianProcess
from evocell.strategies.surrogates.transforms import LogGapTransform

# The lengths of the trials, as fractions of the full training.
TRIAL_FRACTIONS = (1 / 64, 1 / 16, 1 / 4)
TRIAL_VALID_IMAGE_COUNT = 2000
ENCODINGS = ("cost", "features+cost", "cate+cost", "arch2vec+cost", "adjacency+cost")
MIN_MACS_FRACTION = 0.6
MUTATION_COUNT = 2
# One network in this many is a random sample.
RANDOM_SAMPLE_INTERVAL = 4


def sample_archs(space: HybridSpace, arch_count: int) -> list[HybridArch]:
    """Return the largest baseline of each family, and then other distinct architectures."""
    rng = np.random.default_rng(0)
    baselines = list(dict.fromkeys(family[-1] for family in space.get_baseline_families()))
    archs = list(baselines)
    while len(archs) < arch_count:
        arch = baselines[int(rng.integers(len(baselines)))]
        for _ in range(MUTATION_COUNT):
            neighbors = space.neighbours(arch)
            arch = neighbors[int(rng.integers(len(neighbors)))]
        if len(archs) % RANDOM_SAMPLE_INTERVAL == 0:
            arch = space.sample(rng)
        if space.compute_cost(arch).macs >= space.min_macs and arch not in archs:
            archs.append(arch)
    return archs


def train_at_each_length(data: ImageData, arch: HybridArch, image_count: int) -> dict[str, Any]:
    """Return the `accuracy` of each trial and of the full training, and the latter's `seconds`."""
    accuracies = []
    for fraction in (*TRIAL_FRACTIONS, 1):
        is_full = fraction == 1
        trainer = data.create_trainer(seed=1 if is_full else 0)
        job = data.create_job(arch, Fidelity(image_count=round(fraction * image_count)))
        start_time = time.process_time()
        result = trainer.train(job)
        seconds = time.process_time() - start_time
        valid_indices = data.splits.valid_indices
        if not is_full:
            valid_indices = valid_indices[:TRIAL_VALID_IMAGE_COUNT]
        accuracies.append(trainer.validate(result, valid_indices).accuracy)
    return {"accuracy": accuracies, "seconds": seconds}


def compute_leave_one_out_tau(
    archs: list[HybridArch], scores: np.ndarray, encoder: evocell.SpaceEncoder[HybridArch]
) -> float:
    """Return Kendall's tau between `scores` and a Gaussian process's leave-one-out predictions."""
    vectors = encoder.encode(archs)
    scales = CandidatePool(archs, vectors).scales
    targets = LogGapTransform.fit(scores, headroom=1.0).to_targets(scores)
    predictions = []
    for train_indices, test_indices in LeaveOneOut().split(vectors):
        surrogate = GaussianProcess(scales)
        surrogate.fit(vectors[train_indices], targets[train_indices])
        means, _ = surrogate.predict(vectors[test_indices])
        predictions.append(means[0])
    return kendalltau(predictions, scores).statistic


def format_ranking_quality(trial_scores: np.ndarray, full_scores: np.ndarray) -> list[str]:
    """Return Kendall's tau overall and in the top half, and top-1 and top-3 regret in points."""
    in_top_half = full_scores >= np.median(full_scores)
    overall_tau = kendalltau(trial_scores, full_scores).statistic
    top_half_tau = kendalltau(trial_scores[in_top_half], full_scores[in_top_half]).statistic
    ranked_scores = full_scores[np.argsort(-trial_scores)]
    regrets = [100 * (full_scores.max() - ranked_scores[:count].max()) for count in (1, 3)]
    return [f"{overall_tau:.2f}", f"{top_half_tau:.2f}", *(f"{regret:.1f}" for regret in regrets)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("results_file", type=Path)
    parser.add_argument("--images", type=int, default=81_920)
    parser.add_argument("--macs", type=float, default=1.5e6)
    parser.add_argument("--networks", type=int, default=30)
    arguments = parser.parse_args()

    data = ImageData.load(arguments.data)
    space = HybridSpace(data.task, MIN_MACS_FRACTION * arguments.macs, arguments.macs)
    arguments.results_file.touch()
    results = [json.loads(line) for line in arguments.results_file.read_text().splitlines()]
    for arch in sample_archs(space, arguments.networks)[len(results) :]:
        result = {"arch": space.to_text(arch), **train_at_each_length(data, arch, arguments.images)}
        results.append(result)
        with arguments.results_file.open("a") as stream:
            print(json.dumps(result), file=stream)

    *scores_by_fraction, full_scores = np.array([result["accuracy"] for result in results]).T
    print(f"Full training: best {full_scores.max():.1%}, default baseline {full_scores[0]:.1%}")
    print_header("Images", "Kendall's tau", "In the top half", "Top-1 regret", "Top-3 regret")
    for fraction, trial_scores in zip(TRIAL_FRACTIONS, scores_by_fraction, strict=True):
        cells = format_ranking_quality(trial_scores, full_scores)
        print_row(f"{fraction * arguments.images:,.0f}", *cells)

    archs = [space.from_text(result["arch"]) for result in results]
    for encoding in ENCODINGS:
        encoder = evocell.open_space_encoder(encoding, space)
        print(f"{encoding}: tau {compute_leave_one_out_tau(archs, full_scores, encoder):.2f}")


if __name__ == "__main__":
    main()
