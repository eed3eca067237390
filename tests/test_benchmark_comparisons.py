"""The logic of the comparisons with peers, and the discovery of benchmarks."""

from importlib import import_module
from math import inf
from pathlib import Path

import numpy as np
import psutil
import pytest
import timm
import torch
from PIL import Image

import evocell

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def measure_linear_training(epochs_to_target):
    module = import_module("benchmarks.time_to_accuracy")

    def train(epochs):
        return module.Measurement(10 * epochs, accuracy=0.5 + (epochs - epochs_to_target) / 1000)

    return module.measure_time_to_target(
        train, 0.5, initial_epochs=2, epoch_multiplier=2, max_run_count=3
    )


@pytest.mark.parametrize("epochs_to_target", [0.7, 1.9, 2.0, 5.0])
def test_time_to_target_is_interpolated_from_above_and_below(epochs_to_target):
    seconds, _ = measure_linear_training(epochs_to_target)
    assert seconds == pytest.approx(10 * epochs_to_target)


@pytest.mark.parametrize(("epochs_to_target", "expected_seconds"), [(0, 5), (100, inf)])
def test_time_to_target_stops_after_max_run_count(epochs_to_target, expected_seconds):
    seconds, runs = measure_linear_training(epochs_to_target)
    assert (seconds, len(runs)) == (expected_seconds, 3)


def test_curve_selects_by_validation_and_tests_only_selected_candidates():
    module = import_module("benchmarks.peers.curve")
    tested_names = []

    def create_candidate(name, seconds, valid_accuracy, test_accuracy):
        def compute_test_accuracy():
            tested_names.append(name)
            return test_accuracy

        return module.Candidate(seconds, name, 1, valid_accuracy, compute_test_accuracy)

    curve = module.compute_curve(
        [
            create_candidate("early", 30, 0.6, 0.7),
            create_candidate("best", 40, 0.8, 0.5),
            create_candidate("last", 100, 0.7, 0.9),
        ]
    )
    assert [(point.seconds, point.test_accuracy) for point in curve] == [(50, 0.5), (100, 0.5)]
    assert tested_names == ["best"]
    assert module.parse_curve(f"A log line\n{module.serialize_curve(curve)}") == curve


@pytest.mark.parametrize(
    ("peer_accuracy", "expected_seconds", "expected_ratio"),
    [(0.1, [50], "0.13"), (0.2, [50, 100], "0.26"), (0.9, [50, 100, 200], "over 0.51")],
)
def test_search_budget_increases_until_peer_is_matched(
    peer_accuracy, expected_seconds, expected_ratio
):
    module = import_module("benchmarks.peer_comparison")
    peer = module.CurvePoint(400, "", 123, valid_accuracy=1, test_accuracy=peer_accuracy)
    calls = []

    def search(seconds, max_macs):
        calls.append((seconds, max_macs))
        return module.SearchResult(seconds + 3, accuracy=seconds / 500, macs=max_macs)

    ratio, _ = module.search_until_matched(search, peer, [1 / 2, 1 / 8, 1 / 4])
    assert calls == [(seconds, 123) for seconds in expected_seconds]
    assert str(ratio) == expected_ratio


def test_mean_ratio_is_lower_bound_if_any_ratio_is():
    module = import_module("benchmarks.peer_comparison")
    ratios = [module.TimeRatio(1 / 8, False), module.TimeRatio(1 / 2, True)]
    assert str(module.average_ratios(ratios)) == "over 0.25"


def test_peers_get_center_crops_of_evocells_splits(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(40):
        file = tmp_path / "data" / str(index % 2) / f"{index}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(48, 80, 3), dtype=np.uint8)).save(file)
    import_module("benchmarks.peer_runner").write_splits(tmp_path / "data", tmp_path / "splits.npz")

    arrays = np.load(tmp_path / "splits.npz")
    images = evocell.inspect(tmp_path / "data", quiet=True).images
    for split, key in {"train": "train", "valid": "val", "test": "test"}.items():
        expected = {
            (np.array(Image.open(tmp_path / "data" / image.path))[:, 16:64].tobytes(), image.label)
            for image in images
            if image.split == split
        }
        pairs = zip(arrays[f"{key}_images"], arrays[f"{key}_labels"], strict=True)
        assert {(pixels.tobytes(), str(label)) for pixels, label in pairs} == expected


@pytest.mark.parametrize("depth", [7, 12])
def test_plain_loop_network_has_macs_of_evocells_sub_network(depth):
    network = import_module("benchmarks.peers.plain_loop").truncate_network(
        timm.create_model("mobilenetv3_large_100"), depth=depth, class_count=10
    )
    count_macs = import_module("benchmarks.peers.harness").count_macs
    expected = evocell.describe(f"mobilenetv3_large_100 size=64 depth={depth}", latency=False).macs
    assert count_macs(lambda: network.eval()(torch.zeros(1, 3, 64, 64))) == expected


def test_busy_processes_end_with_their_block():
    existing_children = set(psutil.Process().children())
    with import_module("benchmarks.busy_processes").run_busy_processes(2):
        children = set(psutil.Process().children()) - existing_children
        assert len(children) == 2
    assert not any(child.is_running() for child in children)


def test_find_benchmarks_lists_scripts_but_not_libraries_or_peers(tmp_path):
    script = '"""Summary.\n\nDetails.\n"""\n\nif __name__ == "__main__":\n    pass\n'
    for name, source in {"a/script": script, "a/library": "", "peers/script": script}.items():
        file = tmp_path / f"{name}.py"
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
    assert import_module("benchmarks.run").find_benchmarks(tmp_path) == {"a.script": "Summary."}
