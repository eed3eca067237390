"""Turning finished trainings into model directories and `final` records."""

import time
from collections.abc import Hashable

from evocell.core.pareto import get_pareto_front
from evocell.execution.executor import Job, make_picklable_error
from evocell.execution.resources import measure_cpu_slowdown
from evocell.inference.model import Model
from evocell.nas.deployment import record_float32_deployment
from evocell.nas.final_training import prepend_parent_history
from evocell.nas.front_quantization import estimate_quantization_seconds
from evocell.nas.front_testing import estimate_report_seconds
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.label_errors import find_label_errors
from evocell.pipeline.finalize_model import ModelWriter, get_backbone_credit
from evocell.pipeline.frozen_model import FrozenResult
from evocell.pipeline.model_inputs import estimate_decoding_seconds
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.error_analysis import get_error_analysis_path
from evocell.storage.label_errors import LABEL_ERRORS_FILE
from evocell.storage.records import FinalRecord, FinalTraining
from evocell.training.job import TrainingResult

# The time to open a model and analyze its errors.
_TEST_BASE_SECONDS = 0.2


class ModelStore:
    """Writes the models that join the run's Pareto front. Others are only journaled."""

    def __init__(self, context: PretrainedContext, valid_image_count: int) -> None:
        self._context = context
        self._valid_image_count = valid_image_count
        for final in context.run.get_front():
            self._record_latency(Model(context.run.get_model_directory(final.name)))

    def add_result(self, training: FinalTraining, job: Job[TrainingResult]) -> None:
        """Journal the completed `job`. No job may be running. A failure keeps the checkpoint."""
        context = self._context
        start_time = time.monotonic()
        cost = context.candidates.measure_cost(context.candidates.from_text(training.arch))
        scores = job.result.scores if job.result else None
        record = FinalRecord(
            trial=training.trial,
            name=training.name,
            arch=training.arch,
            valid_accuracy=scores.accuracy if scores else None,
            valid_score=scores.score if scores else None,
            macs=cost.macs,
            params=cost.params,
            latency_ms=cost.latency_ms,
            seconds=0,
            error=str(job.error) if job.error else None,
        )
        finals = [*context.run.journal.get_records(FinalRecord), record]
        # After quantization, a dominated model can be the better one.
        is_needed = context.settings.int8 or record in get_pareto_front(
            finals, context.settings.cost
        )
        if job.result and is_needed:
            try:
                self._write_model(training, job.result)
            except OSError:  # A full disk stops the search; it is not the finalist's failure.
                raise
            except Exception as error:
                record.error = str(make_picklable_error(error))
                record.valid_accuracy = record.valid_score = None
        record.seconds = round(job.elapsed_seconds + time.monotonic() - start_time, 3)
        context.append_record(record)
        if not record.error:
            context.checkpoints.delete_state(training.name)
        is_best = [final.name for final in context.run.get_front()[-1:]] == [training.name]
        label_errors_file = context.run.path / LABEL_ERRORS_FILE
        if isinstance(job.result, FrozenResult) and (is_best or not label_errors_file.exists()):
            find_label_errors(job.result, context.data).write(label_errors_file)

    def estimate_closing_seconds(self, new_archs: list[Hashable]) -> float:
        """Return the time to export `new_archs`, test them and the front, and write the report.

        No job may be running.
        """
        context = self._context
        untested_archs = [
            context.candidates.from_text(final.arch)
            for final in context.run.get_front()
            if not get_error_analysis_path(context.run.path, final.name).exists()
        ]
        test_indices = context.data.test_indices
        base_seconds = _TEST_BASE_SECONDS
        base_seconds += estimate_decoding_seconds(context.data.dataset, test_indices)
        test_seconds = sum(
            base_seconds + len(test_indices) * context.speed.predict_testing(arch)
            for arch in (*untested_archs, *new_archs)
        )
        if context.settings.int8:
            operations = map(context.candidates.count_operations, untested_archs)
            test_seconds += sum(map(estimate_quantization_seconds, operations))
        export_seconds = sum(map(context.speed.predict_export, new_archs))
        report_seconds = estimate_report_seconds(context.time_budget)
        # The export's estimate follows the last export, and so the machine's load.
        return export_seconds + measure_cpu_slowdown() * (test_seconds + report_seconds)

    def _write_model(self, training: FinalTraining, result: TrainingResult) -> None:
        context = self._context
        arch = result.arch
        if training.parent:
            parent = Model(context.run.get_model_directory(training.parent))
            result = prepend_parent_history(result, parent)
        backbone = context.backbones[arch.layout.name] if isinstance(arch, PretrainedArch) else None
        writer = ModelWriter(
            space=context.candidates.get_space(arch),
            data=context.data,
            valid_image_count=self._valid_image_count,
            latency_threads=context.settings.local_latency_threads,
            teacher_name=None if training.is_frozen else context.settings.teacher_name,
            backbone=get_backbone_credit(backbone) if backbone else None,
        )
        # The signatures are computed once, so they must not count toward the time of an export.
        _ = context.data.seen_signatures
        start_time = time.monotonic()
        model = writer.write(context.run.get_model_directory(training.name), result)
        context.speed.record_export(arch, time.monotonic() - start_time)
        self._record_latency(model)
        record_float32_deployment(model, context.candidates.meter, context.candidates.constraints)

    def _record_latency(self, model: Model) -> None:
        arch = self._context.candidates.from_text(model.arch)
        metadata = model.metadata
        if metadata.deployment is None or metadata.deployment.has_local_float32_latency:
            self._context.speed.record_latency(arch, metadata.latency_ms, metadata.latency_threads)
