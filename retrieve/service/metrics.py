"""What the service tells Prometheus."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_SECONDS = (0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("sentbank_requests", "Requests answered.", ["path", "status"], registry=registry)
        self.seconds = Histogram(
            "sentbank_request_seconds", "Time to answer.", ["path"], buckets=_SECONDS, registry=registry
        )
        self.batches = Histogram(
            "sentbank_batch_queries", "Queries searched together.", buckets=[2**n for n in range(11)], registry=registry
        )
        self.queue = Gauge("sentbank_queue_requests", "Searches waiting or running.", registry=registry)
        self.version = Gauge("sentbank_bank_version", "The version of the bank being served.", registry=registry)
        self.healthy = Gauge("sentbank_healthy", "1 if the latest search worked.", registry=registry)


class Measured:
    """ASGI middleware. Paths outside `paths` share a label, so that callers cannot grow the registry."""

    def __init__(self, app: ASGIApp, metrics: Metrics, paths: Collection[str]) -> None:
        self._app, self._metrics, self._paths = app, metrics, paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, path = time.perf_counter(), scope["path"] if scope["path"] in self._paths else "other"

        async def measured_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.requests.labels(path, message["status"]).inc()
                self._metrics.seconds.labels(path).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, measured_send)
