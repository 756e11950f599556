"""The command that puts a bank behind HTTP."""

from typing import Annotated

from sentbank.cli.options import Address, Bank, Holders, Version, option


def serve(
    bank: Bank,
    host: Annotated[str, option("Listen here. Anything but loopback needs a token.", metavar="ADDRESS")] = "127.0.0.1",
    port: Annotated[int, option("0 takes any free port.", metavar="N")] = 8000,
    token_file: Annotated[
        str | None, option("Holds the token that callers must send. SENTBANK_TOKEN does too.", metavar="FILE")
    ] = None,
    max_results: Annotated[int, option("The most that k times a request's queries may be.", metavar="N")] = 10_000,
    max_queue: Annotated[int, option("Answer 503 while this many requests are in hand.", metavar="N")] = 256,
    searchers: Annotated[int, option("Ray Serve replicas: a core and an index each.", metavar="N")] = 1,
    version: Version = None,
    address: Address = None,
    workers: Holders = None,
    replicas: Annotated[int, option("Hold each shard in this many actors, so that one may die.", metavar="N")] = 1,
) -> None:
    """Answer searches over HTTP, with a page to try them on."""
    options = dict(locals())
    from sentbank import api

    api.serve(**options)
