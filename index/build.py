"""Bringing a bank's index up to date: encode what is new or damaged, write shards, tune, and commit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sentbank.bank.damage import known_damage
from sentbank.bank.errors import DamagedError, SentbankError
from sentbank.bank.leases import writing
from sentbank.bank.manifest import Manifest, commit, open_manifest
from sentbank.bank.progress import notice, progress_bar
from sentbank.bank.store import Blob, Record, Store, blobs_in, fingerprint
from sentbank.bank.workers import InProcess, Workers, map_files, map_resumably
from sentbank.index.assembly import Assembled, Assembly, absorbed_codes, assemble
from sentbank.index.blueprint import Blueprint
from sentbank.index.coding import Codes, Slice, code_vectors, slice_coder, slices
from sentbank.index.encoders.load import has_cuda
from sentbank.index.encoders.prepare import DEFAULT_MODEL
from sentbank.index.estimate import Job, announce_time
from sentbank.index.generation import INDEX_FOLDER, Generation, ShardFiles, Space
from sentbank.index.layout import Sizing
from sentbank.index.plans import Tuning
from sentbank.index.sharding import MAX_SHARDS, shard_ranges
from sentbank.index.space import make_space, mend_space
from sentbank.index.stored_codes import decoded_sample
from sentbank.index.vector_files import VectorFiles, VectorSlice
from sentbank.index.wanted import Wanted

DEFAULT_RECALL = 0.9
_MAX_RECALL = 0.99
_SHARD_RECEIPTS = "shards"
# A little job has at most this many sentences to encode: by whether the encoder is static.
_LITTLE = {True: 1_000_000, False: 10_000}
Unit = TypeVar("Unit", Slice, VectorSlice)

# Finds how hard shards must be searched to reach a recall. The last argument is the queries, if there is no encoder.
Tune = Callable[[Store, Space, Sequence[ShardFiles], float, tuple[np.ndarray, np.ndarray] | None], Tuning]


class IndexReport(Record):
    version: int
    sentences: int
    encoded: int
    encoder: str
    shards: int
    recall: float

    def __str__(self) -> str:
        return (
            f"Indexed {self.encoded:,} sentences (encoder: {self.encoder}).\n"
            f"Version {self.version} has {self.sentences:,} sentences in {self.shards} shard(s), "
            f"with an estimated recall of {self.recall:.2f} at k=10."
        )


def build_index(
    store: Store,
    workers: Workers,
    tune: Tune,
    *,
    encoder: str | None = None,
    vectors: str | None = None,
    factory: str | None = None,
    memory: str | int | None = None,
    shards: int | None = None,
    recall: float | None = None,
    rebuild: bool = False,
    for_little: Workers | None = None,
) -> IndexReport:
    """Index whatever is not indexed yet. A bank keeps the encoder, sizing and recall that are not given.

    `for_little` takes a job that would be over before `workers` had made up for their start.
    """
    if shards is not None and not 1 <= shards <= MAX_SHARDS:
        raise SentbankError(f"--shards must be from 1 to {MAX_SHARDS:,}, not {shards}.")
    if recall is not None and not 0 < recall <= _MAX_RECALL:
        raise SentbankError(f"--recall is a share above 0 and at most {_MAX_RECALL}, such as 0.95; not {recall}.")
    sizing = Sizing.given(factory, memory)
    manifest = _open_for_indexing(store)
    if encoder is None and vectors is None and manifest.index is None:
        encoder = DEFAULT_MODEL
    given = None if vectors is None else VectorFiles.open(vectors, store)
    asked = Blueprint(None if encoder is None else Wanted.named(encoder), given, sizing)

    with writing(store):
        build = _Build(store, workers, for_little, _open_for_indexing(store))
        redone: set[str] = set()
        while True:
            try:
                return build.run(tune, asked, shards, recall, rebuild=rebuild)
            except (DamagedError, FileNotFoundError) as error:
                build.require_undisturbed(newest := open_manifest(store))
                path = getattr(error, "url", "").removeprefix(f"{store.url}/")
                committed = {blob.path for blob in blobs_in(newest.index)}
                if not path.startswith(("work/", f"{INDEX_FOLDER}/")) or path in committed | redone:
                    raise
                redone.add(path)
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


@dataclass
class _Build:
    store: Store
    workers: Workers
    for_little: Workers | None
    manifest: Manifest

    def run(
        self, tune: Tune, asked: Blueprint, shard_count: int | None, recall: float | None, *, rebuild: bool
    ) -> IndexReport:
        store, manifest = self.store, self.manifest
        current = Generation.of(manifest)
        if current:
            store.remove(current.work)  # Still there if its build was killed just after the commit.
        damaged = known_damage(store, blobs_in(current.shards if current else ()))
        blueprint = self._replacement(current, asked, bool(damaged), rebuild=rebuild) if current else asked
        work = f"work/index-{fingerprint(manifest.index, blueprint and blueprint.fingerprint)}"
        target = recall or (current.tuning.target if current else DEFAULT_RECALL)
        kept = None if blueprint else current
        if blueprint and blueprint.sizing:
            blueprint.sizing.check_shards(blueprint.layout(manifest.sentences), manifest.sentences, shard_count)
        elif kept:
            kept.space.sizing.check_shards(kept.space.layout, manifest.sentences, shard_count)
        old = kept.shards if kept else ()
        sound = [shard for shard in old if damaged.isdisjoint(blobs_in(shard))]
        indexed = kept.end_id if kept else 0
        ranges = [(shard.first_id, shard.end_id) for shard in old if shard not in sound] + [(indexed, manifest.next_id)]
        if self.for_little and self._is_little(blueprint, kept, ranges, shard_count):
            self.workers = self.for_little

        space = kept.space if kept else self._new_space(work, blueprint)
        folder = f"{work}/{fingerprint(space)}"
        if blueprint and blueprint.vectors:
            units = blueprint.vectors.slices(store, manifest)
            codes = self._code(folder, units, partial(code_vectors, store, folder, space), gpu=False)
        else:
            codes = self._encode(folder, space, ranges, announce=kept is not None)
        appended = [unit for unit in codes if unit.first_id >= indexed and unit.rows]
        bounds = shard_ranges(old, appended, space.layout.shard_rows, shard_count)
        shards = self._assemble(folder, space, bounds, codes, sound, frees_codes=not (blueprint and blueprint.vectors))

        if kept and (shards, target, manifest.next_id) == (kept.shards, kept.tuning.target, kept.end_id):
            generation = kept
        else:
            queries = None if space.encoder else decoded_sample(store, space.codebook, shards, codes)
            tuning = tune(store, space, shards, target, queries)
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

    def _is_little(
        self, blueprint: Blueprint | None, kept: Generation | None, ranges: list[tuple[int, int]], shards: int | None
    ) -> bool:
        is_static = (
            kept.space.is_static if kept else bool(blueprint and blueprint.wanted and blueprint.wanted.is_static)
        )
        encoded = min(self.manifest.sentences, sum(end - first for first, end in ranges))
        # Given a count, an append moves the bounds of every shard.
        is_resharded = kept and shards is not None and (encoded or shards != len(kept.shards))
        if has_cuda():  # Ray's actors use every card, and let go of them before the next stage.
            return self.manifest.sentences <= _LITTLE[False]
        return encoded <= _LITTLE[is_static] and not (is_resharded and self.manifest.sentences > _LITTLE[True])

    def _with_index(self, generation: Generation, newest: Manifest) -> Manifest:
        self.require_undisturbed(newest)
        return newest.model_copy(update={"index": generation.model_dump(mode="json")})

    def _replacement(
        self, current: Generation, asked: Blueprint, shards_damaged: bool, *, rebuild: bool
    ) -> Blueprint | None:
        """What to make a new generation from, or None if the present one can go on."""
        store, space = self.store, current.space
        intact, reason = True, asked.difference(space)
        # A build from a new source reads nothing of the old one, so has no need to mend it.
        if not ((reason or rebuild) and (asked.wanted or asked.vectors)) and not mend_space(store, space):
            intact, reason = False, "The index's encoder or codebook is damaged beyond repair"
        elif not reason and space.is_outgrown(self.manifest.sentences):
            reason = f"The bank has outgrown an index laid out for {space.trained_on:,} sentences"
        elif not reason and not space.encoder and (shards_damaged or current.unindexed(store, self.manifest)):
            reason = "The index lacks some sentences and has no encoder"
        if not (reason or rebuild):
            return None
        blueprint = asked.completed(store, space, intact=intact)
        if reason:
            notice(f"{reason}, so it is built anew.")
        return blueprint

    def _new_space(self, work: str, blueprint: Blueprint | None) -> Space:
        assert blueprint is not None
        blueprint.check(self.store, self.manifest)

        def make(_: str) -> Space:
            return make_space(self.store, self.workers, work, self.manifest, blueprint)

        while True:
            [space] = map_resumably(InProcess(), self.store, work, make, ["space"], Space)
            if not space.is_outgrown(self.manifest.sentences):
                return space
            self.store.remove(work)

    def _encode(self, folder: str, space: Space, ranges: list[tuple[int, int]], *, announce: bool) -> list[Codes]:
        if not space.encoder:
            return []
        units = [unit for first_id, end_id in ranges for unit in slices(self.manifest.parts, first_id, end_id, space)]
        absorbed = absorbed_codes(self.store, f"{folder}/{_SHARD_RECEIPTS}")
        pending = [unit for unit in units if (unit.first_id, unit.end_id) not in absorbed]
        if announce:
            total = sum(unit.likely_rows for unit in pending)
            job = Job(total, self.manifest.sentences, space.layout, distilled=bool(space.table), is_new=False)
            announce_time(self.store, self.workers, self.manifest, space.model, job)
        coded = iter(self._code(folder, pending, slice_coder(self.store, folder, space), gpu=not space.is_static))
        return [absorbed.get((unit.first_id, unit.end_id)) or next(coded) for unit in units]

    def _code(self, folder: str, units: Sequence[Unit], code: Callable[[Unit], Codes], *, gpu: bool) -> list[Codes]:
        with progress_bar("Encoding", sum(unit.likely_rows for unit in units), "sentences") as bar:
            return map_resumably(
                self.workers,
                self.store,
                folder,
                code,
                units,
                Codes,
                on_done=lambda unit, _: bar.update(unit.likely_rows),
                gpu=gpu,
            )

    def _assemble(
        self,
        folder: str,
        space: Space,
        ranges: list[tuple[int, int]],
        codes: list[Codes],
        sound: list[ShardFiles],
        *,
        frees_codes: bool,
    ) -> tuple[ShardFiles, ...]:
        shards: dict[tuple[int, int], ShardFiles | None] = {(shard.first_id, shard.end_id): shard for shard in sound}
        pending = [bounds for bounds in ranges if bounds not in shards]

        def finish(unit: Assembly, receipt: Assembled) -> None:
            """Until the commit, codes would otherwise take half as much storage again as the bank does."""
            bar.update()
            if frees_codes and receipt.absorbed:
                self.store.remove_all(codes.file for codes in unit.whole_codes if isinstance(codes.file, Blob))

        with progress_bar("Writing shards", len(pending), "shards") as bar:
            written = map_resumably(
                self.workers,
                self.store,
                f"{folder}/{_SHARD_RECEIPTS}",
                partial(assemble, self.store, space.codebook),
                [Assembly.of(*bounds, self.manifest.parts, codes, sound) for bounds in pending],
                Assembled,
                on_done=finish,
            )
        shards.update(zip(pending, (result.shard for result in written), strict=True))
        return tuple(filter(None, map(shards.get, ranges)))
