"""The HTTP routes."""

from collections.abc import Awaitable, Callable
from importlib import metadata, resources
from typing import Any, Literal

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from sentbank.retrieve.service.batching import Answer, Batcher
from sentbank.retrieve.service.downloads import as_csv
from sentbank.retrieve.service.guard import Guard, refuse
from sentbank.retrieve.service.messages import Found, Health, Info, Limits, Problem, Refusal, Search
from sentbank.retrieve.service.metrics import Measured, Metrics
from sentbank.retrieve.service.slow_lane import SlowLane
from sentbank.retrieve.service.versions import ServedBank

_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_PUBLIC = {*_PAGE, "/health", "/openapi.json"}
_PRIVATE = {"/search", "/info", "/metrics"}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request is at fault."},
    503: {"model": Problem, "description": "The server is too busy, or cannot read the bank."},
}


def create_app(bank: ServedBank, slow_lane: SlowLane, token: str | None, limits: Limits, searchers: int) -> ASGIApp:
    metrics = Metrics()

    def run(searches: list[Search]) -> list[Answer]:
        metrics.batches.observe(sum(len(search.queries) for search in searches))
        return (slow_lane if searches[0].is_slow else bank).search(searches)

    ordinary, slow = Batcher(run, limits, searchers), Batcher(run, limits, searchers)
    metrics.queue.set_function(lambda: ordinary.in_hand + slow.in_hand)
    metrics.version.set_function(lambda: bank.about.version)
    metrics.healthy.set_function(lambda: bank.is_healthy)

    app = FastAPI(
        title="sentbank",
        summary="Nearest neighbours from a bank of sentences.",
        version=metadata.version("sentbank"),
        # FastAPI's documentation pages load their scripts from other hosts.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses=_PROBLEMS,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys([Refusal, RequestValidationError, HTTPException], _problem),
    )

    @app.post("/search", response_model=Found, responses={200: {"content": {"text/csv": {}}}})
    async def search(search: Search, format: Literal["json", "csv"] = "json") -> Response:
        """Each query's nearest sentences, best first."""
        answer = await (slow if search.is_slow else ordinary).search(search)
        if format == "json":
            return Response(to_json(answer), media_type="application/json")
        attachment = {"Content-Disposition": 'attachment; filename="neighbours.csv"'}
        return Response(as_csv(answer["results"]), headers=attachment, media_type="text/csv")

    @app.get("/info")
    async def info() -> Info:
        """What is being served."""
        return Info(**vars(bank.about), max_results=limits.max_results)

    @app.get("/health")
    async def health() -> Health:
        """Whether the latest search worked. An idle server makes one of its own every few seconds."""
        if not bank.is_healthy:
            raise Refusal(503, "Searches are failing. The server's log says why.")
        return Health(status="ok")

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def prometheus() -> Response:
        """Counts and timings, for Prometheus."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    for path, (name, media_type) in _PAGE.items():
        app.get(path, include_in_schema=False)(_page_file(name, media_type))
    if token is not None:
        _describe_token(app.openapi())
    return Measured(Guard(app, token, _PUBLIC), metrics, _PUBLIC | _PRIVATE)


def _page_file(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (resources.files(__package__) / "page" / name).read_bytes()

    async def page_file() -> Response:
        return Response(content, media_type=media_type)

    return page_file


def _describe_token(schema: dict[str, Any]) -> None:
    """The guard checks the token before FastAPI sees a request, so FastAPI does not know of it."""
    schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path in _PRIVATE:
        for operation in schema["paths"][path].values():
            operation["security"] = [{"token": []}]


async def _problem(request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        place = "body" if first["type"] == "json_invalid" else ".".join(map(str, first["loc"][1:])) or "body"
        return refuse(Refusal(422, f"{ascii(place[:100])[1:-1]}: {first['msg']}. See /openapi.json."))
    if isinstance(error, HTTPException):
        response = refuse(Refusal(error.status_code, f"{error.detail}. See /openapi.json."))
        response.headers.update(error.headers or {})
        return response
    return refuse(error)
