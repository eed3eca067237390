"""Ray in a program that has already imported it."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import psutil
import pytest

from evocell.core.errors import TrainingFailedError, UsageError
from evocell.execution.backend import WorkerLostError
from evocell.execution.ray import RayBackend, RayWorker
from evocell.execution.ray_cluster import connect_to_ray

ray = pytest.importorskip("ray")

CLUSTER_SCRIPT = """
import sys
from pathlib import Path

import ray

from evocell.execution.ray_cluster import connect_to_ray

with connect_to_ray("local", Path(sys.argv[1]), 1):
    ray.get(ray.remote(lambda: 0).remote())
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def mock_init(monkeypatch):
    """Replace `ray.init` and `ray.shutdown`, so that no cluster starts."""
    monkeypatch.setattr(ray, "init", Mock())
    monkeypatch.setattr(ray, "shutdown", Mock())
    return ray.init


def test_local_cluster_listens_on_loopback_after_ray_was_imported(tmp_path):
    command = [sys.executable, "-c", CLUSTER_SCRIPT, tmp_path]
    with psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as driver:
        driver.stdout.readline()
        addresses = {
            connection.laddr.ip.removeprefix("::ffff:")
            for process in (driver, *driver.children(recursive=True))
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
    assert addresses == {"127.0.0.1"}
    assert driver.returncode == 0


def test_local_cluster_is_refused_if_ray_selects_another_address(mock_init, monkeypatch, tmp_path):
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: "192.0.2.1")
    with pytest.raises(UsageError, match="loopback"), connect_to_ray("local", tmp_path, 1):
        pass
    mock_init.assert_not_called()


def test_every_local_cluster_requires_its_own_token(mock_init, monkeypatch, tmp_path):
    from ray._private.authentication import authentication_utils

    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    for _ in range(2):
        with connect_to_ray("local", tmp_path, 1):
            header = f"Bearer {os.environ['RAY_AUTH_TOKEN']}"
            assert authentication_utils.is_token_auth_enabled()
            assert authentication_utils.validate_request_token(header)


def test_local_cluster_starts_with_the_file_that_disables_metadata_queries(mock_init, tmp_path):
    home_files = []
    mock_init.side_effect = lambda *_, **__: home_files.extend(tmp_path.home().iterdir())
    with connect_to_ray("local", tmp_path, 1):
        assert home_files == [tmp_path / "ray_bootstrap_config.yaml"]


def test_environment_and_loopback_switch_are_restored(mock_init, tmp_path):
    constants = ray._private.ray_constants
    expected_environment = dict(os.environ)
    expected_switch = constants.ENABLE_RAY_CLUSTER
    with connect_to_ray("local", tmp_path, 1):
        pass
    assert dict(os.environ) == expected_environment
    assert constants.ENABLE_RAY_CLUSTER is expected_switch


@pytest.mark.parametrize("error_name", ["ObjectStoreFullError", "OutOfDiskError"])
def test_full_object_store_stops_the_search_with_one_line(error_name):
    mock_ray = Mock(exceptions=ray.exceptions)
    mock_ray.put.side_effect = getattr(ray.exceptions, error_name)()
    with pytest.raises(TrainingFailedError, match=r"\A.* 2 MiB .* full; .*\Z"):
        RayBackend(mock_ray, "cpu", None).share_array(np.zeros(2**21, np.uint8))


@pytest.mark.parametrize("error_name", ["ObjectStoreFullError", "OutOfDiskError"])
def test_full_object_store_on_sending_a_job_loses_the_worker(error_name):
    actor = Mock()
    actor.send.remote.side_effect = getattr(ray.exceptions, error_name)()
    with pytest.raises(WorkerLostError, match=error_name):
        RayWorker(ray, actor).send(int)
