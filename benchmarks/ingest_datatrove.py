"""Peer: datatrove's three stages of sentence deduplication, on every core. Run by benchmarks.ingest as: CORPUS OUT."""

import json
import os
import sys
from importlib.metadata import version
from pathlib import Path

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", LOGURU_LEVEL="ERROR")


def main(corpus: str, out: str) -> None:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.dedup import SentenceDedupFilter, SentenceDedupSignature, SentenceFindDedups
    from datatrove.pipeline.dedup.sentence_dedup import SentDedupConfig
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    config = SentDedupConfig(n_sentences=1, min_doc_words=0, min_num_sentences=0)
    cores, files = os.cpu_count(), len(list(Path(corpus).iterdir()))
    stages = [
        (files, [JsonlReader(corpus), SentenceDedupSignature(f"{out}/signatures", cores, config)]),
        (cores, [SentenceFindDedups(f"{out}/signatures", f"{out}/copies", config=config)]),
        (
            files,
            [
                JsonlReader(corpus),
                SentenceDedupFilter(f"{out}/copies", config),
                JsonlWriter(f"{out}/text", compression="zstd"),
            ],
        ),
    ]
    for number, (tasks, pipeline) in enumerate(stages):
        LocalPipelineExecutor(pipeline, tasks=tasks, workers=cores, logging_dir=f"{out}/logs/{number}").run()
    written = sum(path.stat().st_size for path in Path(out, "text").iterdir())
    print(json.dumps({"version": version("datatrove"), "stored_mb": round(written / 1e6)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
