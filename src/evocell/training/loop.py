"""The training loop that trials, final training and fine-tuning share."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from math import ceil, isfinite
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from evocell.core.progress import TrainingProgress
from evocell.core.types import CurvePoint
from evocell.networks.classifier import Classifier, DropPath
from evocell.storage.migrations import resolve_positional_state
from evocell.training.augmentation import (
    apply_augmentation,
    apply_mixup,
    augment_batch,
    get_augmentation_strength,
)
from evocell.training.batches import (
    BatchIterator,
    TrainingSet,
    to_network_input,
)
from evocell.training.checkpointing import CheckpointProgress, get_checkpoint_progress
from evocell.training.cuda_graphs import CudaGraphRunner, Scalar
from evocell.training.device import DeviceConfig, disable_malloc_trim
from evocell.training.distributed import SINGLE_PROCESS, ProcessGroup
from evocell.training.inference import DivergedError
from evocell.training.job import TrainingJob
from evocell.training.learning_curve import LearningCurve
from evocell.training.loss import TrainingLoss
from evocell.training.moving_average import ExponentialMovingAverage
from evocell.training.optimizers import build_optimizers
from evocell.training.recipes import VIEW_AUGMENTATION
from evocell.training.sharding import ShardedLoss, get_max_shard_count
from evocell.training.thread_group import SINGLE_THREAD, open_thread_group, reduce_torch_threads

# Reading the loss synchronizes with the GPU, so it is checked only at this interval.
CHECK_INTERVAL_STEPS = 8
_LOW_RESOLUTION_SCALE = 0.75
# For each pass through a teacher's views, at least this many batches are augmented at random.
_MIN_UNLABELED_VIEW_COUNT = 4


class TrainingLoop:
    """Trains `network` in place until the budget of `job` is used.

    Args:
        network: The initialized network.
        training_set: The training images, after any oversampling.
        job: Provides the recipe, budget, validation indices and distillation targets.
        device_config: The device and precision to train with.
        seed: Seeds shuffling and augmentation. Dropout and mixup use torch's global generator.
        process_group: The processes that share each batch.

    Attributes:
        step_count: The number of completed optimizer steps.
        images_seen: The number of images processed, over all processes.
        progress: The fraction of the budget used, from 0 to 1.
        learning_curve: Has the points recorded so far.
    """

    @reduce_torch_threads()
    def __init__(
        self,
        network: Classifier,
        training_set: TrainingSet,
        job: TrainingJob,
        *,
        device_config: DeviceConfig,
        seed: int,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        if job.budget.image_count is None and job.budget.seconds is None:
            raise ValueError(f"budget must set image_count or seconds, got {job.budget}.")
        self._start_time = time.monotonic()
        disable_malloc_trim()
        recipe = job.recipe
        device = device_config.device
        self._network = network
        self._training_set = training_set
        self._recipe = recipe
        self._budget = job.budget
        self._device_config = device_config
        self._process_group = process_group

        self._model = TrainingLoss(
            network, training_set, recipe=recipe, distillation_targets=job.distillation_targets
        )
        self._model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._parallel_model = process_group.wrap_ddp(self._model)
        self._batch_norms = [
            module for module in network.modules() if hasattr(module, "running_mean")
        ]
        self._drop_paths = [module for module in network.modules() if isinstance(module, DropPath)]

        sample_pixels = training_set.pixels[training_set.indices[: recipe.batch_size]]
        self._optimizers = build_optimizers(
            [parameter for parameter in self._model.parameters() if parameter.requires_grad],
            network,
            recipe=recipe,
            sample_images=to_network_input(sample_pixels),
        )
        self._peak_learning_rates = [
            (group, group["lr"])
            for optimizer in self._optimizers
            for group in optimizer.param_groups
        ]
        self._scaler = torch.amp.GradScaler(device, enabled=device_config.precision == "float16")
        self._moving_average = ExponentialMovingAverage(network, recipe.ema_decay)

        self._generator = torch.Generator(device).manual_seed(seed)
        self._batches = BatchIterator(
            training_set,
            network,
            batch_size=recipe.batch_size,
            generator=self._generator,
            process_group=process_group,
        )
        self._flip_phases = _draw_flip_phases(training_set, seed)
        parameter_count = sum(parameter.numel() for parameter in network.parameters())
        self._fade_out_epochs = recipe.get_fade_out_epochs(
            parameter_count, len(training_set.indices)
        )

        self._threads = SINGLE_THREAD
        self.step_count = 0
        self.images_seen = 0
        self.progress = 0.0
        self.learning_curve = LearningCurve(network, training_set, job, device_config)
        self._resumed_from = CheckpointProgress(fraction=0.0, seconds=0.0)

    @property
    def _elapsed_seconds(self) -> float:
        return time.monotonic() - self._start_time

    def run(self) -> Iterator[TrainingProgress]:
        """Train, yielding after the first step, every `CHECK_INTERVAL_STEPS` and the last step.

        Raises:
            DivergedError: If the loss is not finite.
        """
        self._model.train()
        use_cuda_graphs = (
            self._device_config.uses_cuda_graphs
            and self._network.supports_cuda_graphs
            and self._process_group.size == 1
        )
        batch_size = min(self._recipe.batch_size, len(self._training_set.indices))
        shard_count = 1
        if self._process_group.size == 1:
            shard_count = get_max_shard_count(self._recipe, self._device_config, batch_size)
        with (
            closing(CudaGraphRunner(self._optimize_batch, enabled=use_cuda_graphs)) as runner,
            open_thread_group(self._network, self._device_config, shard_count) as self._threads,
        ):
            self._sharded_loss = ShardedLoss(self._model, self._threads, self._device_config)
            while self.progress < 1:
                self._take_step(runner)
                self.progress = self._process_group.broadcast_progress(self._compute_progress())
                if self.step_count % CHECK_INTERVAL_STEPS == 1 or self.progress == 1:
                    mean_loss = self.learning_curve.read_mean_loss(self.images_seen)
                    if not isfinite(mean_loss):
                        raise DivergedError(
                            f"the loss became {mean_loss} by step {self.step_count}"
                        )
                    self.learning_curve.add_point_if_due(
                        self.images_seen, progress=self.progress, mean_loss=mean_loss
                    )
                    epoch = ceil(self.images_seen / len(self._training_set.indices))
                    yield TrainingProgress(self.progress, epoch, mean_loss)
        self._moving_average.copy_to_network()
        for drop_path in self._drop_paths:
            drop_path.rate = None  # A CUDA graph leaves a tensor, which `cpu()` would not move.

    def _take_step(self, runner: CudaGraphRunner) -> None:
        """Load and augment the next batch, and optimize on it through `runner`."""
        recipe = self._recipe
        progress = self.progress
        indices, images, target_feature_maps = self._load_augmented_batch()
        if progress < recipe.low_resolution_fraction and self._network.supports_smaller_inputs:
            images = F.interpolate(images, scale_factor=_LOW_RESOLUTION_SCALE, mode="bilinear")
        images, mix_ratio = apply_mixup(
            images, mixup_alpha=recipe.mixup_alpha, cutmix_alpha=recipe.cutmix_alpha
        )

        momentum = recipe.get_batch_norm_momentum(self.step_count)
        with runner.use_momentum(self._batch_norms, momentum):
            loss = runner(
                images,
                indices,
                mix_ratio,
                target_feature_maps,
                recipe.get_learning_rate_factor(progress),
                recipe.drop_path_rate * progress,
            )
        self._moving_average.update_averages(self.step_count)
        batch_size = len(indices) * self._process_group.size
        self.learning_curve.loss_sum += loss * batch_size
        self.step_count += 1
        self.images_seen += batch_size

    def _load_augmented_batch(self) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the next batch's indices, images and target feature maps.

        Some batches are views that the teacher has labeled. The others add variety.
        """
        indices, images = next(self._batches)
        augmentation = self._recipe.augmentation
        strength = self._get_augmentation_strength()
        feature_maps = self._model.get_target_feature_maps(indices)
        view_count = self._model.view_count
        view = self.step_count % (view_count + max(view_count, _MIN_UNLABELED_VIEW_COUNT))
        if view < view_count and strength > 0:
            indices, noise = self._model.select_view(indices, view)
            augmentation = VIEW_AUGMENTATION.with_symmetries_of(augmentation)
            return indices, *apply_augmentation(
                images,
                augmentation,
                noise,
                strength=1,
                feature_maps=feature_maps,
                threads=self._threads,
            )
        is_flipped = None
        if augmentation.alternates_flips:
            epoch = self.images_seen // len(self._training_set.indices)
            is_flipped = self._flip_phases[indices] == epoch % 2
        return indices, *augment_batch(
            images,
            augmentation,
            strength=strength,
            generator=self._generator,
            is_flipped=is_flipped,
            feature_maps=feature_maps,
            threads=self._threads,
        )

    def _optimize_batch(
        self,
        images: Tensor,
        indices: Tensor,
        mix_ratio: Scalar | None,
        target_feature_maps: Tensor | None,
        learning_rate_factor: Scalar,
        drop_path_rate: Scalar,
    ) -> Tensor:
        """Run the forward pass, the backward pass and the optimizers, and return the loss.

        A CUDA graph may capture this method, so it must not synchronize with the GPU.
        """
        for group, peak_learning_rate in self._peak_learning_rates:
            group["lr"] = peak_learning_rate * learning_rate_factor
        if self._recipe.drop_path_rate:
            for drop_path in self._drop_paths:
                drop_path.rate = drop_path_rate
        dropout_mask = self._model.sample_dropout_mask(len(images))
        if self._threads.size > 1:
            loss = self._sharded_loss.compute_gradients(
                images, indices, dropout_mask, target_feature_maps
            )
        else:
            with self._device_config.autocast():
                loss = self._parallel_model(
                    images, indices, mix_ratio, target_feature_maps, dropout_mask
                )
            self._scaler.scale(loss).backward()

        optimizers: list[Any] = self._optimizers  # GradScaler is annotated for torch's class.
        if self._recipe.max_gradient_norm:
            for optimizer in optimizers:
                self._scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(self._model.parameters(), self._recipe.max_gradient_norm)
        for optimizer in optimizers:
            self._scaler.step(optimizer, self._threads)
            optimizer.zero_grad()
        self._scaler.update()
        return loss.detach()

    def _get_augmentation_strength(self) -> float:
        # With a time budget, the total number of epochs can only be extrapolated.
        total_image_count = self.images_seen / self.progress if self.progress else 0.0
        return get_augmentation_strength(
            self._recipe.augmentation,
            epochs=total_image_count / len(self._training_set.indices),
            progress=self.progress,
            fade_out_epochs=self._fade_out_epochs,
        )

    def _compute_progress(self) -> float:
        """Return the fraction of the budget used.

        After a resume, the rest of the schedule is spread over the seconds that remain.
        """
        budget = self._budget
        if budget.seconds is None:
            return budget.get_progress(self.images_seen, 0)
        resumed_fraction, resumed_seconds = self._resumed_from
        seconds_after_resume = max(budget.seconds - resumed_seconds, 1e-9)
        fraction_since_resume = (self._elapsed_seconds - resumed_seconds) / seconds_after_resume
        time_fraction = resumed_fraction + (1 - resumed_fraction) * fraction_since_resume
        return budget.get_progress(self.images_seen, time_fraction * max(budget.seconds, 1e-9))

    def state_dict(self) -> dict[str, Tensor]:
        """Return everything that a loop with the same arguments needs to resume from this step.

        The tensors are not copied. `evocell.training.checkpointing` documents the keys.
        """
        state = {
            "step_count": torch.tensor(self.step_count),
            "images_seen": torch.tensor(self.images_seen),
            "progress": torch.tensor(self.progress, dtype=torch.float64),
            "elapsed_seconds": torch.tensor(self._elapsed_seconds, dtype=torch.float64),
            "learning_curve": torch.tensor(self.learning_curve.points, dtype=torch.float64),
            "loss_sum": self.learning_curve.loss_sum,
            "index_queue": self._batches.index_queue,
            "rng.global": torch.get_rng_state(),
            f"rng.data.{self._device_config.device}": self._generator.get_state(),
        }
        state |= _add_prefix("model.", self._model.state_dict())
        state |= _add_prefix("ema.", self._moving_average.state_dict())
        parameter_names = self._get_parameter_names()
        for optimizer in self._optimizers:
            state |= _add_prefix("optimizer.", optimizer.state_dict(parameter_names))
        return state

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Resume from `state`, a result of `state_dict` on this or another device."""
        parameter_names = self._get_parameter_names()
        state = resolve_positional_state(
            state,
            optimizer_parameter_names=[
                [parameter_names[parameter] for parameter in optimizer.parameters]
                for optimizer in self._optimizers
            ],
            averaged_names=self._moving_average.names,
        )

        self.step_count = int(state["step_count"])
        self.images_seen = int(state["images_seen"])
        self._resumed_from = get_checkpoint_progress(state)
        self.progress = self._resumed_from.fraction
        self._start_time = time.monotonic() - self._resumed_from.seconds
        self.learning_curve.points = [
            CurvePoint(int(images_seen), loss, accuracy)
            for images_seen, loss, accuracy in state["learning_curve"].tolist()
        ]
        self.learning_curve.loss_sum.copy_(state["loss_sum"])

        device = self._device_config.device
        self._batches.index_queue = state["index_queue"].to(device)
        torch.set_rng_state(state["rng.global"])
        # Generator states are not portable between device types.
        if (generator_state := state.get(f"rng.data.{device}")) is not None:
            self._generator.set_state(generator_state)

        self._model.load_state_dict(_select_by_prefix("model.", state))
        self._moving_average.load_state_dict(_select_by_prefix("ema.", state))
        optimizer_state = _select_by_prefix("optimizer.", state)
        for optimizer in self._optimizers:
            optimizer.load_state_dict(optimizer_state, parameter_names)

    def _get_parameter_names(self) -> dict[Tensor, str]:
        return {parameter: name for name, parameter in self._model.named_parameters()}


def _draw_flip_phases(training_set: TrainingSet, seed: int) -> Tensor:
    """Return 0 or 1 for each image, from its position among the training images alone."""
    indices = training_set.indices.unique_consecutive()  # Oversampling repeats them.
    phases = torch.randint(2, indices.shape, generator=torch.Generator().manual_seed(seed))
    return torch.zeros_like(training_set.labels).index_put_((indices,), phases.to(indices.device))


def _add_prefix(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + key: tensor for key, tensor in state.items()}


def _select_by_prefix(prefix: str, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the entries of `state` whose keys start with `prefix`, with the prefix removed."""
    return {
        key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)
    }
