"""The benchmarks' page updates, and their references to evocell's internals."""

import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import MagicMock

import pytest

ROOT = Path(__file__).parents[1]
MODULE_NAMES = sorted(
    ".".join(file.relative_to(ROOT).with_suffix("").parts)
    for file in ROOT.glob("benchmarks/**/*.py")
)
HEADER = "| Run | Seconds |\n|---|---|\n"
OLD_A = "| a | 1 |\n"
OLD_B = "| b | 2 |\n"
NEW_A = "| a | 3 |\n"


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setitem(sys.modules, "optuna", MagicMock())


def make_table(rows, machine, peak_gflops=None):
    suffix = f", float32 peak {peak_gflops} GFLOP/s" if peak_gflops else ""
    return f"\n{HEADER}{rows}\n*{machine}{suffix}.*\n"


def make_page(*tables):
    return f"# Title\n{''.join(tables)}\nText.\n"


def update_page(page, rows, machine):
    output = f"A line that is not a table.\n{HEADER}{rows}"
    results_page = import_module("benchmarks.results_page")
    return results_page.update_page(page, output, machine=machine, peak_gflops=310)


def test_update_page_appends_table_with_new_header():
    assert update_page(make_page(), NEW_A, "Xeon") == make_page() + make_table(NEW_A, "Xeon", 310)


@pytest.mark.parametrize("old_peak_gflops", [300, None])
def test_update_page_replaces_row_and_caption_of_same_machine(old_peak_gflops):
    page = make_page(make_table(OLD_A + OLD_B, "Xeon", old_peak_gflops))
    assert update_page(page, NEW_A, "Xeon") == make_page(make_table(NEW_A + OLD_B, "Xeon", 310))


def test_update_page_moves_row_to_table_of_new_machine():
    page = make_page(make_table(OLD_A + OLD_B, "Xeon", 300))
    expected = make_page(make_table(OLD_B, "Xeon", 300), make_table(NEW_A, "EPYC", 310))
    assert update_page(page, NEW_A, "EPYC") == expected


def test_update_page_removes_table_without_rows():
    page = make_page(make_table(OLD_B, "Xeon", 300), make_table(OLD_A, "EPYC", 300))
    assert update_page(page, NEW_A, "Xeon") == make_page(make_table(OLD_B + NEW_A, "Xeon", 310))


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_benchmark_module_is_importable(module_name):
    import_module(module_name)


def test_functions_that_benchmarks_reference_by_name_exist():
    profiler = import_module("benchmarks.phase_profiler")
    names = [
        *import_module("benchmarks.large_dataset").TIMED_FUNCTIONS.values(),
        import_module("benchmarks.workers.simulation").TRIAL_FUNCTION,
    ]
    for phases in (profiler.MAIN_PROCESS_PHASES, profiler.WORKER_PHASES):
        names += [name for phase_names in phases.values() for name in phase_names]
    assert [name for name in names if not callable(resolve_name(name))] == []


def test_tiers_name_existing_modules():
    run = import_module("benchmarks.run")
    assert {command.split()[0] for command in run.FULL_TIER.values()} <= set(run.find_benchmarks())


def test_docs_name_existing_modules():
    text = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    documented_names = set(re.findall(r"python -m (benchmarks[.\w]*)", text))
    assert documented_names - set(MODULE_NAMES) <= {"benchmarks.cate.NAME"}
