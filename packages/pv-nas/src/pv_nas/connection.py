"""Reaching a Ray cluster, or starting one that stays on this machine."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from pv_nas.errors import SearchError

try:
    import ray
except ImportError as error:
    raise SearchError('a cluster needs Ray: pip install "pv-nas[ray]"') from error

TIMEOUT_S = 10


@contextmanager
def connect(address: str) -> Iterator[None]:
    """Be connected to Ray for the block. "auto" starts a cluster. A connection that is open already is left so."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        if (
            threading.current_thread() is threading.main_thread()
            and (own := signal.getsignal(signal.SIGTERM)) is not None
        ):
            stack.callback(signal.signal, signal.SIGTERM, own)  # Ray puts its own in place for good
        stack.callback(ray.shutdown, wait_for_processes=True)
        if address == "auto":
            _start()
        else:
            _join(address)
        yield


def _start() -> None:
    """Left to itself, Ray listens on every interface, and asks three clouds' metadata addresses where it runs.

    Its API server does the asking even with the dashboard and usage statistics off. No option stops that, and a
    search has no use for the server. If a release renames what is patched here, no cluster starts.
    """
    # The first is how Ray keeps to the loopback on Windows and macOS. It is read on import, and by each new process.
    settings = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        patch.dict(os.environ, settings),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        _init("cannot start a local Ray cluster", "local", include_dashboard=False, num_cpus=_pinned_cpus())


def _join(address: str) -> None:
    failure = f"cannot reach a Ray cluster at {address}"
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError('expected HOST:PORT, or "auto" to start a local one')
        # Ray would try for minutes.
        socket.create_connection((parts.hostname, parts.port), TIMEOUT_S).close()
    except (OSError, ValueError) as error:
        raise SearchError(f"{failure}: {getattr(error, 'strerror', None) or error}") from None
    with patch.dict(os.environ, RAY_gcs_server_port_wait_time_s="1"):  # attempts, if something else answers there
        _init(failure, address)


def _init(failure: str, address: str, **options: Any) -> None:
    try:
        with patch("ray._private.worker.listen_error_messages"):  # it prints each worker's death to standard output
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:
        raise SearchError(" ".join(f"{failure}: {error}".split())) from error


def _pinned_cpus() -> int | None:
    """Ray heeds a container's limit, but not the processors that this process is kept to."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return None if allowed == os.cpu_count() else allowed
