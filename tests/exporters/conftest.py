import shutil

import pytest


@pytest.fixture
def model_directory(finished_run, tmp_path):
    """A copy of a trained model that the test may modify."""
    return shutil.copytree(finished_run.best.path, tmp_path / "model")
