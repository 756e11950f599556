"""The one socket that callers reach."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from sentbank.bank.errors import SentbankError
from sentbank.retrieve.service.batching import ANSWER_SECONDS

SAFETY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # A deleted sentence must not live on in a cache.
    "Cache-Control": "no-store",
}
# Each connection may hold a body, so this bounds memory.
_CONNECTIONS_BEYOND_QUEUES = 1024
# Longer than load balancers keep an idle connection, so that they never reuse one that is just being closed.
_KEEP_ALIVE_SECONDS = 75


def listen(host: str, port: int) -> socket.socket:
    if not 0 <= port < 1 << 16:
        raise SentbankError(f"--port must be from 1 to 65535, or 0 for any free port, not {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(("127.0.0.1" if host == "localhost" else host, port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise SentbankError(f"Cannot listen on {host} port {port}: {cause}. Choose another --port or --host.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


@contextmanager
def answering(app: ASGIApp, listener: socket.socket, max_queue: int) -> Iterator[None]:
    """Answer HTTP in a thread. On leaving, the requests in hand are finished first."""
    config = uvicorn.Config(
        app,
        http="h11",  # The default parser takes headers of any size.
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=list(SAFETY_HEADERS.items()),
        limit_concurrency=2 * max_queue + _CONNECTIONS_BEYOND_QUEUES,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=ANSWER_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="sentbank-http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
