from types import SimpleNamespace

import psutil
import pytest

from evocell.execution import resources


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    """Simulate a machine with 64 cores and 1 TB of memory; return its empty cgroup directory."""
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "get_usable_core_count", lambda: 64)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**12))
    return tmp_path


def write_files(directory, contents_by_name):
    for name, content in contents_by_name.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content + "\n")


@pytest.mark.parametrize(
    "files",
    [
        {"cgroup": "0::/jobs/7", "jobs/memory.max": "3000000000", "jobs/7/memory.max": "max"},
        {"cgroup": "0::/", "memory.max": "3000000000"},
        {"cgroup": "5:cpu:/\n4:memory:/docker/1f", "memory/memory.limit_in_bytes": "3000000000"},
    ],
    ids=["v2-ancestor", "v2-root", "v1"],
)
def test_usable_memory_is_capped_by_cgroup_limit(cgroup_root, files):
    write_files(cgroup_root, files)
    assert resources.get_usable_memory() == 3e9


@pytest.mark.parametrize(("dataset_bytes", "expected_count"), [(10**8, 3), (10**10, 1)])
def test_default_worker_count_fits_memory_limit(cgroup_root, dataset_bytes, expected_count):
    write_files(cgroup_root, {"cgroup": "0::/", "memory.max": "3000000000"})
    worker_count = resources.get_default_worker_count(
        "cpu", gpu_count=0, pixels_per_image=32 * 32, dataset_bytes=dataset_bytes
    )
    assert worker_count == expected_count


@pytest.mark.usefixtures("cgroup_root")
@pytest.mark.parametrize(
    ("device", "gpu_count", "expected_count"), [("cpu", 0, 64), ("cuda", 4, 8), ("mps", 0, 1)]
)
def test_default_worker_count_is_one_per_core_or_two_per_gpu(device, gpu_count, expected_count):
    worker_count = resources.get_default_worker_count(
        device, gpu_count=gpu_count, pixels_per_image=32 * 32, dataset_bytes=10**8
    )
    assert worker_count == expected_count


@pytest.mark.parametrize(
    ("shares", "expected"),
    [([1.0], 1), ([0.2, 1.0, 1.0], 1), ([0.4, 0.9, 0.5], 2)],
    ids=["idle", "burst", "busy"],
)
def test_cpu_slowdown_ignores_a_brief_burst(shares, expected, monkeypatch):
    monkeypatch.setattr(resources, "_measure_cpu_share", iter(shares).__next__)
    assert resources.measure_cpu_slowdown() == expected
