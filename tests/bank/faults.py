"""Making one chosen write to a bank go wrong."""

import errno
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from sentbank.bank.store import Store

SURVIVABLE = ("full disk", "partial upload", "lost reply", "silent truncation")
FATAL = ("killed before", "killed after")


@dataclass
class Fault:
    """Strikes write number `at` among those under `folder`. `writes` counts them, and `struck` is the path hit."""

    kind: str
    at: int
    folder: str = ""
    writes: int = 0
    struck: str | None = None


@contextmanager
def inject(fault: Fault) -> Iterator[None]:
    write = Store.write

    def faulty_write(store, path, data, *, exclusive=False):
        counted = path.startswith(fault.folder) and not path.startswith("leases/")
        fault.writes += counted
        if not counted or fault.writes != fault.at + 1:
            return write(store, path, data, exclusive=exclusive)
        fault.struck = path
        # A manifest is created by one conditional request, which leaves all or nothing.
        if fault.kind in ("partial upload", "silent truncation") and not exclusive:
            write(store, path, bytes(data)[: memoryview(data).nbytes // 2])
            if fault.kind == "silent truncation":
                return None
        if fault.kind in ("lost reply", "killed after"):
            write(store, path, data, exclusive=exclusive)
        if fault.kind in FATAL:
            os.kill(os.getpid(), signal.SIGKILL)
        code = errno.ENOSPC if fault.kind == "full disk" else errno.ECONNRESET
        raise OSError(code, os.strerror(code))

    def put_file_by_write(store, folder, suffix, source: Path):
        return store.put(folder, suffix, source.read_bytes())

    with mock.patch.object(Store, "write", faulty_write), mock.patch.object(Store, "put_file", put_file_by_write):
        yield
