"""The values that the report shows, derived from a run's stored files."""

from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from evocell.core.types import METRIC_NAMES, Task
from evocell.inference.model import Model
from evocell.reporting.model_summary import ModelSummary
from evocell.reporting.recommendation import Recommendation, create_recommendation
from evocell.reporting.score_estimates import estimate_stored_score
from evocell.reporting.statistics import ChoiceEffect, estimate_choice_effects
from evocell.spaces.base import ImageSpace
from evocell.spaces.registry import detect_space_name, list_member_spaces, open_space
from evocell.storage.error_analysis import ErrorAnalysis, get_error_analysis_path
from evocell.storage.journal import Journal
from evocell.storage.label_errors import StoredLabelErrors, read_label_errors
from evocell.storage.records import TrialRecord
from evocell.storage.run_metadata import DatasetSummary, RunMetadata

_MAX_EFFECT_COUNT = 12


class RunSnapshot(Protocol):
    """The part of `evocell.Run` that the report reads; this package may not import that class."""

    path: Path
    metadata: RunMetadata
    journal: Journal
    trials: list[TrialRecord]
    seconds: float | None

    @property
    def front(self) -> list[Model]: ...


class ScoredTrial(NamedTuple):
    """A successful trial and its validation score."""

    record: TrialRecord
    score: float


class ReportData:
    """The content of the report on `run`, whose metadata has the summary `dataset`."""

    def __init__(self, run: RunSnapshot, dataset: DatasetSummary) -> None:
        self.run = run
        self.dataset = dataset
        self.metric_name = METRIC_NAMES[run.metadata.metric]
        self.scored_trials = [
            ScoredTrial(trial, trial.score) for trial in run.trials if trial.score is not None
        ]

    @cached_property
    def model_summaries(self) -> list[ModelSummary]:
        """The Pareto front in order of descending validation score, and so of descending cost."""
        return [
            summarize_run_model(model, self.run.path, self.dataset)
            for model in reversed(self.run.front)
        ]

    @property
    def recommendation(self) -> Recommendation:
        """That of the model with the highest validation score; there must be a model."""
        return create_recommendation(self.model_summaries[0], self.run.metadata)

    @property
    def label_errors(self) -> StoredLabelErrors | None:
        return read_label_errors(self.run.path)

    def find_cheaper_alternative(self) -> ModelSummary | None:
        """Return the cheapest other model that validates within the best model's interval."""
        *others, best = reversed(self.model_summaries)
        threshold = estimate_stored_score(best.model, self.dataset, "valid").lower_bound
        return next((other for other in others if other.model.valid_score >= threshold), None)

    def estimate_effects(self) -> list[ChoiceEffect]:
        """Return the most significant effects of design choices on the trials' scores."""
        if not self.scored_trials:
            return []
        # A probe's score is not comparable with that of a training.
        space = self._open_space(self.scored_trials[0].record.arch)
        trials = [
            trial for trial in self.scored_trials if self._open_space(trial.record.arch) is space
        ]
        effects = estimate_choice_effects(
            scores=[trial.score for trial in trials],
            costs=[trial.record.macs for trial in trials],
            choices=[
                space.get_design_choices(space.from_text(trial.record.arch)) for trial in trials
            ],
        )
        return effects[:_MAX_EFFECT_COUNT]

    def _open_space(self, arch_text: str) -> ImageSpace[Any]:
        """Return the run's space that `arch_text` belongs to."""
        name, *other_names = self._spaces
        return self._spaces[detect_space_name(arch_text) if other_names else name]

    @cached_property
    def _spaces(self) -> dict[str, ImageSpace[Any]]:
        channels, height, width = self.dataset.shape
        class_count = len(self.dataset.classes)
        task = Task(channels=channels, height=height, width=width, class_count=class_count)
        names = list_member_spaces(self.run.metadata.settings["space"])
        return {name: open_space(name, task) for name in names}


def summarize_run_model(
    model: Model, run_directory: Path, dataset: DatasetSummary | None
) -> ModelSummary:
    """Return the summary of `model` with what its run has stored."""
    path = get_error_analysis_path(run_directory, model.path.name)
    analysis = ErrorAnalysis.read(path) if path.exists() else None
    return ModelSummary(model, estimate_stored_score(model, dataset), analysis)
