"""The one place that starts Ray or joins a cluster."""

import logging
import os
import secrets
import sys
from pathlib import Path

from sentbank.bank.cache import cache_folder
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import atomic_file
from sentbank.bank.usage import Meter

_embedded_sessions: set[str] = set()


def connect(address: str | None = None) -> None:
    """Join the cluster at `address` or RAY_ADDRESS; without either, start Ray on loopback for this process.

    If this process is already connected to Ray, that connection is used.
    """
    if not is_connected():
        # Under `uv run`, Ray would upload the working directory and launch every worker through uv.
        os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
        address = address or os.environ.get("RAY_ADDRESS")
        if address and address != "local":
            _join(address)
        else:
            _start_embedded()
    from sentbank.bank.nodes import publish

    Meter.publish = publish


def is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_embedded() -> bool:
    """Whether `connect` started the connected Ray, which then ends with this process."""
    import ray

    return ray.get_runtime_context().get_session_name() in _embedded_sessions


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise SentbankError(
            f"Cannot join the Ray cluster at {address}: {error} "
            "Check the address and, if the cluster needs a token, RAY_AUTH_MODE and RAY_AUTH_TOKEN."
        ) from error


def confined_environment() -> dict[str, str]:
    """What to start Ray with. Left alone, it listens on every interface and queries cloud metadata addresses."""
    # This file in HOME is Ray's only switch for the metadata queries. It is read in the background, so it stays.
    private_home = cache_folder("ray-home")
    with atomic_file(private_home / "ray_bootstrap_config.yaml") as file:
        file.write(b"{}")
    return {
        "HOME": str(private_home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this binds loopback and skips the route probe.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        "RAY_ENABLE_AUTO_CONNECT": "0",  # Or a call after Ray has stopped would start another, unconfined.
        "RAY_AUTH_MODE": "token",
        # Ray keeps the first token that it reads, so a second start in this process must use the same one.
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


def _start_embedded() -> None:
    home = str(Path.home())
    os.environ.update(confined_environment())
    try:
        import ray
        from ray._private import ray_constants

        # Ray reads these variables on import, which the caller may have done already.
        ray_constants.ENABLE_RAY_CLUSTER = False
        ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
        ray._raylet.Config.initialize("")
        ray.init(
            address="local",
            include_dashboard=False,
            resources={"TPU": 0},
            runtime_env={"env_vars": {"HOME": home}},
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    finally:
        os.environ["HOME"] = home
    _embedded_sessions.add(ray.get_runtime_context().get_session_name())
