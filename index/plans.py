"""How hard an index must be searched, as its manifest records it."""

from sentbank.bank.store import Record


class Plan(Record):
    """How hard to search for up to `k` neighbours."""

    k: int
    probes: int  # How many lists, if every query scans the same number.
    # If set, a query instead scans the lists that fall short of its nearest by at most this much, which costs less.
    reach: float | None = None
    candidates: int
    rescore: bool = False  # Whether to encode again the sentences that are too close to the cut to call.


class Tuning(Record):
    target: float
    recall: float  # Estimated at k=10, with sentences of the bank as queries.
    plans: tuple[Plan, ...]
