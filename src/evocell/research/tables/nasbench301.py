"""NAS-Bench-301: a surrogate benchmark of the DARTS space, read from XGBoost's JSON format."""

import json
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.spaces.darts.cell import OPERATIONS, Genotype
from evocell.spaces.darts.space import DartsCellSpace

_FEATURE_COUNT = 56
# The benchmark's fixed training hyperparameters by feature index, as its ConfigSpace scales them.
_CONSTANT_FEATURES = {
    0: 0.58634518,
    4: 0.16666444,
    5: 0.30999992,
    14: 0.003149999,
    21: 0.000749999,
    24: -3.68887945,
    25: 0.89887640,
    26: -8.11172808,
    27: 0.009949999,
    28: 1e-12,
    31: 0.70512784,
}
# A cell has 14 possible edges. These are the first of those that end at nodes 2, 3, 4 and 5.
_EDGE_COUNT = 14
_FIRST_EDGE_INDICES = (0, 2, 5, 9)
# The features of edges 2 to 13 are sorted by name, which puts 10 before 2.
_SORTED_EDGE_INDICES = sorted(range(2, _EDGE_COUNT), key=str)
_REFERENCE_SAMPLE_COUNT = 2_000
_PREDICTION_CHUNK_SIZE = 64


def encode_genotype(genotype: Genotype) -> NDArray[np.float32]:
    """Return the surrogate's input features for `genotype`.

    Features 10-13 and 32-55 are the operation on each edge, or -1 if the edge is unused. Features
    15-20 are the pairs of inputs of nodes 3 to 5. In each range, the normal cell comes first.

    Raises:
        UsageError: If both inputs of a block are the same, which the benchmark cannot represent.
    """
    features = np.zeros(_FEATURE_COUNT, np.float32)
    features[list(_CONSTANT_FEATURES)] = list(_CONSTANT_FEATURES.values())
    for cell_index, cell in enumerate(genotype):
        edge_operations = np.full(_EDGE_COUNT, -1)
        blocks = zip(_FIRST_EDGE_INDICES, cell, strict=True)
        for node, (first_edge_index, block) in enumerate(blocks, start=2):
            for operation, source in block:
                edge_operations[first_edge_index + source] = OPERATIONS.index(operation)
            sources = (block[0][1], block[1][1])
            if sources[0] == sources[1]:
                raise UsageError(
                    f"NAS-Bench-301 has no block that uses input {sources[0]} twice; "
                    "give each block two different inputs."
                )
            source_pair_index = list(combinations(range(node), 2)).index(sources)
            if node > 2:
                features[12 + 3 * cell_index + node] = source_pair_index
        features[10 + 2 * cell_index : 12 + 2 * cell_index] = edge_operations[:2]
        offset = 32 + 12 * cell_index
        features[offset : offset + 12] = edge_operations[_SORTED_EDGE_INDICES]
    return features


class BoostedTrees:
    """An XGBoost regressor, evaluated with NumPy. All trees share flat arrays of nodes.

    Args:
        learner: The value of the key "learner" in XGBoost's JSON format.

    Raises:
        ValueError: If the model is not a squared-error regressor of NAS-Bench-301's features, or
            its trees are invalid. Malformed JSON can raise other built-in exceptions.
    """

    def __init__(self, learner: Any) -> None:
        parameters = learner["learner_model_param"]
        if learner["objective"]["name"] not in ("reg:squarederror", "reg:linear"):
            raise ValueError("the objective is not squared error")
        if int(parameters["num_feature"]) != _FEATURE_COUNT:
            raise ValueError(f"num_feature is not {_FEATURE_COUNT}")
        self._base_score = float(parameters["base_score"].strip("[]"))
        trees = learner["gradient_booster"]["model"]["trees"]

        def concatenate_field(key: str) -> NDArray[Any]:
            return np.concatenate([tree[key] for tree in trees])

        tree_sizes = [len(tree["left_children"]) for tree in trees]
        self._roots = np.cumsum([0, *tree_sizes[:-1]])
        children = np.stack([concatenate_field(f"{side}_children") for side in ("left", "right")])
        self._is_leaf = children[0] < 0
        nodes = np.arange(len(self._is_leaf))
        # Shape (2, node_count). A leaf is its own child, so all trees can be traversed together.
        self._children = np.where(
            self._is_leaf, nodes, children + np.repeat(self._roots, tree_sizes)
        )
        self._split_features = concatenate_field("split_indices")
        self._split_features[self._is_leaf] = 0
        # The threshold of an internal node, or the output of a leaf.
        self._values = concatenate_field("split_conditions").astype(np.float32)

        # If every child comes after its parent, there is no cycle and `predict` terminates.
        is_ordered = (self._children > nodes) | self._is_leaf
        if not (is_ordered & (self._children < len(nodes))).all():
            raise ValueError("a child index is out of range")
        if not set(self._split_features.tolist()) <= set(range(_FEATURE_COUNT)):
            raise ValueError("a feature index is out of range")

    def predict(self, features: NDArray[np.float32]) -> NDArray[np.float64]:
        """Return one prediction per row of `features`."""
        nodes = np.tile(self._roots, (len(features), 1))
        while not self._is_leaf[nodes].all():
            split_values = np.take_along_axis(features, self._split_features[nodes], axis=1)
            goes_right = split_values >= self._values[nodes]
            nodes = self._children[goes_right.astype(np.intp), nodes]
        return np.asarray(self._base_score + self._values[nodes].sum(axis=1, dtype=np.float64))


class NasBench301:
    """A `Benchmark` that predicts validation accuracy with an ensemble of `BoostedTrees`.

    It has no test accuracies. Its space is not enumerable, so the reference is a random sample.

    Args:
        files: Candidate files. Those that are not XGBoost models in JSON are ignored.
    """

    space = DartsCellSpace()
    has_repeated_runs = True

    def __init__(self, files: Sequence[Path]) -> None:
        models = (_read_model(file) for file in files if file.suffix.lower() == ".json")
        self._models = [model for model in models if model is not None]
        if not self._models:
            raise UsageError(
                f"{files[0]} is not a model in XGBoost's JSON format, and pickled models are never "
                "loaded; convert them as shown in docs/tables.md."
            )

    def get_valid_accuracies(self, archs: Sequence[Genotype]) -> NDArray[np.float64]:
        return np.asarray(self._predict_accuracies(archs).mean(axis=0))

    def get_test_accuracies(self, archs: Sequence[Genotype]) -> NDArray[np.float64]:
        return np.full(len(archs), np.nan)

    def sample_valid_accuracy(self, arch: Genotype, rng: np.random.Generator) -> float:
        predictions = self._predict_accuracies([arch])
        return float(np.clip(rng.normal(predictions.mean(), predictions.std()), 0, 1))

    def list_reference_archs(self) -> Sequence[Genotype]:
        rng = np.random.default_rng(0)
        return [self.space.sample(rng) for _ in range(_REFERENCE_SAMPLE_COUNT)]

    def _predict_accuracies(self, archs: Sequence[Genotype]) -> NDArray[np.float64]:
        """Return fractions, shape (model_count, len(archs))."""
        features = np.stack([encode_genotype(arch) for arch in archs])
        chunk_starts = range(_PREDICTION_CHUNK_SIZE, len(archs), _PREDICTION_CHUNK_SIZE)
        chunks = np.split(features, chunk_starts)
        percentages = [
            np.hstack([model.predict(chunk) for chunk in chunks]) for model in self._models
        ]
        return np.stack(percentages) / 100


def _read_model(file: Path) -> BoostedTrees | None:
    """Return the XGBoost model in `file`, or None if it holds other JSON."""
    try:
        content = json.loads(file.read_bytes())
    except ValueError as error:
        raise UsageError(f"{file} is truncated or is not JSON; convert it again.") from error
    if not (isinstance(content, dict) and "learner" in content):
        return None
    try:
        return BoostedTrees(content["learner"])
    except (KeyError, ValueError, TypeError, AttributeError, IndexError) as error:
        raise UsageError(
            f"{file} is not a NAS-Bench-301 regressor of {_FEATURE_COUNT} features; convert the "
            "official models as shown in docs/tables.md."
        ) from error
