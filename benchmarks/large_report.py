"""The size of a large run's report, and the time that `evocell report` takes to write it.

    python -m benchmarks.large_report RUN [--trials 5000] [--classes 1000]

A short search on synthetic images provides real models and misclassifications. Its journal is then
padded with trials of random architectures.
"""

import argparse
from pathlib import Path

import numpy as np

import evocell
from benchmarks.common import EVOCELL_COMMAND, time_command
from evocell.spaces.hybrid.space import HybridSpace
from evocell.storage.records import TrialRecord

IMAGES_PER_CLASS = 20
POPULATION_SIZE = 40


def generate_dataset(class_count: int, rng: np.random.Generator) -> tuple[np.ndarray, list[str]]:
    """Return 16-pixel images, each the pattern of its class plus noise, and their class names."""
    labels = np.arange(IMAGES_PER_CLASS * class_count) % class_count
    patterns = rng.integers(128, size=(class_count, 4, 4, 3)).repeat(4, axis=1).repeat(4, axis=2)
    noise = rng.integers(128, size=(len(labels), 16, 16, 3))
    images = (patterns[labels] + noise).astype(np.uint8)
    return images, [f"the class with the number {label}" for label in labels]


def pad_journal(run: evocell.Run, trial_count: int, rng: np.random.Generator) -> None:
    """Append trials with random scores to the journal of `run` until it has `trial_count`."""
    space = HybridSpace(run.best.task, min_macs=1e4, max_macs=1e7)
    with run.journal.file.open("a") as stream:
        for trial_id in range(len(run.trials), trial_count):
            arch = space.sample(rng)
            trial = evocell.Trial(
                id=trial_id,
                arch=arch,
                cost=space.compute_cost(arch),
                valid_accuracy=rng.random(),
                generation=trial_id // POPULATION_SIZE,
            )
            print(TrialRecord.from_trial(trial, space.to_text(arch)).model_dump_json(), file=stream)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--trials", type=int, default=5000)
    parser.add_argument("--classes", type=int, default=1000)
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    run = evocell.search(
        generate_dataset(arguments.classes, rng),
        out=arguments.run_directory,
        trials=5,
        trial_epochs=0.5,
        final_epochs=1,
        flip=False,
        quiet=True,
    )
    pad_journal(run, arguments.trials, rng)
    seconds, _ = time_command(*EVOCELL_COMMAND, "report", run.path)
    megabytes = run.report_file.stat().st_size / 1e6
    print(f"{len(run.front)} models: {megabytes:.2f} MB in {seconds:.1f} s")


if __name__ == "__main__":
    main()
