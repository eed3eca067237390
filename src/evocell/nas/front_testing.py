"""The last stage of every search: scoring its Pareto front on the test split."""

import time
from math import inf

from evocell.core.errors import TrainingFailedError
from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.data.source import Source
from evocell.data.splits import SplitDataset
from evocell.inference.model import Model
from evocell.nas.error_analysis import analyze_errors
from evocell.pipeline.finalize_model import record_test_scores
from evocell.pipeline.gpu_scoring import open_for_scoring
from evocell.storage.error_analysis import get_error_analysis_path
from evocell.storage.records import EndRecord, FinalRecord
from evocell.storage.run_directory import RunDirectory

# The time to write the report afterward.
_REPORT_SECONDS = 1.0
# The limits on the time for thumbnails of original files and for class activation maps.
_MAX_ILLUSTRATION_FRACTION = 0.02
_MAX_ILLUSTRATION_SECONDS = 3.0


def estimate_report_seconds(time_budget: TimeBudget) -> float:
    """Return the time to reserve for illustrating the models' errors and writing the report."""
    if time_budget.total_seconds is None:
        return _REPORT_SECONDS
    return _REPORT_SECONDS + _get_illustration_seconds(time_budget)


def score_front(
    run: RunDirectory,
    data: SplitDataset,
    source: Source,
    *,
    device: str,
    time_budget: TimeBudget,
    observer: ProgressObserver,
) -> None:
    """Test each model of the front that has not been tested, and journal the end of the run."""
    front = run.get_front()
    if not front:
        finals = run.journal.get_records(FinalRecord)
        cause = finals[-1].error if finals else "a cost above the limits"
        raise TrainingFailedError(f"Every finalist failed, the last with {cause}.")
    observer.start_stage("Testing the Pareto front")
    # The best model is first, so that it is the last to lose its illustrations to the deadline.
    directories = [run.get_model_directory(final.name) for final in reversed(front)]
    predictions_by_directory = {
        directory: record_test_scores(
            open_for_scoring(directory, device, len(data.test_indices)), data, source
        )
        for directory in directories
        if not get_error_analysis_path(run.path, directory.name).exists()
    }
    deadline = time.monotonic() + _get_illustration_seconds(time_budget)
    for directory, predictions in predictions_by_directory.items():
        analysis = analyze_errors(
            predictions,
            data.dataset,
            data.test_indices,
            source=source,
            explained_model=Model(directory) if directory == directories[0] else None,
            deadline=deadline,
        )
        analysis_file = get_error_analysis_path(run.path, directory.name)
        analysis_file.parent.mkdir(exist_ok=True)
        analysis.write(analysis_file)
    test_accuracies = {
        directory.name: Model(directory).test_accuracy or 0.0 for directory in reversed(directories)
    }
    seconds = time_budget.total_elapsed_seconds
    run.journal.append(EndRecord(test_accuracy=test_accuracies, seconds=seconds, at=seconds))


def _get_illustration_seconds(time_budget: TimeBudget) -> float:
    if time_budget.total_seconds is None:
        return inf
    return min(_MAX_ILLUSTRATION_FRACTION * time_budget.total_seconds, _MAX_ILLUSTRATION_SECONDS)
