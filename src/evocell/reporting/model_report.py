"""The report on one model, from its stored results or from labeled images."""

from typing import Any

import numpy as np

from evocell.core.data_options import DataOptions
from evocell.core.progress import ProgressObserver
from evocell.evaluation.metrics import compute_validation_scores
from evocell.inference.model import Model
from evocell.reporting.model_summary import ModelSummary
from evocell.reporting.page import render_model_page
from evocell.reporting.recommendation import create_recommendation
from evocell.reporting.report_data import summarize_run_model
from evocell.reporting.score_estimates import estimate_score, estimate_stored_score
from evocell.storage.records import FinalRecord
from evocell.storage.run_directory import MODELS_DIRECTORY, RunDirectory
from evocell.storage.run_metadata import RUN_METADATA_FILE, RunMetadata


def render_stored_model(model: Model) -> str:
    """Return the report on what `model` and, if it is in one, its run have stored."""
    model = Model(model.path.resolve())
    run = _read_run_metadata(model)
    if run and run.dataset:
        summary = summarize_run_model(model, model.path.parents[1], run.dataset)
        data_name = run.dataset.name
    else:
        summary = ModelSummary(model, estimate_stored_score(model, None), analysis=None)
        data_name = None
    return render_model_page(create_recommendation(summary, run), data_name=data_name, notes=())


def render_scored_model(
    model: Model, data: Any, options: DataOptions, observer: ProgressObserver
) -> str:
    """Return the report on the predictions of `model` for the unseen images of `data`."""
    # Slow to import, and not needed for stored results.
    from evocell.nas.error_analysis import analyze_errors
    from evocell.pipeline.model_evaluation import ModelEvaluation
    from evocell.pipeline.prepare_data import (
        decode_for_model,
        get_decoding_task,
        open_source_for_model,
    )

    model = Model(model.path.resolve())
    source = open_source_for_model(model, data, options)
    dataset = decode_for_model(model, source, get_decoding_task(source, model.task), observer)
    evaluation = ModelEvaluation(model, source, observer, dataset)
    indices, predictions = evaluation.scored_indices, evaluation.scored_predictions
    labels = predictions.labels
    value = compute_validation_scores(labels, predictions.predicted_labels, model.metric).score
    score = estimate_score(value, model.metric, "test", class_counts=np.bincount(labels).tolist())
    analysis = analyze_errors(predictions, dataset, indices, source=source, explained_model=model)
    summary = ModelSummary(model, score, analysis)
    recommendation = create_recommendation(summary, _read_run_metadata(model))
    return render_model_page(recommendation, data_name=dataset.name, notes=evaluation.scores.notes)


def _read_run_metadata(model: Model) -> RunMetadata | None:
    """Return the metadata of the run whose search wrote `model`, if it is still in that run."""
    file = model.path.parent.parent / RUN_METADATA_FILE
    if model.path.parent.name != MODELS_DIRECTORY or not file.is_file():
        return None
    run = RunDirectory(file.parent)
    names = {final.name for final in run.journal.get_records(FinalRecord)}
    return run.metadata if model.path.name in names else None
