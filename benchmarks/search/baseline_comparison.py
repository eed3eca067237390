"""A search's Pareto front, compared with fixed architecture families at the same MACs.

    python -m benchmarks.search.baseline_comparison DATA [--seconds 600] [--seeds 0 1 2]

For each model on the front, a small grid of each family gets short trials, whose time is not
counted. The best on validation is trained with the model's recipe and seed, under two budgets:

- `same-images`: as many images as the model saw.
- `same-time`: the model's proportion of the search's whole time.

As in a search, a family's largest network is the teacher of its other networks.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import stats

import evocell
from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.image_data import ImageData
from evocell.core.types import Fidelity, Task
from evocell.spaces.hybrid.arch import HybridArch
from evocell.spaces.hybrid.baselines import narrow_to_macs
from evocell.spaces.hybrid.space import HybridSpace
from evocell.storage.records import FinalRecord
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.job import TrainingJob
from evocell.training.trainer import Trainer

FAMILIES = ["baseline", "ResNet", "ViT"]
BUDGET_NAMES = ["same-images", "same-time"]
# The length of a grid trial, as a fraction of the images that the searched model saw.
GRID_TRIAL_FRACTION = 0.125
RESNET_CELLS = ("", ",basic", ",basic,x2")
VIT_PATCH_SIZES_AND_DEPTHS = ((8, 1), (8, 3), (4, 2))
MAX_PATCH_SIZE = 16


def list_grid_archs(family: str, task: Task, macs: int) -> list[HybridArch]:
    """Return the depths and patch sizes of `family`, each as wide as `macs` allows."""
    space = HybridSpace(task, min_macs=macs / 4, max_macs=macs)
    if family == "baseline":
        return [space.get_baseline_families()[0][-1]]
    # Images above 32 pixels are downsampled this many more times.
    downsampling_count = max(0, round(np.log2(task.height / 32)))
    if family == "ResNet":
        stem = "conv@96:" * downsampling_count
        texts = [f"{stem}conv@192{cell}:conv@384{cell}:conv@768{cell}" for cell in RESNET_CELLS]
    else:
        texts = [
            f"patch{min(MAX_PATCH_SIZE, patch_size << downsampling_count)}@768,attn,ffn2,x{depth}"
            for patch_size, depth in VIT_PATCH_SIZES_AND_DEPTHS
        ]
    archs = [narrow_to_macs(space.from_text(f"hybrid:{text}"), task, macs) for text in texts]
    return [arch for arch in archs if space.compute_cost(arch).macs <= macs] or archs[:1]


def select_best_job(trainer: Trainer, jobs: list[TrainingJob], data: ImageData) -> TrainingJob:
    """Return the one of `jobs` that scores best on validation. A single job is not run."""
    if len(jobs) == 1:
        return jobs[0]
    valid_indices = data.splits.valid_indices
    return max(jobs, key=lambda job: trainer.validate(trainer.train(job), valid_indices))


def measure_gains(arguments: argparse.Namespace, seed: int) -> dict[tuple[str, str], list[float]]:
    """Return the search's gains in test accuracy by (family, budget name), largest model first."""
    with tempfile.TemporaryDirectory() as run_directory:
        run = evocell.search(
            arguments.data,
            time=arguments.seconds,
            seed=seed,
            out=run_directory,
            space="hybrid",
            max_macs=arguments.max_macs,
        )
        front = run.front
    seconds_by_name = {final.name: final.seconds for final in run.journal.get_records(FinalRecord)}
    time_scale = arguments.seconds / sum(seconds_by_name[model.path.name] for model in front)
    data = ImageData.load(arguments.data, max_resolution=front[-1].task.height)
    train_indices = data.splits.train_indices
    trainer = data.create_trainer(seed)

    gains = defaultdict(list)
    teacher_targets: dict[tuple[str, str], DistillationTargets] = {}
    for model in reversed(front):
        model_accuracy = get_test_accuracy(model)
        print(f"seed {seed}: {model.arch}, {model.macs:,} MACs, {model_accuracy:.1%}", flush=True)
        images_seen = model.metadata.images_seen
        trial_budget = Fidelity(image_count=round(GRID_TRIAL_FRACTION * images_seen))
        budgets = {
            "same-images": Fidelity(image_count=images_seen),
            "same-time": Fidelity(seconds=seconds_by_name[model.path.name] * time_scale),
        }
        for family in arguments.families:
            trial_jobs = [
                data.create_job(arch, trial_budget, flip=run.metadata.flip)
                for arch in list_grid_archs(family, data.task, model.macs)
            ]
            best_job = select_best_job(trainer, trial_jobs, data)
            for budget_name in arguments.budgets:
                key = (family, budget_name)
                targets = teacher_targets.get(key)
                result = trainer.train(
                    replace(best_job, budget=budgets[budget_name], distillation_targets=targets)
                )
                if targets is None:
                    logits = trainer.compute_logits(result, train_indices)
                    teacher_targets[key] = DistillationTargets(train_indices, logits)
                accuracy = trainer.validate(result, data.splits.test_indices).accuracy
                gains[key].append(model_accuracy - accuracy)
                print(f"  {family}, {budget_name}: {accuracy:.1%}", flush=True)
    return gains


def format_confidence_interval(fractions: list[float]) -> str:
    """Return the mean in percentage points, with a 95% interval from Student's t if it has one."""
    mean_text = f"{100 * np.mean(fractions):.1f}"
    if len(fractions) == 1:
        return mean_text
    margin = stats.sem(fractions) * stats.t.ppf(0.975, len(fractions) - 1)
    return f"{mean_text} ± {100 * margin:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES)
    parser.add_argument("--budgets", nargs="+", choices=BUDGET_NAMES, default=BUDGET_NAMES)
    parser.add_argument("--max-macs")
    arguments = parser.parse_args()

    gains_by_seed = [measure_gains(arguments, seed) for seed in arguments.seeds]
    print_header("Compared with", "Budget", "Mean gain over the front", "Gain of the best model")
    for key in gains_by_seed[0]:
        mean_gains = [float(np.mean(gains[key])) for gains in gains_by_seed]
        best_model_gains = [gains[key][0] for gains in gains_by_seed]
        print_row(*key, *map(format_confidence_interval, (mean_gains, best_model_gains)))


if __name__ == "__main__":
    main()
