# /// script
# dependencies = ["optuna==5.1.0", "timm"]
# ///
"""Optuna selects a pretrained timm model and its hyperparameters; the best trial then continues.

All trials get the same time, so a fast model has the same advantage as in the final training.
"""

from dataclasses import replace

import optuna

from benchmarks.peers import harness
from benchmarks.peers.clock import get_elapsed_seconds
from benchmarks.peers.curve import compute_curve, serialize_curve
from benchmarks.peers.fine_tuner import FineTuner, Recipe
from benchmarks.peers.timm_model import TimmModel

# The first trials: each model at the resolution and learning rate that a user would try first.
INITIAL_SETTINGS_BY_MODEL = {
    "mobilenetv3_large_100.ra_in1k": (128, 1e-3),
    "mobilenetv3_small_100.lamb_in1k": (160, 1e-3),
    "mobilenetv4_conv_small.e2400_r224_in1k": (128, 5e-4),
    "efficientnet_b0.ra_in1k": (96, 1e-3),
    "resnet18.a1_in1k": (64, 1e-3),
    "vit_tiny_patch16_224.augreg_in21k_ft_in1k": (96, 2e-4),
}
TUNING_TIME_FRACTION = 0.4
TRIAL_COUNT = 12
# Strong augmentation slows the convergence of shorter trainings.
MIN_TRIVIAL_AUGMENT_EPOCHS = 10


def suggest_recipe(trial: optuna.trial.BaseTrial) -> Recipe:
    return Recipe(
        learning_rate=trial.suggest_float("learning_rate", 1e-4, 3e-3, log=True),
        weight_decay=0.01,
        batch_size=trial.suggest_categorical("batch_size", [32, 64]),
        layer_decay=0.9,
    )


def main() -> None:
    arguments = harness.create_parser(__doc__).parse_args()
    harness.initialize_process()
    train, valid, test = harness.load_splits(arguments.splits_file)
    valid = valid.sample(harness.MAX_VALID_IMAGE_COUNT)
    splits = {"train": train, "valid": valid, "test": test}
    tuning_seconds = TUNING_TIME_FRACTION * arguments.seconds
    fine_tuners: list[FineTuner] = []

    def run_trial(trial: optuna.Trial) -> float:
        deadline = get_elapsed_seconds() + tuning_seconds / TRIAL_COUNT
        model = TimmModel.load(
            trial.suggest_categorical("model", list(INITIAL_SETTINGS_BY_MODEL)),
            resolution=trial.suggest_int("resolution", 64, 224, step=32),
            class_count=train.class_count,
        )
        fine_tuners.append(FineTuner(model, suggest_recipe(trial), **splits))
        return fine_tuners[-1].fit(deadline)[-1].valid_accuracy

    sampler = optuna.samplers.TPESampler(n_startup_trials=len(INITIAL_SETTINGS_BY_MODEL), seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for name, (resolution, learning_rate) in INITIAL_SETTINGS_BY_MODEL.items():
        settings = {"resolution": resolution, "learning_rate": learning_rate, "batch_size": 32}
        study.enqueue_trial({"model": name, **settings})
    study.optimize(run_trial, n_trials=TRIAL_COUNT, timeout=tuning_seconds)

    best_trial = study.best_trial
    best_fine_tuner = fine_tuners[best_trial.number]
    images_per_second = best_fine_tuner.images_seen / best_trial.duration.total_seconds()
    remaining_seconds = arguments.seconds - get_elapsed_seconds()
    expected_epochs = remaining_seconds * images_per_second / len(train.labels)
    recipe = replace(
        suggest_recipe(best_trial),
        uses_trivial_augment=expected_epochs >= MIN_TRIVIAL_AUGMENT_EPOCHS,
        min_validation_count=8,
        soup_size=3,
    )
    fine_tuners.append(FineTuner(best_fine_tuner.model, recipe, **splits))
    fine_tuners[-1].fit(deadline=arguments.seconds)
    candidates = [candidate for fine_tuner in fine_tuners for candidate in fine_tuner.candidates]
    print(serialize_curve(compute_curve(candidates)))


if __name__ == "__main__":
    main()
