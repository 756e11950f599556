"""How many workers a training job gets, and of what size."""

from dataclasses import dataclass
from typing import NamedTuple

from sentbank.bank.errors import SentbankError


class Crew(NamedTuple):
    workers: int
    resource: str  # "GPU" or "CPU".
    each: int

    def __str__(self) -> str:
        return f"{self.workers} worker(s) with {self.each} {self.resource}(s) each"


@dataclass(frozen=True)
class Capacity:
    """Each node's GPUs if any can be had, or else its CPUs: now, and once an autoscaler has added all that it may."""

    resource: str
    present: list[int]
    possible: list[int]

    def crew(self, workers: int | None, jobs: int = 1) -> Crew:
        """One job's share among `jobs`: a GPU for each worker, or as many CPUs as each can have on one node."""
        total = sum(self.possible)
        if (workers or 1) > total:
            raise SentbankError(
                f"Training needs a {self.resource} for each of {workers or 1} worker(s), and Ray can have {total}. "
                "Lower --workers, or add nodes."
            )
        if self.resource == "GPU":
            # Unasked, one job does not make an autoscaler add more than a node.
            return Crew(workers or max(1, max(sum(self.present), *self.possible) // jobs), "GPU", 1)
        wanted = min(total, (workers or 1) * jobs)
        cpus = max(cpus for cpus in range(1, max(self.possible) + 1) if self._places(cpus) >= wanted)
        return Crew(workers or 1, "CPU", cpus)

    def crew_for_now(self, workers: int | None, jobs: int) -> Crew:
        """With fewer workers than were asked for, if nodes have left since."""
        return self.crew(workers and min(workers, max(1, sum(self.possible))), jobs)

    def room_for(self, crew: Crew) -> int:
        """How many such jobs can run at once."""
        return self._places(crew.each) // crew.workers

    def _places(self, each: int) -> int:
        return sum(size // each for size in self.possible)
