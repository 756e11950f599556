"""Where units of work run, and how finished units are remembered so that a rerun resumes."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from pydantic import ValidationError

from sentbank.bank.progress import progress_bar
from sentbank.bank.store import Record, Store, blobs_in, fingerprint
from sentbank.bank.usage import meter

Unit = TypeVar("Unit")
Result = TypeVar("Result")
Receipt = TypeVar("Receipt", bound=Record)
_LITTLE_BYTES = 256 << 20


@dataclass(frozen=True)
class Staged(Generic[Unit, Result]):
    """Work on a unit in three steps. Only `compute` takes up a GPU's time, and there the steps overlap."""

    feed: Callable[[Unit], Any]
    compute: Callable[[Any], Any]
    finish: Callable[[Unit, Any], Result]
    bytes_in_transit: int  # About what one unit's steps hand on.

    def __call__(self, unit: Unit) -> Result:
        return self.finish(unit, self.compute(self.feed(unit)))


class Workers(Protocol):
    def width(self, *, gpu: bool = False) -> int:
        """How many units run at once."""

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        """Yield each unit's position and result as it finishes. A unit may run twice, so it must be idempotent.

        With `gpu`, units run on GPU workers if there are any.
        """


class InProcess:
    """Runs units one after another in the caller's process."""

    def width(self, *, gpu: bool = False) -> int:
        return 1

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        return enumerate(map(function, units))


@dataclass(frozen=True)
class OnDemand:
    """The workers that `get` gives, which is not called until there is a use for them."""

    get: Callable[[], Workers]

    def width(self, *, gpu: bool = False) -> int:
        return self.get().width(gpu=gpu)

    def map(
        self, function: Callable[[Unit], Result], units: Sequence[Unit], *, gpu: bool = False
    ) -> Iterator[tuple[int, Result]]:
        return self.get().map(function, units, gpu=gpu) if units else iter(())


def map_files(
    workers: Workers, title: str, function: Callable[[Unit], Result], units: Sequence[Unit], sizes: Sequence[int]
) -> list[Result]:
    """One result per unit, in order, for work that reads `sizes` bytes. Little work does not wait for workers."""
    results: dict[int, Result] = {}
    with progress_bar(title, sum(sizes), "B") as bar:
        for position, result in (workers if sum(sizes) > _LITTLE_BYTES else InProcess()).map(function, units):
            results[position] = result
            bar.update(sizes[position])
    return [results[position] for position in range(len(units))]


def map_resumably(
    workers: Workers,
    store: Store,
    folder: str,
    function: Callable[[Unit], Receipt],
    units: Sequence[Unit],
    receipt_type: type[Receipt],
    *,
    on_done: Callable[[Unit, Receipt], object] = lambda unit, receipt: None,
    gpu: bool = False,
) -> list[Receipt]:
    """Like `Workers.map`, in order, skipping units that left a receipt in `folder` on an earlier run.

    A receipt is named after its unit, so `folder` must be named after every other setting that shapes the result.
    """
    names = list(map(_receipt_name, units))
    left = read_receipts(store, folder, receipt_type, set(names))
    receipts = {position: left[name] for position, name in enumerate(names) if name in left}
    with meter().recalling():
        for position, receipt in receipts.items():
            on_done(units[position], receipt)
    pending = [position for position in range(len(units)) if position not in receipts]
    run: Callable[[Unit], Receipt] = partial(_run_and_record, store, folder, function)
    if isinstance(function, Staged):
        run = replace(function, finish=partial(_run_and_record, store, folder, function.finish))
    for done, receipt in workers.map(run, [units[position] for position in pending], gpu=gpu):
        receipts[pending[done]] = receipt
        on_done(units[pending[done]], receipt)
    return [receipts[position] for position in range(len(units))]


def read_receipts(
    store: Store, folder: str, receipt_type: type[Receipt], wanted: Container[str] | None = None
) -> dict[str, Receipt]:
    """The receipts in a folder, by name. One counts only while the files that it names are still there."""
    receipts: dict[str, Receipt] = {}
    for name in store.names(folder):
        if wanted is None or name in wanted:
            with suppress(ValidationError):
                receipts[name] = receipt_type.model_validate_json(store.read(f"{folder}/{name}") or b"")
    lost = set(store.incomplete(blobs_in(list(receipts.values()))))
    return {name: receipt for name, receipt in receipts.items() if lost.isdisjoint(blobs_in(receipt))}


def _receipt_name(unit: object) -> str:
    return f"{fingerprint(unit)}.json"


def _run_and_record(store: Store, folder: str, function: Callable[..., Receipt], unit: object, *rest: Any) -> Receipt:
    receipt = function(unit, *rest)
    store.write(f"{folder}/{_receipt_name(unit)}", receipt.model_dump_json().encode())
    return receipt
