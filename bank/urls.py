"""Naming a location without the credentials that its URL may carry."""

import os
import re

Location = str | os.PathLike[str]

# The user and password of a URL. The syntax suits both Python and Arrow.
USERINFO = r"://[^/?#\s]*@"
_HTTP_QUERY = re.compile(r"(https?://[^?\s]*)\?[^\s'\"]*", re.IGNORECASE)


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def without_secrets(message: str) -> str:
    """A message whose URLs have lost their user, password and query, where signed links keep their tokens."""
    return _HTTP_QUERY.sub(r"\1", re.sub(USERINFO, "://", message))


def public_name(url: Location) -> str:
    """What may be stored and shown of a path or URL."""
    url = os.fspath(url)
    return without_secrets(url.partition("?")[0] if is_http(url) else url)
