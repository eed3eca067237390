"""Training and search that reuse a finished result in their output directory."""

import re
from pathlib import Path
from typing import Any

import evocell
from evocell.storage.model_directory import CHECKPOINT_FILE, MODEL_METADATA_FILE
from evocell.storage.run_metadata import RUN_METADATA_FILE


def load_or_train(arch: str, data: str, output_directory: Path, **settings: Any) -> evocell.Model:
    """Return the model in a subdirectory named after `arch` and the setting `recipe`.

    If it is missing it is trained, and if its training was interrupted it is resumed.
    """
    model_directory = output_directory / re.sub(r"\W", "-", f"{arch} {settings['recipe']}")
    has_model = (model_directory / MODEL_METADATA_FILE).exists()
    if has_model and not (model_directory / CHECKPOINT_FILE).exists():
        return evocell.load(model_directory)
    return evocell.train(arch, data, out=model_directory, quiet=True, **settings)


def load_or_search(data: str, run_directory: Path, **settings: Any) -> evocell.Run:
    """Return the run in `run_directory` if it has finished, and otherwise start a search there."""
    if (run_directory / RUN_METADATA_FILE).exists():
        run = evocell.show(run_directory)
        if run.finished:
            return run
    return evocell.search(data, out=run_directory, quiet=True, **settings)
