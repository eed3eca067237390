"""How soon the default strategy matches the front that random search finds in the probe stage.

    python -m benchmarks.pretrained.probe_search DATA [--sets NAME...] [--seeds 3] [--seconds 33]

Both get the scores of truncations. Random search gets no baselines.
"""

import argparse
from pathlib import Path

from benchmarks.common import print_header, print_row
from benchmarks.pretrained.probes import compute_hypervolume, run_probes
from benchmarks.pretrained.search_gain import DATASETS

MACS_RANGE = (1e6, 5e7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=33)
    arguments = parser.parse_args()

    print_header("Probes", "Hypervolume of `random`", "Of `auto`", "Time for `auto` to match")
    for name in arguments.sets:
        for seed in range(arguments.seeds):
            data, seconds = arguments.data / name, arguments.seconds
            random = run_probes(data, seconds=seconds, seed=seed, strategy="random", start="cold")
            auto = run_probes(data, seconds=seconds, seed=seed)
            target = compute_hypervolume(random, MACS_RANGE)
            matching_times = (
                time
                for time in sorted({point.seconds for point in auto})
                if compute_hypervolume([p for p in auto if p.seconds <= time], MACS_RANGE) >= target
            )
            time = next(matching_times, None)
            random_seconds = max(point.seconds for point in random)
            print_row(
                f"{name}, seed {seed}",
                f"{target:.1%}",
                f"{compute_hypervolume(auto, MACS_RANGE):.1%}",
                "never" if time is None else f"{time:.0f} s of {random_seconds:.0f} s",
            )


if __name__ == "__main__":
    main()
