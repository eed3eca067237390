"""A search compared with fine-tuning, Optuna and a DINOv2 head, on the same splits and cores.

    python -m benchmarks.peer_comparison DATA [--sets NAME...] [--peers NAME...] [--seconds 600]

Against fine-tuning and Optuna, searches within the peer's MACs get increasing fractions of the
peer's time, until one reaches its test accuracy. Against the DINOv2 head, one search gets its time
and half its MACs. Each side is represented by its best model on validation.

A search's time is that of the whole command. A peer's excludes image decoding and testing.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.peer_runner import format_result, load_or_run_peer
from benchmarks.peers.curve import CurvePoint
from benchmarks.timed_command import measure_model

DATASETS = ("pets", "bloodcells", "eurosat", "flowers", "cifar10")
PEER_TITLES = {"fine_tuning": "fine-tuning", "optuna_timm": "Optuna", "linear_head": "DINOv2 head"}
# The searches' budgets, as fractions of the peer's time.
BUDGET_FRACTIONS = (1 / 16, 1 / 8, 1 / 4, 1 / 2)


class SearchResult(NamedTuple):
    """A search's wall-clock time, and the test accuracy and MACs of its best model."""

    seconds: float
    accuracy: float
    macs: int


class TimeRatio(NamedTuple):
    """A search's time over a peer's. It is a lower bound if the search did not reach the peer."""

    value: float
    is_lower_bound: bool

    def __str__(self) -> str:
        return f"over {self.value:.2f}" if self.is_lower_bound else f"{self.value:.2f}"


def run_search(data: Path, output_directory: Path, seconds: float, max_macs: int) -> SearchResult:
    options = [f"--time={seconds:.1f}s", f"--max-macs={max_macs}"]
    elapsed_seconds, model = measure_model(
        "search", data, *options, parent_directory=output_directory
    )
    result = SearchResult(elapsed_seconds, get_test_accuracy(model), model.macs)
    summary = f"{format_result(**result._asdict())}, {model.arch}, in {model.path}"
    print(f"{data.name} {' '.join(options)}: {summary}", file=sys.stderr)
    return result


def search_until_matched(
    search: Callable[[float, int], SearchResult], peer: CurvePoint, fractions: Sequence[float]
) -> tuple[TimeRatio, list[SearchResult]]:
    """Call `search(seconds, max_macs)` for `fractions` of the time of `peer`, until it matches."""
    results = []
    for fraction in sorted(fractions):
        results.append(search(fraction * peer.seconds, peer.macs))
        if results[-1].accuracy >= peer.test_accuracy:
            break
    is_lower_bound = results[-1].accuracy < peer.test_accuracy
    return TimeRatio(results[-1].seconds / peer.seconds, is_lower_bound), results


def average_ratios(ratios: Sequence[TimeRatio]) -> TimeRatio:
    """Return the geometric mean, which is a lower bound if any of `ratios` is."""
    return TimeRatio(
        value=geometric_mean(ratio.value for ratio in ratios),
        is_lower_bound=any(ratio.is_lower_bound for ratio in ratios),
    )


def format_curve(curve: Sequence[CurvePoint]) -> str:
    return "; ".join(
        format_result(accuracy=point.test_accuracy, macs=point.macs, seconds=point.seconds)
        for point in curve
    )


def compare_with_peers(arguments: argparse.Namespace, output_directory: Path) -> None:
    """Print a row for each data set and peer, and then each peer's mean time ratio."""
    print_header("Peer", "Its model", "Its test accuracy at MACs", "evocell's", "Result")
    ratios_by_peer = defaultdict(list)
    for dataset_name in arguments.sets:
        data = arguments.data / dataset_name
        search = partial(run_search, data, output_directory)
        for name in arguments.peers:
            curve = load_or_run_peer(
                name, data, seconds=arguments.seconds, output_directory=output_directory
            )
            peer = curve[-1]
            cells = [f"{dataset_name}, {PEER_TITLES[name]}", peer.description, format_curve(curve)]
            print(*cells, sep=": ", file=sys.stderr)
            if arguments.no_search:
                results, outcome = [], ""
            elif name == "linear_head":
                results = [search(peer.seconds, peer.macs // 2)]
                outcome = f"{100 * (results[0].accuracy - peer.test_accuracy):+.1f} points"
            else:
                ratio, results = search_until_matched(search, peer, arguments.fractions)
                ratios_by_peer[name].append(ratio)
                outcome = f"{ratio} of the time"
            results_text = "; ".join(format_result(**result._asdict()) for result in results)
            print_row(*cells, results_text, outcome)
    for name, ratios in ratios_by_peer.items():
        outcome = f"{average_ratios(ratios)} of the time, on {', '.join(arguments.sets)}"
        print_row(f"Geometric mean, {PEER_TITLES[name]}", "", "", "", outcome)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="contains the data sets")
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--peers", nargs="+", choices=PEER_TITLES, default=list(PEER_TITLES))
    parser.add_argument("--seconds", type=float, default=600, help="each peer's budget")
    parser.add_argument("--fractions", type=float, nargs="+", default=BUDGET_FRACTIONS)
    parser.add_argument("--no-search", action="store_true", help="run only the peers")
    parser.add_argument(
        "--out", type=Path, help="keeps the searches and the peers' curves, which are then reused"
    )
    arguments = parser.parse_args()
    for name in arguments.sets:
        if not (arguments.data / name).exists():
            parser.error(f"{arguments.data / name} does not exist; name others with --sets.")

    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.out or Path(temporary_directory)
        compare_with_peers(arguments, output_directory)


if __name__ == "__main__":
    main()
