"""Which lists each query scans."""

from dataclasses import dataclass

import numpy as np

from sentbank.index.codebook import Codebook


@dataclass(frozen=True)
class Probes:
    """Rotated queries, and for each the lists to scan and their centroids' scores."""

    queries: np.ndarray
    lists: np.ndarray
    list_scores: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Probes":
        return Probes(self.queries[chosen], self.lists[chosen], self.list_scores[chosen])


def choose_probes(codebook: Codebook, queries: np.ndarray, count: int) -> Probes:
    return Probes(queries, *codebook.nearest_lists(queries, count))
