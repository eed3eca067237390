"""The state that the stages of a pretrained search share."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from evocell.backbones.backbone import Backbone
from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.data.splits import SplitDataset
from evocell.nas.checkpoint_store import CheckpointStore
from evocell.nas.context import RunContext
from evocell.nas.pretrained.candidates import Candidates
from evocell.nas.pretrained.speed import SpeedModel
from evocell.pipeline.shared_backbones import SharedBackbone
from evocell.pipeline.training_context import TrainingContext
from evocell.pipeline.transfer_learning import adapt_fine_tuning_recipe
from evocell.settings.schema import SearchSettings
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.training.recipes import Recipe
from evocell.training.symmetry_probe import Symmetries

# Inherited weights need far fewer epochs than random ones, and overfit sooner.
_MAX_FINE_TUNING_EPOCHS = 200
_MAX_SCRATCH_EPOCHS = 600


@dataclass(kw_only=True)
class PretrainedContext(RunContext):
    """The run, its data and its resources.

    Attributes:
        training_context: For the images at the size at which they were decoded.
        backbones: By name.
        symmetries: The flips and rotations to augment with.
    """

    settings: SearchSettings
    data: SplitDataset
    training_context: TrainingContext
    backbones: Mapping[str, Backbone]
    candidates: Candidates
    speed: SpeedModel
    symmetries: Symmetries = Symmetries(flip=True, quarter_turns=False)  # noqa: RUF009
    _shared_backbones: dict[str, SharedBackbone] = field(default_factory=dict)

    @property
    def checkpoints(self) -> CheckpointStore:
        return CheckpointStore(self.run)

    @property
    def train_indices(self) -> Indices:
        return self.data.train_indices

    def get_training_context(self, arch: Hashable) -> TrainingContext:
        """Return the context of a job on `arch`: its input size, and its backbone's weights."""
        context = replace(self.training_context, task=self.candidates.get_input_task(arch))
        if not isinstance(arch, PretrainedArch):
            return context
        name = arch.layout.name
        if name not in self._shared_backbones:
            self._shared_backbones[name] = SharedBackbone.share(self.backbones[name], self.executor)
        return replace(context, backbones={name: self._shared_backbones[name]})

    def get_recipe(self, arch: Hashable, seconds: float = 0.0) -> Recipe:
        """Return the recipe for a training of `arch` that has a device to itself for `seconds`."""
        settings = self.settings
        image_count = seconds / self.speed.predict_training(arch)
        recipe = settings.get_recipe(len(self.train_indices), arch)
        if not (settings.trial_epochs or settings.final_epochs):
            task = self.candidates.get_input_task(arch)
            recipe = self.speed.batch_scaler.scale_recipe(recipe, task, image_count)
        recipe = recipe.with_flip(self.symmetries.flip)
        # From scratch, a short training has too few epochs to repay the harder task.
        is_pretrained = isinstance(arch, PretrainedArch)
        recipe = recipe.with_quarter_turns(self.symmetries.quarter_turns and is_pretrained)
        return adapt_fine_tuning_recipe(recipe, arch, image_count, settings.recipe_overrides)

    def create_training_budget(self, arch: Hashable, seconds: float, slowdown: float) -> Fidelity:
        """Return a training of `seconds`; without a time limit, one of as many images.

        `slowdown` is the job's time relative to one that has a device to itself.
        """
        is_pretrained = isinstance(arch, PretrainedArch)
        max_epochs = _MAX_FINE_TUNING_EPOCHS if is_pretrained else _MAX_SCRATCH_EPOCHS
        max_image_count = max_epochs * len(self.train_indices)
        if self.speed.is_timed:
            return Fidelity(max_image_count, seconds)
        image_count = seconds / slowdown / self.speed.predict_training(arch)
        return Fidelity(max(1, min(max_image_count, round(image_count))))
