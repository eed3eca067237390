# /// script
# dependencies = ["cleanlab"]
# ///
"""The share of randomly changed labels that `audit` ranks first, beside cleanlab's.

    python -m benchmarks.run audit DATA [--sets pets bloodcells flowers] [--time 2m] [--seeds 0]

Each set is a directory of image files in DATA. With k labels changed, the score is the fraction of
them among the top k. cleanlab ranks the 5-fold predictions of logistic regression on all the
features that the audit computed, without a time limit. The audit runs in this process, whose
imports are not timed.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

import evocell
from benchmarks.common import print_header, print_row
from evocell.pipeline.audit_features import FeaturePasses
from evocell.pipeline.label_check import FeatureSets
from evocell.storage.csv_file import write_csv

NOISE_RATE = 0.05
# The L2 penalties, of which the one with the lowest out-of-fold loss is used.
PENALTIES = (1000, 100, 10)


def write_noisy_labels(directory: Path, table_file: Path, seed: int) -> set[str]:
    """Write a label table for `directory`, and return the paths whose label it changes."""
    inspection = evocell.inspect(directory, quiet=True)
    labels = {image.path: image.label for image in inspection.images}
    rng = np.random.default_rng(seed)
    paths = rng.choice(sorted(labels), round(NOISE_RATE * len(labels)), replace=False).tolist()
    for path in paths:
        labels[path] = rng.choice([name for name in inspection.classes if name != labels[path]])
    write_csv(table_file, [("path", "label"), *labels.items()])
    return set(paths)


def run_audit(**options: Any) -> tuple[evocell.Audit, list[str], NDArray[Any], NDArray[Any]]:
    """Return the audit, and the paths, labels and features of the images that it checked."""
    passes: list[FeaturePasses] = []
    features_by_pass = []

    class RecordingPasses(FeaturePasses):
        def _iterate_chunks(self, iterate_batches: Any) -> Iterator[FeatureSets]:
            rows = []
            for chunk in super()._iterate_chunks(iterate_batches):
                rows.append(torch.cat([block for blocks in chunk for block in blocks], dim=1))
                yield chunk
            passes.append(self)
            features_by_pass.append(torch.cat(rows))

    with patch("evocell.pipeline.audit.FeaturePasses", RecordingPasses):
        audit = evocell.audit(**options, device="cpu", quiet=True)
    features = torch.cat(features_by_pass, dim=1).numpy()
    dataset, indices = passes[0].dataset, passes[0].indices[: len(features)]
    return audit, [dataset.names[index] for index in indices], dataset.labels[indices], features


def rank_with_cleanlab(features: NDArray[Any], labels: NDArray[Any]) -> NDArray[np.intp]:
    """Return the indices in order of ascending label quality."""
    from cleanlab.rank import get_label_quality_scores
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.model_selection import cross_val_predict
    from sklearn.preprocessing import scale

    inputs = scale(features)
    candidates = (
        cross_val_predict(
            LogisticRegression(alpha=value, max_iter=500), inputs, labels, method="predict_proba"
        )
        for value in PENALTIES
    )
    probabilities = min(candidates, key=lambda candidate: log_loss(labels, candidate))
    return np.argsort(get_label_quality_scores(labels, probabilities))


def format_recall(ranked_paths: Sequence[str], changed_paths: set[str]) -> str:
    found_paths = changed_paths.intersection(ranked_paths[: len(changed_paths)])
    return f"{len(found_paths) / len(changed_paths):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=["pets", "bloodcells", "flowers"])
    parser.add_argument("--time", default="2m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()

    print_header("Audit", "Seed", "Changed labels", "Found", "cleanlab", "Time", "Features")
    for name in arguments.sets:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as directory:
                table_file = Path(directory, "labels.csv")
                changed_paths = write_noisy_labels(arguments.data / name, table_file, seed)
                start_time = time.monotonic()
                audit, paths, labels, features = run_audit(
                    data=table_file,
                    images=arguments.data / name,
                    out=Path(directory, "audit"),
                    time=arguments.time,
                )
                seconds = time.monotonic() - start_time
            peer_ranking = [paths[index] for index in rank_with_cleanlab(features, labels)]
            print_row(
                f"{name} `--time {arguments.time}`",
                seed,
                len(changed_paths),
                format_recall([error.path for error in audit.label_errors], changed_paths),
                format_recall(peer_ranking, changed_paths),
                f"{seconds:.0f} s",
                ", ".join(audit.features),
            )


if __name__ == "__main__":
    main()
