"""Fine-tuning a model on other data, compared with training from scratch for the same time.

python -m benchmarks.transfer MODEL DATA [--time 1m] [--seeds 0 1 2]
"""

import argparse
import tempfile

import evocell
from benchmarks.common import print_header, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("data")
    parser.add_argument("--time", default="1m")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()

    parent = evocell.load(arguments.model)
    variants: dict[str, evocell.Model | str] = {"fine-tuning": parent, "from scratch": parent.arch}
    print_header("Training", "Seed", "Validation", "Test")
    for seed in arguments.seeds:
        for title, model_or_arch in variants.items():
            with tempfile.TemporaryDirectory() as model_directory:
                model = evocell.train(
                    model_or_arch,
                    arguments.data,
                    out=model_directory,
                    time=arguments.time,
                    size=(parent.task.height, parent.task.width),
                    seed=seed,
                    quiet=True,
                )
            print_row(title, seed, f"{model.valid_accuracy:.1%}", f"{model.test_accuracy:.1%}")


if __name__ == "__main__":
    main()
