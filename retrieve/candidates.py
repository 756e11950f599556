"""Retrieving candidates for a task, with SentAugment's three task embeddings."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sentbank.bank.errors import SentbankError
from sentbank.bank.progress import notice
from sentbank.index.encoders.base import Encoder, Texts, text_array
from sentbank.retrieve.searcher import Searcher, check_k

MODES = ("label-average", "all-average", "per-sentence")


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
    searcher: Searcher, texts: Sequence[str], labels: Sequence[str], k: int, mode: str, exclude: Sequence[str] = ()
) -> pa.Table:
    """k distinct sentences, or all if the bank has fewer: `id`, `score`, `text` and `source`, best first.

    The queries take turns, so each has a like share. Sentences that match one of `exclude`, apart from case, spacing
    and punctuation, are left out.
    """
    check_request(k, mode)
    queries = task_embeddings(searcher.encoder, texts, labels, mode)
    excluded = _letters_and_digits(exclude)
    # Queries share neighbours, so each must go deeper than its share, by an amount that only searching shows.
    depth = -(-(k + min(k, len(excluded))) * min(2, len(queries)) // len(queries))
    while True:
        found = searcher.search_vectors(queries, depth, means=mode != "per-sentence")
        distinct = _first_turns(found)
        allowed = ~pc.is_in(_letters_and_digits(distinct["text"]), excluded).to_numpy(zero_copy_only=False)
        if allowed.sum() >= k or len(found) < depth * len(queries):
            break
        depth *= int(np.clip(2 * k // max(1, allowed.sum()), 2, 16))
    chosen = np.flatnonzero(allowed)[:k]
    if left_out := (chosen[-1] + 1 if len(chosen) == k else len(allowed)) - len(chosen):
        notice(f"Left out {left_out:,} sentence(s) of the bank that are also dev or test examples.")
    return distinct.take(chosen).select(["id", "score", "text", "source"]).sort_by([("score", "descending")])


def _first_turns(found: pa.Table) -> pa.Table:
    """Each sentence once, in the order in which queries taking turns would pick them."""
    turns = np.lexsort((-found["score"].to_numpy(), found["rank"].to_numpy()))
    _, first = np.unique(found["id"].to_numpy()[turns], return_index=True)
    return found.take(turns[np.sort(first)])


def _letters_and_digits(texts: Texts) -> pa.Array:
    return pc.replace_substring_regex(pc.utf8_lower(text_array(texts)), r"[^\pL\pN]+", "")
