"""Connecting to a Ray cluster, or starting one on this machine."""

import ipaddress
import logging
import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from evocell.core.errors import UsageError

_CONNECT_TIMEOUT_SECONDS = 5
_MAX_CAUSE_LENGTH = 200


@contextmanager
def connect_to_ray(
    address: str, temporary_directory: Path, core_count: int | None
) -> Iterator[Any]:
    """Connect to Ray and yield the `ray` module. An existing connection is reused and left open.

    Args:
        address: "HOST:PORT" of a head node, "auto" to let Ray find a running cluster, or "local"
            to start a cluster on this machine.
        temporary_directory: The home directory of a local cluster's processes.
        core_count: CPUs of a local cluster; None for all.

    Raises:
        UsageError: If Ray is not installed or the cluster cannot be used.
    """
    if not find_spec("ray"):
        raise UsageError(
            "ray (--ray) requires the Ray package; install evocell with the extra, as in '.[ray]'."
        )
    if address not in ("local", "auto"):
        _check_address(address)
    # Imported before the environment changes, so that no value outlives this context.
    import ray

    if ray.is_initialized():
        yield ray
        return
    with patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"), ExitStack() as stack:
        # Set only during `ray.init`, so that only the processes that Ray starts inherit it.
        startup_environment: dict[str, str] = {}
        init_options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == "local":
            stack.enter_context(_restrict_to_loopback(ray))
            # Require a token too, since every local user can reach loopback.
            os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
            # Without this file in its home directory, a head node queries cloud metadata services,
            # even with usage statistics disabled.
            (temporary_directory / "ray_bootstrap_config.yaml").write_text("{}")
            startup_environment = dict.fromkeys(("HOME", "USERPROFILE"), str(temporary_directory))
            init_options |= {"include_dashboard": False, "num_cpus": core_count}
        _reload_authentication_settings(ray)
        sigterm_handler = signal.getsignal(signal.SIGTERM)
        # Despite `log_to_driver`, Ray prints node failures to stdout, which corrupts JSON output.
        stack.enter_context(patch.object(ray._private.worker, "_worker_logs_enabled", False))
        stack.callback(ray.shutdown)
        try:
            with patch.dict(os.environ, startup_environment):
                ray.init(address, **init_options)
        except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
            cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH].rstrip(".")
            raise UsageError(
                f"Cannot initialize Ray at {address} ({cause}); check ray (--ray) and the "
                "cluster's status."
            ) from None
        # `ray.init` replaces the SIGTERM handler.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, sigterm_handler)
        yield ray


@contextmanager
def _restrict_to_loopback(ray: Any) -> Iterator[None]:
    """Make a new cluster listen on loopback only.

    Ray reads the environment variable once, at import, so it affects only the processes that Ray
    starts. This process needs the constant. Passing 127.0.0.1 to `ray.init` would not suffice: Ray
    replaces it with the machine's external address.

    Raises:
        UsageError: The installed version of Ray would still select another address.
    """
    with (
        patch.dict(os.environ, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
    ):
        node_address = ray.util.get_node_ip_address()
        if not ipaddress.ip_address(node_address).is_loopback:
            raise UsageError(
                f"Ray {ray.__version__} would listen on {node_address} instead of loopback; omit "
                "ray (--ray) to use local workers."
            )
        yield


def _reload_authentication_settings(ray: Any) -> None:
    """Make Ray read its authentication mode and token again; it caches both on first use."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _check_address(address: str) -> None:
    """Raise `UsageError` if `address` accepts no connection; Ray would retry for many minutes."""
    try:
        url = urlsplit(f"//{address}")
        if not url.port:
            raise ValueError("expected HOST:PORT")
        socket.create_connection((url.hostname, url.port), _CONNECT_TIMEOUT_SECONDS).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(
            f"Cannot connect to Ray at {address} ({cause}); set ray (--ray) to the address that "
            "'ray start --head' printed, or to 'local'."
        ) from None
