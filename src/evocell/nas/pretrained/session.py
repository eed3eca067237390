"""The stages of a pretrained search, in order. Each skips what the journal shows to be done."""

from collections.abc import Sequence
from dataclasses import replace

from evocell.backbones.backbone import Backbone
from evocell.core.progress import ProgressObserver
from evocell.core.types import Task
from evocell.data.source import Source
from evocell.distillation.teacher import Teacher
from evocell.execution.executor import Executor
from evocell.latency.cost_meter import CostMeter
from evocell.nas.base_session import Session
from evocell.nas.constraints import Constraints
from evocell.nas.pretrained.candidates import Candidates
from evocell.nas.pretrained.contest import Contest, count_reserved_trials
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.final_stage import FinalStage
from evocell.nas.pretrained.finalists import select_final_trainings
from evocell.nas.pretrained.planner import count_probe_images, create_plan
from evocell.nas.pretrained.probing import run_probe_stage, sample_probe_indices
from evocell.nas.pretrained.results import collect_short_trainings
from evocell.nas.pretrained.speed import SpeedModel
from evocell.nas.pretrained.strategies import get_next_trial_id
from evocell.nas.resume import Continuation
from evocell.pipeline.gpu_batches import BatchScaler
from evocell.pipeline.prepare_data import (
    get_max_pretrained_resolution,
    get_max_resolution,
    infer_task,
)
from evocell.pipeline.prepare_training import TrainingSetup
from evocell.pipeline.symmetries import PROBE_IMAGE_COUNT, decide_symmetries, select_symmetry_arch
from evocell.pipeline.training_context import DeviceRequest
from evocell.spaces.pretrained.space import PretrainedSpace
from evocell.storage.records import (
    FinalistsRecord,
    FinalRecord,
    PretrainedPlanRecord,
)
from evocell.storage.run_directory import RunDirectory
from evocell.training.device import release_free_memory
from evocell.training.symmetry_probe import Symmetries

# Under constraints that no deeper sub-network meets, inherited weights are of no use.
_MIN_USEFUL_DEPTH_FRACTION = 0.3
_MIN_USEFUL_RESOLUTION = 40


class PretrainedSession(Session):
    """One process's work on `run`: fit a first model, probe, train briefly, then in full."""

    def __init__(
        self,
        run: RunDirectory,
        continuation: Continuation,
        backbones: Sequence[Backbone],
        *,
        executor: Executor,
        cost_meter: CostMeter,
        observer: ProgressObserver,
    ) -> None:
        super().__init__(
            run, continuation, executor=executor, cost_meter=cost_meter, observer=observer
        )
        self._backbones = {backbone.name: backbone for backbone in backbones}
        plan_records = run.journal.get_records(PretrainedPlanRecord)
        self._first_plan = plan_records[0].plan if plan_records else None

    def has_useful_candidates(self, source: Source) -> bool:
        """Return whether the constraints leave any sub-network that is worth inheriting.

        Raises:
            UsageError: With `space="pretrained"`, no sub-network satisfies them.
        """
        if self._first_plan or not Constraints.from_settings(self._settings):
            return True
        candidates = self._create_candidates(self._infer_task(source), Task())
        archs = candidates.unedited_archs
        if candidates.includes_scratch:
            archs = [
                arch
                for arch in archs
                if arch.depth_fraction >= _MIN_USEFUL_DEPTH_FRACTION
                and (self._settings.size or arch.resolution >= _MIN_USEFUL_RESOLUTION)
            ] or archs
        countable = candidates.constraints.to_count_limits()
        space = candidates.pretrained
        within = [arch for arch in archs if countable.is_satisfied_by(space.compute_cost(arch))]
        cost = candidates.measure_cost(min(within or archs, key=candidates.estimate_work))
        has_size_limit = self._settings.max_file_size or self._settings.max_memory
        if has_size_limit and not candidates.constraints.is_satisfied_by(cost):
            # The fastest network need not be the smallest.
            smallest = min(within or archs, key=lambda arch: space.compute_cost(arch).params)
            cost = candidates.measure_cost(smallest)
        if not candidates.includes_scratch:
            candidates.constraints.check_feasible(cost)
        return candidates.constraints.is_satisfied_by(cost)

    def run(self, source: Source, teacher: Teacher | None) -> None:
        context, plan_record = self._prepare(source, teacher)
        release_free_memory()
        plan = plan_record.plan
        journal = self._journal
        final_stage = FinalStage(context, plan)
        if plan.first_model and not journal.get_records(FinalRecord):
            first_model = context.candidates.pretrained.from_text(plan.first_model)
            final_stage.fit_first_model(first_model, plan.first_model_seconds)

        if (finalists := journal.get_current_record(FinalistsRecord)) is None:
            trainings = []
            if final_stage.has_time_for_another_model():
                self._run_trials(context, plan_record)
                seconds = max(1.0, final_stage.get_available_seconds([]))
                trainings = select_final_trainings(context, plan, seconds)
            else:
                self._observer.log_message(
                    "No time is left for another model; resume with a new time (--time) to search."
                )
            if not (trainings or self._run.get_front()):
                raise self._make_no_finalist_error()
            names = [(training.trial, training.name) for training in reversed(trainings)]
            finalists = FinalistsRecord(names=names, trainings=trainings)
            context.append_record(finalists)
        final_stage.run(finalists.trainings)
        self._score_front(context, context.data, source)

    def _run_trials(self, context: PretrainedContext, plan_record: PretrainedPlanRecord) -> None:
        trial_count = plan_record.trials
        if not collect_short_trainings(context):
            probe_count = trial_count and trial_count - count_reserved_trials(context, trial_count)
            run_probe_stage(context, plan_record, probe_count)
        Contest(context, plan_record.plan, trial_count).run()

    def _infer_task(self, source: Source) -> Task:
        """Return the size at which to decode, from which each candidate's input is resized."""
        max_resolution = get_max_pretrained_resolution(self._total_seconds)
        return infer_task(source, self._image_size, max_resolution)

    def _create_candidates(self, task: Task, scratch_task: Task) -> Candidates:
        has_fixed_size = self._settings.size is not None
        space = PretrainedSpace(task, tuple(self._backbones), has_fixed_size)
        return Candidates(space, scratch_task, self._settings, self._cost_meter)

    def _prepare(
        self, source: Source, teacher: Teacher | None
    ) -> tuple[PretrainedContext, PretrainedPlanRecord]:
        """Decode the images, start the workers, and restore or make the plan."""
        settings = self._settings
        task = self._infer_task(source)
        self._start_workers(source, task)
        # A probe on frozen features tests flips much faster than a training from scratch.
        setup = self._prepare_training(source, task, teacher, probes_flip=False)
        scratch = infer_task(
            source,
            self._first_plan.scratch_size if self._first_plan else settings.size,
            get_max_resolution(self._total_seconds, self._device_config.device),
        )
        context = self._create_context(setup, (scratch.height, scratch.width))
        context.symmetries = self._get_symmetries(context)
        context.candidates.calibrate_costs()

        if isinstance(record := self._continuation.plan_record, PretrainedPlanRecord):
            self._record_extended_deadline(context)
        else:
            self._observer.start_stage("Planning")
            record = PretrainedPlanRecord(
                deadline=self._time_budget.deadline,
                trials=settings.trials,
                first_trial=get_next_trial_id(context),
                plan=create_plan(context, self._available_seconds, self._first_plan),
            )
            if not self._first_plan:
                self._record_decisions(
                    setup, flip=context.symmetries.flip, backbones=list(self._backbones)
                )
            context.append_record(record)
        if teacher:
            self._store_distillation_targets(setup)
        return context, record

    def _create_context(
        self, setup: TrainingSetup, scratch_size: tuple[int, int]
    ) -> PretrainedContext:
        settings = self._settings
        task = setup.context.task
        scratch_task = replace(task, height=scratch_size[0], width=scratch_size[1])
        candidates = self._create_candidates(task, scratch_task)
        return PretrainedContext(
            run=self._run,
            settings=settings,
            data=setup.data,
            training_context=setup.context,
            backbones=self._backbones,
            candidates=candidates,
            speed=SpeedModel(
                candidates,
                self._executor,
                DeviceRequest(settings.device, settings.precision),
                BatchScaler(
                    self._device_config, len(setup.data.train_indices), settings.recipe_overrides
                ),
                test_image_count=len(setup.data.test_indices),
                is_timed=self._time_budget.total_seconds is not None,
            ),
            time_budget=self._time_budget,
            executor=self._executor,
            observer=self._observer,
        )

    def _get_symmetries(self, context: PretrainedContext) -> Symmetries:
        if self._first_plan:
            return Symmetries(self._run.metadata.flip, self._first_plan.quarter_turns)
        if self._settings.flip is not None:
            return Symmetries(self._settings.flip, quarter_turns=False)
        candidates = context.candidates
        arch = select_symmetry_arch(candidates.pretrained, candidates.unedited_archs)
        image_count = min(PROBE_IMAGE_COUNT, count_probe_images(self._available_seconds))
        return decide_symmetries(
            context.get_training_context(arch),
            arch,
            sample_probe_indices(context, image_count),
            executor=self._executor,
            observer=self._observer,
        )
