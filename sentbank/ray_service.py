"""The search service as a Ray Serve application behind Serve's own proxy, which is what a RayService needs."""

import os
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt
from ray import serve
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentbank.api.serving import MAX_QUEUE, MAX_RESULTS
from sentbank.bank.errors import SentbankError
from sentbank.bank.store import Store
from sentbank.retrieve.searcher import open_searcher
from sentbank.retrieve.service.app import create_app
from sentbank.retrieve.service.guard import TOKEN_VARIABLE, read_token
from sentbank.retrieve.service.listening import SAFETY_HEADERS
from sentbank.retrieve.service.messages import Limits
from sentbank.retrieve.service.searching import in_this_process
from sentbank.retrieve.service.slow_lane import SlowLane
from sentbank.retrieve.service.versions import ServedBank
from sentbank.retrieve.shards import in_process


class Arguments(BaseModel):
    """As for `sentbank serve`."""

    model_config = ConfigDict(extra="forbid")
    bank: str
    version: int | None = None
    max_results: PositiveInt = MAX_RESULTS
    max_queue: PositiveInt = MAX_QUEUE


def application(args: Arguments) -> Any:
    # Enough requests get in for a batch to form, and for a full queue to be answered with 503.
    search = serve.deployment(serve.ingress()(Search), name="Search", max_ongoing_requests=2 * args.max_queue + 16)
    return search.bind(args)


class Search:
    """Each replica holds the whole index, and follows the bank's versions by itself."""

    def __init__(self, args: Arguments) -> None:
        self._opened = ExitStack()
        if TOKEN_VARIABLE not in os.environ:
            raise SentbankError(f"Set {TOKEN_VARIABLE} on every node to the token that callers must send.")
        token, store = read_token("", None), Store(args.bank)
        deploy = partial(in_this_process, partial(open_searcher, store, in_process))
        bank = self._opened.enter_context(ServedBank(store, deploy, args.version))
        slow_lane = self._opened.enter_context(closing(SlowLane(ServedBank(store, deploy, args.version))))
        self._routes = create_app(bank, slow_lane, token, Limits(args.max_results, args.max_queue), 1)

    def __serve_build_asgi_app__(self) -> ASGIApp:
        return _WithSafetyHeaders(self._routes)

    def __del__(self) -> None:
        self._opened.close()


class _WithSafetyHeaders:
    """`sentbank serve` has its own server add these."""

    def __init__(self, routes: ASGIApp) -> None:
        self._routes = routes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SAFETY_HEADERS)
            await send(message)

        if scope["type"] == "http":
            await self._routes(scope, receive, with_headers)
