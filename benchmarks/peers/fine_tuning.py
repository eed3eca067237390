# /// script
# dependencies = ["timm"]
# ///
"""Fine-tune MobileNetV3-Large with the recipe of AutoGluon's `medium_quality` preset.

Unlike in AutoGluon, the schedule is compressed to end within `--seconds`, the head starts at zero,
and a large validation split is sampled.
"""

from benchmarks.peers import harness
from benchmarks.peers.curve import compute_curve, serialize_curve
from benchmarks.peers.fine_tuner import FineTuner, Recipe
from benchmarks.peers.timm_model import TimmModel

MODEL_NAME = "mobilenetv3_large_100.ra_in1k"
RESOLUTION = 224
RECIPE = Recipe(
    learning_rate=4e-4,
    weight_decay=1e-3,
    batch_size=128,
    layer_decay=0.9,
    max_epochs=20,
    uses_trivial_augment=True,
    uses_flips_and_translations=False,
    min_validation_count=5,
    max_epochs_between_validations=0.5,
    max_unimproved_validations=10,
    soup_size=3,
)


def main() -> None:
    arguments = harness.create_parser(__doc__).parse_args()
    harness.initialize_process()
    train, valid, test = harness.load_splits(arguments.splits_file)
    valid = valid.sample(harness.MAX_VALID_IMAGE_COUNT)
    model = TimmModel.load(MODEL_NAME, resolution=RESOLUTION, class_count=train.class_count)
    fine_tuner = FineTuner(model, RECIPE, train=train, valid=valid, test=test)
    print(serialize_curve(compute_curve(fine_tuner.fit(deadline=arguments.seconds))))


if __name__ == "__main__":
    main()
