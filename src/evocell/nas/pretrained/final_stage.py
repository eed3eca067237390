"""The final trainings. The most promising runs first and alone, and then teaches the others."""

import time
from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import inf

from evocell.core.errors import UsageError
from evocell.core.types import Fidelity
from evocell.execution.executor import Job, as_completed, run_job
from evocell.exporters.weights import load_network
from evocell.inference.model import Model
from evocell.nas.pretrained.context import PretrainedContext
from evocell.nas.pretrained.distillation import TeacherNetwork, distill_teacher, find_front_teacher
from evocell.nas.pretrained.frozen import create_frozen_job, select_frozen_arch
from evocell.nas.pretrained.model_store import ModelStore
from evocell.nas.pretrained.results import collect_short_trainings, get_weights_key
from evocell.nas.resumable_training import (
    TrainingState,
    create_resumable_job,
    get_remaining_fraction,
)
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.plan import PretrainedPlan
from evocell.storage.records import FinalRecord, FinalTraining
from evocell.training.job import TrainingJob, TrainingResult

# The parts of the students' time for labeling images, and for fitting a teacher above the limits.
_LABELING_FRACTION = 0.1
_TEACHER_FITTING_FRACTION = 0.05
# A teacher must have at most this fraction of the error of its best student's short training.
_MAX_TEACHER_ERROR_RATIO = 0.75
# A shorter training does not repay its export.
_MIN_TRAINING_SECONDS = 1.0
# The export and test of less important finalists take at most this fraction of a training's time.
# If that is too little, they are dropped when their turn comes.
_MAX_LATER_CLOSING_FRACTION = 0.15
# Without a time limit, the final stage gets this fraction of the nominal time.
NOMINAL_FINAL_FRACTION = 0.6


class FinalStage:
    """Runs final trainings, resuming from the journal and the checkpoints."""

    def __init__(self, context: PretrainedContext, plan: PretrainedPlan) -> None:
        self._context = context
        self._plan = plan
        self._valid_indices = context.data.sample_valid_indices(plan.valid_image_count)
        self._store = ModelStore(context, len(self._valid_indices))
        self._states: dict[str, TrainingState | None] = {}

    def fit_first_model(self, arch: PretrainedArch, seconds: float) -> None:
        context = self._context
        training = FinalTraining(
            name=context.run.create_model_name(context.candidates.measure_cost(arch), "frozen"),
            trial=None,
            arch=context.candidates.to_text(arch),
            is_frozen=True,
            time_weight=1,
        )
        self._run_wave([training], seconds)

    def get_available_seconds(self, archs: Sequence[Hashable]) -> float:
        """Return the time for training `archs`, after that to export and test them is reserved."""
        if not self._context.speed.is_timed:
            return NOMINAL_FINAL_FRACTION * self._plan.seconds
        reserved_seconds = self._store.estimate_closing_seconds(list(archs))
        return self._context.time_budget.remaining_seconds - reserved_seconds

    def has_time_for_another_model(self) -> bool:
        """Return False if the run has a model, and no time to find, train and test a better one."""
        context = self._context
        if not (context.speed.is_timed and (front := context.run.get_front())):
            return True
        cheapest_arch = context.candidates.from_text(front[0].arch)
        return self.get_available_seconds([cheapest_arch]) >= 2 * _MIN_TRAINING_SECONDS

    def run(self, trainings: Sequence[FinalTraining]) -> None:
        """Run those of `trainings` that have no model yet, in order."""
        context = self._context
        finals = context.run.journal.get_records(FinalRecord)
        completed_names = {final.name for final in finals if not final.error}
        pending = [training for training in trainings if training.name not in completed_names]
        # A resumed run may have another target. No measurement may follow a training, which a lost
        # device would then waste.
        pending = [
            training
            for training in pending
            if context.candidates.verify_feasible(context.candidates.from_text(training.arch))
        ]
        self._states = {
            training.name: context.checkpoints.read_state(training.name) for training in pending
        }
        pending.sort(key=lambda training: not training.is_frozen)
        while pending and pending[0].is_frozen:
            self._run_next_wave(pending, 1)

        # The teachers are chosen for all students, so that a resume chooses the same ones.
        students = [training for training in trainings if not training.is_frozen]
        has_teacher = bool(pending) and self._distill_unconstrained_teacher(students, pending)
        has_spare_devices = context.executor.device_count >= len(pending) > 1
        if students and students[0] is trainings[0] and not has_spare_devices:
            first, *students = students
            if first in pending:
                self._run_next_wave(pending, 1)
        if pending and not has_teacher:
            seconds = _LABELING_FRACTION * self._get_students_seconds(students, pending)
            min_score = self._get_min_teacher_score(students)
            names = {student.name for student in students}
            if teacher := find_front_teacher(context, names, min_score=min_score, seconds=seconds):
                distill_teacher(context, teacher, seconds)
        while pending:
            slot_count = context.executor.slot_count
            # A partial wave comes first, so that the largest network gets the spare threads.
            self._run_next_wave(pending, len(pending) % slot_count or slot_count)

    def _get_seconds(
        self,
        wave: Sequence[FinalTraining],
        pending: Sequence[FinalTraining],
    ) -> float:
        """Return the part of the remaining time that is due to `wave`, which begins `pending`."""

        def get_weight(training: FinalTraining) -> float:
            return training.time_weight * get_remaining_fraction(self._states.get(training.name))

        archs = [self._context.candidates.from_text(training.arch) for training in pending]
        if not self._context.speed.is_timed:
            fraction = sum(training.time_weight for training in wave)
            return fraction * self.get_available_seconds(archs)
        seconds = self.get_available_seconds(archs)
        if len(wave) < len(pending):
            own_seconds = self.get_available_seconds(archs[: len(wave)])
            seconds = max(seconds, (1 - _MAX_LATER_CLOSING_FRACTION) * own_seconds)
        return seconds * sum(map(get_weight, wave)) / sum(map(get_weight, pending))

    def _get_students_seconds(
        self, students: Sequence[FinalTraining], pending: Sequence[FinalTraining]
    ) -> float:
        """Return the time left or, without a time limit, the nominal time of all `students`."""
        return self._get_seconds(pending if self._context.speed.is_timed else students, pending)

    def _run_next_wave(self, pending: list[FinalTraining], size: int) -> None:
        """Remove the first `size` trainings from `pending`, and run those that have the time."""
        seconds = self._get_seconds(pending[:size], pending)
        while seconds < _MIN_TRAINING_SECONDS and len(pending) > size:
            pending.pop()  # Its export and test make room for the more important ones.
            seconds = self._get_seconds(pending[:size], pending)
        wave = [pending.pop(0) for _ in range(size)]
        if not self._context.run.get_front():
            # There must be a model, even past the deadline.
            seconds = max(seconds, _MIN_TRAINING_SECONDS)
        elif seconds < _MIN_TRAINING_SECONDS and self._context.speed.is_timed:
            wave = [training for training in wave if self._states.get(training.name)]
        self._run_wave(wave, seconds)

    def _run_wave(self, wave: Sequence[FinalTraining], seconds: float) -> None:
        if not wave:
            return
        context = self._context
        verb = "Fitting" if wave[0].is_frozen else "Training"
        context.observer.start_stage(f"{verb} {', '.join(training.name for training in wave)}")
        slowdown = context.speed.contention_factor if len(wave) > 1 else 1.0
        jobs = {self._create_job(training, seconds, slowdown): training for training in wave}
        # The display would otherwise alternate between the trainings' epochs and losses.
        for job in list(jobs)[1:]:
            job.on_progress = None
        # Exporting measures latency, so it waits until every worker is idle.
        list(as_completed(context.executor, jobs))
        for job, training in jobs.items():
            if isinstance(job.error, UsageError):
                raise job.error
            self._store.add_result(training, job)

    def _create_job(
        self, training: FinalTraining, seconds: float, slowdown: float
    ) -> Job[TrainingResult]:
        context = self._context
        arch = context.candidates.from_text(training.arch)
        if training.is_frozen and isinstance(arch, PretrainedArch):
            return create_frozen_job(
                context, arch, valid_indices=self._valid_indices, seconds=seconds
            )

        budget = context.create_training_budget(arch, seconds, slowdown)
        if epochs := context.settings.final_epochs:
            budget = Fidelity(round(epochs * len(context.train_indices)) or 1)
        if training.parent:
            parent = Model(context.run.get_model_directory(training.parent))
            weights: TrainingState | None = load_network(parent).state_dict()
        else:
            weights = context.checkpoints.read_state(get_weights_key(training.arch))
        state = self._states.get(training.name)
        job = TrainingJob(
            arch=arch,
            recipe=context.get_recipe(arch, seconds / slowdown / get_remaining_fraction(state)),
            budget=replace(budget, seconds=None),
            train_indices=context.train_indices,
            validation_indices=self._valid_indices,
            scored_indices=self._valid_indices,
            initial_weights=weights,
        )
        pass_count = 1 if context.training_context.metric == "accuracy" else 2
        valid_seconds = pass_count * len(self._valid_indices) * slowdown
        valid_seconds *= context.speed.predict_inference(arch)
        deadline = time.monotonic() + max(seconds - valid_seconds, seconds / 2)

        def save_checkpoint(state: TrainingState) -> None:
            elapsed_seconds = context.time_budget.total_elapsed_seconds
            context.checkpoints.write_state(training.name, state, elapsed_seconds)

        return create_resumable_job(
            # Another seed keeps it from repeating the short training's batches.
            replace(context.get_training_context(arch), seed=context.settings.seed ^ 1),
            job,
            operations=context.candidates.count_operations(arch),
            valid_sample=self._valid_indices,
            state=state,
            deadline=deadline if context.speed.is_timed else inf,
            on_progress=context.observer.report_progress,
            on_checkpoint=save_checkpoint,
        )

    def _get_min_teacher_score(self, students: Sequence[FinalTraining]) -> float:
        texts = {student.arch for student in students}
        records = collect_short_trainings(self._context).values()
        best_score = max(
            (record.score or 0 for record in records if record.arch in texts), default=0
        )
        return 1 - _MAX_TEACHER_ERROR_RATIO * (1 - best_score)

    def _distill_unconstrained_teacher(
        self, students: Sequence[FinalTraining], pending: Sequence[FinalTraining]
    ) -> bool:
        """Try a frozen teacher that violates the constraints, and return whether it was used."""
        context = self._context
        if not context.candidates.constraints:
            return False
        total_seconds = self._get_students_seconds(students, pending)
        seconds = _TEACHER_FITTING_FRACTION * total_seconds
        arch = select_frozen_arch(
            context,
            context.candidates.unedited_archs,
            valid_image_count=len(self._valid_indices),
            fitting_seconds=seconds,
            obeys_constraints=False,
        )
        if arch is None or context.candidates.is_feasible(arch):
            return False
        context.observer.start_stage("Fitting a teacher")
        job = create_frozen_job(context, arch, valid_indices=self._valid_indices, seconds=seconds)
        result = run_job(context.executor, job)
        if not result.scores or result.scores.score <= self._get_min_teacher_score(students):
            return False
        teacher = TeacherNetwork(arch, result.network.state_dict())
        distill_teacher(context, teacher, _LABELING_FRACTION * total_seconds)
        return True
