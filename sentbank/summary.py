"""What `info` says about a bank, from its manifest alone."""

from sentbank.bank.manifest import open_manifest, versions
from sentbank.bank.progress import format_bytes
from sentbank.bank.store import Record, Store, blobs_in
from sentbank.index.generation import Generation


class IndexInfo(Record):
    encoder: str
    revision: str
    dimensions: int
    sentences: int
    shards: int
    lists: int
    factory: str
    recall: float
    recall_target: float
    memory_bytes: int
    stored_bytes: int


class BankInfo(Record):
    url: str
    version: int
    oldest_version: int
    sentences: int
    deleted: int  # Hidden, and still in storage until the next compaction.
    parts: int
    stored_bytes: int
    index: IndexInfo | None

    def __str__(self) -> str:
        rows = {
            "bank": self.url,
            "version": f"{self.version} (oldest kept: {self.oldest_version})",
            "sentences": f"{self.sentences:,} in {self.parts:,} part(s), {format_bytes(self.stored_bytes)}",
            "deleted": self.deleted and f"{self.deleted:,}, stored until `sentbank compact`",
            "index": "none yet: run `sentbank index`",
        }
        if index := self.index:
            waiting = self.sentences - index.sentences
            rows |= {
                "index": f"{index.sentences:,} sentences in {index.shards} shard(s) of {index.factory}, "
                f"{format_bytes(index.stored_bytes)} stored, {format_bytes(index.memory_bytes)} in memory",
                "not indexed": waiting and f"{waiting:,}: run `sentbank index`",
                "encoder": f"{index.encoder}, {index.dimensions} dimensions",
                "recall": f"about {index.recall:.2f} at k=10 (target {index.recall_target})",
            }
        return "\n".join(f"{name:<12}{value}" for name, value in rows.items() if value)


def summarise(store: Store, version: int | None) -> BankInfo:
    manifest = open_manifest(store, version)
    index = None
    if generation := Generation.of(manifest):
        index = IndexInfo(
            encoder=generation.space.name,
            revision=generation.space.revision,
            dimensions=generation.space.dimensions,
            sentences=manifest.sentences - generation.unindexed(store, manifest),
            shards=len(generation.shards),
            lists=generation.space.lists,
            factory=str(generation.space.layout),
            recall=generation.tuning.recall,
            recall_target=generation.tuning.target,
            memory_bytes=sum(shard.scan.size for shard in generation.shards),
            stored_bytes=sum(blob.size for blob in set(blobs_in(generation))),
        )
    return BankInfo(
        url=store.url,
        version=manifest.version,
        oldest_version=versions(store)[0],
        sentences=manifest.sentences,
        deleted=manifest.deleted,
        parts=len(manifest.parts),
        stored_bytes=sum(part.file.size for part in manifest.parts),
        index=index,
    )
