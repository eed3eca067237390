"""t-SNE plots of the encodings, colored by accuracy. It overwrites docs/encodings.png."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import rankdata
from sklearn.manifold import TSNE

import evocell
from benchmarks.cate.common import create_parser, open_tables

ENCODINGS = ("adjacency", "path", "dvae", "arch2vec", "cate", "features+cost")
SAMPLE_SIZE = 1_500
OUTPUT_FILE = Path(__file__).parents[2] / "docs" / "encodings.png"


def main() -> None:
    tables = open_tables(create_parser(__doc__, default_seed_count=1).parse_args())
    figure = Figure(figsize=(13, 2.3 * len(tables)), layout="constrained")
    axes_grid = figure.subplots(len(tables), len(ENCODINGS), squeeze=False)
    for axes_row, (space_name, table) in zip(axes_grid, tables.items(), strict=True):
        all_archs = table.list_reference_archs()
        sample_indices = np.random.default_rng(0).permutation(len(all_archs))[:SAMPLE_SIZE]
        archs = [all_archs[index] for index in sample_indices.tolist()]
        percentiles = 100 * rankdata(table.get_valid_accuracies(archs)) / len(archs)
        for axes, encoding in zip(axes_row, ENCODINGS, strict=True):
            vectors = evocell.open_space_encoder(encoding, table.space).encode(archs)
            points = TSNE(random_state=0, max_iter=500).fit_transform(vectors)
            scatter = axes.scatter(*points.T, c=percentiles, s=4, linewidths=0)
            axes.set(xticks=[], yticks=[], title=encoding)
        axes_row[0].set_ylabel(space_name)
    figure.colorbar(scatter, ax=axes_grid, label="Percentile of validation accuracy")
    figure.savefig(OUTPUT_FILE, dpi=90)


if __name__ == "__main__":
    main()
