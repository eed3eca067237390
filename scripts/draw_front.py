"""Plot the README's figure: a CIFAR-10 run's Pareto front, and NSGA-ViT's published networks.

python scripts/draw_front.py RUN docs/front.png
"""

import argparse
from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

import evocell
from evocell.core.units import format_time

PUBLISHED_ACCURACY_BY_MACS = {365_000_000: 0.8837, 2_885_000_000: 0.9135}


def plot_series(
    axes: Axes, accuracy_by_macs: Mapping[int, Any], *, label: str, style: str, digits: int
) -> None:
    """Plot the points in the format `style`, annotated with percentages of `digits` decimals."""
    axes.semilogx(list(accuracy_by_macs), list(accuracy_by_macs.values()), style, label=label)
    for macs, accuracy in accuracy_by_macs.items():
        axes.annotate(
            f"{accuracy:.{digits}%}",
            xy=(macs, accuracy),
            xytext=(-8, 6),
            textcoords="offset points",
            ha="center",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_directory")
    parser.add_argument("output_file")
    arguments = parser.parse_args()
    run = evocell.show(arguments.run_directory)
    if run.seconds is None:
        parser.error(f"{run.path} has not finished; resume it first.")

    figure = Figure(figsize=(6.4, 2.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    plot_series(
        axes,
        {model.macs: model.test_accuracy for model in run.front},
        label=f"evocell: {format_time(run.seconds)} on 2 CPU cores",
        style="o-",
        digits=1,
    )
    plot_series(
        axes,
        PUBLISHED_ACCURACY_BY_MACS,
        label="NSGA-ViT as published: 12 GPU-days",
        style="s",
        digits=2,
    )
    axes.set(xlabel="MACs per image", ylabel="CIFAR-10 test accuracy")
    axes.margins(0.09, 0.12)
    axes.xaxis.set_major_formatter(EngFormatter(sep=" "))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(arguments.output_file)


if __name__ == "__main__":
    main()
