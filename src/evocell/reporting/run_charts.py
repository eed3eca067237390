"""The report's charts: the Pareto front, the learning curves and the search's progress."""

from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate, groupby
from statistics import fmean, median

import numpy as np

from evocell.core.types import CostName, CurvePoint
from evocell.inference.model import Model
from evocell.reporting.charts import Chart, Scale, Series, create_percent_scale, format_latency
from evocell.reporting.report_data import ReportData, ScoredTrial
from evocell.reporting.score_estimates import HeldOutSplit, estimate_stored_score
from evocell.storage.records import FinalRecord, TrainingRecord

COST_SCALES: dict[CostName, Scale] = {
    "macs": Scale("MACs", is_logarithmic=True),
    "params": Scale("Parameters", is_logarithmic=True),
    "latency": Scale("Latency", format_latency, is_logarithmic=True),
}
SPLIT_NAMES = {"train": "training", "valid": "validation", "test": "test"}

# `figures.css` defines the classes `color0` to `color5`.
_COLOR_COUNT = 6
# Applied to errors and to costs, where lower is better. Each name is also a class in `figures.css`.
_GROUP_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "median": median,
    "mean": fmean,
    "worst": max,
}
_MIN_GENERATION_COUNT = 3
_MAX_GENERATION_COUNT = 200
_MIN_TRIALS_PER_GROUP = 4
_MAX_BIN_COUNT = 40
_SECONDS_BY_TIME_UNIT = {"hours": 3_600, "minutes": 60}


def create_pareto_chart(report: ReportData, cost_name: CostName) -> Chart:
    """Plot the models' scores against the cost `cost_name`, over a scatter plot of the trials.

    The models' test scores are used only if all models have one, so that they are comparable.
    """
    trial_points = [
        (trial.record.cost.get_value(cost_name), trial.score)
        for trial in report.scored_trials
        if cost_name != "latency" or trial.record.latency_ms
    ]
    trial_series = Series(
        "trials (validation set)", trial_points, kind="scatter", css_class="muted"
    )

    models = [summary.model for summary in report.model_summaries]
    models.sort(key=lambda model: model.cost.get_value(cost_name))
    is_tested = all(model.test_score is not None for model in models)
    split: HeldOutSplit = "test" if is_tested else "valid"
    scores = {
        model.path.name: estimate_stored_score(model, report.dataset, split) for model in models
    }
    model_series = Series(
        f"models ({SPLIT_NAMES[split]} set, 95% confidence intervals)",
        [(model.cost.get_value(cost_name), scores[model.path.name].value) for model in models],
        kind="error_bars",
        css_class="best",
        intervals=[(score.lower_bound, score.upper_bound) for score in scores.values()],
        tooltips=[f"{name}: {score.value:.1%}" for name, score in scores.items()],
    )
    score_scale = create_percent_scale(report.metric_name)
    return Chart(COST_SCALES[cost_name], score_scale, [trial_series, model_series])


def create_learning_curve_charts(models: Sequence[Model]) -> list[Chart]:
    """Plot each model's training loss and validation accuracy; no charts if none has a curve."""
    charts = [
        _create_learning_curve_chart(
            models, Scale("Training loss", "{:.3g}".format), lambda point: point.loss
        ),
        _create_learning_curve_chart(
            models, create_percent_scale("Validation accuracy"), lambda point: point.valid_accuracy
        ),
    ]
    return [chart for chart in charts if chart.series]


def _create_learning_curve_chart(
    models: Sequence[Model], y_scale: Scale, get_y_value: Callable[[CurvePoint], float]
) -> Chart:
    all_series = [
        Series(
            model.path.name,
            [(point.image_count, get_y_value(point)) for point in model.metadata.curve],
            kind="line",
            css_class=f"color{index % _COLOR_COUNT}",
        )
        for index, model in enumerate(models)
        if len(model.metadata.curve) > 1
    ]
    return Chart(Scale("Images seen"), y_scale, all_series)


def create_timeline_chart(report: ReportData) -> Chart:
    """Plot the best validation score so far, of the trials and of the models, against time."""
    finals = report.run.journal.get_records(FinalRecord)
    duration = max((record.at for record in (*report.run.trials, *finals)), default=0.0)
    units = (unit for unit in _SECONDS_BY_TIME_UNIT.items() if duration >= 2 * unit[1])
    unit_name, unit_seconds = next(units, ("seconds", 1))
    trial_points = _list_timed_scores(report.run.trials, unit_seconds)
    model_points = _list_timed_scores(finals, unit_seconds)
    end_time = duration / unit_seconds
    best_trial_points = _trace_running_maximum(trial_points, end_time)
    best_model_points = _trace_running_maximum(model_points, end_time)
    return Chart(
        Scale(f"Elapsed {unit_name}"),
        create_percent_scale(f"Validation {report.metric_name}"),
        [
            Series("trials", trial_points, kind="scatter", css_class="muted"),
            Series("best trial so far", best_trial_points, kind="line", css_class="color1"),
            Series("best model so far", best_model_points, kind="line", css_class="best"),
        ],
    )


def _list_timed_scores(
    records: Sequence[TrainingRecord], unit_seconds: int
) -> list[tuple[float, float]]:
    """Return the completion time and the score of each successful record, earliest first."""
    return sorted(
        (record.at / unit_seconds, record.score) for record in records if record.score is not None
    )


def _trace_running_maximum(
    points: Sequence[tuple[float, float]], end_x: float
) -> list[tuple[float, float]]:
    """Return the vertices of the step function that is the highest y so far, up to `end_x`."""
    vertices = list(points[:1])
    for x, y in points:
        if y > (best_y := vertices[-1][1]):
            vertices += [(x, best_y), (x, y)]
    return [*vertices, (end_x, vertices[-1][1])] if vertices else []


def create_progress_charts(report: ReportData) -> list[Chart]:
    """Plot the trials' validation error and cost over the search; no charts for a single group."""
    x_label, groups = _group_trials(report.scored_trials)
    if len(groups) <= 1:
        return []
    x_scale = Scale(x_label, is_integer=True)
    cost_name = report.run.metadata.cost
    errors = {x: [1 - trial.score for trial in group] for x, group in groups.items()}
    costs = {
        x: [trial.record.cost.get_value(cost_name) for trial in group]
        for x, group in groups.items()
    }
    return [
        Chart(x_scale, create_percent_scale("Validation error"), _summarize_groups(errors)),
        Chart(x_scale, COST_SCALES[cost_name], _summarize_groups(costs)),
    ]


def _group_trials(trials: Sequence[ScoredTrial]) -> tuple[str, dict[int, list[ScoredTrial]]]:
    """Return the x axis label, and the trials at each x value.

    Trials are grouped by generation if the strategy's generations are suitable in number and size,
    and otherwise into bins of consecutive trials.
    """
    generations = [
        (generation, list(group))
        for generation, group in groupby(trials, lambda trial: trial.record.generation)
    ]
    max_group_count = len(trials) // _MIN_TRIALS_PER_GROUP
    if _MIN_GENERATION_COUNT <= len(generations) <= min(_MAX_GENERATION_COUNT, max_group_count):
        return "Generation", dict(generations)

    bin_count = min(_MAX_BIN_COUNT, max(1, max_group_count))
    bins = [
        [trials[index] for index in indices]
        for indices in np.array_split(range(len(trials)), bin_count)
    ]
    return "Number of trials", {group[-1].record.id + 1: group for group in bins if group}


def _summarize_groups(values_by_x: Mapping[int, list[float]]) -> list[Series]:
    """Return a line for the lowest value so far, and one for each of `_GROUP_STATISTICS`."""
    minimums = accumulate(map(min, values_by_x.values()), min)
    best_points = list(zip(values_by_x, minimums, strict=True))
    return [Series("best so far", best_points, kind="line", css_class="best")] + [
        Series(
            name,
            [(x, compute_statistic(values)) for x, values in values_by_x.items()],
            kind="line",
            css_class=name,
        )
        for name, compute_statistic in _GROUP_STATISTICS.items()
    ]
