"""Making sure that a path on this machine is on the workers' machines too, as it is under NFS or Lustre."""

import os
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from sentbank.bank.errors import SentbankError
from sentbank.bank.store import filesystem

_MAX_PATHS = 16


@dataclass(frozen=True)
class LocalPaths:
    """Each path with some of what lies at or in it, since an empty folder of the same name proves nothing."""

    witnesses: dict[str, list[str]]

    @classmethod
    def among(cls, urls: Iterable[str]) -> "LocalPaths":
        local = [Path(filesystem(url)[1]) for url in urls if "://" not in url.removeprefix("file://")][:_MAX_PATHS]
        return cls({str(path): list(map(str, _witnesses(path))) for path in local})

    def require_visible(self) -> None:
        for path, witnesses in self.witnesses.items():
            if not any(map(os.path.lexists, witnesses)):
                raise SentbankError(
                    f"{path} is on one machine's disk, and the Ray node {socket.gethostname()} cannot see it. "
                    "Use storage that all nodes share, such as s3://…."
                )


def _witnesses(path: Path) -> list[Path]:
    if path.is_dir():
        return list(islice(path.glob("[!.]*"), _MAX_PATHS)) or [path]
    # Of a glob, the folder before the first wildcard.
    return [next(place for place in (path, *path.parents) if place.exists())]
