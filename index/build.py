"""Bringing a bank's index up to date: encode what is new or damaged, write shards, tune, and commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sentbank.bank.damage import known_damage
from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.leases import writing
from sentbank.bank.manifest import Manifest, commit, open_manifest
from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.store import Record, Store, blobs_in, fingerprint
from sentbank.bank.workers import InProcess, Workers, map_files, map_resumably
from sentbank.index.assembly import Assembled, Assembly, assemble
from sentbank.index.coding import Codes, code_slice, slices
from sentbank.index.encoders.prepare import DEFAULT_MODEL
from sentbank.index.estimate import announce_time
from sentbank.index.generation import Generation, ShardFiles, Space, Tuning
from sentbank.index.sharding import MAX_SHARDS, shard_ranges
from sentbank.index.space import make_space, mend_space
from sentbank.index.wanted import Wanted

DEFAULT_RECALL = 0.9
_MAX_RECALL = 0.99

# Finds how hard these shards must be searched to reach a recall.
Tune = Callable[[Store, Manifest, Space, Sequence[ShardFiles], float], Tuning]


class IndexReport(Record):
    version: int
    sentences: int
    encoded: int
    encoder: str
    shards: int
    recall: float

    def __str__(self) -> str:
        return (
            f"Encoded {self.encoded:,} sentences with {self.encoder}.\n"
            f"Version {self.version} has {self.sentences:,} sentences in {self.shards} shard(s), "
            f"with an estimated recall of {self.recall:.2f} at k=10."
        )


def build_index(
    store: Store,
    workers: Workers,
    tune: Tune,
    *,
    encoder: str | None = None,
    shards: int | None = None,
    recall: float | None = None,
    rebuild: bool = False,
) -> IndexReport:
    """Index whatever is not indexed yet. Without `encoder` or `recall`, a bank keeps the ones that it has."""
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise SentbankError(f"--shards must be from 1 to {MAX_SHARDS:,}, not {shards}.")
    if recall is not None and not 0 < recall <= _MAX_RECALL:
        raise SentbankError(f"--recall is a share above 0 and at most {_MAX_RECALL}, such as 0.95; not {recall}.")
    manifest = _open_for_indexing(store)
    if encoder is None and manifest.index is None:
        encoder = DEFAULT_MODEL
    wanted = None if encoder is None else Wanted.named(encoder)
    if rebuild and wanted is None:
        wanted = Wanted.as_before(store, Generation.required(store, manifest).space)

    with writing(store):
        build = _Build(store, workers, _open_for_indexing(store))
        while True:
            try:
                return build.run(tune, wanted, shards, recall, rebuild=rebuild)
            except (DamagedError, FileNotFoundError) as error:
                build.require_undisturbed(open_manifest(store))
                path = getattr(error, "url", "").removeprefix(f"{store.url}/")
                if not path.startswith("work/") or store.read(path) is None:
                    raise
                store.remove(path)  # Its receipt is then void, so that one unit is done again.


def without_deleted(store: Store, workers: Workers, manifest: Manifest, deleted: np.ndarray) -> dict[str, Any]:
    """The manifest's index with its shards written again, without the deleted sentences. Nothing is encoded."""
    generation = Generation.required(store, manifest)
    touched = [shard for shard in generation.shards if len(shard.among(deleted))]
    units = [Assembly.of(shard.first_id, shard.end_id, manifest.parts, [], [shard]) for shard in touched]
    write = partial(assemble, store, generation.space.codebook)
    written = map_files(workers, "Purging shards", write, units, [shard.records.size for shard in touched])
    replacements = {old: new.shard for old, new in zip(touched, written, strict=True)}
    shards = tuple(filter(None, (replacements.get(shard, shard) for shard in generation.shards)))
    return generation.model_copy(update={"shards": shards}).model_dump(mode="json")


def _open_for_indexing(store: Store) -> Manifest:
    manifest = open_manifest(store)
    if manifest.sentences == 0:
        raise SentbankError(f"The bank at {store.url} has no sentences to index. Add some with `sentbank ingest`.")
    return manifest


@dataclass(frozen=True)
class _Build:
    store: Store
    workers: Workers
    manifest: Manifest

    def run(
        self, tune: Tune, wanted: Wanted | None, shard_count: int | None, recall: float | None, *, rebuild: bool
    ) -> IndexReport:
        store, manifest = self.store, self.manifest
        current = Generation.of(manifest)
        if current:
            store.remove(current.work)  # Still there if its build was killed just after the commit.
            wanted = wanted if rebuild else self._replacement(current.space, wanted)
        work = f"work/index-{fingerprint(manifest.index, wanted and (wanted.revision, wanted.name.static))}"
        target = recall or (current.tuning.target if current else DEFAULT_RECALL)
        kept = None if wanted else current
        space = kept.space if kept else self._new_space(work, wanted)
        folder = f"{work}/{fingerprint(space)}"

        old = kept.shards if kept else ()
        damaged = known_damage(store, blobs_in(old))
        sound = [shard for shard in old if damaged.isdisjoint(blobs_in(shard))]
        indexed = kept.end_id if kept else 0
        ranges = [(shard.first_id, shard.end_id) for shard in old if shard not in sound] + [(indexed, manifest.next_id)]
        codes = self._encode(folder, space, ranges, announce=kept is not None)
        appended = [unit for unit in codes if unit.first_id >= indexed and unit.rows]
        shards = self._assemble(
            folder, space, shard_ranges(old, appended, space.layout.shard_rows, shard_count), codes, sound
        )

        if kept and (shards, target, manifest.next_id) == (kept.shards, kept.tuning.target, kept.end_id):
            generation = kept
        else:
            tuning = tune(store, manifest, space, shards, target)
            generation = Generation(space=space, shards=shards, end_id=manifest.next_id, tuning=tuning, work=work)
            manifest = commit(store, partial(self._with_index, generation))
        store.remove(work)
        return IndexReport(
            version=manifest.version,
            sentences=manifest.sentences,
            encoded=sum(unit.rows for unit in codes),
            encoder=space.name,
            shards=len(shards),
            recall=generation.tuning.recall,
        )

    def require_undisturbed(self, newest: Manifest) -> None:
        """Appends and deletions since the start do no harm; another index, or rewritten parts, do."""
        if newest.index != self.manifest.index or newest.parts[: len(self.manifest.parts)] != self.manifest.parts:
            raise SentbankError(
                f"Another job changed the index of {self.store.url} first, so this one committed nothing. "
                "Run it again to index whatever is left."
            )

    def _with_index(self, generation: Generation, newest: Manifest) -> Manifest:
        self.require_undisturbed(newest)
        return newest.model_copy(update={"index": generation.model_dump(mode="json")})

    def _replacement(self, space: Space, wanted: Wanted | None) -> Wanted | None:
        """The encoder of a new generation, or None if the present one can go on."""
        if wanted and not wanted.matches(space):
            notice(f"The index was built with another encoder or revision ({space.name}), so it is built anew.")
            return wanted
        if not mend_space(self.store, space):
            notice("The index's encoder or codebook is damaged beyond repair, so it is built anew.")
            return wanted or Wanted.named(space.name)
        if space.is_outgrown(self.manifest.sentences):
            notice(
                f"The bank has outgrown a codebook trained on {space.trained_on:,} sentences, so it is indexed anew."
            )
            return wanted or Wanted.as_before(self.store, space)
        return None

    def _new_space(self, work: str, wanted: Wanted | None) -> Space:
        assert wanted is not None

        def make(_: str) -> Space:
            return make_space(self.store, self.workers, work, self.manifest, wanted)

        while True:
            [space] = map_resumably(InProcess(), self.store, work, make, ["space"], Space)
            if not space.is_outgrown(self.manifest.sentences):
                return space
            self.store.remove(work)

    def _encode(self, folder: str, space: Space, ranges: list[tuple[int, int]], *, announce: bool) -> list[Codes]:
        units = [unit for first_id, end_id in ranges for unit in slices(self.manifest.parts, first_id, end_id, space)]
        total = sum(unit.likely_rows for unit in units)
        if announce:
            announce_time(
                self.store, self.workers, self.manifest, space.model, space.layout, total, static=bool(space.table)
            )
        with progress_bar("Encoding", total, "sentences") as bar:
            return map_resumably(
                self.workers,
                self.store,
                folder,
                partial(code_slice, self.store, folder, space),
                units,
                Codes,
                on_done=lambda unit, _: bar.update(unit.likely_rows),
                gpu=True,
            )

    def _assemble(
        self, folder: str, space: Space, ranges: list[tuple[int, int]], codes: list[Codes], sound: list[ShardFiles]
    ) -> tuple[ShardFiles, ...]:
        shards: dict[tuple[int, int], ShardFiles | None] = {(shard.first_id, shard.end_id): shard for shard in sound}
        pending = [bounds for bounds in ranges if bounds not in shards]
        with progress_bar("Writing shards", len(pending), "shards") as bar:
            written = map_resumably(
                self.workers,
                self.store,
                folder,
                partial(assemble, self.store, space.codebook),
                [Assembly.of(*bounds, self.manifest.parts, codes, sound) for bounds in pending],
                Assembled,
                on_done=lambda *_: bar.update(),
            )
        shards.update(zip(pending, (result.shard for result in written), strict=True))
        return tuple(filter(None, map(shards.get, ranges)))
