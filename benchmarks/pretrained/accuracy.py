"""The default search beside the fine-tuning peer, with the same time, splits and cores.

    python -m benchmarks.pretrained.accuracy DATA [--only NAME...] [--no-peer | --no-search]

The search runs as a command with an empty image cache and cached weights. The peer gets its images
already decoded, and its time excludes testing.
"""

import argparse
import tempfile
from pathlib import Path

import evocell
from benchmarks.common import print_header, print_row
from benchmarks.peer_runner import load_or_run_peer
from benchmarks.timed_command import measure_command
from evocell.core.units import format_count, parse_time

# By name: the data set, the time, and any limit on MACs.
CASES = {
    "pets": ("pets", "5m", None),
    "bloodcells": ("bloodcells", "5m", None),
    "eurosat": ("eurosat", "5m", None),
    "pets-10M": ("pets", "5m", "10M"),
    "bloodcells-10M": ("bloodcells", "5m", "10M"),
    "eurosat-10M": ("eurosat", "5m", "10M"),
    "pets-30s": ("pets", "30s", None),
    "cifar10-100M": ("cifar10", "10m", "100M"),
}


def run_search(data: Path, options: list[str], run_directory: Path) -> list[str]:
    """Return the table cells for one search."""
    seconds, peak_bytes = measure_command("search", data, "--out", run_directory, *options)
    front = evocell.show(run_directory).front
    points = [f"{format_count(model.macs)} {model.test_accuracy:.1%}" for model in front]
    return [f"{seconds:.0f} s", f"{peak_bytes / 1e9:.1f} GB", ", ".join(points)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--no-search", action="store_true")
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.out or Path(temporary_directory)
        if not arguments.no_search:
            print_header("Default search", "Time", "Peak memory", "Front: MACs and test accuracy")
            for name in arguments.only:
                dataset, budget, max_macs = CASES[name]
                options = ["--time", budget, *(["--max-macs", max_macs] if max_macs else [])]
                cells = run_search(arguments.data / dataset, options, output_directory / name)
                print_row(f"{dataset} `{' '.join(options)}`", *cells)
            print()
        if not arguments.no_peer:
            print_header("Fine-tuning MobileNetV3-Large", "Time", "MACs and test accuracy")
            for dataset, budget, max_macs in map(CASES.get, arguments.only):
                if max_macs is None:
                    *_, point = load_or_run_peer(
                        "fine_tuning",
                        arguments.data / dataset,
                        seconds=parse_time(budget),
                        output_directory=output_directory,
                    )
                    result_text = f"{format_count(point.macs)} {point.test_accuracy:.1%}"
                    print_row(f"{dataset}, {budget}", f"{point.seconds:.0f} s", result_text)


if __name__ == "__main__":
    main()
