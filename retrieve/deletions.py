"""Keeping up with a bank's deletions while one version of it stays open."""

import numpy as np

from sentbank.bank.manifest import Manifest, latest_manifest, newest_version, read_ids
from sentbank.bank.store import Store


class Deletions:
    def __init__(self, store: Store, opened: Manifest) -> None:
        self._store = store
        self._purged = opened.purged
        self._known: tuple[int, np.ndarray] = (0, np.empty(0, np.int64))

    def current(self) -> np.ndarray:
        """The sorted ids to leave out. Those compacted away before this version are in none of its shards."""
        version = newest_version(self._store)
        if version != self._known[0]:
            newest = latest_manifest(self._store)
            compacted_since = newest.purged != self._purged
            deleted = read_ids(self._store, newest.deletions + (newest.purged if compacted_since else ()))
            self._known = version, deleted
        return self._known[1]
