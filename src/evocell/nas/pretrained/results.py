"""What the journal says about each candidate, and the cost bucket that it competes in."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from evocell.nas.pretrained.context import PretrainedContext
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.text import is_pretrained_text
from evocell.storage.plan import PretrainedPlan
from evocell.storage.records import EvaluationRecord, TrialRecord


class Probe(NamedTuple):
    """The probe's scores for `arch`, which is the network of trial `trial_id` or a truncation."""

    trial_id: int
    arch: PretrainedArch
    score: float
    expected_score: float


def iterate_probes(record: TrialRecord, arch: PretrainedArch) -> Iterator[Probe]:
    """Yield the scores in the record of `arch`, shallowest first."""
    for truncation in record.truncations:
        truncated = arch.truncate(truncation.depth)
        yield Probe(record.id, truncated, truncation.valid_score, truncation.expected_score)
    if record.score is not None and record.expected_score is not None:
        yield Probe(record.id, arch, record.score, record.expected_score)


def collect_probes(context: PretrainedContext) -> dict[Hashable, Probe]:
    """Return the run's probes by architecture."""
    records = sorted(context.run.journal.get_records(TrialRecord), key=lambda record: -record.id)
    return {
        probe.arch: probe
        for record in records
        if is_pretrained_text(record.arch)
        for probe in iterate_probes(record, context.candidates.pretrained.from_text(record.arch))
    }


def collect_short_trainings(context: PretrainedContext) -> dict[Hashable, EvaluationRecord]:
    """Return the short trainings of the current plan by architecture, including failed ones."""
    records = context.run.journal.get_current_records(EvaluationRecord)
    return {
        context.candidates.from_text(record.arch): record
        for record in sorted(records, key=lambda record: (record.id, record.arch))
        if not (isinstance(record, TrialRecord) and is_pretrained_text(record.arch))
    }


def get_bucket(context: PretrainedContext, plan: PretrainedPlan, arch: Hashable) -> int:
    """Return the index of the bucket of `arch`. Bucket 0 also has anything above its cost."""
    cost = context.candidates.get_cost_value(arch)
    return sum(cost <= max_cost for max_cost in plan.bucket_costs[1:])


def get_weights_key(arch_text: str) -> str:
    """Return the checkpoint key of the weights that a short training of `arch_text` left."""
    return f"short-{hashlib.sha256(arch_text.encode()).hexdigest()[:16]}"
