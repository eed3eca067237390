"""The same search with and without knowledge distillation from a teacher, compared at equal MACs.

    python -m benchmarks.distillation DATA TEACHER.onnx [--time 5m] [--seeds 0 1 2]

Each student is compared with the Pareto front of the search without a teacher, which is
interpolated in log MACs and constant beyond its ends.
"""

import argparse
import tempfile

import numpy as np

import evocell


def search_front(
    data: str, *, time_budget: str, seed: int, teacher: str | None
) -> dict[str, np.ndarray]:
    """Run a search and print its front; return the front's log MACs and accuracies by split."""
    with tempfile.TemporaryDirectory() as run_directory:
        front = evocell.search(
            data,
            out=run_directory,
            time=time_budget,
            seed=seed,
            teacher=teacher,
            space="hybrid",
            quiet=True,
        ).front
    front_text = ", ".join(f"{model.macs / 1e6:.3g}M {model.test_accuracy:.1%}" for model in front)
    variant = "with a teacher" if teacher else "without a teacher"
    print(f"seed {seed}, {variant}: {front_text}", flush=True)
    return {
        "log_macs": np.log([model.macs for model in front]),
        "validation": np.array([model.valid_accuracy for model in front]),
        "test": np.array([model.test_accuracy for model in front]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("teacher")
    parser.add_argument("--time", default="5m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()

    for seed in arguments.seeds:
        baseline, students = (
            search_front(arguments.data, time_budget=arguments.time, seed=seed, teacher=teacher)
            for teacher in (None, arguments.teacher)
        )
        for split in ("validation", "test"):
            interpolated = np.interp(students["log_macs"], baseline["log_macs"], baseline[split])
            gains = 100 * (students[split] - interpolated)
            print(f"  {split}: mean gain {gains.mean():+.1f}; by model {gains.round(1).tolist()}")


if __name__ == "__main__":
    main()
