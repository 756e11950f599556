"""Who may ask, and how much they may send. This runs before anything else reads a request."""

import asyncio
import hmac
import ipaddress
import os
import re
from collections.abc import Collection
from pathlib import Path

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sentbank.bank.errors import SentbankError
from sentbank.bank.urls import Location
from sentbank.retrieve.service.messages import MAX_BODY_BYTES, Refusal

TOKEN_VARIABLE = "SENTBANK_TOKEN"
BODY_SECONDS = 10
_TOKEN = re.compile(r"[!-~]{16,1024}")
_MAKE_ONE = "`openssl rand -hex 32` makes a good one"
_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:]+)\]|([0-9a-z.-]+))(?::[0-9]+)?")
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}


def is_loopback(host: str) -> bool:
    """Without asking DNS, whose answers a stranger may control."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def read_token(host: str, file: Location | None) -> str | None:
    """The token that callers must send. Only loopback may go without one."""
    if file is None:
        place, token = TOKEN_VARIABLE, os.environ.get(TOKEN_VARIABLE)
    else:
        try:
            place, token = "--token-file", Path(file).read_text(errors="replace")
        except OSError as error:
            # The name is not repeated, in case the token itself was given by mistake.
            raise SentbankError(f"Cannot read --token-file: {error.strerror}. Give the name of a file.") from None
    if token is None:
        if is_loopback(host):
            return None
        raise SentbankError(
            f"Other machines can reach --host {host!r}, so it needs a token. "
            f"Set {TOKEN_VARIABLE} or give --token-file; {_MAKE_ONE}."
        )
    if not _TOKEN.fullmatch(token := token.strip()):
        raise SentbankError(f"{place} must hold 16 to 1,024 ASCII characters without spaces; {_MAKE_ONE}.")
    return token


def refuse(refusal: Refusal) -> Response:
    return JSONResponse({"error": refusal.message}, refusal.status, _HEADERS_BY_STATUS.get(refusal.status))


class Guard:
    """ASGI middleware. `public` paths tell nothing about the bank, so they need no token."""

    def __init__(self, app: ASGIApp, token: str | None, public: Collection[str]) -> None:
        self._app, self._token, self._public = app, token, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            self._admit(request.headers, is_public=scope["path"] in self._public)
            if request.method == "POST" and scope["path"] not in self._public:
                receive = _replay(await _json_body(request), receive)
        except Refusal as refusal:
            await refuse(refusal)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await self._app(scope, receive, send)

    def _admit(self, headers: Headers, *, is_public: bool) -> None:
        if self._token is None:
            # A web page can point a name of its own at 127.0.0.1, but its requests still carry that name.
            host = _HOST_HEADER.fullmatch(headers.get("host", "").lower())
            if not (host and is_loopback(host[1] or host[2])):
                raise Refusal(
                    403, f"This server answers only as localhost. To use another name, start it with {TOKEN_VARIABLE}."
                )
        elif not is_public:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
                raise Refusal(401, "Send this server's token in the header `Authorization: Bearer TOKEN`.")


async def _json_body(request: Request) -> bytes:
    # Browsers do not let other sites send this type without asking first, and this server never says yes.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "Send JSON, with the header `Content-Type: application/json`.")
    too_large = Refusal(413, f"A request may have at most {MAX_BODY_BYTES:,} bytes. Send fewer queries at a time.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise too_large
    except TimeoutError:
        raise Refusal(408, f"The request's body did not arrive within {BODY_SECONDS} seconds.") from None
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed
