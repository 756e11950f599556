"""Retrieving candidates for a task, with SentAugment's three task embeddings."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.manifest import Manifest
from sentbank.bank.parts import sample_sentences
from sentbank.bank.progress import notice
from sentbank.bank.store import Store
from sentbank.index.encoders.base import Encoder
from sentbank.retrieve.copies import Originals
from sentbank.retrieve.filters import Filter
from sentbank.retrieve.hits import best_first
from sentbank.retrieve.lengths import match_lengths
from sentbank.retrieve.request import Request, check_k
from sentbank.retrieve.searcher import Searcher

MODES = ("label-average", "all-average", "per-sentence")
# Lengths are matched by choosing among more sentences than are wanted: but not among most of a large bank, whose
# further reaches have nothing to do with the task.
_FOUND_PER_CHOSEN = 5
_ALWAYS_WORTH_CHOOSING_FROM = 100_000
_PILED_ROWS = 1 << 22


def check_request(k: int, mode: str) -> None:
    check_k(k)
    if mode not in MODES:
        raise SentbankError(f"There is no mode {mode!r}. Give --mode one of: {', '.join(MODES)}.")


def task_embeddings(encoder: Encoder, texts: Sequence[str], labels: Sequence[str], mode: str) -> np.ndarray:
    """The queries, not normalised: one for each class in sorted order, one in all, or one for each text."""
    vectors = np.concatenate(list(encoder.encode_batches(texts, "Encoding the task", as_query=True)))
    if mode == "per-sentence":
        return vectors
    groups = np.array(labels) if mode == "label-average" else np.zeros(len(texts))
    return np.stack([vectors[groups == group].mean(axis=0) for group in np.unique(groups)])


def retrieve_candidates(
    searcher: Searcher,
    texts: Sequence[str],
    labels: Sequence[str],
    k: int,
    mode: str,
    exclude: Sequence[str] = (),
    *,
    where: Filter | None = None,
    exact: bool = False,
    distinct: bool = False,
    any_length: bool = False,
) -> pa.Table:
    """k different sentences, or all that are allowed if fewer: `id`, `score`, `text` and `source`, best first.

    The queries take turns, so each has a like share. Close copies of `exclude` are left out, and with `distinct` so are
    close copies of an earlier choice. Unless `any_length`, the lengths are spread as those of `texts` are.
    """
    check_request(k, mode)
    queries = task_embeddings(searcher.encoder, texts, labels, mode)
    held_out, where = Originals(exclude), where or Filter()
    matching = searcher.rows if where.languages else int(searcher.matching(where))
    most_to_choose_from = max(k, _ALWAYS_WORTH_CHOOSING_FROM, searcher.rows // 4)
    wanted = k if any_length else min(_FOUND_PER_CHOSEN * k, most_to_choose_from)
    wanted = max(1, min(wanted, matching))
    # Queries share neighbours, so each must go deeper than its share, by an amount that only searching shows.
    depth = -(-(wanted + min(wanted, len(exclude))) * min(2, len(queries)) // len(queries))
    while True:
        request = Request(depth, where, exact=exact, means=mode != "per-sentence")
        found, is_all = _first_turns(searcher.stream([queries], request, len(queries)), depth)
        is_copy = held_out.copied_by(found["text"])
        allowed = np.flatnonzero(~is_copy)
        if distinct:
            allowed = allowed[~Originals(found["text"].take(allowed)).repeats()]
        if is_all or len(found) >= matching or len(allowed) >= max(k, wanted // 2):
            break
        depth *= int(np.clip(2 * wanted // max(1, len(allowed)), 2, 16))
    chosen = allowed[:wanted]
    if left_out := is_copy[: chosen[-1] if len(chosen) == wanted else None].sum():
        notice(f"Left out {left_out:,} sentence(s) of the bank that are dev or test examples, or close copies of them.")
    if len(chosen) < k:
        notice(f"The bank has only {len(chosen):,} of the {k:,} sentences that were asked for.")
    elif len(chosen) > k:
        lengths = pc.utf8_length(found["text"]).to_numpy()[chosen]
        chosen = chosen[match_lengths(lengths, np.array([len(text) for text in texts]), k)]
    order, _ = best_first(np.zeros(len(chosen)), found["score"].to_numpy()[chosen], found["id"].to_numpy()[chosen], k)
    return found.select(["id", "score", "text", "source"]).take(chosen[order])


def random_candidates(store: Store, manifest: Manifest, k: int, exclude: Sequence[str]) -> pa.Table:
    """The control for retrieval: k sentences from anywhere in the bank, with no `score`."""
    sample = sample_sentences(store, manifest, k + len(exclude), seed=0, columns=["id", "text", "source"])
    sample = sample.filter(~Originals(exclude).copied_by(sample["text"]))[:k]
    return sample.add_column(1, "score", pa.nulls(len(sample), pa.float32()))


def _first_turns(tables: Iterable[pa.Table], depth: int) -> tuple[pa.Table, bool]:
    """Each sentence once, in the order in which queries taking turns would pick them; and whether there are no more."""
    kept, rows, is_all = [], 0, True
    for table in tables:
        is_all &= (pc.max(table["rank"]).as_py() or 0) < depth
        kept.append(table)
        # Queries may find the same sentences over and over, which need not pile up.
        if sum(map(len, kept)) > 2 * rows + _PILED_ROWS:
            kept = [_each_once(pa.concat_tables(kept))]
            rows = len(kept[0])
    return _each_once(pa.concat_tables(kept)), is_all


def _each_once(found: pa.Table) -> pa.Table:
    ids = found["id"].to_numpy()
    turns, _ = best_first(found["rank"].to_numpy(), found["score"].to_numpy(), ids, len(found))
    numbers = pc.dictionary_encode(pa.array(ids[turns])).indices.to_numpy()  # They count up as new ids appear.
    return found.take(turns[np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1))])
