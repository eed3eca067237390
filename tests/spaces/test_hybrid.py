"""The hybrid space: coverage, baselines, sampling and text form."""

from itertools import pairwise

import numpy as np
import pytest

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.spaces.base import format_summary
from evocell.spaces.hybrid.arch import ENTRIES, OPERATIONS
from evocell.spaces.hybrid.genome import WIDTHS
from evocell.spaces.hybrid.space import HybridSpace

SPACE = HybridSpace()
RESTRICTED_SPACE = HybridSpace(Task(3, 96, 96), min_macs=1e6, max_macs=2e7)
TASKS = [Task(1, 28, 28, 2), Task(3, 32, 96), Task(3, 224, 224, 100)]


def test_space_contains_resnet():
    resnet = SPACE.from_text("hybrid:conv@32,basic:conv@64,basic:conv@128,basic")
    assert SPACE.compute_cost(resnet).macs == pytest.approx(16.7e6, abs=5e4)
    assert SPACE.from_genome(SPACE.to_genome(resnet)) == resnet


def test_vit_cost_matches_deit_tiny():
    # The published figures include a class token.
    space = HybridSpace(Task(3, 224, 224, 1000))
    cost = space.compute_cost(space.from_text("hybrid:patch16@192,attn,ffn4,x12"))
    assert cost.macs == pytest.approx(1.26e9, rel=0.02)
    assert cost.params == pytest.approx(5.7e6, rel=0.02)


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_default_baselines_cover_cost_range_without_gaps(task):
    space = HybridSpace(task)
    macs = [space.compute_cost(arch).macs for arch in space.get_baseline_families()[0]]
    ratios = [upper / lower for lower, upper in pairwise(macs) if 1e5 < upper < 1e9]
    assert macs[0] < 1e4
    assert macs[-1] > 1e9
    assert min(ratios) > 1
    assert max(ratios) < 2


@pytest.mark.parametrize("task", TASKS, ids=str)
def test_baselines_round_trip_through_genome(task):
    space = HybridSpace(task)
    baselines = [arch for family in space.get_baseline_families() for arch in family]
    assert [space.from_genome(space.to_genome(arch)) for arch in baselines] == baselines


def test_samples_use_every_entry_and_operation():
    rng = np.random.default_rng(0)
    stages = [stage for _ in range(300) for stage in RESTRICTED_SPACE.sample(rng).stages]
    assert {stage.entry for stage in stages} == set(ENTRIES)
    assert {operation for stage in stages for operation in stage.operations} == set(OPERATIONS)


def test_genomes_exceed_max_macs_only_at_minimum_width():
    space = RESTRICTED_SPACE
    genomes = np.random.default_rng(0).integers(space.genes, size=(100, len(space.genes)))
    archs = [space.from_genome(tuple(genome)) for genome in genomes.tolist()]
    oversized = [arch for arch in archs if space.compute_cost(arch).macs > space.max_macs]
    assert {stage.width for arch in oversized for stage in arch.stages} <= {min(WIDTHS)}


def test_to_text_normalizes_case_whitespace_order_and_defaults():
    arch = SPACE.from_text(" Hybrid: in100 : MAX@16,x3 : conv@32, sep3.0 + attn, ffn2.1, x1")
    assert SPACE.to_text(arch) == "hybrid:max@16:conv@32,attn+sep3,ffn2"


def test_summary_lists_blocks_as_residual_sums():
    arch = SPACE.from_text("hybrid:max@16:conv@32,attn+sep3,ffn2")
    assert "s2 = s1 + ffn2(s1)" in format_summary(SPACE.get_summary(arch))


def test_resize_returns_architecture_unchanged():
    arch = SPACE.from_text("hybrid:max@16")
    assert SPACE.resize(arch, "3@256") == arch


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hybrid", "1 to 8 stages"),
        ("hybrid:in0:max@8", "in1 to in100"),
        ("hybrid:max16", "not a stage"),
        ("hybrid:mux@16", "did you mean 'max'"),
        ("hybrid:max@16,atn", "did you mean 'attn'"),
        ("hybrid:max@16,attn+attn+attn", "not a block"),
        ("hybrid:max@16,conv3.1", "before it is computed"),
        ("hybrid:max@0", "out of range"),
        ("hybrid:max@16,conv3,x99", "out of range"),
    ],
)
def test_from_text_rejects_malformed_text(text, message):
    with pytest.raises(UsageError, match=message):
        SPACE.from_text(text)


def test_from_text_rejects_attention_above_token_limit():
    with pytest.raises(UsageError, match="12,544 tokens"):
        HybridSpace(Task(3, 224, 224)).from_text("hybrid:max@16,attn")
