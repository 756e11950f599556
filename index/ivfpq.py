"""FAISS's plain IVF-PQ index, filled with codes that were made elsewhere."""

from typing import Any

import faiss
import numpy as np


def empty_ivfpq(centroids: np.ndarray, subcentroids: np.ndarray) -> Any:
    """`centroids` are (lists, dimensions), and `subcentroids` (subspaces, levels, dimensions / subspaces)."""
    (lists, dimensions), (subspaces, levels, _) = centroids.shape, subcentroids.shape
    quantizer = faiss.IndexFlatIP(dimensions)
    quantizer.add(centroids)
    bits = levels.bit_length() - 1
    index = faiss.IndexIVFPQ(quantizer, dimensions, lists, subspaces, bits, faiss.METRIC_INNER_PRODUCT)
    faiss.copy_array_to_vector(subcentroids.ravel(), index.pq.centroids)
    index.is_trained = True
    return index


def add_codes(index: Any, lists: np.ndarray, codes: np.ndarray, labels: np.ndarray) -> None:
    """`lists` is sorted."""
    codes, labels = np.ascontiguousarray(codes), np.ascontiguousarray(labels, np.int64)
    bounds = np.searchsorted(lists, np.arange(index.nlist + 1))
    for number in np.flatnonzero(np.diff(bounds)).tolist():
        members = slice(bounds[number], bounds[number + 1])
        index.invlists.add_entries(number, len(codes[members]), *map(faiss.swig_ptr, (labels[members], codes[members])))
    index.ntotal += len(labels)
